//! Finds the first crash report in kernel console output, and titles it as syzbot would.

mod header;
mod stack;

use std::{
    io::{self, BufRead, Read},
    sync::LazyLock,
};

use regex::Regex;

use header::Header;

/// A longer line is read in pieces, so that memory does not grow with the log.
const LONGEST_LINE: usize = 4096;
const LONGEST_REPORT: usize = 2000;
/// A warning's own message comes this many lines before its header, at most.
const LEAD_IN: usize = 6;

/// Whatever comes before a timestamp and caller id goes with them: syslog's and mail's prefixes.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^(?:.*?\[ *\d+\.\d{3,9}\]|.*? kernel:|\[\w{3} \w{3} [ \d:]+\]|<\d+>)?(?:\[ *[TC]\d+\])? ?",
    )
});

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this crate are valid")
}

/// Stacks are function names, innermost first, from the first that is not a helper.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub title: String,
    pub kind: String,
    pub frames: Vec<String>,
    pub allocated: Vec<String>,
    pub freed: Vec<String>,
    /// It is cut off before the stack that its title needs.
    pub corrupted: bool,
}

fn message(line: &str) -> &str {
    line[PREFIX.find(line).map_or(0, |prefix| prefix.end())..].trim_end()
}

/// Whether a console line is the first of a report.
pub fn starts_report(line: &str) -> bool {
    Header::of(message(line)).is_some()
}

/// Whether a console line is the last that a panicking kernel prints.
pub fn ends_panic(line: &str) -> bool {
    line.contains("---[ end Kernel panic")
}

/// Whether a console line that follows a report's first is its last. Sanitizers rule theirs off.
pub fn ends_report(line: &str) -> bool {
    ends_panic(line) || message(line).starts_with("================")
}

/// Whether a kind of report is about something that is stuck, and so comes only after a long wait.
pub fn is_hang(kind: &str) -> bool {
    ["INFO: task hung", "BUG: soft lockup", "INFO: rcu detected stall"].contains(&kind)
}

pub fn parse(log: &[u8]) -> Option<Report> {
    read(log).ok().flatten()
}

/// Reads `log` as far as the end of its first report.
pub fn read(mut log: impl BufRead) -> io::Result<Option<Report>> {
    let (mut before, mut header, mut body) = (Vec::new(), None, Vec::new());
    let (mut bytes, mut after_return) = (Vec::new(), false);
    while body.len() < LONGEST_REPORT && read_line(&mut log, &mut bytes, &mut after_return)? {
        let line = String::from_utf8_lossy(&bytes);
        let line = message(line.trim_start_matches(['\u{feff}', '\u{fffd}'])).to_owned();
        if header.is_some() {
            body.push(line);
        } else {
            header = Header::of(&line);
            if before.len() == LEAD_IN {
                before.remove(0);
            }
            before.push(line);
        }
    }
    Ok(header.map(|header| header.report(&before, &body)))
}

/// Reads to a line end of any system's kind, and says whether there was more to read.
fn read_line(
    log: &mut impl BufRead,
    line: &mut Vec<u8>,
    after_return: &mut bool,
) -> io::Result<bool> {
    line.clear();
    for byte in log.bytes() {
        match byte? {
            // Dropping NULs reads the ASCII of a UTF-16 file.
            0 => {}
            b'\r' if *after_return => {}
            b'\n' if std::mem::take(after_return) => {}
            byte @ (b'\r' | b'\n') => {
                *after_return = byte == b'\r';
                return Ok(true);
            }
            byte => {
                *after_return = false;
                line.push(byte);
                if line.len() == LONGEST_LINE {
                    break;
                }
            }
        }
    }
    Ok(!line.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const WARNING: &str = "[    1.000001] ------------[ cut here ]------------\n\
        [    1.000002] refcount_t: underflow; use-after-free.\n\
        [    1.000003] WARNING: CPU: 0 PID: 2 at lib/refcount.c:28 refcount_warn_saturate+0x1/0x2\n\
        [    1.000004] RIP: 0010:refcount_warn_saturate+0x1/0x2\n\
        [    1.000005] Call Trace:\n\
        [    1.000006]  ? stale+0x1/0x2\n\
        [    1.000007]  gate_put.isra.0.cold+0x1/0x2 [gate]\n\
        [    1.000008]  gate_write+0x1/0x2 [gate]\n";

    #[test]
    fn a_report_reads_the_same_however_it_was_saved() {
        let utf16: Vec<u8> =
            format!("\u{feff}{WARNING}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let syslog = WARNING.replace("[    1", "Jan  2 03:04:05 host kernel: [    1");
        let cascade = format!(
            "{WARNING}Kernel panic - not syncing: panic_on_warn set\nCall Trace:\n other+0x1/0x2\n"
        );
        for log in [
            WARNING.into(),
            WARNING.replace('\n', "\r\n").into(),
            syslog.into(),
            cascade.into(),
            utf16,
        ] {
            let report = parse(&log).unwrap();
            assert_eq!(report.title, "WARNING: refcount bug in gate_put");
            assert_eq!(report.frames, ["gate_put", "gate_write"]);
        }
    }

    #[test]
    fn a_cut_off_report_is_corrupted_and_a_quiet_log_has_none() {
        assert!(parse(WARNING.split("Call Trace").next().unwrap().as_bytes()).unwrap().corrupted);
        assert_eq!(parse(b"[    0.100000] DEBUG: all is well\nWARNING: low battery\n"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn noise_around_a_report_does_not_change_its_title(noise in proptest::collection::vec(any::<u8>(), 0..6000)) {
            let log = [&noise, &b"\n"[..], WARNING.as_bytes(), &noise].concat();
            prop_assert_eq!(parse(&log).unwrap().title, "WARNING: refcount bug in gate_put");
        }
    }
}
