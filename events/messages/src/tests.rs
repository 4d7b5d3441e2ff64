use serde_json::json;

use crate::{Locale, Text, render_json};

fn nested() -> Text {
    Text::clauses([
        message!(and_more, names = ["a.c", "{ $count }"], count = 2),
        Text::verbatim("make: Error 2"),
    ])
}

#[test]
fn a_message_is_rendered_in_each_language_and_its_arguments_stay_text() {
    assert_eq!(nested().render(Locale::En), "a.c, { $count } and 2 more; make: Error 2");
    assert_eq!(nested().render(Locale::Zh), "a.c、{ $count } 及另外 2 项；make: Error 2");
    assert_eq!(
        message!(and_more, names = "x", count = u64::MAX).to_string(),
        format!("x and {} more", u64::MAX)
    );
}

#[test]
fn a_text_reads_back_from_an_event_and_from_a_snapshot() {
    for text in [nested(), Text::verbatim("a sentence of format 1"), Text::list([])] {
        assert_eq!(serde_json::from_value::<Text>(json!(text)).unwrap(), text);
        assert_eq!(
            rmp_serde::from_slice::<Text>(&rmp_serde::to_vec(&text).unwrap()).unwrap(),
            text
        );
    }
    assert_eq!(json!(Text::verbatim("old")), "old");
}

#[test]
fn json_keeps_all_but_its_messages_and_an_unknown_code_still_shows() {
    let later = json!({"code": "from_a_later_release", "args": {"runs": 3}});
    let mut json = json!({"reasons": [Text::list([Text::verbatim("a")]), later], "other": {"code": 1, "text": "x"}});
    assert!(render_json(&mut json, Locale::Zh));
    assert_eq!(
        json,
        json!({"reasons": ["a", r#"from_a_later_release {"runs":3}"#], "other": {"code": 1, "text": "x"}})
    );
    assert!(!render_json(&mut json, Locale::Zh));
}

/// A message that is the same in both languages must have no English words.
#[test]
fn every_message_is_translated() {
    let chinese = include_str!(concat!(env!("OUT_DIR"), "/zh.ftl"));
    for line in chinese.lines().filter(|line| line.is_ascii() && !line.starts_with('#')) {
        let sentence = line.split_once(" = ").map_or(line, |(_, sentence)| sentence);
        let is_english =
            |word: &str| ["the", "is", "of", "and", "to", "not", "it", "has"].contains(&word);
        assert!(!sentence.split(' ').any(is_english), "{line}");
    }
}
