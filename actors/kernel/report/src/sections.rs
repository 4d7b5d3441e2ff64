//! The stacks in a report, each under its heading.

use std::sync::LazyLock;

use regex::RegexSet;

use crate::{
    Frame, Inlined,
    frame::{MOST_INLINED, Traced},
    helpers::{is_interrupt_entry, is_root},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Heading {
    /// Where the fault happened. A race has two.
    Fault,
    Allocated,
    Freed,
    /// Where the work or RCU callback that frees the object was queued.
    Queued,
    /// The function whose local variable is concerned.
    Owner,
    /// Where another lock of a cycle was taken, or this one in another context.
    Locked,
    Other,
}

const HEADINGS: [(&str, Heading); 12] = [
    (r"^Call [Tt]race:|^backtrace( \(crc \w+\))?:", Heading::Fault),
    (r"^BUG: KMSAN: ", Heading::Fault),
    (r" 0x.*kfence-#[0-9]+\):$|^Invalid (read|write|free) (at|of) 0x", Heading::Fault),
    (r" (to|at) 0x[!-~]+ of [0-9]+ bytes by ", Heading::Fault),
    (
        r"^[Aa]llocated (by task|in )|^Uninit was created at|^page last allocated via",
        Heading::Allocated,
    ),
    (r"^[Ff]reed (by task|in )|^rcu freeing by task|^page last free ", Heading::Freed),
    (r"^Last (potentially related work creation|call_rcu\(\)):", Heading::Queued),
    (r" in frame:$|^Local variable .* created at:|^Variable was created at:", Heading::Owner),
    (r"^-> #[0-9]+ \(|state was registered at:$|irq-(un)?safe at:$", Heading::Locked),
    (
        r"^Second to last |^Uninit was stored|^Preemption disabled at:|^\.\.\. acquired at:",
        Heading::Other,
    ),
    (r"^The buggy address |^other info that might|^Memory state around|-[RW] at:$", Heading::Other),
    (
        r"^</TASK>|^RIP: 0033|^---\[ end|^={16}|^CPU: [0-9]|^Modules linked in|^NMI backtrace|^Kernel Offset|^Rebooting in|^SMP: stopping",
        Heading::Other,
    ),
];

/// A stack keeps this many frames. The kernel's own limit for a stored one is half as many.
const DEEPEST: usize = 128;

#[derive(Debug)]
pub(crate) struct Section {
    pub(crate) heading: Heading,
    /// The instruction pointer, if registers were printed before it.
    pub(crate) pointer: Option<Frame>,
    pub(crate) frames: Vec<Frame>,
    /// Whether it was seen to its end.
    pub(crate) is_whole: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Sections {
    list: Vec<Section>,
    /// For the next trace.
    pointer: Option<Frame>,
    inlined: Vec<Inlined>,
}

impl Sections {
    pub(crate) fn push(&mut self, text: &str) {
        static SET: LazyLock<RegexSet> = LazyLock::new(|| {
            RegexSet::new(HEADINGS.map(|(it, _)| it.replace(r"\w", "[[:word:]]")))
                .expect("they are valid")
        });
        match Traced::of(text) {
            Some(Traced::Inlined(inlined)) if self.inlined.len() < MOST_INLINED => {
                self.inlined.push(inlined)
            }
            Some(Traced::Inlined(_)) => {}
            Some(Traced::Call(frame)) => self.add(frame, false),
            Some(Traced::Pointer(frame)) => self.add(frame, true),
            // After a jump to nowhere, only arm64's link register knows who made it.
            None if text.starts_with("lr : ") => {
                self.pointer = self.pointer.take().or_else(|| Frame::after("lr : ", text))
            }
            None => {
                let Some(at) = SET.matches(text).into_iter().next() else { return };
                let heading = HEADINGS[at].1;
                self.list.last_mut().into_iter().for_each(|last| last.is_whole = true);
                self.inlined.clear();
                let pointer = self.pointer.take_if(|_| heading == Heading::Fault);
                self.list.push(Section { heading, pointer, frames: Vec::new(), is_whole: false });
            }
        }
    }

    fn add(&mut self, mut frame: Frame, is_pointer: bool) {
        frame.inlined.splice(..0, self.inlined.drain(..));
        let open = self.list.last_mut().filter(|it| it.heading != Heading::Other);
        match open {
            // Within a trace, registers are those of what an interrupt or a trap broke into.
            Some(open) if !is_pointer || open.heading == Heading::Fault && !open.is_whole => {
                open.is_whole |= is_root(&frame.function);
                if open.frames.len() < DEEPEST {
                    open.frames.push(frame);
                }
            }
            _ if is_pointer => self.pointer = Some(frame),
            _ => {}
        }
    }

    pub(crate) fn under(&self, heading: Heading) -> impl Iterator<Item = &Section> {
        self.list.iter().filter(move |section| section.heading == heading)
    }

    /// The trace of the fault. A stall's report also shows bystanders.
    pub(crate) fn fault(&self) -> Option<&Section> {
        let is_bystander = |section: &&Section| {
            let names = || section.frames.iter().map(|frame| frame.function.as_str());
            let mut interrupted = names().skip_while(|it| !is_interrupt_entry(it)).skip(1).take(2);
            names().any(|it| it == "rcu_gp_kthread") && names().any(|it| it == "schedule_timeout")
                || names().any(|it| it.ends_with("_sched_clock_irq"))
                    && interrupted.any(|it| it.contains("idle"))
        };
        let traces = || {
            self.under(Heading::Fault).filter(|it| it.pointer.is_some() || !it.frames.is_empty())
        };
        traces().find(|it| !is_bystander(it))
    }

    /// A pointer that no trace has followed.
    pub(crate) fn loose_pointer(&self) -> Option<&Frame> {
        self.pointer.as_ref()
    }
}
