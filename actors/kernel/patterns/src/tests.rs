use abaci_git::Hash;
use abaci_process::Cancel;

use crate::*;

fn pattern(number: u8, message: &str) -> Pattern {
    let commit = Hash::from_bytes(&[number; 20]).unwrap();
    Pattern::new(
        commit,
        number.into(),
        message,
        "+++ b/net/tide/flow.c\n@@ -1 +1 @@ static int tide_stop(void)\n+a\n".into(),
        None,
    )
}

#[test]
fn keys_come_from_the_prose_the_quoted_report_and_the_diff() {
    let message = "tide: stop the timer\n\nIt outlives tide_close().\n\n  BUG: KASAN: use-after-free in tide_tick+0x1/0x9\n  \
                   Call Trace:\n   tide_tick+0x1/0x9\n\nSigned-off-by: A <a@localhost>";
    let Pattern { keys, description, .. } = pattern(1, message);
    assert_eq!(keys.functions, ["tide_close", "tide_stop", "tide_tick"]);
    assert_eq!(
        (keys.damage.as_deref(), &*description),
        (Some("UseAfterFree"), "It outlives tide_close().")
    );
    assert!(keys.words.contains("flow") && !keys.words.contains("localhost"));
}

#[test]
fn a_backport_is_not_a_duplicate_and_later_fixes_can_be_left_out() {
    let directory = tempfile::tempdir().unwrap();
    let library = Library::open(directory.path()).unwrap();
    let patterns = [
        (1, "tide: fix a double free"),
        (2, "tide: fix a double free"),
        (3, "tide: avoid a double-free"),
    ];
    library.add(&patterns.map(|it| pattern(it.0, it.1)), &Cancel::default()).unwrap();
    let found = |text, until| {
        let found = library.search(&Query {
            keys: &Keys::of_text(text),
            threshold: THRESHOLD,
            limit: 5,
            until,
        });
        Vec::from_iter(found.unwrap().iter().map(|it| it.pattern.time))
    };
    assert_eq!(found("double free in tide_stop", None), [3, 2]);
    assert_eq!(found("double free in tide_stop", Some(2)), [2]);
    assert_eq!([found("double free in moon_rise", None), found("", None)], [[0i64; 0]; 2]);
}
