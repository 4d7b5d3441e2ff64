//! `abaci fixes`, `abaci decline` and `abaci backport` as a maintainer uses them.

use serde_json::{Value, json};

use super::attribution::commit;
use crate::support::{Home, git};

const TREES: [&str; 6] = ["--repo", "repo", "--upstream", "main", "--branch", "vendor"];

/// Upstream has a cleanup of net/a.c, a fix on top of it, a fix of fs/b.c, and a fix that conflicts
/// with the branch `vendor`. Returns their hashes.
fn repository(home: &Home) -> [String; 4] {
    for (file, text) in [
        ("Kconfig", ""),
        ("Makefile", "obj-y += net/ fs/\n"),
        ("net/Makefile", "obj-$(CONFIG_OLD) += a.o\nobj-$(CONFIG_A) += a.o\n"),
        ("fs/Makefile", "obj-$(CONFIG_B) += whole.o\nwhole-y := b.o c.o\n"),
        ("fs/b.c", "b();\n"),
        ("fs/c.c", "c();\n"),
    ] {
        home.write(&format!("repo/{file}"), text);
    }
    let repo = home.path("repo");
    git(&repo, &["init", "-b", "vendor"]);
    git(&repo, &["add", "."]);
    let root = commit(home, "root", "net/a.c", "a();\n");
    commit(home, "own", "fs/c.c", "vendor();\n");
    git(&repo, &["checkout", "-b", "main", &root]);
    let fix = |subject: &str, file, text| {
        commit(home, &format!("{subject}\n\nFixes: {root}"), file, text)
    };
    [
        commit(home, "net: rename", "net/a.c", "renamed();\n"),
        fix("net: 修复 {commit}", "net/a.c", "renamed(1);\n"),
        fix("fs: b", "fs/b.c", "b(1);\n"),
        fix("fs: c", "fs/c.c", "c(1);\n"),
    ]
}

fn listed(home: &Home, flags: &[&str], field: &str) -> Value {
    let listing = home.json(&[&["fixes"], &TREES[..], flags].concat());
    listing["fixes"].as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

#[test]
fn the_list_says_how_each_fix_applies_and_is_filtered_by_path_and_configuration() {
    let home = Home::new();
    let [rename, net, b, c] = repository(&home);
    assert_eq!(listed(&home, &[], "applies"), json!(["after_others", "cleanly", "conflicts"]));
    assert_eq!(listed(&home, &[], "needs")[0][0]["commit"], rename);
    assert_eq!(listed(&home, &["--path", "./fs/"], "commit"), json!([b, c]));
    assert_eq!(listed(&home, &["--reason", "cve,likely"], "commit"), json!([]));
    home.write("config", "\u{feff}CONFIG_HAVE_X=y\r\nCONFIG_A=m\r\n# CONFIG_B is not set\r\n");
    assert_eq!(listed(&home, &["--config", "config"], "commit"), json!([net]));

    home.write("config", "CONFIG_A=m\n");
    let fixes = |flags: &[&'static str]| [&["fixes"], &TREES[..], flags].concat();
    home.fails(&fixes(&["--config", "config"]), 2, &["defconfig", "olddefconfig"]);
    home.fails(&fixes(&["--path", "nte"]), 2, &["\"nte\""]);

    git(
        &home.path("."),
        &["clone", "--single-branch", "--no-local", "-b", "vendor", "repo", "alone"],
    );
    let remote = home.json(&["fixes", "--repo", "alone", "--upstream", "repo#main"]);
    assert_eq!(remote["fixes"].as_array().unwrap().len(), 3);
}

#[test]
fn a_declined_commit_stays_hidden_on_its_branch_until_that_is_undone() {
    let home = Home::new();
    let [_, net, b, c] = repository(&home);
    let decline = ["decline", "--repo", "repo", "--branch", "vendor"];
    home.text(&[&decline[..], &["--why", "not \"ours\"", &b[..10]]].concat());
    assert_eq!(listed(&home, &[], "commit"), json!([net, c]));
    assert_eq!(listed(&home, &["--declined"], "declined"), json!([null, "not \"ours\"", null]));

    git(&home.path("repo"), &["branch", "other", "vendor"]);
    let other = home.json(&["fixes", "--repo", "repo", "--upstream", "main", "--branch", "other"]);
    assert_eq!(other["declined"], 0);
    home.fails(&[&decline[..], &["--undo", &c]].concat(), 1, &["is not declined"]);
    home.text(&[&decline[..], &["--undo", &b]].concat());
    assert_eq!(listed(&home, &[], "commit"), json!([net, b, c]));
}

#[test]
fn chosen_commits_become_a_mailbox_or_a_branch_in_order_and_in_the_trees_own_form() {
    let home = Home::new();
    let ([rename, net, b, c], repo) = (repository(&home), home.path("repo"));
    let template =
        "{subject}\n\ncommit {commit} upstream.\n\n{body}\nSigned-off-by: Vendor <v@example.org>";
    home.write("home/settings.toml", format!("[repair]\nbackport_message = {template:?}\n"));
    let backport = |more: &[&str]| {
        Vec::from_iter([&["backport"], &TREES[..], more].concat().into_iter().map(String::from))
    };
    let run = |more: &[&str]| home.text(&Vec::from_iter(backport(more).iter().map(String::as_str)));
    let fails = |more: &[&str], code, words: &[&str]| {
        home.fails(&Vec::from_iter(backport(more).iter().map(String::as_str)), code, words);
    };
    fails(&["--mbox", "mbox", &b, &c], 1, &["conflicts in fs/c.c", "--skip-conflicts"]);
    assert!(!home.path("mbox").exists());

    run(&["--mbox", "mbox", &b, &net]);
    fails(&["--mbox", "mbox", &b], 2, &["exists"]);
    assert!(run(&["--listed", "--skip-conflicts", "--new-branch", "next"]).contains("left out"));
    fails(&["--new-branch", "next", &b], 1, &["already exists"]);
    assert_eq!(git(&repo, &["status", "--short", "--branch"]), "## main");
    git(&repo, &["checkout", "vendor"]);
    git(&repo, &["am", "../mbox"]);
    let log = |branch| git(&repo, &["log", "-3", "--reverse", "--format=%T %B", branch]);
    assert_eq!(log("vendor"), log("next"));
    let first = format!(
        "net: rename\n\ncommit {rename} upstream.\n\nSigned-off-by: Vendor <v@example.org>\n"
    );
    assert!(log("next")[41..].starts_with(&first) && log("next").contains("net: 修复 {commit}\n"));
    assert_eq!(listed(&home, &[], "commit"), json!([c]));

    home.write("home/settings.toml", "[repair]\nbackport_message = '{subject} {hash}'\n");
    fails(&["--mbox", "other", &b], 2, &["line 2", "{hash}"]);
}
