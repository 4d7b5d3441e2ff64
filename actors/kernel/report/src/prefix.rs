//! Strips what consoles, loggers, mail and Markdown add around a line that the kernel printed.

use std::sync::LazyLock;

use regex::Regex;

use crate::regex;

/// The known prefixes. A line can have any number of them, in any order.
const PREFIXES: [&str; 10] = [
    // Indentation, and the marks for quotations, code and comments.
    r"[\s>|`]|#+\s",
    // The log level, raw or as `dmesg -x` prints it.
    r"<\d+>|kern +:\w+ *:",
    // A timestamp in seconds since boot or since the previous line.
    r"\[[ +<]*\d+\.\d+(?: *< *[\d.]+)?>?\]",
    // The time of day, as `dmesg -T` or `-H` prints it in any language.
    r"\[[^\[\]]{0,40}\d\d:\d\d[^\[\]]{0,40}\]",
    r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.,+Z-]+",
    r"\[ *(?<caller>[TC]\d+)\]",
    // The record header of /dev/kmsg or netconsole.
    r"\d+,\d+,\d+,[^,;]*(?:,caller=(?<record>[TC]\d+))?[^;]*;",
    // The prefix of syslog and the journal: date and host (no word ends in a colon), then
    // `kernel:`.
    r"(?:\S*[^\s:] +){0,8}?kernel *:\s",
    // A colour code, as a pager or syslog escapes it.
    r"(?:\^\[|#033|\\x1b)\[[\d;]*m",
    // Serial line noise that happens to be valid UTF-8.
    r"[^\x00-\x7f]",
];

static PREFIX: LazyLock<Regex> = LazyLock::new(|| regex(&format!("^(?:{})*", PREFIXES.join("|"))));
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| regex(r"\[ *\d+\.\d{6}\]"));

/// A line as the kernel printed it, without prefixes and indentation.
#[derive(Clone, Debug)]
pub(crate) struct Line {
    /// The task or CPU that printed the line. It is known only with `CONFIG_PRINTK_CALLER`.
    pub(crate) caller: Option<String>,
    pub(crate) text: String,
}

impl Line {
    pub(crate) fn of(line: &str) -> Self {
        // A kernel line can start in the middle of a shell prompt or another program's output.
        let line = &line[TIMESTAMP.find(line).map_or(0, |it| it.start())..];
        let prefix = PREFIX.captures(line);
        let caller = prefix.as_ref().and_then(|it| it.name("caller").or(it.name("record")));
        let text = line[prefix.as_ref().map_or(0, |it| it[0].len())..].trim_end();
        let text = text.trim_end_matches("#015").trim_end_matches("^M").trim_end_matches('`');
        Self { caller: caller.map(|it| it.as_str().into()), text: text.trim_end().into() }
    }
}

/// Strips from `text` a prefix that differs from `sample` only in its numbers and spacing.
pub(crate) fn strip_similar<'a>(sample: &str, text: &'a str) -> Option<&'a str> {
    let is_loose = |it: char| it.is_ascii_digit() || it.is_whitespace();
    let mut fixed = sample.split(is_loose).filter(|part| !part.is_empty());
    let rest =
        fixed.try_fold(text, |rest, part| rest.trim_start_matches(is_loose).strip_prefix(part))?;
    let ends_in_number = sample.trim_end().ends_with(|it: char| it.is_ascii_digit());
    Some(if ends_in_number { rest.trim_start_matches(is_loose) } else { rest.trim_start() })
}
