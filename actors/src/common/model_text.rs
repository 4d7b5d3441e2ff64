//! A crash report as a model is shown it, and a model's reason as people are shown it.

use abaci_report::Report;

const LONGEST_REASON: usize = 400;

/// In lines. Together they keep a question near 6,000 tokens.
const LONGEST_REPORT: usize = 90;

/// A model's reason, made fit to show.
pub(crate) fn one_line(reason: &str) -> String {
    reason.replace(char::is_control, " ").chars().take(LONGEST_REASON).collect()
}

/// Without registers, dumps of memory and the unwinder's guesses.
pub(crate) fn brief(report: &Report) -> String {
    let is_dump = |line: &str| {
        let digits = line.chars().filter(char::is_ascii_hexdigit).count();
        line.starts_with(['?', '^'])
            || line.is_empty()
            || !line.contains("+0x") && 5 * digits > 3 * line.len()
    };
    let lines = report.text.lines().filter(|line| !is_dump(line)).take(LONGEST_REPORT);
    Vec::from_iter(lines.map(|line| line.chars().take(200).collect::<String>())).join("\n")
}
