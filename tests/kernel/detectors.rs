//! KCSAN, KMSAN and kmemleak each find a defect that KASAN cannot see, on Linux 6.1.

use std::fs;

use crate::kernel::{demo::exclusive_home, targets::tree_with_driver};

/// Fuzzes as `sentence` says, and checks that one bug is found and reproduced. Then submits that
/// bug in another home with no word about the detector, and checks that it is reproduced again.
fn check(sentence: &str, title: &str) {
    let (home, _cores) = exclusive_home();
    tree_with_driver(&home, "tally", include_str!("../fixtures/tally/tally.c"), 'y');
    let run = home.json(&["run", sentence, "--repo", "tree", "--for", "20s"]);
    let [bug] = &run["bugs"].as_array().unwrap()[..] else { panic!("{run:#}") };
    assert_eq!(bug["title"], title);
    let bug = home.json(&["show", bug["id"].as_str().unwrap()]);
    let [log, reproducer] = ["log", "reproducer"].map(|it| bug[it].as_str().unwrap());
    assert!(fs::read_to_string(reproducer).unwrap().contains("mknod("));

    let files = ["--log", log, "--repro", reproducer, "--repo", "tree"];
    let submitted = home.json(&[&["submit", "--home", "other"], &files[..]].concat());
    assert!(submitted["reproducer"].is_string(), "{submitted:#}");
}

#[test]
#[ignore = "it is slow"]
fn kcsan_finds_a_data_race() {
    check("test tally for data races", "KCSAN: data-race in tally_add / tally_add");
}

#[test]
#[ignore = "it is slow"]
fn kmsan_finds_a_copy_of_uninitialised_memory() {
    check("用 KMSAN 测试 tally 驱动", "KMSAN: kernel-infoleak in tally_read");
}

#[test]
#[ignore = "it is slow"]
fn kmemleak_finds_a_leak() {
    check("test tally with kmemleak", "memory leak in tally_label");
}
