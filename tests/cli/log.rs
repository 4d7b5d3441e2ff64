//! The event log: who can access it, what it holds, and what can be rebuilt from it.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{CRASH, Home, TITLE, signal, wait_until};

fn with_bug() -> (Home, Value) {
    let home = Home::new();
    home.write("crash.log", CRASH);
    let bug = home.json(&["submit", "--log", "crash.log"]);
    (home, bug)
}

#[test]
fn a_crash_log_opens_a_bug_and_a_second_copy_joins_it() {
    let (home, bug) = with_bug();
    assert_eq!((&bug["title"], &bug["status"]), (&TITLE.into(), &"unreproduced".into()));
    for unknown in ["reproducer", "cause", "confidence", "fix", "patch", "patch_kind", "verified"] {
        assert_eq!(bug.get(unknown), Some(&Value::Null));
    }
    let again = home.json(&["submit", "--log", "crash.log"]);
    assert_eq!((&again["id"], &again["crashes"]), (&bug["id"], &2.into()));
    assert_eq!(home.json(&["show", bug["id"].as_str().unwrap()]), again);
    assert!(home.text(&["bugs"]).contains(TITLE));
    let muted = home.json(&["mute", bug["id"].as_str().unwrap(), "--reason", "known"]);
    assert!(muted["muted"].as_str().unwrap().ends_with(": known") && muted["log"] == again["log"]);
}

#[test]
fn events_are_cloudevents_chained_by_subject_and_cause() {
    let events = with_bug().0.events();
    for (at, event) in events.iter().enumerate() {
        for field in [
            "specversion",
            "id",
            "time",
            "source",
            "type",
            "task",
            "owner",
            "formatversion",
            "rulesversion",
        ] {
            assert!(!event[field].is_null(), "{field} is not in {event}");
        }
        let previous = events[..at].iter().rfind(|earlier| earlier["subject"] == event["subject"]);
        assert_eq!(event.get("prevdigest"), previous.map(|earlier| &earlier["digest"]));
        assert!(at == 0 || events[..at].iter().any(|earlier| earlier["id"] == event["cause"]));
    }
    assert_eq!(events.last().unwrap()["type"], "abaci.task.finished");
}

#[test]
fn replay_needs_only_the_events_and_refuses_damaged_ones() {
    let (home, bug) = with_bug();
    let events = home.text(&["events"]);
    let live = home.json(&["replay"]);
    assert_eq!(live["bugs"][0], bug);
    assert_eq!(home.json(&["replay", "--until", "1"])["tasks"][0]["status"], "open");

    fs::remove_dir_all(home.path("home")).unwrap();
    home.write("events", &events);
    assert_eq!(home.json(&["replay", "--file", "events"]), live);
    home.write("events", events.replace("thing_peek", "thing_poke"));
    home.fails(&["replay", "--file", "events"], 1, &["does not match its digest"]);
    home.write("events", events.split_once('\n').unwrap().1);
    home.fails(&["replay", "--file", "events"], 1, &["an event before it is missing"]);
    assert!(!home.path("home").exists());
}

#[test]
fn the_private_server_admits_only_its_owner_and_keeps_what_was_written() {
    let (home, _) = with_bug();
    let mut follower = home.spawn(&["events", "--follow"]);
    follower.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert_eq!(fs::metadata(home.path("home/nats")).unwrap().permissions().mode() & 0o77, 0);
    let config: Value =
        serde_json::from_slice(&fs::read(home.path("home/nats/server.conf")).unwrap()).unwrap();
    let token = config["authorization"]["token"].as_str().unwrap();
    assert!(home.processes().iter().all(|line| !line.contains(token)));

    let address = format!("{}:{}", config["host"].as_str().unwrap(), config["port"]);
    assert!(address.starts_with("127.0.0.1:"));
    let answer = |sent: &str, end: &str| {
        let (mut socket, mut received) = (TcpStream::connect(&address).unwrap(), Vec::new());
        socket.write_all(sent.as_bytes()).unwrap();
        while !received.ends_with(end.as_bytes()) {
            received.push(0);
            socket.read_exact(received.last_chunk_mut::<1>().unwrap()).unwrap();
        }
        String::from_utf8(received).unwrap()
    };
    assert!(
        answer("CONNECT {}\r\nSUB > 1\r\nPING\r\n", "'\r\n").contains("Authorization Violation")
    );
    let purge = format!(
        "CONNECT {{\"auth_token\":\"{token}\"}}\r\nSUB r 1\r\nPUB $JS.API.STREAM.PURGE.ABACI r 0\r\n\r\n"
    );
    assert!(answer(&purge, "not permitted").contains("purge not permitted"));

    let other = Home::new();
    assert_eq!(
        other.json(&["bugs", "--nats", &format!("nats://{token}@{address}")])["bugs"][0]["title"],
        TITLE
    );
    other.fails(
        &["bugs", "--nats", &format!("nats://{address}")],
        1,
        &["cannot connect", "credentials"],
    );
    signal(&follower, Signal::SIGINT);
    assert!(follower.wait().unwrap().success());
    wait_until(|| home.processes().is_empty());
}

#[test]
fn a_command_starts_nats_even_if_an_exiting_server_still_holds_the_lock() {
    let (home, _) = with_bug();
    let (leaving, starting) = (home.path("home/nats/server.lock"), "home/nats/start.lock");
    let leaving = fs::File::open(leaving).unwrap();
    leaving.lock().unwrap();
    fs::remove_file(home.path(starting)).unwrap();
    let bugs = home.spawn(&["bugs"]);
    wait_until(|| home.path(starting).exists());
    std::thread::sleep(std::time::Duration::from_millis(200));
    drop(leaving);
    assert!(String::from_utf8(bugs.wait_with_output().unwrap().stdout).unwrap().contains(TITLE));
}
