//! `abaci audit`, `replay` and `why` on an exported event log, including damaged and forged
//! exports.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    process::{Command, Stdio},
};

use abaci_events::{
    Event, EventId, Goal, Head, Interface, Origin, Person, PinnedRevision, Proposal, Record,
    Request, Role, Sealed, Sequence, Subject, TaskId, UserId,
};
use abaci_replay::history::Exporter;
use abaci_simulator::{FakeKernel, Simulator, TIP, request};
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::support::{CRASH, Home, Running, check_failure};

/// Returns the events of `tasks` simulated tasks, each of which finds a bug and its fix.
pub fn records(tasks: usize) -> Vec<Record> {
    let mut simulator = Simulator::new(1);
    for _ in 0..tasks {
        simulator.ask(request(TIP));
        simulator.finish(&FakeKernel {
            cause: 40,
            fix: Some(80),
            tagged: vec![80],
            ..FakeKernel::default()
        });
    }
    simulator.written.into_iter().map(|it| it.0).collect()
}

/// Returns the lines of an export of `records`. All digests are recomputed, as a forger would do,
/// so edited records still form a valid chain.
pub fn export(records: &[Record]) -> Vec<String> {
    export_by(records, &BTreeMap::new())
}

/// Like [`export`], but attributes each event in `people` to that person.
fn export_by(records: &[Record], people: &BTreeMap<EventId, Person>) -> Vec<String> {
    let (mut exporter, mut heads, mut lines) =
        (Exporter::default(), BTreeMap::<_, Head>::new(), Vec::new());
    for (sequence, Record { envelope: it, event, .. }) in (1..).map(Sequence).zip(records) {
        let origin = Origin {
            source: it.source,
            task: it.task,
            owner: it.owner.clone(),
            cause: it.cause,
            basis: it.basis,
            rules_version: it.rules_version,
        };
        let sealed = Sealed::with_id_and_time(
            (it.id, it.time),
            people.get(&it.id),
            origin,
            it.subject.clone(),
            heads.get(it.subject.as_str()),
            event.as_ref().unwrap(),
        );
        let record = Record::decode(sequence, &sealed.json).unwrap();
        heads.insert(it.subject.as_str(), record.head());
        lines.extend(
            exporter.lines(sequence, it.subject.as_str(), &sealed.json, Some(&record)).unwrap(),
        );
    }
    lines.push(exporter.seal().unwrap().0);
    lines
}

/// Creates a home with the export in the file `history`. `PATH` is empty, to show that an audit
/// needs no other program.
fn auditor_home(lines: &[String]) -> Home {
    let mut home = Home::new();
    home.environment.push(("PATH", String::new()));
    home.write("history", lines.join("\n"));
    home
}

#[track_caller]
fn check_diverges(lines: &[String], line: usize, reason: &str) {
    let output =
        auditor_home(lines).command(&["audit", "--file", "history", "--json"]).output().unwrap();
    check_failure(&output, 1, &[reason]);
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["divergence"]["line"],
        line
    );
}

fn position_of(records: &[Record], holds: impl Fn(&Event) -> bool) -> usize {
    records.iter().position(|it| it.event.as_ref().is_some_and(&holds)).unwrap()
}

#[test]
fn audit_replay_and_why_need_only_an_export() {
    let records = records(2);
    let home = auditor_home(&export(&records));
    let audit = home.json(&["audit", "--file", "history"]);
    assert_eq!(audit["decisions"], records.iter().filter(|it| it.envelope.basis.is_some()).count());

    let found = &records[position_of(&records, |it| matches!(it, Event::CauseBisected { .. }))];
    let until = |last: String| home.json(&["replay", "--file", "history", "--until", &last]);
    let then = until(found.sequence.0.to_string());
    assert_eq!(then["bugs"][0]["status"], "cause_found");
    assert_eq!(until((found.sequence.0 - 1).to_string())["bugs"][0]["status"], "reproduced");
    assert_eq!(until(found.envelope.time.to_rfc3339()), then);

    let why = home.json(&["why", &found.sequence.0.to_string(), "--file", "history"]);
    assert_eq!(
        (&why["asked"][0]["user"], &why["chain"][0]["type"]),
        (&"user".into(), &"abaci.task.requested".into())
    );
    let patch = &records[position_of(&records, |it| matches!(it, Event::PatchProposed { .. }))];
    for result in [then["bugs"][0]["id"].as_str().unwrap(), &patch.sequence.0.to_string()] {
        let why = home.json(&["why", result, "--file", "history"]);
        let run_on = |commit: u32| {
            let runs = why["runs"].as_array().unwrap().iter();
            runs.filter(|run| run["kernel"] == format!("{commit:040x}"))
                .map(|run| run["result"].to_string())
                .collect::<String>()
        };
        assert!(run_on(39).contains("no crash") && run_on(40).contains("crashed"), "{why:#}");
    }
    assert!(!home.path("home").exists());
}

#[test]
fn each_kind_of_damage_is_found_at_its_line() {
    let lines = export(&records(1));
    let (end, damaged) = (lines.len(), |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = lines.clone();
        change(&mut lines);
        lines
    });
    check_diverges(
        &damaged(&|it| it[9] = it[9].replace("\"user\"", "\"other\"")),
        10,
        "it was changed",
    );
    check_diverges(&damaged(&|it| drop(it.remove(9))), 10, "a line was removed, moved or added");
    check_diverges(&damaged(&|it| it.swap(9, 10)), 10, "a line was removed, moved or added");
    check_diverges(&damaged(&|it| it.push(it[9].clone())), end + 1, "added after the seal");
    check_diverges(&lines[..end - 5], end - 4, "the end is cut off");
    check_diverges(&damaged(&|it| it[end - 1].truncate(100)), end, "changed or cut");
    // A line's digest does not cover its sequence number, so only the seal catches renumbering.
    let renumbered = |line: &String, from: usize, to: usize| {
        line.replace(&format!("\"sequence\":\"{from}\""), &format!("\"sequence\":\"{to}\""))
    };
    check_diverges(
        &[&lines[..end - 2], &[renumbered(&lines[end - 1], end, end - 1)]].concat(),
        end - 1,
        "the seal does not match",
    );
}

#[test]
fn a_truncated_gzip_export_is_read_up_to_the_truncation() {
    let (mut lines, home) = (export(&records(1)), Home::new());
    for reason in ["the end is cut off", "a line was removed"] {
        let mut encoder = GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(lines.join("\n").as_bytes()).unwrap();
        let compressed = encoder.finish().unwrap();
        home.write("cut", &compressed[..compressed.len() / 2]);
        home.fails(&["audit", "--file", "cut"], 1, &[reason]);
        home.fails(&["replay", "--file", "cut"], 1, &["cut"]);
        assert_eq!(home.json(&["replay", "--file", "cut", "--until", "5"])["sequence"], 5);
        lines.remove(9);
    }
}

#[test]
fn a_rewritten_log_is_detected_by_its_decisions_or_by_a_saved_digest() {
    let honest = records(2);
    let at = position_of(&honest, |it| matches!(it, Event::FixFound { .. }));
    let mut forged = honest.clone();
    if let Some(Event::FixFound { fix, .. }) = &mut forged[at].event {
        fix.commit = abaci_simulator::commit(81);
    }
    check_diverges(&export(&forged), at + 1, "rules 10 decide another abaci.fix.found");
    forged[at].envelope.basis = None;
    check_diverges(&export(&forged), at + 1, "does not name the log position");
    let mut again = honest[at].clone();
    again.envelope.id = EventId::generate();
    check_diverges(
        &export(&[&honest[..], &[again]].concat()),
        honest.len() + 1,
        "rules 10 decide another",
    );
    let ended = &honest[position_of(&honest, |it| matches!(it, Event::JobFinished { .. }))];
    let mut twice = ended.clone();
    twice.envelope.id = EventId::generate();
    check_diverges(
        &export(&[&honest[..], &[twice]].concat()),
        honest.len() + 1,
        "had an outcome already",
    );

    let kept =
        auditor_home(&export(&honest[..100])).json(&["audit", "--file", "history"])["digest"]
            .clone();
    let expecting = ["audit", "--file", "history", "--expect", kept.as_str().unwrap()];
    assert_eq!(auditor_home(&export(&honest)).json(&expecting)["expected_at"], 100);
    auditor_home(&export(&honest[..99])).fails(&expecting, 1, &["rewritten or truncated"]);
    let mut shifted = honest.clone();
    shifted[0].envelope.time -= chrono::TimeDelta::days(1);
    let home = auditor_home(&export(&shifted));
    assert_eq!(home.json(&expecting[..3])["ok"], true);
    home.fails(&expecting, 1, &["rewritten or truncated"]);
    shifted[5].envelope.owner = UserId("other".into());
    check_diverges(&export(&shifted), 6, "its owner is not the owner of its task");
}

#[test]
fn a_changed_or_missing_artifact_is_found() {
    let home = Home::new();
    home.write("crash.log", CRASH);
    home.json(&["submit", "--log", "crash.log"]);
    home.write("history", home.text(&["export", "--artifacts", "backup"]));
    let audit = ["audit", "--file", "history", "--artifacts", "backup"];
    assert_eq!(home.json(&audit), home.json(&["audit"]));
    let digest = abaci_events::Artifact::of(CRASH.as_bytes()).sha256.to_string();
    home.write(&format!("backup/{digest}"), CRASH.replace("thing", "other"));
    home.fails(&audit, 1, &[&digest, "which event 1 names, was changed"]);
    fs::remove_file(home.path(&format!("backup/{digest}"))).unwrap();
    home.fails(&audit, 1, &["1 artifact that cannot be found"]);
    assert_eq!(home.json(&audit[..3])["artifacts"]["unchecked"][0], digest);
    assert!(home.text(&audit[..3]).contains("no artifacts were given"));
    std::os::unix::fs::symlink("/dev/zero", home.path(&format!("backup/{digest}"))).unwrap();
    home.fails(&audit, 1, &["was changed"]);
}

/// Checks that both `audit` and `import` reject the export, and that the failed import creates no
/// home.
#[track_caller]
fn check_rejected(lines: &[String], line: usize, reason: &str) {
    check_diverges(lines, line, reason);
    let home = auditor_home(lines);
    home.fails(&["import", "history"], 1, &["is not imported", reason]);
    assert!(!home.path("home").exists());
}

#[test]
fn a_forged_decision_is_rejected_whatever_rules_version_it_claims() {
    let honest = records(1);
    let mut forged =
        honest[position_of(&honest, |it| matches!(it, Event::PatchProposed { .. }))].clone();
    forged.envelope.id = EventId::generate();
    if let Some(Event::PatchProposed { patch, .. }) = &mut forged.event {
        patch.mail = abaci_simulator::fake_artifact(7);
    }
    let appended = |version| {
        let mut forged = forged.clone();
        forged.envelope.rules_version = version;
        export(&[&honest[..], &[forged]].concat())
    };
    for version in [0, 4, 5] {
        check_rejected(&appended(version), honest.len() + 1, "versions never go backwards");
    }
    for command in [&["audit", "--file", "history"][..], &["import", "history"]] {
        auditor_home(&appended(99)).fails(command, 1, &["only a later release has"]);
    }
    let mut unreleased = honest.clone();
    unreleased.iter_mut().for_each(|it| it.envelope.rules_version = 4);
    check_rejected(&export(&unreleased), 1, "which no release has had");
}

#[test]
fn a_duplicate_json_key_is_rejected_at_any_depth() {
    let lines = export(&records(1));
    for (field, twice) in [
        ("\"owner\":", "\"owner\":\"other\",\"owner\":"),
        ("\"sentence\":", "\"sent\\u0065nce\":\"other\",\"sentence\":"),
    ] {
        let mut lines = lines.clone();
        lines[0] = lines[0].replacen(field, twice, 1);
        check_rejected(&lines, 1, "appears twice");
    }
}

#[test]
fn a_user_action_without_permission_is_rejected() {
    let honest = records(1);
    let proposed = &honest[position_of(&honest, |it| matches!(it, Event::PatchProposed { .. }))];
    let Some(Event::PatchProposed { bug, patch }) = proposed.event.clone() else { unreachable!() };
    let onto = PinnedRevision {
        repo: "repo".into(),
        revision: "main".into(),
        commit: abaci_simulator::commit_id(TIP),
    };
    let proposal =
        Proposal { bug, onto, mail: patch.mail, title: String::new(), body: Default::default() };
    let approval = Event::TaskRequested {
        request: Request { goal: Goal::Publish { proposal }, ..request(TIP) },
    };
    let enrolment = |role| Event::UserEnrolled { user: UserId("user".into()), role };
    // Appends user actions to the export. Each action is `(person, interface, owner, event)` and
    // gets a task of its own.
    let with = |actions: &[(&str, Interface, &str, &Event)]| {
        let (mut records, mut people) = (honest.clone(), BTreeMap::new());
        for (person, interface, owner, event) in actions {
            let (mut action, task) = (honest[0].clone(), TaskId::generate());
            let envelope = &mut action.envelope;
            (envelope.id, envelope.task) = (EventId::generate(), task);
            (envelope.subject, envelope.owner) = (Subject::task(task), UserId((*owner).into()));
            people.insert(envelope.id, Person::new(UserId((*person).into()), *interface));
            records.push(Record { event: Some((*event).clone()), ..action });
        }
        export_by(&records, &people)
    };
    let (own, next) = (("user", Interface::Api, "user", &approval), honest.len() + 1);
    assert_eq!(auditor_home(&with(&[own])).json(&["audit", "--file", "history"])["ok"], true);
    check_rejected(
        &with(&[("other", Interface::Api, "user", &approval)]),
        next,
        "other may not approve",
    );
    check_rejected(
        &with(&[("other", Interface::Cli, "other", &approval)]),
        next,
        "other may not approve",
    );
    let demotion = ("root", Interface::Cli, "root", &enrolment(Role::Auditor));
    check_rejected(&with(&[demotion, own]), next + 1, "user had no right");
    check_rejected(
        &with(&[("user", Interface::Page, "user", &enrolment(Role::Operator))]),
        next,
        "had no right",
    );
}

#[test]
fn an_endless_input_is_rejected_without_filling_the_disk() {
    let (mut home, first) = (Home::new(), export(&records(1)).remove(0));
    home.limits = Some("ulimit -f 2000");
    home.fails(&["audit", "--file", "/dev/zero"], 1, &["line 1 is longer than 96 MB"]);
    for (line, reason) in
        [("no event", "changed or cut"), (&first, "a line was removed, moved or added")]
    {
        let mut yes =
            Running(Command::new("yes").arg(line).stdout(Stdio::piped()).spawn().unwrap());
        let audit =
            home.command(&["audit", "--file", "-"]).stdin(yes.0.stdout.take().unwrap()).output();
        check_failure(&audit.unwrap(), 1, &[reason]);
    }
}
