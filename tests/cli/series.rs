//! The ways to give a patch series, and the ways to get its verdict. The stand-in tree never builds,
//! so every verdict here is "not testable". `kernel::series` has the others.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{
    Home, check_failure,
    forge::{Forge, TOKEN},
    git, run,
    server::Server,
};

pub const SUBJECTS: [&str; 3] = ["thing: add one", "thing: add <two>", "thing: add three"];

/// Makes the stand-in tree. Its branch `topic`, which is checked out, has three commits on `main`.
pub fn tree_with_series(home: &Home) {
    home.stand_in_tree("echo 'thing.c:1: error: no good [x](y)' >&2; false");
    let (tree, mut text) = (home.path("tree"), String::new());
    git(&tree, &["checkout", "-b", "topic"]);
    for (number, subject) in SUBJECTS.iter().enumerate() {
        text += &format!("int thing_{number}(void)\n{{\n\treturn {number};\n}}\n");
        home.write("tree/thing/thing.c", &text);
        git(&tree, &["commit", "-am", subject]);
    }
}

pub fn mails(home: &Home, more: &[&str]) -> String {
    git(&home.path("tree"), &[&["format-patch", "--stdout", "main..topic"], more].concat()) + "\n"
}

/// Runs `abaci run` in the checkout, and returns the subjects of the patches that it tested.
#[track_caller]
fn tested(home: &Home, arguments: &[&str]) -> Vec<String> {
    let mut command = home.command(&[&["run", "--json", "--exit-code"], arguments].concat());
    let output = command.current_dir(home.path("tree")).output().unwrap();
    check_failure(&output, 4, &[]);
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(summary["verdict"]["reason"].as_str().unwrap().contains("no good"), "{summary:#}");
    let task = home.json(&["show", summary["task"].as_str().unwrap()]);
    let patches = task["series"]["patches"].as_array().unwrap().iter();
    patches.map(|it| it["subject"].as_str().unwrap().into()).collect()
}

/// Every file of the checkout and of its `.git`, with its size and time.
fn listing(home: &Home) -> String {
    run(Command::new("find").arg(home.path("tree")).args(["-type", "f", "-printf", "%p %s %T@\n"]))
}

#[test]
fn commits_ranges_and_uncommitted_changes_are_read_without_touching_the_checkout() {
    let home = Home::new();
    tree_with_series(&home);
    home.write("tree/thing/thing.c", "int edited(void)\n{\n\treturn 1;\n}\n");
    home.write("tree/thing/new.c", "int added;\n");
    home.write("tree/notes.txt", "hunter2");
    let before = listing(&home);

    assert_eq!(tested(&home, &["test my last commit"]), SUBJECTS[2..]);
    assert_eq!(tested(&home, &["测试我最近的两个提交"]), SUBJECTS[1..]);
    assert_eq!(tested(&home, &["--series", "HEAD~1"]), SUBJECTS[1..2]);
    assert_eq!(tested(&home, &["--series", "main..topic"]), SUBJECTS);
    assert_eq!(tested(&home, &["--uncommitted"]).len(), 1);
    assert_eq!(listing(&home), before);

    home.text(&["export", "--artifacts", "saved"]);
    let saved =
        fs::read_dir(home.path("saved")).unwrap().map(|it| fs::read(it.unwrap().path()).unwrap());
    let saved = String::from_utf8_lossy(&Vec::from_iter(saved).concat()).into_owned();
    assert!(
        saved.contains("+int edited") && saved.contains("+int added") && !saved.contains("hunter2")
    );
}

#[test]
fn a_mailbox_a_directory_and_a_whole_thread_give_the_newest_whole_series() {
    let home = Home::new();
    tree_with_series(&home);
    let (tree, second) =
        (home.path("tree"), mails(&home, &["-v2", "--cover-letter", "--base=main"]));
    git(&tree, &["format-patch", "main..topic", "-o", "../patches"]);
    // The stated base must count, since the patches do not apply to the branch that is checked out.
    home.write("saved.mbx", format!("\u{feff}{}", second.replace('\n', "\r\n")));
    assert_eq!(tested(&home, &["--series", "../saved.mbx"]), SUBJECTS);
    assert_eq!(tested(&home, &["--branch", "main", "--series", "../patches"]), SUBJECTS);

    let split = |mailbox: &str| {
        let starts = mailbox.match_indices("Mon Sep 17 00:00:00 2001").map(|it| it.0 - 46);
        let starts = Vec::from_iter(starts.chain([mailbox.len()]));
        Vec::from_iter(starts.windows(2).map(|it| mailbox[it[0]..it[1]].to_owned()))
    };
    let (first, mut thread) = (mails(&home, &[]).replace("thing: add", "old: add"), split(&second));
    let reply = thread[1].replace("Subject: [", "Subject: Re: [");
    thread.reverse();
    home.write("thread.mbox", [thread.concat(), reply, first].concat());
    assert_eq!(tested(&home, &["--series", "../thread.mbox"]), SUBJECTS);

    let single = |more: &[&str]| mails(&home, &[&["-1", "-N"], more].concat());
    home.write("single.mbox", single(&[]) + &single(&["-v2"]));
    assert_eq!(
        tested(&home, &["--branch", "topic~1", "--series", "../single.mbox"]),
        SUBJECTS[2..]
    );
    // A mail program saves each mail without the line that starts it in a mailbox.
    let files = ["1.eml", "2.eml", "3.eml"].map(|it| home.path(it).display().to_string());
    for (file, mail) in files.iter().zip(&thread) {
        fs::write(file, mail.split_once('\n').unwrap().1).unwrap();
    }
    let saved = ["--branch", "main", "--series", &files[0], &files[1], &files[2]];
    assert_eq!(tested(&home, &saved), SUBJECTS);

    thread.remove(1);
    home.write("gap.mbox", thread.concat());
    home.write("prose.mbox", "Please test my patches.\n");
    for (file, branch, cause) in [
        ("gap.mbox", "main", "patch 2/3 is missing"),
        ("prose.mbox", "main", "cannot be read"),
        ("saved.mbx", "topic~1", "does not apply"),
    ] {
        home.fails(&["run", "--repo", "tree", "--branch", branch, "--series", file], 1, &[cause]);
    }
    home.fails(
        &["run", "test this patch series", "--repo", "tree"],
        2,
        &["none were given", "--series"],
    );
    home.fails(&["run", "test thing", "--repo", "tree", "--exit-code"], 2, &["there is none"]);
}

#[test]
fn the_verdict_goes_to_ci_and_once_to_the_pull_request_of_each_forge() {
    let mut home = Home::new();
    tree_with_series(&home);
    home.environment.push(("ABACI_FORGE_TOKEN", TOKEN.into()));
    let run = ["run", "--repo", "tree", "--pull-request", "7", "--series", "main..topic"];
    for kind in ["github", "gitee", "gitlab"] {
        let forge = Forge::start(&home, kind, &home.path("tree"));
        home.write(
            "home/settings.toml",
            format!("[[repair.tree]]\nrepo = '../tree'\n{}", forge.settings()),
        );
        forge.state.lock().unwrap().loses_reply = true;
        home.fails(&run, 1, &["no good", "the verdict is on the pull request"]);
        let comments = &forge.state.lock().unwrap().comments;
        assert!(
            comments.len() == 1 && comments[0].to_string().contains("not testable"),
            "{comments:?}"
        );
    }
    let reports = ["--exit-code", "--junit", "verdict.xml", "--sarif", "verdict.sarif"];
    home.environment.push(("ABACI_FORGE_TOKEN", "expired".into()));
    fs::remove_dir_all(home.path("github")).unwrap();
    let forge = Forge::start(&home, "github", &home.path("tree"));
    home.write(
        "home/settings.toml",
        format!("[[repair.tree]]\nrepo = '../tree'\n{}", forge.settings()),
    );
    home.fails(&[&run[..], &reports].concat(), 4, &["the verdict was not put on the pull request"]);
    home.write("home/settings.toml", "");
    home.fails(&run, 1, &["no forge is set"]);
    let [junit, sarif] =
        ["verdict.xml", "verdict.sarif"].map(|it| fs::read_to_string(home.path(it)).unwrap());
    assert!(junit.contains(r#"errors="1""#) && junit.contains("no good"), "{junit}");
    let sarif: Value = serde_json::from_str(&sarif).unwrap();
    assert_eq!(sarif["runs"][0]["invocations"][0]["executionSuccessful"], false);
    let told = &sarif["runs"][0]["invocations"][0]["toolExecutionNotifications"][0]["message"];
    assert!(told["text"].as_str().unwrap().contains(r"no good \[x\](y)"), "{told}");

    home.fails(
        &[&["run", "--repo", "tree", "--series", "nonesuch"][..], &reports].concat(),
        1,
        &["nonesuch"],
    );
    assert_eq!(fs::read(home.path("verdict.xml")).unwrap(), b"");
}

#[test]
fn a_server_builds_only_the_patches_of_those_whom_the_operator_allows() {
    let home = Home::new();
    tree_with_series(&home);
    let settings = "[server]\nseries_senders = ['trusted']\n[[tree]]\nnames = ['ours']\nrepo = '../tree'\nbranch = 'main'\n";
    let server = Server::start(home, settings);
    let (other, mailbox) = (server.token("other", "user"), mails(&server.home, &[]));
    for restricted in
        [json!({"mailbox": mailbox}), json!({"base": "main", "branch": "topic", "pull_request": 7})]
    {
        let mut wanted = restricted;
        wanted["sentence"] = "test this series".into();
        server.post(&other, "/tasks", wanted).refused(403, "series_senders");
    }
    assert_eq!(server.get(&other, "/tasks")["tasks"], json!([]));
    // Commits that the operator's tree already has are no more dangerous than any other task.
    server
        .post(&other, "/tasks", json!({"sentence": "test the last commit", "branch": "topic"}))
        .ok();

    let client = server.client(&server.token("trusted", "user"));
    git(&client.path(""), &["clone", server.home.path("tree").to_str().unwrap(), "tree"]);
    git(&client.path("tree"), &["commit", "--amend", "-m", "thing: only in my clone"]);
    let subjects = tested(&client, &["--series", "origin/main.."]);
    assert_eq!(subjects, [SUBJECTS[0], SUBJECTS[1], "thing: only in my clone"]);
}
