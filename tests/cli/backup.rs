//! Backup and restore with `abaci export` and `abaci import`.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;
use wiremock::ResponseTemplate;

use crate::{
    cli::audit::{export, records},
    support::{CRASH, Home, Running, block_on, nats::Nats, serve, signal, wait_until},
};

#[test]
fn an_import_restores_the_log_and_artifacts_despite_foreign_messages_in_the_log() {
    let mut old = Home::new();
    let nats = Nats::start(&mut old);
    old.write("crash.log", CRASH);
    let bug = old.json(&["submit", "--log", "crash.log"])["id"].clone();
    let (subject, before) = (format!("abaci.bug.{}", bug.as_str().unwrap()), old.events());
    nats.publish(&subject, b"\xff not an event");
    nats.publish(&subject, before[0].to_string());
    assert_eq!(old.json(&["submit", "--log", "crash.log"])["crashes"], 2);
    let (history, audit) = (old.text(&["export", "--artifacts", "backup"]), old.json(&["audit"]));
    assert_eq!(audit["unreadable"], json!([before.len() + 1, before.len() + 2]));

    let (new, backup) = (Home::new(), old.path("backup"));
    let import = ["import", "history", "--artifacts", backup.to_str().unwrap()];
    new.write("history", &history[..history.len() / 2]);
    new.fails(&import, 1, &["history is not imported"]);
    new.write("history", &history);
    for _ in 0..2 {
        assert_eq!(new.json(&import)["digest"], audit["digest"]);
    }
    assert_eq!(new.text(&["export"]), history);
    let again = new.json(&["submit", "--log", old.path("crash.log").to_str().unwrap()]);
    assert_eq!((&again["id"], &again["crashes"]), (&bug, &3.into()));
    assert_eq!(fs::read_to_string(again["log"].as_str().unwrap()).unwrap(), CRASH);

    new.write("history", export(&records(1)).join("\n"));
    new.fails(&import, 1, &["the log is not empty", "a new --home"]);
}

#[test]
fn an_export_replaces_a_corrupt_artifact_in_the_backup_or_fails() {
    let mut new = Home::new();
    let (old, digest) = (Home::new(), abaci_events::Artifact::of(CRASH.as_bytes()).sha256);
    old.write("crash.log", CRASH);
    old.json(&["submit", "--log", "crash.log"]);
    let (file, export) = (format!("backup/{digest}"), ["export", "--artifacts", "backup"]);
    old.write(&file, CRASH.replace("thing", "other"));
    new.write("history", old.text(&export));
    assert_eq!(fs::read_to_string(old.path(&file)).unwrap(), CRASH);

    new.json(&["import", "history"]);
    new.lacks_artifacts = true;
    new.fails(&["audit"], 1, &["1 artifact that cannot be found"]);
    new.fails(&export, 1, &["the store lacks the artifact"]);
    new.write(&file, "");
    new.fails(&export, 1, &["does not match its digest, and the store has no copy"]);
}

#[test]
fn notifications_pending_at_the_export_are_not_sent_after_the_import() {
    let (receiver, old, new) = (serve(ResponseTemplate::new(204)), Home::new(), Home::new());
    let settings =
        format!("[[target]]\nname = 'room'\nkind = 'slack'\nurl = '{}'\n", receiver.uri());
    for home in [&old, &new] {
        home.write("home/settings.toml", &settings);
    }
    old.json(&["subscribe", "room"]);
    old.write("crash.log", CRASH);
    old.json(&["submit", "--log", "crash.log"]);
    new.write("history", old.text(&["export", "--artifacts", "backup"]));
    new.json(&["import", "history", "--artifacts", old.path("backup").to_str().unwrap()]);

    new.write("crash.log", CRASH.replace("thing_", "other_"));
    new.json(&["submit", "--log", "crash.log"]);
    let mut server = Running(new.spawn(&["serve", "--listen", "127.0.0.1:0"]));
    let sent = || {
        String::from_iter(
            block_on(receiver.received_requests())
                .unwrap()
                .iter()
                .map(|it| String::from_utf8_lossy(&it.body)),
        )
    };
    wait_until(|| sent().contains("other"));
    signal(&server.0, Signal::SIGINT);
    server.finish();
    assert!(!sent().contains("in thing"), "{}", sent());
    assert_eq!(new.json(&["audit"])["ok"], true);
}
