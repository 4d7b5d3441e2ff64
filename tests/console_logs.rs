//! Real console logs with their expected titles, from `shared/console-logs` beside the checkout.

use std::{fs, path::Path};

use serde::Deserialize;

use crate::support::{Home, skip};

#[derive(Deserialize)]
struct Expected {
    file: String,
    title: Option<String>,
}

#[test]
fn logs_get_their_expected_titles() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/console-logs");
    let Ok(expected) = fs::read_to_string(directory.join("expected.jsonl")) else {
        return skip("shared/console-logs is not beside the checkout");
    };
    let (home, mut wrong) = (Home::new(), Vec::new());
    for line in expected.lines() {
        let Expected { file, title } = serde_json::from_str(line).unwrap();
        let found = home.json(&["triage", directory.join(&file).to_str().unwrap()]);
        if found["title"].as_str() != title.as_deref() {
            wrong.push(format!("{file}: {} and not {title:?}", found["title"]));
        }
    }
    assert_eq!(wrong, [""; 0]);
}
