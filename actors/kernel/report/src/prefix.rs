//! What consoles, loggers, mail and Markdown put around a line that the kernel printed.

use std::sync::LazyLock;

use regex::Regex;

use crate::regex;

/// Any of these, in any order and number.
const PREFIXES: [&str; 10] = [
    // Quotation, code and comments.
    r"[\s>|`]|#+\s",
    // The level: raw, or by `dmesg -x`.
    r"<\d+>|kern +:\w+ *:",
    // Seconds since the boot or the last line.
    r"\[[ +<]*\d+\.\d+(?: *< *[\d.]+)?>?\]",
    // The time of day, by `dmesg -T` or `-H` in any language.
    r"\[[^\[\]]{0,40}\d\d:\d\d[^\[\]]{0,40}\]",
    r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.,+Z-]+",
    r"\[ *(?<caller>[TC]\d+)\]",
    // A record of /dev/kmsg or netconsole.
    r"\d+,\d+,\d+,[^,;]*(?:,caller=(?<record>[TC]\d+))?[^;]*;",
    // syslog and the journal: a date and a host, in words of which none ends in a colon.
    r"(?:\S*[^\s:] +){0,8}?kernel *:\s",
    // A colour, as a pager or syslog shows it.
    r"(?:\^\[|#033|\\x1b)\[[\d;]*m",
    // Noise that happens to be UTF-8.
    r"[^\x00-\x7f]",
];

static PREFIX: LazyLock<Regex> = LazyLock::new(|| regex(&format!("^(?:{})*", PREFIXES.join("|"))));
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| regex(r"\[ *\d+\.\d{6}\]"));

/// A line as the kernel printed it, less its indentation.
#[derive(Clone, Debug)]
pub(crate) struct Line {
    /// The task or CPU that printed it, with `CONFIG_PRINTK_CALLER`.
    pub(crate) caller: Option<String>,
    pub(crate) text: String,
}

impl Line {
    pub(crate) fn of(line: &str) -> Self {
        // The kernel does not wait for a shell's prompt or another program to end its line.
        let line = &line[TIMESTAMP.find(line).map_or(0, |it| it.start())..];
        let prefix = PREFIX.captures(line);
        let caller = prefix.as_ref().and_then(|it| it.name("caller").or(it.name("record")));
        let text = line[prefix.as_ref().map_or(0, |it| it[0].len())..].trim_end();
        let text = text.trim_end_matches("#015").trim_end_matches("^M").trim_end_matches('`');
        Self { caller: caller.map(|it| it.as_str().into()), text: text.trim_end().into() }
    }
}

/// `text` without a prefix that differs from `model` only in its numbers and spacing.
pub(crate) fn without_like<'a>(model: &str, text: &'a str) -> Option<&'a str> {
    let is_loose = |it: char| it.is_ascii_digit() || it.is_whitespace();
    let mut fixed = model.split(is_loose).filter(|part| !part.is_empty());
    let rest =
        fixed.try_fold(text, |rest, part| rest.trim_start_matches(is_loose).strip_prefix(part))?;
    let ends_in_number = model.trim_end().ends_with(|it: char| it.is_ascii_digit());
    Some(if ends_in_number { rest.trim_start_matches(is_loose) } else { rest.trim_start() })
}
