//! Fuzz target for the report parser. Under `cargo fuzz` it parses mutated logs. In a normal build
//! it parses the files named on the command line.

#![cfg_attr(fuzzing, no_main)]

fn check(log: &[u8]) {
    let Some(report) = abaci_report::parse(log) else { return };
    assert!(!report.title.is_empty() && !report.title.contains(char::is_control));
    assert!([&report.frames, &report.allocated, &report.freed].iter().all(|it| it.len() <= 32));
    assert!(report.text.len() <= 2 * log.len() + 1);
    // An event holds the whole report except its text, and a NATS message is limited to 1 MiB.
    assert!(format!("{:?}", (&report.title, &report.frames, &report.clues)).len() < 100_000);
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|log: &[u8]| check(log));

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    std::env::args_os().skip(1).try_for_each(|path| std::fs::read(path).map(|log| check(&log)))
}
