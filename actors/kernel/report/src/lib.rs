//! Finds the first crash report in kernel console output, and titles it as syzbot would.
//!
//! A log passes through these modules in turn: `console` makes lines of its bytes, `prefix` takes
//! off what loggers add, `header` knows a report's first line, `excerpt` picks the rest, `sections`
//! sorts its frames into stacks, and `report` names the function at fault.

mod clues;
mod console;
mod excerpt;
mod frame;
mod header;
mod helpers;
mod prefix;
mod report;
mod sections;
mod symbols;
#[cfg(test)]
mod tests;

use std::io::{self, Read};

use regex::Regex;

pub use clues::{Clues, Damage};
use console::Console;
use excerpt::Excerpt;
pub use frame::{Frame, Inlined, Place, Spot};
use header::Header;
pub use helpers::is_helper;
use prefix::Line;
pub use report::Report;
pub use symbols::Symbols;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this crate are valid")
}

/// Whether a console line is the first of a report.
pub fn starts_report(line: &str) -> bool {
    header::CANDIDATE.is_match(line.as_bytes())
        && Header::of(&Line::of(line).text).is_some_and(|header| header.after.is_none())
}

/// Whether a console line is the last that a panicking kernel prints.
pub fn ends_panic(line: &str) -> bool {
    line.contains("---[ end Kernel panic")
}

/// Whether a console line that follows a report's first is its last.
pub fn ends_report(line: &str) -> bool {
    ends_panic(line) || line.contains("====") && excerpt::is_rule(&Line::of(line).text)
}

/// Whether a kind of report is about something that is stuck, and so comes only after a long wait.
pub fn is_hang(kind: &str) -> bool {
    header::HANGS.contains(&kind)
}

pub fn parse(log: &[u8]) -> Option<Report> {
    read(log).ok().flatten()
}

/// Reads `log` as far as the end of its first report.
pub fn read(log: impl Read) -> io::Result<Option<Report>> {
    Ok(Excerpt::first(&mut Console::new(log))?.as_ref().map(Report::of))
}
