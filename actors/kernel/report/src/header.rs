//! The first lines of the reports that a kernel prints, and the titles that they lead to.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use crate::{Report, regex, stack};

/// A pattern for the start of a line, and the kind of report, where `$1` is what it captured.
const HEADERS: [(&str, &str); 26] = [
    (r"BUG: KASAN: (?:double-free|invalid-free)", "KASAN: invalid-free"),
    (r"BUG: KASAN: ([\w-]+)", "KASAN: $1"),
    (r"BUG: (KMSAN|KCSAN): ([\w-]+)", "$1: $2"),
    (r"BUG: KFENCE: (use-after-free|out-of-bounds|invalid \w+|memory corruption)", "KFENCE: $1"),
    (r"UBSAN: ([\w-]+) in ", "UBSAN: $1"),
    (r"WARNING: (?:CPU: \d+ PID: \d+ at|\S+:\d+ at \S+, CPU)", "WARNING"),
    (r"WARNING: possible (?:circular|recursive|irq) lock", "possible deadlock"),
    (r"WARNING: (inconsistent lock state)", "$1"),
    (r"WARNING: (bad unlock balance|suspicious RCU usage|held lock freed)", "WARNING: $1"),
    (r"WARNING: (lock held when returning to user space)", "WARNING: $1"),
    (r"kernel BUG at ", "kernel BUG"),
    (r"(?:Oops: )?(general protection fault)[,:]", "$1"),
    (r"(?:Oops: )?(divide error|invalid opcode|stack segment): [[:xdigit:]]{4} ", "$1"),
    (
        r"(?:BUG: (?:unable to handle )?|Unable to handle )kernel NULL pointer",
        "BUG: unable to handle kernel NULL pointer dereference",
    ),
    (
        r"(?:BUG: u|U)nable to handle (?:page fault|kernel paging request)",
        "BUG: unable to handle kernel paging request",
    ),
    (r"BUG: (?:\w+ )?stack guard page was hit", "BUG: stack guard page was hit"),
    (r"BUG: (sleeping function called from invalid context)", "BUG: $1"),
    (r"BUG: (scheduling while atomic|Bad page state|Bad page map)", "BUG: $1"),
    (r"BUG: (spinlock [a-z ]+?) on CPU", "BUG: $1"),
    (r"(?:watchdog: )?BUG: soft lockup", "BUG: soft lockup"),
    (r"INFO: task .* blocked for more than", "INFO: task hung"),
    (
        r"(?:rcu: )?INFO: rcu_\w+ (?:self-)?detected (?:expedited )?stall",
        "INFO: rcu detected stall",
    ),
    (r"usercopy: Kernel memory", "BUG: bad usercopy"),
    (r"unreferenced object 0x", "memory leak"),
    (r"Kernel panic - not syncing: stack-protector", "kernel panic: stack is corrupted"),
    (r"Kernel panic - not syncing: (.{1,100})", PANIC),
];
/// The one kind whose title names no function.
const PANIC: &str = "kernel panic: $1";

/// What a warning's own message makes of it.
const WARNINGS: [(&str, &str); 2] =
    [("refcount_t:", "WARNING: refcount bug"), ("ODEBUG:", "WARNING: ODEBUG bug")];

static PATTERNS: LazyLock<(RegexSet, Vec<Regex>)> = LazyLock::new(|| {
    let patterns = HEADERS.map(|(pattern, _)| format!(r"^[\s>]*{pattern}"));
    let set = RegexSet::new(&patterns).expect("the patterns in this file are valid");
    (set, patterns.iter().map(|pattern| regex(pattern)).collect())
});
static ACCESS: LazyLock<Regex> = LazyLock::new(|| regex(r"\b(Read|Write) of size"));
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\b(?:0x[[:xdigit:]]+|[[:xdigit:]]{8,}|\d+)\b"));

pub(crate) struct Header {
    kind: String,
    names_function: bool,
}

impl Header {
    pub(crate) fn of(line: &str) -> Option<Self> {
        let (set, patterns) = &*PATTERNS;
        if !set.is_match(line) {
            return None;
        }
        let first = set.matches(line).into_iter().next()?;
        let mut kind = String::new();
        patterns[first].captures(line)?.expand(HEADERS[first].1, &mut kind);
        // A panic's message is anyone's text, and the numbers in it differ from run to run.
        let kind = NUMBER.replace_all(&kind, "NUM").replace(char::is_control, " ");
        Some(Self { kind, names_function: HEADERS[first].1 != PANIC })
    }

    /// `before` ends with the header's line, and `after` is all that follows it.
    pub(crate) fn report(self, before: &[String], after: &[String]) -> Report {
        let mut kind = self.kind;
        if kind == "WARNING" {
            let own = before.iter().rev().take_while(|line| !line.contains("[ cut here ]"));
            let mut own =
                own.filter_map(|line| WARNINGS.iter().find(|(mark, _)| line.contains(mark)));
            kind = own.next().map_or(kind, |(_, kind)| kind.to_string());
        }
        // A report runs into the next unless that is part of it, as a usercopy's BUG is.
        let is_next = |line: &String| Self::of(line).is_some() && !line.contains("kernel BUG at");
        let first_stack = after.iter().position(|line| stack::is_trace_heading(line)).unwrap_or(0);
        let length = after[first_stack..]
            .iter()
            .position(is_next)
            .map_or(after.len(), |at| first_stack + at);
        let body = &after[..length];

        let is_leaked_lock = kind.ends_with("returning to user space");
        let frames = if is_leaked_lock { stack::lock_sites(body) } else { stack::faulting(body) };
        let mut title = kind.clone();
        if kind.starts_with("KASAN")
            && let Some(access) = body.iter().take(4).find_map(|line| ACCESS.captures(line))
        {
            title = format!("{title} {}", &access[1]);
        }
        if self.names_function {
            title = format!("{title} in {}", frames.first().map_or("corrupted", String::as_str));
        }
        Report {
            title,
            kind,
            corrupted: self.names_function && frames.is_empty(),
            frames,
            allocated: stack::under("Allocated by task", body),
            freed: stack::under("Freed by task", body),
        }
    }
}
