//! `abaci bisect` and `abaci fixes` on real repositories.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Home, check_failure, git, signal, wait_until};

/// Creates a repository `repo` whose commits write 0 to `last` into the file `number`. Returns
/// their hashes.
fn numbered_commits(home: &Home, last: u32) -> Vec<String> {
    home.write("repo/number", "");
    git(&home.path("repo"), &["init", "-b", "main"]);
    (0..=last)
        .map(|number| commit(home, &format!("change {number}"), "number", &number.to_string()))
        .collect()
}

pub(super) fn commit(home: &Home, message: &str, file: &str, text: &str) -> String {
    home.write(&format!("repo/{file}"), text);
    git(&home.path("repo"), &["add", file]);
    git(&home.path("repo"), &["commit", "-m", message]);
    git(&home.path("repo"), &["rev-parse", "HEAD"])
}

fn bisect<'a>(flags: &[&'a str], script: &'a str) -> Vec<&'a str> {
    [
        &["bisect", "--json", "--repo", "repo", "--good", "main~40", "--bad", "main"],
        flags,
        &["--", "sh", "-c", script],
    ]
    .concat()
}

fn run_bisect(home: &Home, flags: &[&str], script: &str) -> Value {
    serde_json::from_str(&home.text(&bisect(flags, script))).unwrap()
}

#[test]
fn bisect_finds_a_flaky_failure_past_skipped_commits_and_leaves_the_checkout_alone() {
    let mut home = Home::new();
    let commits = numbered_commits(&home, 40);
    home.write("repo/number", "uncommitted");
    home.environment.push(("RUNS", home.path("runs").display().to_string()));
    // The failure is flaky: a bad commit fails only on every fourth run.
    let script =
        "n=$(cat number); echo noise; echo $n >> $RUNS; [ $n -ge 18 -a $n -le 22 ] && exit 125
                  [ $n -lt 27 -o $(($(grep -cx $n $RUNS) % 4)) != 0 ]";
    for flags in [&[][..], &["--jobs", "3"]] {
        home.write("runs", "");
        let found = run_bisect(&home, flags, script);
        let runs = fs::read_to_string(home.path("runs")).unwrap();
        let revisions = std::collections::BTreeSet::from_iter(runs.lines()).len();
        assert_eq!(
            json!([found["commit"], found["runs"], found["revisions"]]),
            json!([commits[27], runs.lines().count(), revisions])
        );
        assert!(found["confidence"].as_f64().unwrap() > 0.99);
    }
    assert_eq!(git(&home.path("repo"), &["status", "--short", "--branch"]), "## main\n M number");
    assert_eq!(fs::read_dir(home.path("home/cache/work")).unwrap().count(), 0);

    let hidden = run_bisect(&home, &[], "n=$(cat number); [ $n = 26 ] && exit 125; [ $n -lt 27 ]");
    assert_eq!(
        json!([hidden["commit"], hidden["suspects"]]),
        json!([null, [commits[27], commits[26]]])
    );
}

#[test]
fn bisect_runs_a_script_from_outside_the_tree_and_a_hint_saves_revisions() {
    let home = Home::new();
    numbered_commits(&home, 20);
    let cause = commit(&home, "break it", "part/state", "broken");
    (21..40).for_each(|number| drop(commit(&home, "more", "number", &number.to_string())));
    home.write("test.sh", "#!/bin/sh\n! grep -qs broken part/state\n");
    fs::set_permissions(home.path("test.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    let text = home.text(&[
        "bisect",
        "--repo",
        "repo",
        "--good",
        "main~40",
        "--bad",
        "main",
        "--hint",
        "part/",
        "--",
        "./test.sh",
    ]);
    assert!(
        text.starts_with(&format!("{cause} (\"break it\") is the first bad commit"))
            && text.contains("on 3 revisions"),
        "{text}"
    );
}

#[test]
fn bisect_explains_bad_input_and_stops_cleanly() {
    let home = Home::new();
    numbered_commits(&home, 40);
    home.fails(&bisect(&[], "true"), 1, &["passed all of 100 runs", "check --bad"]);
    home.fails(&bisect(&[], "false"), 1, &["also fails at", "older --good"]);
    home.fails(&bisect(&[], "exit 125"), 1, &["125 at the bad revision"]);
    home.fails(&bisect(&[], "exit 200"), 1, &["ended with", "200"]);
    let with = |repo, good, program| {
        ["bisect", "--repo", repo, "--good", good, "--bad", "main~1", "--", program]
    };
    home.fails(&with("repo", "main", "true"), 2, &["older than --bad"]);
    home.fails(&with("repo", "mian", "true"), 1, &["\"mian\"", "its branches are main"]);
    home.fails(&with("home", "main~5", "true"), 1, &["cannot read the repository home"]);
    home.fails(&with("repo", "main~5", "no-such-program"), 1, &["no-such-program", "on the path"]);

    let running = home.spawn(&bisect(&[], "exec sleep 600"));
    wait_until(|| home.processes().iter().any(|it| it.starts_with("sleep")));
    signal(&running, Signal::SIGINT);
    check_failure(&running.wait_with_output().unwrap(), 1, &["stopped"]);
    assert_eq!(
        (home.processes().len(), fs::read_dir(home.path("home/cache/work")).unwrap().count()),
        (0, 0)
    );
}

#[test]
fn fixes_lists_the_fixes_of_one_commit_or_all_fixes_missing_from_the_tree() {
    let home = Home::new();
    let (root, repo) = (numbered_commits(&home, 0).remove(0), home.path("repo"));
    let cause = commit(&home, "cause", "a", "1");
    let first = commit(&home, &format!("first\n\nFixes: {cause:.12} (\"cause\")"), "b", "1");
    let second = commit(&home, &format!("第二\n\nfixes: commit {first}"), "c", "1");
    git(&repo, &["worktree", "add", "-b", "down", "../down", &root]);
    git(&home.path("down"), &["cherry-pick", "-x", &cause, &first]);

    let fixes = |more: &[&str]| {
        let listed =
            home.json(&[&["fixes", "--repo", "down", "--upstream", "main"], more].concat());
        Value::from_iter(
            listed["fixes"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| json!([it["commit"], it["subject"], it["applied"]])),
        )
    };
    for commit in ["HEAD~", &cause] {
        assert_eq!(fixes(&[commit]), json!([[first, "first", true], [second, "第二", false]]));
    }
    assert_eq!(
        [fixes(&[]), fixes(&["--branch", &root])],
        [json!([[second, "第二", false]]), json!([])]
    );
    assert!(
        home.text(&["fixes", "--repo", "down", "--upstream", "main"]).contains("missing  fixes")
    );
    home.fails(
        &["fixes", "--repo", "down", "--upstream", "origin/main"],
        1,
        &["origin/main", "its branches are down, main"],
    );
    assert!(!home.path("home/nats").exists());
}

#[test]
fn bisect_does_not_blame_a_branch_for_a_failure_that_its_parent_has() {
    let home = Home::new();
    let (commits, repo) = (numbered_commits(&home, 2), home.path("repo"));
    git(&repo, &["checkout", "-b", "side", &commits[1]]);
    commit(&home, "innocent", "notes", "");
    git(&repo, &["merge", "--no-edit", "-s", "ours", "main"]);
    let bisect = [
        "bisect", "--repo", "repo", "--good", "main", "--bad", "side", "--", "grep", "-v", "1",
        "number",
    ];
    let merge = git(&repo, &["rev-parse", "side"]);
    assert!(home.text(&bisect).starts_with(&merge), "the merge dropped the fix");
}
