//! What an auditor can tell from an export alone.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    process::{Command, Stdio},
};

use abaci_events::{
    Door, Event, EventId, Goal, Head, Origin, Person, Pinned, Proposal, Record, Request, Role,
    Sealed, Sequence, Subject, TaskId, UserId,
};
use abaci_replay::history::Exporter;
use abaci_simulator::{Rehearsal, TIP, World, request};
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::support::{CRASH, Home, Running, check_failure};

/// Of tasks that each take a defect to its fix.
pub fn records(tasks: usize) -> Vec<Record> {
    let mut rehearsal = Rehearsal::new(1);
    for _ in 0..tasks {
        rehearsal.ask(request(TIP));
        rehearsal.finish(&World { cause: 40, fix: Some(80), tagged: vec![80], ..World::default() });
    }
    rehearsal.written.into_iter().map(|it| it.0).collect()
}

/// The lines of an export. Every digest is made anew, as a forger would.
pub fn export(records: &[Record]) -> Vec<String> {
    export_by(records, &BTreeMap::new())
}

/// The same, with the people who did some of the events.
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
        let sealed = Sealed::stamped(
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

/// It has no program on its path.
fn auditor(lines: &[String]) -> Home {
    let mut home = Home::new();
    home.environment.push(("PATH", String::new()));
    home.write("history", lines.join("\n"));
    home
}

#[track_caller]
fn diverges(lines: &[String], line: usize, reason: &str) {
    let output =
        auditor(lines).command(&["audit", "--file", "history", "--json"]).output().unwrap();
    check_failure(&output, 1, &[reason]);
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["divergence"]["line"],
        line
    );
}

fn place(records: &[Record], holds: impl Fn(&Event) -> bool) -> usize {
    records.iter().position(|it| it.event.as_ref().is_some_and(&holds)).unwrap()
}

#[test]
fn an_export_alone_gives_each_decision_again_any_earlier_state_and_the_causes() {
    let records = records(2);
    let home = auditor(&export(&records));
    let audit = home.json(&["audit", "--file", "history"]);
    assert_eq!(audit["decisions"], records.iter().filter(|it| it.envelope.basis.is_some()).count());

    let found = &records[place(&records, |it| matches!(it, Event::CauseBisected { .. }))];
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
    let patch = &records[place(&records, |it| matches!(it, Event::PatchProposed { .. }))];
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
    diverges(&damaged(&|it| it[9] = it[9].replace("\"user\"", "\"other\"")), 10, "it was changed");
    diverges(&damaged(&|it| drop(it.remove(9))), 10, "a line was removed, moved or added");
    diverges(&damaged(&|it| it.swap(9, 10)), 10, "a line was removed, moved or added");
    diverges(&damaged(&|it| it.push(it[9].clone())), end + 1, "added after the seal");
    diverges(&lines[..end - 5], end - 4, "the end is cut off");
    diverges(&damaged(&|it| it[end - 1].truncate(100)), end, "changed or cut");
    // A line's digest does not cover its number.
    let renumbered = |line: &String, from: usize, to: usize| {
        line.replace(&format!("\"sequence\":\"{from}\""), &format!("\"sequence\":\"{to}\""))
    };
    diverges(
        &[&lines[..end - 2], &[renumbered(&lines[end - 1], end, end - 1)]].concat(),
        end - 1,
        "the seal is not that of",
    );
}

#[test]
fn a_packed_export_that_is_cut_off_is_read_up_to_the_cut() {
    let (mut lines, home) = (export(&records(1)), Home::new());
    for reason in ["the end is cut off", "a line was removed"] {
        let mut packer = GzEncoder::new(Vec::new(), Default::default());
        packer.write_all(lines.join("\n").as_bytes()).unwrap();
        let packed = packer.finish().unwrap();
        home.write("cut", &packed[..packed.len() / 2]);
        home.fails(&["audit", "--file", "cut"], 1, &[reason]);
        home.fails(&["replay", "--file", "cut"], 1, &["cut"]);
        assert_eq!(home.json(&["replay", "--file", "cut", "--until", "5"])["sequence"], 5);
        lines.remove(9);
    }
}

#[test]
fn a_rewritten_history_shows_by_its_decisions_or_by_the_digest_that_was_kept() {
    let honest = records(2);
    let at = place(&honest, |it| matches!(it, Event::FixFound { .. }));
    let mut forged = honest.clone();
    if let Some(Event::FixFound { fix, .. }) = &mut forged[at].event {
        fix.commit = abaci_simulator::commit(81);
    }
    diverges(&export(&forged), at + 1, "rules 6 decide another abaci.fix.found");
    forged[at].envelope.basis = None;
    diverges(&export(&forged), at + 1, "names no basis");
    let mut again = honest[at].clone();
    again.envelope.id = EventId::generate();
    diverges(
        &export(&[&honest[..], &[again]].concat()),
        honest.len() + 1,
        "rules 6 decide another",
    );
    let ended = &honest[place(&honest, |it| matches!(it, Event::JobFinished { .. }))];
    let mut twice = ended.clone();
    twice.envelope.id = EventId::generate();
    diverges(
        &export(&[&honest[..], &[twice]].concat()),
        honest.len() + 1,
        "had an outcome already",
    );

    let kept =
        auditor(&export(&honest[..100])).json(&["audit", "--file", "history"])["digest"].clone();
    let expecting = ["audit", "--file", "history", "--expect", kept.as_str().unwrap()];
    assert_eq!(auditor(&export(&honest)).json(&expecting)["expected_at"], 100);
    auditor(&export(&honest[..99])).fails(&expecting, 1, &["rewritten or cut back"]);
    let mut shifted = honest.clone();
    shifted[0].envelope.time -= chrono::TimeDelta::days(1);
    let home = auditor(&export(&shifted));
    assert_eq!(home.json(&expecting[..3])["ok"], true);
    home.fails(&expecting, 1, &["rewritten or cut back"]);
    shifted[5].envelope.owner = UserId("other".into());
    diverges(&export(&shifted), 6, "its owner is not its task's");
}

#[test]
fn a_changed_or_missing_artifact_is_found() {
    let home = Home::new();
    home.write("crash.log", CRASH);
    home.json(&["submit", "--log", "crash.log"]);
    home.write("history", home.text(&["export", "--artifacts", "shelf"]));
    let audit = ["audit", "--file", "history", "--artifacts", "shelf"];
    assert_eq!(home.json(&audit), home.json(&["audit"]));
    let digest = abaci_events::Artifact::of(CRASH.as_bytes()).sha256.to_string();
    home.write(&format!("shelf/{digest}"), CRASH.replace("thing", "other"));
    home.fails(&audit, 1, &[&digest, "which event 1 names, was changed"]);
    fs::remove_file(home.path(&format!("shelf/{digest}"))).unwrap();
    home.fails(&audit, 1, &["1 artifact that cannot be found"]);
    assert_eq!(home.json(&audit[..3])["artifacts"]["unchecked"][0], digest);
    assert!(home.text(&audit[..3]).contains("no artifacts were given"));
    std::os::unix::fs::symlink("/dev/zero", home.path(&format!("shelf/{digest}"))).unwrap();
    home.fails(&audit, 1, &["was changed"]);
}

/// Both `audit` and `import` refuse it, and the import creates no home.
#[track_caller]
fn is_refused(lines: &[String], line: usize, reason: &str) {
    diverges(lines, line, reason);
    let home = auditor(lines);
    home.fails(&["import", "history"], 1, &["is not imported", reason]);
    assert!(!home.path("home").exists());
}

#[test]
fn a_decision_cannot_hide_behind_another_version_of_the_rules() {
    let honest = records(1);
    let mut forged = honest[place(&honest, |it| matches!(it, Event::PatchProposed { .. }))].clone();
    forged.envelope.id = EventId::generate();
    if let Some(Event::PatchProposed { patch, .. }) = &mut forged.event {
        patch.mail = abaci_simulator::token(7);
    }
    let appended = |version| {
        let mut forged = forged.clone();
        forged.envelope.rules_version = version;
        export(&[&honest[..], &[forged]].concat())
    };
    for version in [0, 4, 5] {
        is_refused(&appended(version), honest.len() + 1, "versions never go backwards");
    }
    for command in [&["audit", "--file", "history"][..], &["import", "history"]] {
        auditor(&appended(99)).fails(command, 1, &["only a later release has"]);
    }
    let mut unreleased = honest.clone();
    unreleased.iter_mut().for_each(|it| it.envelope.rules_version = 4);
    is_refused(&export(&unreleased), 1, "which no release has had");
}

#[test]
fn a_key_that_stands_twice_is_refused_at_any_depth() {
    let lines = export(&records(1));
    for (field, twice) in [
        ("\"owner\":", "\"owner\":\"other\",\"owner\":"),
        ("\"sentence\":", "\"sent\\u0065nce\":\"other\",\"sentence\":"),
    ] {
        let mut lines = lines.clone();
        lines[0] = lines[0].replacen(field, twice, 1);
        is_refused(&lines, 1, "stands twice");
    }
}

#[test]
fn an_act_of_someone_who_has_no_right_to_it_is_refused() {
    let honest = records(1);
    let proposed = &honest[place(&honest, |it| matches!(it, Event::PatchProposed { .. }))];
    let Some(Event::PatchProposed { bug, patch }) = proposed.event.clone() else { unreachable!() };
    let onto = Pinned {
        repo: "repo".into(),
        revision: "main".into(),
        commit: abaci_simulator::commit_id(TIP),
    };
    let proposal =
        Proposal { bug, onto, mail: patch.mail, title: String::new(), body: String::new() };
    let approval = Event::TaskRequested {
        request: Request { goal: Goal::Publish { proposal }, ..request(TIP) },
    };
    let enrolment = |role| Event::UserEnrolled { user: UserId("user".into()), role };
    // Each act is an event of a task of its own, by a person and under an owner.
    let with = |acts: &[(&str, Door, &str, &Event)]| {
        let (mut records, mut people) = (honest.clone(), BTreeMap::new());
        for (person, door, owner, event) in acts {
            let (mut act, task) = (honest[0].clone(), TaskId::generate());
            let envelope = &mut act.envelope;
            (envelope.id, envelope.task) = (EventId::generate(), task);
            (envelope.subject, envelope.owner) = (Subject::task(task), UserId((*owner).into()));
            people.insert(envelope.id, Person::new(UserId((*person).into()), *door));
            records.push(Record { event: Some((*event).clone()), ..act });
        }
        export_by(&records, &people)
    };
    let (own, next) = (("user", Door::Api, "user", &approval), honest.len() + 1);
    assert_eq!(auditor(&with(&[own])).json(&["audit", "--file", "history"])["ok"], true);
    is_refused(&with(&[("other", Door::Api, "user", &approval)]), next, "other may not approve");
    is_refused(&with(&[("other", Door::Cli, "other", &approval)]), next, "other may not approve");
    let demotion = ("root", Door::Cli, "root", &enrolment(Role::Auditor));
    is_refused(&with(&[demotion, own]), next + 1, "user had no right");
    is_refused(
        &with(&[("user", Door::Page, "user", &enrolment(Role::Operator))]),
        next,
        "had no right",
    );
}

#[test]
fn a_stream_with_no_end_is_not_copied_for_ever() {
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
