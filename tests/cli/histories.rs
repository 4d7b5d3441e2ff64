//! Event logs that earlier releases recorded while running Linux in QEMU. Every later release must
//! read them the same way, so the files in `tests/fixtures/histories` are never changed or removed.

use std::{fs, path::Path};

use serde_json::Value;

use crate::support::Home;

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

#[test]
fn each_recorded_history_passes_its_audit_and_gives_the_same_bugs_after_an_import() {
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
