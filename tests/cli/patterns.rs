//! `abaci patterns` on a generated history.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{CRASH, Home, git};

pub const RELATED_SUBJECT: &str = "alder: do not digest an item that has been removed";
/// The time of the first commit, 2020-01-01. Later commits are one hour apart.
const START: usize = 1_577_836_800;

const DEFECTS: [(&str, &str); 5] = [
    ("a use-after-free", "KASAN: use-after-free"),
    ("an out-of-bounds read", "KASAN: slab-out-of-bounds"),
    ("a NULL pointer dereference", "KASAN: null-ptr-deref"),
    ("a double free", "KASAN: double-free"),
    ("a memory leak", ""),
];
const VERBS: [&str; 8] = ["peek", "remove", "add", "select", "open", "flush", "ioctl", "release"];

fn report(kind: &str, stack: &[String]) -> String {
    let frames = String::from_iter(stack.iter().map(|it| format!("   {it}+0x10/0x90\n")));
    format!(
        "\n\n  BUG: {kind} in {}+0x10/0x90\n  Call Trace:\n{frames}   __x64_sys_ioctl+0x1/0x9\n   do_syscall_64+0x1/0x9\n",
        stack[0]
    )
}

/// Creates a repository `history` with 1,000 fixes and 250 other commits across 25 drivers. One
/// more driver is named `alder`, like a driver in the repair suite.
pub fn create_fix_history(home: &Home) {
    git(&home.path(""), &["init", "--bare", "-b", "main", "history"]);
    let mut stream = String::new();
    for at in 0..=1250 {
        let driver = if at % 25 == 1 {
            "alder".into()
        } else {
            format!("drv{}", (b'a' + (at / 5 % 25) as u8) as char)
        };
        let ((defect, kind), verb) = (DEFECTS[at / 7 % 5], VERBS[at / 3 % 8]);
        // Apart from the related fix, alder's fixes cover every kind of defect but touch functions
        // that are not in the crash.
        let function = if driver == "alder" {
            format!("alder_port_{verb}")
        } else {
            format!("{driver}_{verb}")
        };
        let (function, message) = match at {
            626 => {
                let stack = ["alder_digest", "alder_ioctl"].map(String::from);
                let report = report(DEFECTS[0].1, &stack);
                (
                    "alder_remove".into(),
                    format!(
                        "{RELATED_SUBJECT}\n\nalder_remove() frees what alder_add() made while it is in use.{report}"
                    ),
                )
            }
            _ if at % 5 == 0 => (function, format!("{driver}: rename field {at}")),
            _ => {
                let quoted = if at % 2 == 0 && !kind.is_empty() {
                    report(kind, &[function.clone(), format!("{driver}_ioctl")])
                } else {
                    String::new()
                };
                let message = format!(
                    "{driver}: fix {defect} in path {at}\n\n{function}() goes on after its object is gone.{quoted}"
                );
                (function, message)
            }
        };
        let source = String::from_iter(
            (0..8).map(|line| format!("\tstep({});\n", if line == 6 { at } else { line })),
        );
        let source = format!("static int {function}(void)\n{{\n{source}}}\n");
        let (time, sizes) = (START + 3600 * at, [message.len(), source.len()]);
        stream += &format!(
            "commit refs/heads/main\ncommitter test <test@localhost> {time} +0000\ndata {}\n{message}\nM 644 inline drivers/{function}.c\ndata {}\n{source}\n",
            sizes[0], sizes[1]
        );
    }
    let mut import = Command::new("git")
        .current_dir(home.path("history"))
        .args(["fast-import", "--quiet"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    import.stdin.take().unwrap().write_all(stream.as_bytes()).unwrap();
    assert!(import.wait().unwrap().success());
}

#[test]
fn among_a_thousand_fixes_a_related_one_is_found_and_an_unrelated_crash_has_none() {
    let home = Home::new();
    create_fix_history(&home);
    let related = CRASH.replace("thing_", "alder_").replace(
        "  </TASK>\n",
        "  </TASK>\n\nFreed by task 20:\n kfree+0x1/0x9\n alder_remove+0x1/0x9\n\n",
    );
    home.write("related.log", related);
    home.write("unrelated.log", CRASH);
    home.fails(
        &["patterns", "search", "a leak"],
        1,
        &["no pattern library", "abaci patterns build"],
    );
    let build =
        |flags: &[&str]| home.json(&[&["patterns", "build", "--repo", "history"], flags].concat());
    let search = |flags: &[&str]| {
        let found = home.json(&[&["patterns", "search"], flags].concat());
        Vec::from_iter(found["fixes"].as_array().unwrap().iter().map(|it| it["subject"].clone()))
    };

    assert_eq!(build(&["--until", "2020-01-10"])["patterns"], 192);
    assert!(!search(&["--log", "related.log"]).contains(&RELATED_SUBJECT.into()));
    assert_eq!(build(&[]), json!({"read": 808, "added": 808, "patterns": 1000}));
    assert_eq!(build(&[])["read"], 0);

    assert_eq!(search(&["--log", "related.log"])[0], RELATED_SUBJECT);
    assert_eq!(search(&["use-after-free after alder_remove"])[0], RELATED_SUBJECT);
    assert!(
        !search(&["--log", "related.log", "--until", "2020-01-26"])
            .contains(&RELATED_SUBJECT.into())
    );
    assert_eq!(search(&["--log", "unrelated.log"]), Vec::<Value>::new());
    home.fails(&["patterns", "search", "x", "--until", "May"], 2, &["not a date"]);
}
