//! Groups the frames of a report into stacks, by the heading line above each stack.

use std::sync::LazyLock;

use regex::RegexSet;

use crate::{
    Frame, Inlined,
    frame::{MAX_INLINED, TraceLine},
    helpers::{is_interrupt_entry, is_root},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Heading {
    /// The stack of the fault itself. A data race has two such stacks.
    Fault,
    Allocated,
    Freed,
    /// The stack that queued the work or RCU callback which frees the object.
    Queued,
    /// The function that owns the local variable which the report is about.
    Owner,
    /// The stack that took another lock of a lockdep cycle, or the same lock in another context.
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

/// The most frames that are kept for one stack. The kernel's limit for a saved stack is 64.
const MAX_FRAMES: usize = 128;

#[derive(Debug)]
pub(crate) struct Section {
    pub(crate) heading: Heading,
    /// The instruction pointer, if a register dump came before this stack.
    pub(crate) pointer: Option<Frame>,
    pub(crate) frames: Vec<Frame>,
    /// Whether the log has this stack up to its end.
    pub(crate) is_complete: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Sections {
    list: Vec<Section>,
    /// The instruction pointer from a register dump, kept until the next fault stack starts.
    pointer: Option<Frame>,
    inlined: Vec<Inlined>,
}

impl Sections {
    pub(crate) fn push(&mut self, text: &str) {
        static SET: LazyLock<RegexSet> = LazyLock::new(|| {
            RegexSet::new(HEADINGS.map(|(it, _)| it.replace(r"\w", "[[:word:]]")))
                .expect("they are valid")
        });
        match TraceLine::of(text) {
            Some(TraceLine::Inlined(inlined)) if self.inlined.len() < MAX_INLINED => {
                self.inlined.push(inlined)
            }
            Some(TraceLine::Inlined(_)) => {}
            Some(TraceLine::Call(frame)) => self.add(frame, false),
            Some(TraceLine::Pointer(frame)) => self.add(frame, true),
            // After a jump to an invalid address, only arm64's link register shows the caller.
            None if text.starts_with("lr : ") => {
                self.pointer = self.pointer.take().or_else(|| Frame::after("lr : ", text))
            }
            None => {
                let Some(at) = SET.matches(text).into_iter().next() else { return };
                let heading = HEADINGS[at].1;
                self.list.last_mut().into_iter().for_each(|last| last.is_complete = true);
                self.inlined.clear();
                let pointer = self.pointer.take_if(|_| heading == Heading::Fault);
                self.list.push(Section {
                    heading,
                    pointer,
                    frames: Vec::new(),
                    is_complete: false,
                });
            }
        }
    }

    fn add(&mut self, mut frame: Frame, is_pointer: bool) {
        frame.inlined.splice(..0, self.inlined.drain(..));
        let open = self.list.last_mut().filter(|it| it.heading != Heading::Other);
        match open {
            // A register dump inside a trace shows the code that an interrupt or a trap
            // interrupted, so its instruction pointer counts as a frame.
            Some(open) if !is_pointer || open.heading == Heading::Fault && !open.is_complete => {
                open.is_complete |= is_root(&frame.function);
                if open.frames.len() < MAX_FRAMES {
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

    /// The stack trace of the fault. Skips the unrelated traces in an RCU stall report: the
    /// sleeping grace-period thread and idle CPUs.
    pub(crate) fn fault(&self) -> Option<&Section> {
        let is_unrelated = |section: &&Section| {
            let names = || section.frames.iter().map(|frame| frame.function.as_str());
            let mut interrupted = names().skip_while(|it| !is_interrupt_entry(it)).skip(1).take(2);
            names().any(|it| it == "rcu_gp_kthread") && names().any(|it| it == "schedule_timeout")
                || names().any(|it| it.ends_with("_sched_clock_irq"))
                    && interrupted.any(|it| it.contains("idle"))
        };
        let traces = || {
            self.under(Heading::Fault).filter(|it| it.pointer.is_some() || !it.frames.is_empty())
        };
        traces().find(|it| !is_unrelated(it))
    }

    /// The instruction pointer of a register dump that no stack trace followed.
    pub(crate) fn pending_pointer(&self) -> Option<&Frame> {
        self.pointer.as_ref()
    }
}
