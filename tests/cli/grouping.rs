//! How crashes are grouped into bugs, how people merge and split bugs, and how bugs get their
//! priority. The tree is a stand-in, and no kernel is built.

use serde_json::{Value, json};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::method};

use crate::support::{CRASH, Home, git};

/// Returns the log of a use-after-free in `function`, on an object that `freer` freed.
fn use_after_free(function: &str, freer: &str) -> String {
    let stack =
        |top: &str| format!(" {top}+0x1c/0x40\n thing_ioctl+0x7a/0x9c\n do_syscall_64+0x1/0x2\n");
    format!(
        "BUG: KASAN: use-after-free in {function}+0x1c/0x40\nRead of size 8 at addr ffff888001000000\n\
         Call Trace:\n{}Allocated by task 1:\n{}Freed by task 1:\n kfree+0x1/0x2\n{}{}\n",
        stack(function),
        stack("thing_make"),
        stack(freer),
        "=".repeat(66),
    )
}

const DEEPER_CALLERS: &str = "thing_ioctl+0x1/0x2\n thing_compat_ioctl";

fn warning(function: &str, caller: &str) -> String {
    format!(
        "WARNING: CPU: 0 PID: 1 at {function}+0x1c/0x40\nCall Trace:\n {caller}+0x1/0x2\n do_syscall_64+0x1/0x2\n"
    )
}

fn submit(home: &Home, log: &str, more: &[&str]) -> Value {
    home.write("crash.log", log);
    home.json(&[&["submit", "--log", "crash.log"], more].concat())
}

fn id(bug: &Value) -> &str {
    bug["id"].as_str().unwrap()
}

fn crash_counts(home: &Home) -> Vec<u64> {
    home.json(&["bugs"])["bugs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|bug| bug["crashes"].as_u64().unwrap())
        .collect()
}

pub fn priority_rules(bug: &Value) -> Vec<&str> {
    bug["priority_reasons"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["rule"].as_str().unwrap())
        .collect()
}

#[test]
fn use_after_frees_are_grouped_by_free_site_and_not_by_title() {
    let home = Home::new();
    let [peek, poke, other] = [
        ("thing_peek", "thing_cancel"),
        ("thing_poke", "thing_cancel"),
        ("thing_peek", "thing_expire"),
    ]
    .map(|(function, freer)| submit(&home, &use_after_free(function, freer), &[]));
    assert_eq!((id(&poke), &other["title"]), (id(&peek), &peek["title"]));
    assert_eq!(crash_counts(&home), [2, 1]);
    assert!(
        home.text(&["show", id(&peek)])
            .contains("same (rules): both use an object that was allocated in thing_make")
    );
    assert!(other["apart"]["reason"].as_str().unwrap().contains("freed in thing_cancel"));
}

#[test]
fn later_crashes_follow_a_manual_merge_or_split() {
    let home = Home::new();
    let [first, second] =
        ["thing_peek", "thing_poke"].map(|it| submit(&home, &warning(it, "thing_ioctl"), &[]));
    let merged = home.json(&["merge", id(&second), id(&first), "--reason", "one missing lock"]);
    assert_eq!((id(&merged), &merged["merged"][0]["decided_by"]), (id(&first), &json!("person")));
    assert_eq!(home.json(&["merge", id(&first), id(&second)]), merged);
    assert_eq!(home.json(&["show", id(&second)]), merged);
    assert_eq!(id(&submit(&home, &warning("thing_poke", "thing_ioctl"), &[])), id(&first));
    assert_eq!(crash_counts(&home), [3]);
    assert_eq!(id(&home.json(&["split", id(&second)])), id(&second));
    assert_eq!(crash_counts(&home), [1, 2]);

    // A deeper stack is another variant of the same bug, until a person splits it off.
    let deeper = warning("thing_peek", DEEPER_CALLERS);
    let variant = submit(&home, &deeper, &[])["guises"][1].clone();
    assert_eq!(variant["judgement"]["verdict"], "same");
    let third = home.json(&["split", id(&first), variant["crash"].as_str().unwrap()]);
    assert_eq!((&third["split_from"], &third["title"]), (&first["id"], &first["title"]));
    assert_eq!(id(&submit(&home, &deeper, &[])), id(&third));
    assert_eq!(crash_counts(&home), [1, 2, 2]);

    // When a bug has several identical crashes, a split moves only the named crash.
    let crash = |bug: &Value| bug["guises"][0]["crash"].as_str().unwrap().to_owned();
    home.json(&["split", id(&third), &crash(&third)]);
    assert_eq!(id(&submit(&home, &deeper, &[])), id(&third));
    assert_eq!(crash_counts(&home), [1, 2, 2, 1]);

    home.fails(&["split", id(&first), &crash(&first)], 1, &["left with no crash"]);
    home.fails(&["split", id(&first), &crash(&second)], 1, &["no crash of this bug"]);
    home.fails(&["split", id(&first)], 1, &["is not merged"]);
    home.fails(&["merge", id(&first), id(&first)], 1, &["into itself"]);
    home.write("events", home.text(&["events"]));
    assert_eq!(home.json(&["replay", "--file", "events"])["bugs"], home.json(&["bugs"])["bugs"]);
}

fn commit(home: &Home, message: &str, file: &str, text: &str) -> String {
    home.write(&format!("tree/{file}"), text);
    git(&home.path("tree"), &["add", "."]);
    git(&home.path("tree"), &["commit", "-m", message]);
    git(&home.path("tree"), &["rev-parse", "HEAD"])
}

fn function(name: &str, value: u32) -> String {
    format!("int {name}(void)\n{{\n\treturn {value};\n}}\n")
}

#[test]
fn a_fixed_bug_is_a_regression_only_in_a_tree_that_has_the_fix() {
    let home = Home::new();
    home.stand_in_tree("true");
    let [old, unseen, fix, later] = [1, 2, 3, 4].map(|it| {
        commit(&home, &format!("Change {it}"), "thing/thing.c", &function("thing_peek", it))
    });
    let on = |commit: &str| submit(&home, CRASH, &["--repo", "tree", "--commit", commit]);
    let bug = on(&old);
    let fixed = home.json(&["fixed", id(&bug), "--commit", &fix]);
    assert_eq!(json!([fixed["status"], fixed["priority"]]), json!(["fixed", "low"]));
    assert_eq!(id(&on(&unseen)), id(&bug));

    let returned = on(&later);
    assert_eq!(
        (&returned["regression_of"], priority_rules(&returned)),
        (&bug["id"], vec!["regression", "damage"])
    );
    assert_eq!([id(&on(&fix)), id(&on(&old))], [id(&returned), id(&bug)]);
    assert_eq!(home.json(&["show", id(&bug)])["returned_as"], returned["id"]);

    let alone = submit(&home, CRASH, &[]);
    home.fails(&["fixed", id(&alone), "--commit", &fix], 1, &["no repository"]);
    home.json(&["fixed", id(&alone)]);
    assert_eq!(submit(&home, CRASH, &[])["regression_of"], alone["id"]);
}

#[test]
fn regressions_can_be_merged_and_split_like_any_bug() {
    let home = Home::new();
    let log = warning("thing_peek", "thing_ioctl");
    let returns = |bug: &Value| {
        assert_eq!(home.json(&["fixed", id(bug)])["status"], "fixed");
        let returned = submit(&home, &log, &[]);
        assert_eq!(returned["regression_of"], bug["id"]);
        returned
    };
    let first = submit(&home, &log, &[]);
    let third = returns(&returns(&first));
    assert_ne!(home.json(&["merge", id(&third), id(&first)])["status"], "fixed");
    assert_eq!(id(&submit(&home, &log, &[])), id(&first));

    let fourth = returns(&first);
    assert_eq!(id(&submit(&home, &warning("thing_peek", DEEPER_CALLERS), &[])), id(&fourth));
    let fifth = home.json(&["split", id(&fourth), fourth["guises"][0]["crash"].as_str().unwrap()]);
    assert_eq!(id(&submit(&home, &log, &[])), id(&fifth));
}

#[test]
fn priority_follows_damage_novelty_and_the_trees_own_code() {
    let home = Home::new();
    home.stand_in_tree("true");
    commit(&home, "List", "MAINTAINERS", "THINGS\nM:\tkeeper@localhost\nF:\tthing/\n");
    commit(
        &home,
        "Add",
        "thing/thing.c",
        &(function("thing_theirs", 1) + &function("thing_changed", 1)),
    );
    git(&home.path("tree"), &["checkout", "-b", "upstream"]);
    let ported = commit(&home, "Add more", "thing/more.c", &function("thing_ported", 1));
    git(&home.path("tree"), &["checkout", "main"]);
    commit(
        &home,
        "Change",
        "thing/thing.c",
        &(function("thing_theirs", 1) + &function("thing_changed", 2)),
    );
    git(&home.path("tree"), &["cherry-pick", &ported]);
    commit(&home, "Add ours", "thing/ours.c", &function("thing_ours", 1));

    let twice = |log: &str| {
        [(); 2].map(|()| submit(&home, log, &["--repo", "tree", "--upstream", "tree#upstream"]))
    };
    let [new, known] = twice(&warning("thing_theirs", "thing_ioctl"));
    assert_eq!((priority_rules(&new), &new["priority"]), (vec!["new", "damage"], &json!("high")));
    assert_eq!([&new, &known].map(|it| it["priority_score"].as_u64()), [Some(35); 2]);
    assert_eq!(
        json!([new["guilty_file"], new["subsystem"], new["maintainers"]]),
        json!(["thing/thing.c", "THINGS", ["keeper@localhost"]])
    );
    assert_eq!(twice(CRASH)[1]["priority_score"], 50);
    for (function, score) in [("thing_ported", 35), ("thing_changed", 75), ("thing_ours", 75)] {
        let [_, bug] = twice(&warning(function, "thing_ioctl"));
        assert_eq!(
            (&bug["priority_score"], priority_rules(&bug).contains(&"own_code")),
            (&json!(score), score == 75),
            "{bug}"
        );
    }
}

#[tokio::test]
async fn the_model_is_asked_only_where_the_rules_are_unsure() {
    let (server, mut home) = (MockServer::start().await, Home::new());
    let answer = async |reason: &str| {
        server.reset().await;
        let content = json!({"reason": reason, "verdict": "different"}).to_string();
        let reply =
            json!({"choices": [{"message": {"content": content}, "finish_reason": "stop"}]});
        Mock::given(method("POST"))
            .respond_with(ResponseTemplate::new(200).set_body_json(reply))
            .mount(&server)
            .await;
    };
    home.stand_in_tree("true");
    commit(&home, "Add", "thing/thing.c", &function("thing_peek", 4711));
    let logs = ["thing_ioctl", "thing_write"].map(|caller| warning("thing_peek", caller));
    home.write("a", &logs[0]);
    home.write("b", &logs[1]);
    home.write("quiet", "all is well\n");
    let same = |home: &Home, other| {
        let judgement = home.json(&["same", "a", other, "--source", "tree"]);
        json!([judgement["verdict"], judgement["decided_by"]])
    };
    assert_eq!(same(&home, "b"), json!(["unsure", "rules"]));
    home.fails(&["same", "a", "quiet"], 1, &["quiet holds no crash report"]);

    home.environment = vec![("ABACI_MODEL_URL", server.uri()), ("ABACI_MODEL", "stand-in".into())];
    answer("I feel so.").await;
    assert_eq!(same(&home, "b"), json!(["unsure", "rules"]));
    answer("Each caller gives thing_peek a bad argument.").await;
    assert_eq!(
        [same(&home, "a"), same(&home, "b")],
        [json!(["same", "rules"]), json!(["different", "model"])]
    );
    let [_, second] = logs.map(|log| submit(&home, &log, &["--repo", "tree"]));
    assert_eq!(
        (crash_counts(&home), &second["apart"]["decided_by"]),
        (vec![1, 1], &json!("model"))
    );
    let asked = server.received_requests().await.unwrap();
    assert_eq!(asked.len(), 2);
    assert!(asked.iter().all(|it| String::from_utf8_lossy(&it.body).contains("return 4711;")));
    assert!(home.events().iter().any(|event| event["type"] == "abaci.model.exchanged"));
}
