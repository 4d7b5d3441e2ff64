//! Writing, verifying and publishing a patch, on Linux in QEMU. The model and the forges are mocks.

use std::{fs, path::Path};

use abaci_demo::{Scenario, suite};
use serde_json::{Value, json};

use crate::{
    cli::patterns::{RELATED_SUBJECT, create_fix_history},
    kernel::demo::{
        BRIEF_VERIFICATION, concurrent_home, exclusive_home, generate, persistent_directory,
    },
    support::{
        Home,
        forge::{Forge, TOKEN},
        git,
        scripted_model::{ScriptedModel, TOKENS_PER_ANSWER, edited, exercise, patch_answer},
    },
};

const SUBJECT: &str = "alder: keep the row whole";
/// An operator's regression test, which passes if the driver can add an item and select it.
const TEST: &str = r#"#include <fcntl.h>
#include <sys/ioctl.h>
int main(int count, char **words)
{
	unsigned request[] = { 0, 7 };
	int fd = open(words[1], O_RDWR);

	return ioctl(fd, _IOW(0xba, 1, request), request) || ioctl(fd, _IOW(0xba, 3, request), request);
}
"#;

/// Builds [`TEST`], and returns the settings that run it against `driver` during verification.
pub fn operators_test(home: &Home, driver: &str) -> String {
    let built =
        abaci_vm::image::reproducer(Default::default(), TEST.as_bytes(), &Default::default());
    home.write("test/selects", built.unwrap().unwrap());
    format!("[[repair.tree.test]]\nfiles = '../test'\nrun = './selects /dev/{driver}'\n")
}

fn link_demo_repositories(home: &Home) {
    fs::create_dir_all(home.path("home")).unwrap();
    std::os::unix::fs::symlink(persistent_directory().join("demo"), home.path("home/demo"))
        .unwrap();
}

fn read_file(path: &Value) -> String {
    fs::read_to_string(path.as_str().unwrap()).unwrap()
}

#[track_caller]
fn check_contains(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
}

#[test]
fn the_model_retries_with_feedback_until_a_patch_is_verified_and_it_is_published_once() {
    let (mut home, _cores) = concurrent_home();
    let (planted, exercise, model) =
        (generate(&suite::scenario().unwrap()), exercise("use-after-free"), ScriptedModel::start());
    link_demo_repositories(&home);
    create_fix_history(&home);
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

    let peeking = |first: &str| {
        patch_answer(exercise, &edited(exercise, &[("\tif (!row->selected)", first)]))
    };
    model.queue_answer(peeking("\tif (!row->chosen)"), "stop");
    model.queue_answer(peeking("\tif (IS_ERR_OR_NULL(row->selected))"), "stop");
    model.queue_answer(
        format!("Here it is:\n```json\n{}\n```", patch_answer(exercise, &exercise.fixed_source())),
        "stop",
    );
    let score = home.json(&["score", "--only", "use-after-free"]);
    let id = score["defects"][0]["bug"].as_str().unwrap();
    let (bug, prompts) = (home.json(&["show", id]), model.prompts());
    let failed = Vec::from_iter(bug["attempts"].as_array().unwrap().iter().map(|it| &it["failed"]));
    assert_eq!(json!(failed), json!([["compiles"], ["reproducer"], []]), "{bug:#}");
    // The tokens cover three attempts and two reviews, because the first patch did not compile and
    // was not reviewed.
    assert_eq!(
        json!([score["verified"], score["attempts"], score["tokens"]]),
        json!([1, 3, 5 * TOKENS_PER_ANSWER])
    );
    assert_eq!(
        json!([bug["status"], bug["patch_kind"], bug["verified"]]),
        json!(["fix_verified", "written", true])
    );
    check_contains(
        &prompts[0],
        &[
            "KASAN: use-after-free",
            "static long alder_remove(",
            "struct alder_row {",
            RELATED_SUBJECT,
        ],
    );
    check_contains(
        &prompts[1],
        &["Attempt 1 was rejected", "+\tif (!row->chosen)", "has no member named 'chosen'"],
    );
    check_contains(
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
    let (mail, cause) = (read_file(&bug["patch"]), planted.commits["alder"].to_string());
    check_contains(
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

    check_publishing(&mut home, id, &settings, &forges);
    check_bad_replies(&home, id, &model);
    let events = home.text(&["events"]);
    check_contains(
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

fn check_publishing(home: &mut Home, id: &str, settings: &str, forges: &[Forge]) {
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
        forge.state.lock().unwrap().has_stale_list = true;
        let again = home.json(&["approve", id]);
        assert_eq!(
            json!([again["pull_request"], again["was_open"]]),
            json!([first["pull_request"], true])
        );
        forge.check(SUBJECT);
    }
}

fn check_bad_replies(home: &Home, id: &str, model: &ScriptedModel) {
    let (exercise, right) = (
        exercise("use-after-free"),
        patch_answer(exercise("use-after-free"), &exercise("use-after-free").fixed_source()),
    );
    model.queue_answer(&right[..200], "length");
    // A non-JSON answer is retried once, so these two answers make one attempt.
    model.queue_answer("", "stop");
    model.queue_answer("```c\nstatic long alder_remove(void) {}\n```", "stop");
    model.queue_answer(right.replace("return 0;\\n}", ""), "stop");
    model.queue_answer(right.replace("alder_remove", "commit_creds"), "stop");
    model.queue_answer(patch_answer(exercise, &exercise.source()), "stop");
    home.json(&["fixed", id]);
    let bug = home.json(&["repair", id]);
    let attempts = bug["attempts"].as_array().unwrap();
    let reasons = [
        "cut off at its limit",
        "does not fit the schema",
        "brackets do not close",
        "was not in the code that was shown",
        "changes nothing",
    ];
    for (at, why) in reasons.into_iter().enumerate() {
        assert_eq!(attempts[at]["failed"], json!(["answer"]), "{bug:#}");
        check_contains(attempts[at]["reason"].as_str().unwrap(), &[why]);
    }
    assert_eq!(json!([bug["patch"], bug["verified"]]), json!([null, null]));
    check_contains(&bug["notes"].to_string(), &["the model's 5 attempts failed"]);
    check_contains(&read_file(&bug["context"]), &["static long alder_peek("]);
    // `abaci fixed` marked the earlier patch as merged, so the pattern library now holds it.
    assert_eq!(bug["similar_fixes"][0]["subject"], SUBJECT);
}

#[test]
#[ignore = "it is slow"]
fn the_correct_fix_for_every_defect_in_the_suite_is_verified() {
    let (home, _cores) = exclusive_home();
    let model = ScriptedModel::start();
    generate(&suite::scenario().unwrap());
    link_demo_repositories(&home);
    home.write(
        "home/settings.toml",
        format!("[model]\n{}[repair]\nattempts = 1\n", model.settings()),
    );
    let score = home.json(&["score"]);
    println!("{score:#}");
    assert_eq!(json!([score["attempts"], score["tokens"]]), json!([10, 10 * TOKENS_PER_ANSWER]));
    for defect in score["defects"].as_array().unwrap() {
        assert_eq!(defect["verified"], true, "{defect}");
    }
}

#[test]
#[ignore = "it is slow"]
fn the_model_adapts_a_conflicting_fix_and_the_original_author_is_kept() {
    let (home, _cores) = exclusive_home();
    let (exercise, model) = (exercise("use-after-free"), ScriptedModel::start());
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
    model.queue_answer(
        patch_answer(exercise, &edited(exercise, &[(old, &format!("{own}{fix}"))])),
        "stop",
    );
    let bug = home.json(&["repair", alone["id"].as_str().unwrap()]);
    assert_eq!(bug["patch_summary"], "a backport that the model adapted, verified", "{bug:#}");
    check_contains(&model.prompts()[0], &["# Upstream's fix", "WRITE_ONCE"]);
    let picked = format!("(cherry picked from commit {})", planted.commits["fix"]);
    check_contains(
        &read_file(&bug["patch"]),
        &[
            "From: ABACI demo",
            "alder: forget a removed selection",
            &picked,
            "Assisted-by: ABACI:scripted",
        ],
    );
    assert!(!read_file(&bug["patch"]).contains("Signed-off-by"));
    git(&home.path(""), &["clone", "--shared", "--sparse", repo, "clone"]);
    git(&home.path("clone"), &["am", bug["patch"].as_str().unwrap()]);
}
