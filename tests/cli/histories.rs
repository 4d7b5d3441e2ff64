//! Event logs that earlier releases recorded while running Linux in QEMU. Every later release must
//! read them the same way, so the files in `tests/fixtures/histories` are never changed or removed.

use std::{collections::BTreeMap, fs, io, path::Path};

use abaci_events::{ACTORS, Event, Record, TaskId};
use abaci_rules::{AllRules, RULES_VERSION};
use flate2::read::GzDecoder;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Home, server::Server, wait_until};

/// The path of each recorded history, without its extension.
fn recorded_histories() -> Vec<String> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/histories");
    let names =
        Vec::from_iter(fs::read_dir(directory).unwrap().filter_map(|it| {
            Some(it.unwrap().path().to_str()?.strip_suffix(".jsonl.gz")?.to_owned())
        }));
    assert!(!names.is_empty());
    names
}

fn records(name: &str) -> Vec<Record> {
    let file = fs::File::open(format!("{name}.jsonl.gz")).unwrap();
    let text = io::read_to_string(GzDecoder::new(file)).unwrap();
    text.lines().map(|line| Record::from_line(line).unwrap()).collect()
}

/// Checks that `got` has every field and value of `expected`. Extra fields are allowed, because a
/// later release may add some.
#[track_caller]
fn check_subset(expected: &Value, got: &Value) {
    match (expected, got) {
        (Value::Object(fields), _) => {
            fields.iter().for_each(|(name, value)| check_subset(value, &got[name]))
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            items.iter().zip(others).for_each(|(item, other)| check_subset(item, other));
        }
        _ => assert_eq!(expected, got),
    }
}

/// Whether two jobs are the same, if a message in the new job may stand for any sentence in the old
/// one.
fn is_same_work(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::String(_), Value::Object(message)) => message.contains_key("code"),
        (Value::Object(old), Value::Object(new)) => {
            old.keys().eq(new.keys())
                && old.values().zip(new.values()).all(|(old, new)| is_same_work(old, new))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same_work(old, new))
        }
        _ => old == new,
    }
}

#[test]
fn each_recorded_history_passes_its_audit_and_gives_the_same_bugs_after_an_import() {
    for name in recorded_histories() {
        let (mut home, history) = (Home::new(), format!("{name}.jsonl.gz"));
        home.lacks_artifacts = true;
        let expected: Value =
            serde_json::from_slice(&fs::read(format!("{name}.json")).unwrap()).unwrap();
        let mut audit = home.json(&["audit", "--file", &history]);
        // The audit either recomputes a decision, or lists it with the release that can recompute
        // it. The two counts must add up to the recorded total.
        for stretch in audit["stretches_not_recomputed"].take().as_array().unwrap() {
            assert!(stretch["release"].is_string(), "{stretch}");
            let decisions = [&audit, stretch].map(|it| it["decisions"].as_u64().unwrap());
            audit["decisions"] = (decisions[0] + decisions[1]).into();
        }
        check_subset(&expected["audit"], &audit);
        home.json(&["import", &history]);
        check_subset(&expected["bugs"], &home.json(&["bugs"])["bugs"]);
    }
}

#[test]
fn an_upgrade_after_any_event_repeats_no_job_and_fails_no_task() {
    for name in recorded_histories() {
        let (mut rules, mut requested) = (AllRules::default(), BTreeMap::<TaskId, Vec<_>>::new());
        let records = records(&name);
        let mut decided_alike = 0;
        for (at, record) in records.iter().enumerate() {
            rules.evolve(record);
            let task = record.envelope.task;
            let earlier = requested.entry(task).or_default();
            if let Some(Event::JobRequested { work, .. }) = &record.event {
                earlier.push(json!(work));
            }
            let later = || records[at + 1..].iter().filter(|it| it.envelope.task == task);
            for decision in ACTORS.iter().flat_map(|actor| rules.decide(*actor, task)) {
                match &decision.event {
                    Event::JobRequested { work, .. } => {
                        let work = json!(work);
                        let is_repeat = earlier.iter().any(|old| is_same_work(old, &work));
                        assert!(!is_repeat, "{name}, after event {at}, repeats {work}");
                    }
                    Event::TaskFailed { failure } => {
                        let is_recorded =
                            later().any(|it| matches!(it.event, Some(Event::TaskFailed { .. })));
                        assert!(is_recorded, "{name}, after event {at}, fails: {failure:?}");
                    }
                    _ => {}
                }
                decided_alike +=
                    usize::from(later().any(|it| it.event.as_ref() == Some(&decision.event)));
            }
        }
        assert!(decided_alike > 0, "the rules continue no task of {name}");
    }
}

#[test]
fn an_upgrade_is_recorded_once_and_the_audit_names_the_release_for_the_earlier_decisions() {
    let mut home = Home::new();
    home.lacks_artifacts = true;
    let demo = recorded_histories().into_iter().find(|it| it.ends_with("/demo")).unwrap();
    home.json(&["import", &format!("{demo}.jsonl.gz")]);
    let upgrades = |home: &Home| {
        let events = home.events().into_iter().filter(|it| it["type"] == "abaci.log.upgraded");
        Vec::from_iter(events.map(|mut it| it["data"].take()))
    };
    let mut server = Server::start(home, "");
    wait_until(|| !upgrades(&server.home).is_empty());
    server.restart(Signal::SIGTERM, |_| {});
    server.report(&server.token("owner", "user"), crate::support::CRASH);
    assert_eq!(upgrades(&server.home), [json!({"from_rules": 5, "to_rules": RULES_VERSION})]);

    let audit = server.home.audit();
    assert!(audit["decisions"].as_u64().unwrap() > 0, "{audit}");
    let text = server.home.text(&["audit", "--file", "audited"]);
    assert!(text.contains("not recomputed") && text.contains("ade7245"), "{text}");
}
