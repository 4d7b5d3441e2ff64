//! What commands do when the private NATS store is damaged, its server hangs, or the home does not
//! exist.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;

use crate::support::{
    CRASH, Home, TITLE, check_failure,
    disk::{change_file, find_in_store},
    server::{Server, crash_in, items},
    wait_until,
};

fn with_bugs(defects: &[&str]) -> Home {
    let home = Home::new();
    for defect in defects {
        home.write("crash.log", crash_in(defect));
        home.json(&["submit", "--log", "crash.log"]);
    }
    home
}

#[test]
fn a_truncated_log_stops_every_command_until_it_is_salvaged() {
    let home = with_bugs(&["ash", "beech"]);
    let (events, second) = (home.events(), home.json(&["tasks"])["tasks"][1]["id"].clone());
    let kept = events.iter().position(|it| it["task"] == second).unwrap();
    home.fails(&["salvage"], 1, &["not damaged"]);
    let (path, at) = find_in_store(&home, "ABACI", second.as_str().unwrap());
    change_file(&path, |bytes| bytes.truncate(at));

    let loss = format!("events {} to {}", kept + 1, events.len());
    for command in [&["bugs"][..], &["events"], &["submit", "--log", "crash.log"], &["audit"]] {
        home.fails(command, 1, &[&loss]);
    }
    assert!(
        String::from_utf8(home.command(&["doctor"]).output().unwrap().stdout)
            .unwrap()
            .contains(&loss)
    );
    let export = home.command(&["export", "--artifacts", "backup"]).output().unwrap();
    check_failure(&export, 1, &[&loss]);
    let other = Home::new();
    other.write("rest", &export.stdout);
    let backup = home.path("backup");
    let import = ["import", "rest", "--artifacts", backup.to_str().unwrap()];
    other.fails(&import, 1, &[&loss, "--accept-damage"]);
    other.json(&[&import[..], &["--accept-damage"]].concat());

    let salvaged = home.json(&["salvage"]);
    assert_eq!(salvaged["lost_events"], events.len() - kept);
    assert!(fs::metadata(salvaged["damaged"].as_str().unwrap()).unwrap().is_dir());
    for home in [&home, &other] {
        assert_eq!(items(&home.json(&["bugs"])["bugs"]).len(), 1);
        assert_eq!(
            home.json(&["audit"])["lost"],
            json!([{"first": kept + 1, "last": events.len()}])
        );
        assert!(home.text(&["audit"]).contains("passes for what is left"));
        for command in ["audit", "events", "replay"] {
            assert_eq!(home.command(&[command]).output().unwrap().stderr, b"", "{command}");
        }
    }
    assert_eq!(home.json(&["submit", "--log", "crash.log"])["crashes"], 1);
}

#[test]
fn an_unreadable_event_is_reported_and_salvage_keeps_the_later_events() {
    let mut home = with_bugs(&["ash", "beech"]);
    let (path, at) = find_in_store(&home, "ABACI", "abaci.bug.unreproduced");
    change_file(&path, |bytes| bytes[at..at + 8].fill(0));
    for command in [&["events"][..], &["serve", "--listen", "127.0.0.1:0"], &["export"]] {
        home.fails(command, 1, &["the store is damaged", "abaci salvage"]);
    }
    assert_eq!(home.json(&["salvage"])["lost_events"], 1);
    assert_eq!(items(&home.json(&["bugs"])["bugs"]).len(), 2);
    // Later decisions depend on the lost event, so the audit can no longer verify them.
    home.fails(&["audit"], 1, &["were lost"]);
    home.is_audited = false;
}

#[test]
fn a_damaged_artifact_fails_the_audit_and_the_backup_until_it_is_restored() {
    let home = with_bugs(&["ash", "beech"]);
    home.write("history", home.text(&["export", "--artifacts", "backup"]));
    let (path, at) = find_in_store(&home, "OBJ_abaci-artifacts", "ash_peek");
    change_file(&path, |bytes| bytes[at..at + 8].fill(0));
    home.fails(&["audit"], 1, &["was changed"]);
    home.fails(&["export", "--artifacts", "other"], 1, &["the backup lacks 1 artifact"]);
    home.json(&["import", "history", "--artifacts", "backup"]);
    assert_eq!(home.json(&["audit"])["artifacts"]["checked"], 2);
}

#[test]
fn a_deleted_store_or_a_zeroed_sync_marker_is_not_mistaken_for_a_new_store() {
    let home = with_bugs(&["ash"]);
    let mark = fs::read(home.path("home/nats/synced")).unwrap();
    home.write("home/nats/synced", vec![0; mark.len()]);
    home.fails(&["bugs"], 1, &["a loss of events cannot be ruled out"]);
    home.write("home/nats/synced", mark);
    fs::remove_dir_all(home.path("home/nats/store")).unwrap();
    home.fails(&["bugs"], 1, &["were synced, and are lost"]);
    home.json(&["salvage"]);
}

#[test]
fn a_hung_nats_server_is_replaced_if_in_use_and_killed_otherwise() {
    let mut server = Server::start(Home::new(), "");
    let token = &server.token("owner", "user");
    let freeze = |home: &Home| {
        let pid = fs::read_to_string(home.path("home/nats/server.pid")).unwrap();
        kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGSTOP).unwrap();
    };
    freeze(&server.home);
    assert_eq!(server.send("", "GET", "/healthz", "").status, 503);
    wait_until(|| server.send("", "GET", "/healthz", "").status == 200);
    assert_eq!(server.report(token, CRASH)["title"], TITLE);
    freeze(&server.home);
    server.restart(Signal::SIGKILL, |home| wait_until(|| home.processes().is_empty()));
    assert_eq!(server.get(token, "/bugs")["bugs"][0]["title"], TITLE);
}

#[test]
fn a_command_that_only_reads_creates_no_home() {
    let mut home = Home::new();
    let reading = [
        "audit", "export", "bugs", "tasks", "events", "replay", "report", "collect", "resume",
        "salvage",
    ];
    for command in reading.map(|it| vec![it]).into_iter().chain([
        vec!["token", "--list"],
        vec!["show", "01AB"],
        vec!["why", "1"],
    ]) {
        home.fails(&command, 1, &["there is no log in", "check --home"]);
    }
    home.command(&["doctor"]).output().unwrap();
    let _nats = crate::support::nats::Nats::start(&mut home);
    assert_eq!(home.json(&["bugs"])["bugs"], json!([]));
    for command in ["audit", "export"] {
        home.fails(&[command], 1, &["the log has no events"]);
    }
    assert!(!home.path("home").exists());
}
