//! Picks the lines of a log's first report from among those of other CPUs and later reports.

use std::io;

use crate::{
    console::Console,
    header::{CANDIDATE, Culprit, Header, RCU_STALL},
    prefix::{self, Line},
    sections::Sections,
};

/// In lines of the log, whoever printed them.
const LONGEST_REPORT: usize = 4000;
/// And in bytes of its own.
const LARGEST_REPORT: usize = 512 << 10;
/// A warning's own message comes this many lines before its header, at most.
const LEAD_IN: usize = 6;

pub(crate) struct Excerpt {
    pub(crate) header: Header,
    /// What the same caller printed before the header, oldest first.
    pub(crate) lead_in: Vec<String>,
    /// From the header on.
    pub(crate) lines: Vec<String>,
    pub(crate) sections: Sections,
    caller: Option<String>,
    /// What stood before the header, if no known logger put it there.
    prefix: Option<String>,
    size: usize,
}

enum Step {
    Continue,
    End,
    /// The lines so far only mentioned a report, and this one starts it.
    Restart,
}

impl Excerpt {
    pub(crate) fn first(console: &mut Console<'_>) -> io::Result<Option<Self>> {
        loop {
            console.skip_to(&CANDIDATE)?;
            let Some(raw) = console.line()? else { return Ok(None) };
            // Most candidates are other programs' words, which this tells at less cost.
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
        let (prefix, text) = line.text.split_at(header.after.unwrap_or(0));
        let mut excerpt = Self {
            prefix: header.after.map(|_| prefix.into()),
            header,
            lead_in: Vec::new(),
            lines: Vec::new(),
            sections: Sections::default(),
            caller: line.caller.clone(),
            size: 0,
        };
        let earlier = console.earlier().take(4 * LEAD_IN).map(|raw| excerpt.line(&raw));
        let own = earlier.filter(|it| it.caller == line.caller && !it.text.is_empty());
        let mut lead_in: Vec<String> = own.take(LEAD_IN).map(|it| it.text).collect();
        lead_in.reverse();
        excerpt.lead_in = lead_in;
        excerpt.keep(text.into());
        excerpt
    }

    fn line(&self, raw: &str) -> Line {
        let line = Line::of(raw);
        let rest = self.prefix.as_ref().and_then(|it| prefix::without_like(it, &line.text));
        rest.map(|rest| Line { text: rest.into(), caller: line.caller.clone() }).unwrap_or(line)
    }

    /// A log that breaks off, as a damaged archive does, leaves a report that is cut off.
    fn read(&mut self, console: &mut Console<'_>) {
        let mut count = 0;
        while self.header.culprit != Culprit::Absent
            && count < LONGEST_REPORT
            && self.size < LARGEST_REPORT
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
                        self.lead_in = earlier.lead_in;
                    }
                    count = 0;
                }
            }
        }
    }

    fn take(&mut self, raw: &str) -> Step {
        let line = self.line(raw);
        let (header, has_stack) = (Header::of(&line.text), self.sections.fault().is_some());
        // A sentence that mentions a report is not continued by a log that lacks its opening words.
        let has_prefix = || self.prefix.is_none() || Line::of(raw).text != line.text;
        let is_sequel = !has_stack
            && header.as_ref().is_some_and(|it| it.continues(&self.header))
            && has_prefix();
        // A trap changes the caller from the task to its CPU, and a stalled CPU answers for itself.
        let is_answer =
            !has_stack && self.header.kind == RCU_STALL && line.text.starts_with("NMI backtrace");
        let is_cpu = line.caller.as_ref().is_some_and(|caller| caller.starts_with('C'));
        let is_trap = is_sequel
            && is_cpu
            && !line.text.starts_with("Kernel panic")
            && self.caller.as_ref().is_some_and(|it| it.starts_with('T'));
        if is_answer || is_trap {
            self.caller.clone_from(&line.caller);
        }
        if self.caller.is_some() && line.caller.is_some() && line.caller != self.caller {
            return Step::Continue;
        }
        match header {
            Some(header)
                if !self.has_stack()
                    && !is_sequel
                    && (self.prefix.is_some() || header.kind == self.header.kind) =>
            {
                return Step::Restart;
            }
            Some(header) if !is_sequel && header.after.is_none() => return Step::End,
            _ => {}
        }
        let is_last = has_stack && is_rule(&line.text) || line.text.starts_with("---[ end");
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

/// Sanitizers rule their reports off.
pub(crate) fn is_rule(text: &str) -> bool {
    text.starts_with("================")
}
