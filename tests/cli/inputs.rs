//! Input files with different encodings and line endings, and input files of the wrong kind.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::support::{CRASH, Home, TITLE};

fn encodings(text: &str) -> [Vec<u8>; 6] {
    let wide = |to_bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    [
        text.into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        text.replace('\n', "\r").into(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
        gzip.finish().unwrap(),
    ]
}

#[test]
fn every_encoding_of_a_file_makes_the_same_request() {
    let home = Home::new();
    let files = encodings(CRASH)
        .into_iter()
        .zip(encodings("int main(void)\n{\n}\n"))
        .zip(encodings("CONFIG_NET=y\n"));
    for ((log, source), config) in files {
        home.write("log", log);
        home.write("source", source);
        home.write("config", config);
        assert_eq!(home.json(&["triage", "log"])["title"], TITLE);
        home.text(&["submit", "--log", "log", "--repro", "source", "--config", "config"]);
    }
    let events = home.events();
    let requests: Vec<_> =
        events.iter().filter(|it| it["type"] == "abaci.task.requested").collect();
    assert_eq!(requests.len(), 6);
    assert!(requests.iter().all(|request| request["data"] == requests[0]["data"]));
}

#[test]
fn the_wrong_file_is_refused_before_anything_starts() {
    let home = Home::new();
    home.write("crash", CRASH);
    home.write("quiet", "[    1.000000] all is well\n");
    std::fs::File::create(home.path("huge")).unwrap().set_len(1 << 36).unwrap();
    home.fails(&["submit", "--log", "absent"], 1, &["cannot read absent"]);
    home.fails(&["submit", "--log", "quiet"], 1, &["holds no crash report"]);
    home.fails(&["submit", "--log", "huge"], 1, &["larger than 64 MB"]);
    home.fails(&["submit", "--log", "crash", "--config", "quiet"], 1, &["sets no CONFIG_ option"]);
    home.fails(
        &["submit", "--log", "crash", "--repro", "quiet"],
        1,
        &["quiet does not compile: line 1"],
    );
    home.fails(&["replay", "--file", "-"], 1, &["is empty"]);
    home.fails(&["triage", "absent", "crash"], 1, &["cannot read absent"]);
    assert!(home.json(&["triage", "quiet"])["title"].is_null());
    assert!(!home.path("home").exists());
}

#[test]
fn escape_sequences_in_a_log_do_not_reach_the_terminal() {
    let home = Home::new();
    home.write("crash", "[    1.000000] Kernel panic - not syncing: \x1b]0;title\x07 stop\n");
    let output = home.command(&["submit", "--log", "crash"]).output().unwrap();
    assert!(output.status.success());
    assert!(!output.stdout.contains(&0x1b) && !output.stderr.contains(&0x1b));
}
