//! Crash intake. Each crash that the server accepts is filed exactly once, under one bug for each
//! defect and tree.

use std::{collections::BTreeSet, fs, time::Duration};

use serde_json::{Value, json};

use crate::support::{
    CRASH, Home, git,
    server::{Server, crash_in, id, items, request},
    wait_until,
};

const TREES: &str = "[[tree]]\nnames = ['prod']\nrepo = '../tree'\n[[tree]]\nnames = ['lts']\nrepo = '../lts'\n[[tree]]\nnames = ['gone']\nrepo = '../absent'\n";

fn with_trees(mut home: Home) -> (Server, String) {
    home.stand_in_tree("sleep 1000");
    git(&home.path(""), &["clone", "tree", "lts"]);
    // This wrapper blocks every git command while the file `hold` exists, which delays planning.
    let path = std::env::var("PATH").unwrap();
    let (hold, real) = (home.path("hold"), abaci_process::tools::GIT.locate().unwrap());
    let script =
        format!("#!/bin/sh\nwhile [ -e {hold:?} ]; do sleep 0.05; done\nexec {real:?} \"$@\"\n");
    home.write("bin/git", script);
    fs::set_permissions(home.path("bin/git"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    home.environment.push(("PATH", format!("{}:{path}", home.path("bin").display())));
    let server = Server::start(home, TREES);
    let token = server.token("fleet", "user");
    (server, token)
}

fn post(server: &Server, token: &str, query: &str, log: &str) -> Value {
    server.send(token, "POST", &format!("/api/v1/crashes?{query}"), log).ok()
}

fn bugs(server: &Server, token: &str) -> Vec<Value> {
    items(&server.get(token, "/bugs?limit=1000")["bugs"]).into()
}

fn filed_crashes(server: &Server, token: &str) -> u64 {
    bugs(server, token).iter().map(|bug| bug["crashes"].as_u64().unwrap()).sum()
}

/// Waits until every task has ended and filed its crashes, and returns the tasks.
fn wait_for_tasks(server: &Server, token: &str) -> Vec<Value> {
    let tasks = || items(&server.get(token, "/tasks")["tasks"]).to_vec();
    wait_until(|| tasks().iter().all(|it| it["status"] != "open" && it["unfiled_crashes"] == 0));
    tasks()
}

fn count_events(server: &Server, kind: &str) -> usize {
    server.home.events().iter().filter(|it| it["type"] == kind).count()
}

#[test]
fn crashes_from_before_and_after_the_plan_are_one_bug_for_each_tree() {
    let (server, token) = &with_trees(Home::new());
    server.home.write("hold", "");
    for repo in ["prod", "prod", "lts"] {
        post(server, token, &format!("repo={repo}"), CRASH);
    }
    wait_until(|| filed_crashes(server, token) == 3);
    assert_eq!(count_events(server, "abaci.task.planned"), 0);
    fs::remove_file(server.home.path("hold")).unwrap();
    for _ in 0..38 {
        post(server, token, "repo=prod", CRASH);
        std::thread::sleep(Duration::from_millis(30));
    }
    wait_for_tasks(server, token);
    let found = BTreeSet::from_iter(bugs(server, token).iter().map(|bug| {
        assert!(bug["report"].is_string(), "it was not located: {bug}");
        (
            bug["repo"].as_str().unwrap().rsplit('/').next().unwrap().to_owned(),
            bug["crashes"].as_u64().unwrap(),
        )
    }));
    assert_eq!(found, [("lts".into(), 1), ("tree".into(), 40)].into());
    assert_eq!(count_events(server, "abaci.bug.opened"), 2);
}

#[test]
fn each_crash_is_filed_and_announced_even_if_its_tree_or_commit_is_unavailable() {
    let (server, token) = &with_trees(Home::new());
    let names = Vec::from_iter((b'a'..=b'y').map(char::from));
    std::thread::scope(|scope| {
        for (client, query) in [
            ("a", "repo=gone"),
            ("b", "repo=gone"),
            ("c", "repo=prod&commit=none"),
            ("d", "repo=prod&commit=none"),
        ] {
            let logs = names.iter().map(move |name| crash_in(&format!("part{client}{name}")));
            scope.spawn(move || logs.for_each(|log| drop(post(server, token, query, &log))));
        }
    });
    server.post(token, "/analyses", json!({"log": CRASH, "repo": "gone"})).ok();
    let tasks = wait_for_tasks(server, token);
    assert!(tasks.iter().all(|it| it["failure"]["stage"] == "plan"), "{tasks:#?}");
    assert!(bugs(server, token).iter().all(|bug| bug["repo"].is_string()));
    assert_eq!(bugs(server, token).len(), 101);
    wait_until(|| count_events(server, "abaci.card.issued") == 101);

    // Once the repository is readable, a crash of the same defect joins the existing bug.
    git(&server.home.path(""), &["clone", "tree", "absent"]);
    post(server, token, "repo=gone", CRASH);
    wait_for_tasks(server, token);
    assert_eq!((bugs(server, token).len(), filed_crashes(server, token)), (101, 102));
}

#[test]
fn a_crash_of_a_fixed_bug_waits_for_its_commit_without_blocking_other_crashes() {
    let (server, token) = &with_trees(Home::new());
    post(server, token, "repo=prod", CRASH);
    wait_for_tasks(server, token);
    server.home.json(&["fixed", &id(&bugs(server, token)[0])]);
    server.home.write("hold", "");
    post(server, token, "repo=prod", CRASH);
    post(server, token, "repo=prod", &crash_in("other"));
    wait_until(|| filed_crashes(server, token) == 2 && bugs(server, token).len() == 2);
    fs::remove_file(server.home.path("hold")).unwrap();
    wait_for_tasks(server, token);
    // The crash is on a commit that is known to have the bug, so it is not a regression.
    assert_eq!((bugs(server, token).len(), filed_crashes(server, token)), (2, 3));
}

#[test]
fn cancelling_a_task_drops_its_queued_build_but_still_files_its_crashes() {
    let home = Home::new();
    home.stand_in_tree("sleep 1000");
    let mut server = Server::with_flags(home, TREES, &["--actors", "intent,fuzz"]);
    let token = &server.token("fleet", "operator");
    let waiting = |server: &Server| {
        let metrics = server.send(token, "GET", "/metrics", "").text;
        metrics.contains("abaci_queue_jobs{stage=\"build\",state=\"waiting\"} 1")
    };
    let building = server.start_task(token, false);
    wait_until(|| waiting(&server));
    let batch = post(&server, token, "", CRASH)["task"].as_str().unwrap().to_owned();
    for task in [&building, &batch] {
        server.post(token, &format!("/tasks/{task}/cancel"), json!({})).ok();
    }
    assert!(!waiting(&server));
    assert_eq!(server.get(token, &format!("/tasks/{batch}"))["unfiled_crashes"], 1);
    let is_abandoned = |it: &Value| {
        it["type"] == "abaci.job.abandoned" && it["subject"].as_str().unwrap().contains(".build.")
    };
    wait_until(|| server.home.events().iter().any(is_abandoned));
    server.restart(nix::sys::signal::Signal::SIGTERM, |_| {});
    wait_until(|| filed_crashes(&server, token) == 1);
}

#[test]
fn a_crash_with_an_unreadable_log_is_parked_without_blocking_other_crashes() {
    let source = Server::with_flags(Home::new(), "", &["--actors", "none"]);
    let token = &source.token("fleet", "user");
    let task = post(&source, token, "", CRASH)["task"].as_str().unwrap().to_owned();
    ["ash", "beech"].iter().for_each(|it| drop(post(&source, token, "", &crash_in(it))));
    let (home, backup) = (Home::new(), source.home.path("backup"));
    home.write("history", source.home.text(&["export", "--artifacts", "backup"]));
    let first = backup.join(abaci_events::Artifact::of(CRASH.as_bytes()).sha256.as_str());
    fs::remove_file(&first).unwrap();
    let import = ["import", "history", "--artifacts", backup.to_str().unwrap()];
    home.json(&import);

    let server = Server::start(home, "");
    wait_until(|| filed_crashes(&server, token) == 2);
    let parked = server.get(token, &format!("/tasks/{task}"));
    assert_eq!((items(&parked["parked"]).len(), &parked["unfiled_crashes"]), (1, &json!(1)));
    fs::write(first, CRASH).unwrap();
    server.home.json(&import);
    server.post(token, &format!("/tasks/{task}/retry"), json!({})).ok();
    wait_until(|| filed_crashes(&server, token) == 3);
}

#[test]
fn requests_with_the_same_idempotency_key_take_effect_once_across_servers() {
    let mut server = Server::with_stand_in_tree(Home::new(), "");
    let [owner, other] = ["owner", "other"].map(|it| server.token(it, "operator"));
    let (second, second_url) = crate::support::server::launch(&server.home, &["--actors", "none"]);
    let (_second, bug) = (crate::support::Running(second), id(&server.report(&owner, CRASH)));
    let send = |url: &str, token: &str, key: &str, path: &str, body: &str| {
        let headers = [("authorization", &*format!("Bearer {token}")), ("idempotency-key", key)];
        request("POST", &format!("{url}/api/v1{path}"), &headers, body.as_bytes())
    };
    let (comments, analysis) = (format!("/bugs/{bug}/comments"), json!({"log": CRASH}).to_string());
    let requests = [
        ("/tasks", r#"{"sentence": "test thing", "confirm": true}"#, "id"),
        (&comments, r#"{"text": "a"}"#, "id"),
        ("/analyses", &analysis, "id"),
        ("/crashes", CRASH, "crash"),
    ];
    server.send(&owner, "POST", "/api/v1/crashes", CRASH).ok();
    let answers = requests.map(|(path, body, field)| {
        let answers = std::thread::scope(|scope| {
            let urls = [&server.url, &second_url, &server.url, &second_url];
            let clicks = urls.map(|url| scope.spawn(|| send(url, &owner, path, path, body).ok()));
            clicks.map(|it| it.join().unwrap()[field].to_string())
        });
        assert_eq!(BTreeSet::from(answers.clone()).len(), 1, "{path}");
        answers[0].clone()
    });
    server.restart(nix::sys::signal::Signal::SIGKILL, |_| {});
    for ((path, body, field), first) in requests.into_iter().zip(answers) {
        assert_eq!(send(&server.url, &owner, path, path, body).ok()[field].to_string(), first);
        assert_ne!(send(&server.url, &other, path, path, body).ok()[field].to_string(), first);
    }
    assert_eq!(items(&server.get(&owner, &comments)["comments"]).len(), 2);
    send(&server.url, &owner, &comments, &comments, r#"{"text": "b"}"#)
        .refused(409, "another request");
    send(&server.url, &owner, &"k".repeat(256), &comments, r#"{"text": "b"}"#)
        .refused(400, "255 bytes");
    send(&server.url, &owner, "token", "/tokens", r#"{"user": "third"}"#).ok();
    send(&server.url, &owner, "token", "/tokens", r#"{"user": "third"}"#)
        .refused(409, "issued a token already");
}

#[test]
fn a_resubmitted_form_takes_effect_once_unless_it_has_changed() {
    let server = Server::with_stand_in_tree(Home::new(), "");
    let token = &server.token("owner", "user");
    let bug = id(&server.report(token, CRASH));
    let key_of = |path: &str| {
        let page = server.send(token, "GET", path, "").text;
        page.split_once("name=\"idempotency_key\" value=\"").unwrap().1[..32].to_owned()
    };
    let (page, comments) = (format!("/bugs/{bug}"), format!("/bugs/{bug}/comments"));
    let (key, later) = (key_of(&page), key_of(&page));
    for (key, text) in [(&key, "a"), (&key, "a"), (&key, "b"), (&later, "a")] {
        let sent =
            server.send(token, "POST", &comments, format!("idempotency_key={key}&text={text}"));
        assert_eq!(sent.status, 303);
    }
    let texts = server.get(token, &comments);
    assert_eq!(
        Vec::from_iter(items(&texts["comments"]).iter().map(|it| &it["text"])),
        ["a", "b", "a"]
    );
    let form = format!("idempotency_key={}&sentence=test+thing", key_of("/tasks"));
    let [first, again] =
        [(); 2].map(|()| server.send(token, "POST", "/tasks", &form).headers["location"].clone());
    assert_eq!(first, again);
}
