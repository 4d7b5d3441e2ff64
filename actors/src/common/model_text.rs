//! Shortens crash reports for a model, and a model's reasons for people.

use abaci_messages::Text;
use abaci_report::Report;

const MAX_REASON_LEN: usize = 400;

/// This limit and those on code and diffs keep a prompt near 6,000 tokens.
const MAX_REPORT_LINES: usize = 90;

/// Puts a model's reason on one line and limits its length.
pub(crate) fn one_line(reason: &str) -> Text {
    let line = reason.replace(char::is_control, " ");
    Text::verbatim(String::from_iter(line.chars().take(MAX_REASON_LEN)))
}

/// The report's text without registers, memory dumps and the unwinder's unreliable (`?`) frames.
pub(crate) fn shorten_report(report: &Report) -> String {
    let is_dump = |line: &str| {
        let digits = line.chars().filter(char::is_ascii_hexdigit).count();
        line.starts_with(['?', '^'])
            || line.is_empty()
            || !line.contains("+0x") && 5 * digits > 3 * line.len()
    };
    let lines = report.text.lines().filter(|line| !is_dump(line)).take(MAX_REPORT_LINES);
    Vec::from_iter(lines.map(|line| line.chars().take(200).collect::<String>())).join("\n")
}
