//! Collects the lines of a log's first report, leaving out output of other CPUs and later reports.

use std::io;

use crate::{
    console::Console,
    header::{CANDIDATE, CulpritSource, Header, RCU_STALL},
    prefix::{self, Line},
    sections::Sections,
};

/// The most log lines that are read for one report, including those of other tasks and CPUs.
const MAX_REPORT_LINES: usize = 4000;
/// The size limit for the lines that belong to the report.
const MAX_REPORT_BYTES: usize = 512 << 10;
/// The message of a WARN comes at most this many lines before the report's header.
const MAX_PRECEDING_LINES: usize = 6;

pub(crate) struct Excerpt {
    pub(crate) header: Header,
    /// The lines that the same task or CPU printed just before the header, oldest first.
    pub(crate) preceding: Vec<String>,
    /// The lines of the report, starting with its header.
    pub(crate) lines: Vec<String>,
    pub(crate) sections: Sections,
    caller: Option<String>,
    /// The text before the header on its line, if that is not the prefix of a known logger.
    prefix: Option<String>,
    size: usize,
}

enum Step {
    Continue,
    End,
    /// The earlier lines only mentioned a report. The real report starts at this line.
    Restart,
}

impl Excerpt {
    pub(crate) fn first(console: &mut Console<'_>) -> io::Result<Option<Self>> {
        loop {
            console.skip_to(&CANDIDATE)?;
            let Some(raw) = console.line()? else { return Ok(None) };
            // Most candidate lines come from other programs. This check rejects them cheaply.
            if Header::of(&raw).is_none() && !raw.contains("WARNING: ") {
                continue;
            }
            let line = Line::of(&raw);
            let Some(header) = Header::of(&line.text) else { continue };
            let mut excerpt = Self::new(header, line, console);
            excerpt.read(console);
            if excerpt.prefix.is_none() || excerpt.has_stack() {
                return Ok(Some(excerpt));
            }
        }
    }

    fn new(header: Header, line: Line, console: &Console<'_>) -> Self {
        let (prefix, text) = line.text.split_at(header.offset.unwrap_or(0));
        let mut excerpt = Self {
            prefix: header.offset.map(|_| prefix.into()),
            header,
            preceding: Vec::new(),
            lines: Vec::new(),
            sections: Sections::default(),
            caller: line.caller.clone(),
            size: 0,
        };
        let earlier = console.earlier().take(4 * MAX_PRECEDING_LINES).map(|raw| excerpt.line(&raw));
        let own = earlier.filter(|it| it.caller == line.caller && !it.text.is_empty());
        let mut preceding: Vec<String> = own.take(MAX_PRECEDING_LINES).map(|it| it.text).collect();
        preceding.reverse();
        excerpt.preceding = preceding;
        excerpt.keep(text.into());
        excerpt
    }

    fn line(&self, raw: &str) -> Line {
        let line = Line::of(raw);
        let rest = self.prefix.as_ref().and_then(|it| prefix::strip_similar(it, &line.text));
        rest.map(|rest| Line { text: rest.into(), caller: line.caller.clone() }).unwrap_or(line)
    }

    /// Reads the rest of the report. A read error, such as from a damaged archive, is not an error
    /// here: it leaves a truncated report.
    fn read(&mut self, console: &mut Console<'_>) {
        let mut count = 0;
        while self.header.culprit != CulpritSource::Absent
            && count < MAX_REPORT_LINES
            && self.size < MAX_REPORT_BYTES
        {
            let Ok(Some(raw)) = console.line() else { return };
            match self.take(&raw) {
                Step::Continue => count += 1,
                Step::End => return,
                Step::Restart => {
                    let line = Line::of(&raw);
                    let Some(header) = Header::of(&line.text) else { return };
                    let earlier = std::mem::replace(self, Self::new(header, line, console));
                    // A symboliser repeats the header for each inlined function.
                    if earlier.lines[0].ends_with("[inline]") {
                        self.preceding = earlier.preceding;
                    }
                    count = 0;
                }
            }
        }
    }

    fn take(&mut self, raw: &str) -> Step {
        let line = self.line(raw);
        let (header, has_stack) = (Header::of(&line.text), self.sections.fault().is_some());
        // A header with an unknown prefix may be a sentence that only mentions a report. A later
        // line continues it only if that line has the same prefix.
        let has_prefix = || self.prefix.is_none() || Line::of(raw).text != line.text;
        let is_continuation = !has_stack
            && header.as_ref().is_some_and(|it| it.continues(&self.header))
            && has_prefix();
        // The printk caller can change within a report: a trap prints as the CPU instead of the
        // task, and a stalled CPU prints its own backtrace.
        let is_nmi_backtrace =
            !has_stack && self.header.kind == RCU_STALL && line.text.starts_with("NMI backtrace");
        let is_cpu = line.caller.as_ref().is_some_and(|caller| caller.starts_with('C'));
        let is_trap = is_continuation
            && is_cpu
            && !line.text.starts_with("Kernel panic")
            && self.caller.as_ref().is_some_and(|it| it.starts_with('T'));
        if is_nmi_backtrace || is_trap {
            self.caller.clone_from(&line.caller);
        }
        if self.caller.is_some() && line.caller.is_some() && line.caller != self.caller {
            return Step::Continue;
        }
        match header {
            Some(header)
                if !self.has_stack()
                    && !is_continuation
                    && (self.prefix.is_some() || header.kind == self.header.kind) =>
            {
                return Step::Restart;
            }
            Some(header) if !is_continuation && header.offset.is_none() => return Step::End,
            _ => {}
        }
        let is_last = has_stack && is_separator(&line.text) || line.text.starts_with("---[ end");
        self.keep(line.text);
        if is_last { Step::End } else { Step::Continue }
    }

    fn keep(&mut self, text: String) {
        self.sections.push(&text);
        self.size += text.len();
        self.lines.push(text);
    }

    fn has_stack(&self) -> bool {
        self.sections.fault().is_some()
            || self.lines.iter().take(16).any(|line| line.contains(", at: "))
    }
}

/// Whether a line is the row of `=` that sanitizers print before and after a report.
pub(crate) fn is_separator(text: &str) -> bool {
    text.starts_with("================")
}
