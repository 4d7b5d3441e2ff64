//! Histories that releases have recorded on Linux in QEMU. Every later release must read them alike,
//! so a file here is never changed or removed.

use std::{fs, path::Path};

use serde_json::Value;

use crate::support::Home;

/// A later release may add fields.
#[track_caller]
fn check_within(expected: &Value, got: &Value) {
    match (expected, got) {
        (Value::Object(fields), _) => {
            fields.iter().for_each(|(name, value)| check_within(value, &got[name]))
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            items.iter().zip(others).for_each(|(item, other)| check_within(item, other));
        }
        _ => assert_eq!(expected, got),
    }
}

#[test]
fn each_recorded_history_passes_its_audit_and_gives_its_answers_after_an_import() {
    let files =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/histories"))
            .unwrap();
    let histories =
        Vec::from_iter(files.filter_map(|it| {
            Some(it.unwrap().path().to_str()?.strip_suffix(".jsonl.gz")?.to_owned())
        }));
    assert!(!histories.is_empty());
    for name in histories {
        let (mut home, history) = (Home::new(), format!("{name}.jsonl.gz"));
        home.lacks_artifacts = true;
        let expected: Value =
            serde_json::from_slice(&fs::read(format!("{name}.json")).unwrap()).unwrap();
        let mut audit = home.json(&["audit", "--file", &history]);
        // Each decision is either recomputed, or listed with the release that can do that.
        for stretch in audit["stretches_not_recomputed"].take().as_array().unwrap() {
            assert!(stretch["release"].is_string(), "{stretch}");
            let decisions = [&audit, stretch].map(|it| it["decisions"].as_u64().unwrap());
            audit["decisions"] = (decisions[0] + decisions[1]).into();
        }
        check_within(&expected["audit"], &audit);
        home.json(&["import", &history]);
        check_within(&expected["bugs"], &home.json(&["bugs"])["bugs"]);
    }
}
