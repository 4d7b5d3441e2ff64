//! Writing a patch and publishing it, on Linux in QEMU. The model and the forges are stand-ins.

use std::{fs, path::Path};

use abaci_demo::{Scenario, suite};
use serde_json::{Value, json};

use crate::{
    cli::patterns::{RELATED, history},
    kernel::demo::{BRIEF_VERIFICATION, generate, kept, sharing_home, slow_home},
    support::{
        Home,
        forge::{Forge, TOKEN},
        git,
        scripted_model::{Scripted, TOKENS_PER_ANSWER, edited, exercise, rewriting},
    },
};

const SUBJECT: &str = "alder: keep the row whole";
/// It passes if an item can be added and selected.
const TEST: &str = r#"#include <fcntl.h>
#include <sys/ioctl.h>
int main(int count, char **words)
{
	unsigned request[] = { 0, 7 };
	int fd = open(words[1], O_RDWR);

	return ioctl(fd, _IOW(0xba, 1, request), request) || ioctl(fd, _IOW(0xba, 3, request), request);
}
"#;

/// Settings that run that test on a driver.
pub fn operators_test(home: &Home, driver: &str) -> String {
    let built =
        abaci_vm::image::reproducer(Default::default(), TEST.as_bytes(), &Default::default());
    home.write("test/selects", built.unwrap().unwrap());
    format!("[[repair.tree.test]]\nfiles = '../test'\nrun = './selects /dev/{driver}'\n")
}

fn keep_repositories(home: &Home) {
    fs::create_dir_all(home.path("home")).unwrap();
    std::os::unix::fs::symlink(kept().join("demo"), home.path("home/demo")).unwrap();
}

fn file(path: &Value) -> String {
    fs::read_to_string(path.as_str().unwrap()).unwrap()
}

#[track_caller]
fn has_all(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
}

#[test]
fn each_failure_goes_back_to_the_model_until_a_patch_is_verified_and_then_it_is_published_once() {
    let Some((mut home, _cores)) = sharing_home() else { return };
    let (planted, exercise, model) =
        (generate(&suite::scenario().unwrap()), exercise("use-after-free"), Scripted::start());
    keep_repositories(&home);
    history(&home);
    assert_eq!(home.json(&["patterns", "build", "--repo", "history"])["patterns"], 1000);
    let forges = ["github", "gitee", "gitlab"].map(|kind| Forge::start(&home, kind, &planted.repo));
    let (served, repo, test) =
        (model.settings(), planted.repo.display(), operators_test(&home, "alder"));
    let settings = format!(
        "[model]\n{served}{BRIEF_VERIFICATION}[[repair.reviewer]]\n{served}[[repair.tree]]\nrepo = '{repo}'\ndisclosure = 'Assisted-by: LLM ({{model}})'\n{test}"
    );
    home.write(
        "home/settings.toml",
        format!("{settings}{}automatic = true\n", forges[0].settings()),
    );
    home.environment.push(("ABACI_FORGE_TOKEN", TOKEN.into()));

    let peeking =
        |first: &str| rewriting(exercise, &edited(exercise, &[("\tif (!row->selected)", first)]));
    model.say(peeking("\tif (!row->chosen)"), "stop");
    model.say(peeking("\tif (IS_ERR_OR_NULL(row->selected))"), "stop");
    model.say(
        format!("Here it is:\n```json\n{}\n```", rewriting(exercise, &exercise.mended())),
        "stop",
    );
    let score = home.json(&["score", "--only", "use-after-free"]);
    let id = score["defects"][0]["bug"].as_str().unwrap();
    let (bug, prompts) = (home.json(&["show", id]), model.prompts());
    let failed = Vec::from_iter(bug["attempts"].as_array().unwrap().iter().map(|it| &it["failed"]));
    assert_eq!(json!(failed), json!([["compiles"], ["reproducer"], []]), "{bug:#}");
    // Two of the patches came as far as the reviewer.
    assert_eq!(
        json!([score["verified"], score["attempts"], score["tokens"]]),
        json!([1, 3, 5 * TOKENS_PER_ANSWER])
    );
    assert_eq!(
        json!([bug["status"], bug["patch_kind"], bug["verified"]]),
        json!(["fix_verified", "written", true])
    );
    has_all(
        &prompts[0],
        &["KASAN: use-after-free", "static long alder_remove(", "struct alder_row {", RELATED],
    );
    has_all(
        &prompts[1],
        &["Attempt 1 was rejected", "+\tif (!row->chosen)", "has no member named 'chosen'"],
    );
    has_all(
        prompts[2].split_once("Attempt 2 was rejected").unwrap().1,
        &["the patched kernel crashes", "+\tif (IS_ERR_OR_NULL", "Freed by task"],
    );
    let grade = |name: &str| {
        bug["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["check"] == name)
            .map(|it| it["grade"].clone())
    };
    for check in "warnings sparse coccinelle checkpatch reviewer reproducer results coverage fuzzing leaks test".split(' ') {
        assert!(grade(check).is_some_and(|it| it == "passed" || it == "noted"), "{check}: {bug:#}");
    }
    let (mail, cause) = (file(&bug["patch"]), planted.commits["alder"].to_string());
    has_all(
        &mail,
        &[
            SUBJECT,
            &format!(
                "\nFixes: {cause:.12} (\"alder: add a row of slots\")\nAssisted-by: LLM (scripted)\n---"
            ),
        ],
    );
    assert!(
        !mail.contains("Signed-off-by")
            && bug["recipients"].to_string().contains("linux-kernel@vger.kernel.org")
    );
    assert_eq!(bug["pull_request"], "https://github.example/1");

    publishing(&mut home, id, &settings, &forges);
    bad_replies(&home, id, &model);
    let events = home.text(&["events"]);
    has_all(
        &events,
        &[
            "abaci.repair.started",
            "abaci.context.gathered",
            "abaci.patch.tried",
            "abaci.pull_request.opened",
        ],
    );
    assert!(!events.contains(TOKEN));
}

fn publishing(home: &mut Home, id: &str, settings: &str, forges: &[Forge]) {
    for (at, forge) in forges.iter().enumerate() {
        home.write("home/settings.toml", format!("{settings}{}", forge.settings()));
        home.environment.push(("ABACI_FORGE_TOKEN", format!("{TOKEN}-old")));
        home.fails(
            &["approve", id],
            1,
            &["401", "bad credentials: Bearer [token]", "ABACI_FORGE_TOKEN"],
        );
        home.environment.pop();
        forge.state.lock().unwrap().loses_reply = at == 1;
        let first = home.json(&["approve", id]);
        assert_eq!(first["was_open"], at < 2);
        forge.state.lock().unwrap().lags = true;
        let again = home.json(&["approve", id]);
        assert_eq!(
            json!([again["pull_request"], again["was_open"]]),
            json!([first["pull_request"], true])
        );
        forge.check(SUBJECT);
    }
}

fn bad_replies(home: &Home, id: &str, model: &Scripted) {
    let (exercise, right) = (
        exercise("use-after-free"),
        rewriting(exercise("use-after-free"), &exercise("use-after-free").mended()),
    );
    model.say(&right[..200], "length");
    // An answer that is not JSON is asked for once more.
    model.say("", "stop");
    model.say("```c\nstatic long alder_remove(void) {}\n```", "stop");
    model.say(right.replace("return 0;\\n}", ""), "stop");
    model.say(right.replace("alder_remove", "commit_creds"), "stop");
    model.say(rewriting(exercise, &exercise.source()), "stop");
    home.json(&["fixed", id]);
    let bug = home.json(&["repair", id]);
    let attempts = bug["attempts"].as_array().unwrap();
    let whys = [
        "cut off at its limit",
        "does not fit the schema",
        "brackets do not close",
        "was not shown",
        "changes nothing",
    ];
    for (at, why) in whys.into_iter().enumerate() {
        assert_eq!(attempts[at]["failed"], json!(["answer"]), "{bug:#}");
        has_all(attempts[at]["reason"].as_str().unwrap(), &[why]);
    }
    assert_eq!(json!([bug["patch"], bug["verified"]]), json!([null, null]));
    has_all(&bug["notes"].to_string(), &["the model's 5 attempts failed"]);
    has_all(&file(&bug["context"]), &["static long alder_peek("]);
    // The library has learnt the patch, which a person has said is merged.
    assert_eq!(bug["similar_fixes"][0]["subject"], SUBJECT);
}

#[test]
fn a_model_that_knows_the_answers_is_verified_wherever_results_can_be_compared() {
    let Some((home, _cores)) = slow_home() else { return };
    let model = Scripted::start();
    generate(&suite::scenario().unwrap());
    keep_repositories(&home);
    home.write(
        "home/settings.toml",
        format!("[model]\n{}[repair]\nattempts = 1\n", model.settings()),
    );
    let score = home.json(&["score"]);
    println!("{score:#}");
    assert_eq!(json!([score["attempts"], score["tokens"]]), json!([10, 10 * TOKENS_PER_ANSWER]));
    // Whatever runs that defect's line crashes the unpatched kernel, and so records no result.
    for defect in score["defects"].as_array().unwrap() {
        assert!(defect["verified"] == true || defect["defect"] == "sleep-in-atomic", "{defect}");
    }
}

#[test]
fn the_model_adapts_a_fix_that_conflicts_and_it_stays_its_authors() {
    let Some((home, _cores)) = slow_home() else { return };
    let (exercise, model) = (exercise("use-after-free"), Scripted::start());
    let (old, own) = ("\trow->slots[slot] = NULL;\n", "\tWRITE_ONCE(row->slots[slot], NULL);\n");
    let fix = "\tif (row->selected == item)\n\t\trow->selected = NULL;\n";
    let template = edited(
        exercise,
        &[(old, &format!("//@ if own\n{own}//@ else\n{old}//@ end\n//@ if fix\n{fix}//@ end\n"))],
    );
    let driver = (&*exercise.path(), &*format!("//@ if driver\n{template}//@ end\n"));
    let planted =
        generate(&Scenario::parse(include_str!("../fixtures/conflict.toml"), &[driver]).unwrap());
    let repo = planted.repo.to_str().unwrap();
    home.write("repro.c", exercise.reproducer());
    home.write("stale.patch", "--- a/none\n+++ b/none\n@@ -1 +1 @@\n-a\n+b\n");
    home.fails(
        &["test-patch", "--repo", repo, "--repro", "repro.c", "--target", driver.0, "stale.patch"],
        1,
        &["does not apply"],
    );
    let known = home.json(&["show", home.json(&["bugs"])["bugs"][0]["id"].as_str().unwrap()]);

    let upstream = format!("{repo}#upstream");
    let alone = home.json(&[
        "submit",
        "--log",
        known["log"].as_str().unwrap(),
        "--repro",
        "repro.c",
        "--repo",
        repo,
        "--upstream",
        &upstream,
    ]);
    assert_eq!(
        json!([alone["fix"]["commit"], alone["verified"] == true]),
        json!([planted.commits["fix"].to_string(), false]),
        "{alone:#}"
    );
    assert!(Path::new(alone["context"].as_str().unwrap()).exists());

    home.write("home/settings.toml", format!("[model]\n{}", model.settings()));
    model.say(rewriting(exercise, &edited(exercise, &[(old, &format!("{own}{fix}"))])), "stop");
    let bug = home.json(&["repair", alone["id"].as_str().unwrap()]);
    assert_eq!(bug["patch_summary"], "a backport that the model adapted, verified", "{bug:#}");
    has_all(&model.prompts()[0], &["# Upstream's fix", "WRITE_ONCE"]);
    let picked = format!("(cherry picked from commit {})", planted.commits["fix"]);
    has_all(
        &file(&bug["patch"]),
        &[
            "From: ABACI demo",
            "alder: forget a removed selection",
            &picked,
            "Assisted-by: ABACI:scripted",
        ],
    );
    assert!(!file(&bug["patch"]).contains("Signed-off-by"));
    git(&home.path(""), &["clone", "--shared", "--sparse", repo, "clone"]);
    git(&home.path("clone"), &["am", bug["patch"].as_str().unwrap()]);
}
