//! Derives a report's title and stacks from its lines.

use crate::{
    Clues, Damage, Frame, Place,
    clues::MAX_PARTIES,
    excerpt::{Excerpt, is_separator},
    header::{self, BUG, CulpritSource, WARNING},
    helpers::{is_helper, is_interrupt_entry, is_reporting},
    sections::{Heading, Section},
};

const MAX_FRAMES: usize = 32;
const MAX_SPOTS: usize = 3;
const SANITIZER_DEPTH: usize = 12;

/// A parsed crash report. Each stack is innermost first, and starts at the first function that is
/// not a helper.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub title: String,
    pub kind: String,
    /// The function names in `stack`. They are the same whether or not the log is symbolised.
    pub frames: Vec<String>,
    pub allocated: Vec<String>,
    pub freed: Vec<String>,
    /// Whether the report is truncated or has lost lines.
    pub corrupted: bool,
    pub stack: Vec<Frame>,
    pub clues: Clues,
    /// The lines of the report, without prefixes and without other tasks' output.
    pub text: String,
}

/// Refines a WARN or BUG that fires inside a helper. The columns are the header's kind, prefixes of
/// the helper's name, the refined kind, and the damage.
#[rustfmt::skip]
const BY_HELPER: [(&str, &[&str], &str, Damage); 14] = [
    (WARNING, &["refcount_"], "WARNING: refcount bug", Damage::Corruption),
    (WARNING, &["debug_print_object", "debug_check_no_obj"], "WARNING: ODEBUG bug", Damage::Corruption),
    (WARNING, &["kobject_"], "WARNING: kobject bug", Damage::Corruption),
    (WARNING, &["usercopy_"], "WARNING: bad usercopy", Damage::OutOfBounds),
    (WARNING, &["proc_register"], "WARNING: proc registration bug", Damage::Assertion),
    (WARNING, &["kmalloc", "kvmalloc"], "WARNING: kmalloc bug", Damage::Assertion),
    (WARNING, &["vmalloc_node"], "WARNING: zero-size vmalloc", Damage::Assertion),
    (WARNING, &["lock_acquire", "lock_release", "lock_downgrade", "register_lock", "look_up_lock", "mark_lock", "hlock_"], "WARNING: locking bug", Damage::Corruption),
    (WARNING, &["list_", "mutex_", "free_large"], WARNING, Damage::Corruption),
    (WARNING, &["rcu_note_context_switch"], WARNING, Damage::WrongContext),
    (WARNING, &["fortify_", "copy_overflow"], WARNING, Damage::OutOfBounds),
    (BUG, &["list_"], "BUG: corrupted list", Damage::Corruption),
    (BUG, &["usercopy_"], header::USERCOPY, Damage::OutOfBounds),
    (BUG, &["fortify_", "skb_panic"], BUG, Damage::OutOfBounds),
];

impl Report {
    pub(crate) fn of(excerpt: &Excerpt) -> Self {
        let Excerpt { header, lines, sections, .. } = excerpt;
        let full = full_stack(excerpt);
        let helper = full.first().map(|frame| frame.function.as_str()).filter(|it| is_helper(it));
        let known = helper.and_then(|name| {
            let has = |starts: &[&str]| {
                starts.iter().any(|it| name.trim_start_matches('_').starts_with(it))
            };
            BY_HELPER.iter().find(|(kind, starts, ..)| *kind == header.kind && has(starts))
        });
        let (kind, damage) = known.map_or((&*header.kind, header.damage), |it| (it.2, it.3));
        let stack = match header.culprit {
            CulpritSource::Recursive => without_leading_helpers(from_recursion(&full)),
            // A lockup is often sampled inside a sanitizer, which can call any code. So skip to the
            // outermost sanitizer frame near the top of the stack.
            CulpritSource::Interrupted => {
                let is_sanitizer =
                    |it: &Frame| is_reporting(&it.function) && it.function.contains("san");
                without_leading_helpers(
                    &full[full.iter().take(SANITIZER_DEPTH).rposition(is_sanitizer).unwrap_or(0)..],
                )
            }
            _ => without_leading_helpers(&full),
        };
        let under = |heading| {
            sections.under(heading).map(|section| without_leading_helpers(&section.frames))
        };
        let first = |heading| under(heading).next().unwrap_or_default();
        let allocated =
            if damage == Damage::Leak { stack.clone() } else { first(Heading::Allocated) };
        let freed = first(Heading::Freed);

        let mut clues = Clues::in_lines(damage, lines);
        clues.spots = stack.iter().take(MAX_SPOTS).map(|frame| frame.spot).collect();
        clues.free_spot = freed.first().and_then(|frame| frame.spot);
        clues.queued = names(&first(Heading::Queued));
        let smashed = stack.first().filter(|_| kind.ends_with("stack is corrupted")).cloned();
        clues.owner = first(Heading::Owner).into_iter().next().or(smashed).map(|it| it.function);
        let parties = under(if damage == Damage::Race { Heading::Fault } else { Heading::Locked });
        clues.parties = parties
            .take(MAX_PARTIES)
            .filter_map(|stack| Some(stack.into_iter().next()?.function))
            .collect();
        clues.parties.sort();
        clues.parties.dedup();
        let is_check = [WARNING, BUG].contains(&&*header.kind);
        if is_check && helper.is_none() || kind.starts_with("UBSAN") {
            clues.site = Place::all_in(&lines[0]).next();
        }
        let message = warning_message(excerpt).iter().rfind(|_| header.kind == WARNING);
        clues.message = message.map(|it| header::mask_numbers(it).chars().take(200).collect());
        if clues.message.as_ref().is_some_and(|it| it.contains("field-spanning write")) {
            (clues.damage, clues.writes) = (Damage::OutOfBounds, true);
        }

        let preceding = warning_message(excerpt).iter().filter(|_| is_check);
        Self {
            title: title(excerpt, kind, helper, &stack).replace('\t', " "),
            kind: kind.into(),
            frames: names(&stack),
            allocated: names(&allocated),
            freed: names(&freed),
            corrupted: is_truncated(excerpt, &stack),
            stack,
            clues,
            text: preceding
                .chain(lines)
                .map(|line| format!("{line}\n"))
                .collect::<String>()
                .trim_end()
                .to_owned()
                + "\n",
        }
    }
}

fn title(excerpt: &Excerpt, kind: &str, helper: Option<&str>, stack: &[Frame]) -> String {
    let function = stack.first().map_or("corrupted", |frame| &frame.function);
    let access = excerpt.lines.iter().take(8).filter(|_| kind.starts_with("KASAN"));
    let access =
        access.filter_map(|line| line.split_once(" of size ").or(line.split_once(" at addr ")));
    let access = access.map(|it| it.0).find(|it| ["Read", "Write"].contains(it));
    match (excerpt.header.culprit, access) {
        (CulpritSource::Unnamed | CulpritSource::Absent, _) => kind.into(),
        (CulpritSource::Racers, _) => format!("{kind} in {}", racers(excerpt).join(" / ")),
        (_, Some(access)) => format!("{kind} {access} in {function}"),
        _ if kind == WARNING && helper == Some("usb_submit_urb") => {
            format!("{kind} in {function}/usb_submit_urb")
        }
        _ => format!("{kind} in {function}"),
    }
}

/// The functions that a data race's header names. If KCSAN's own code is not inlined, KCSAN names
/// that code instead of one of them, and the stacks must say which they are.
fn racers(excerpt: &Excerpt) -> Vec<&str> {
    let named = excerpt.lines[0].split_once(" in ").map_or("", |it| it.1).split(" / ");
    let named = Vec::from_iter(named.filter_map(|it| it.split(['+', '.', ' ']).next()).take(2));
    let stacks = excerpt.sections.under(Heading::Fault).take(2);
    let mut tops = Vec::from_iter(stacks.filter_map(|stack| {
        stack.frames.iter().map(|it| it.function.as_str()).find(|it| !is_reporting(it))
    }));
    tops.sort_unstable();
    if named.iter().any(|it| is_reporting(it)) && tops.len() == named.len() { tops } else { named }
}

/// The lines between a WARN's or BUG's "cut here" and its header.
fn warning_message(excerpt: &Excerpt) -> &[String] {
    let cut = excerpt.preceding.iter().rposition(|line| line.contains("[ cut here ]"));
    cut.map_or(&[], |cut| &excerpt.preceding[cut + 1..])
}

/// The stack from the faulting instruction outwards, including helpers.
fn full_stack(Excerpt { header, lines, sections, .. }: &Excerpt) -> Vec<Frame> {
    if header.culprit == CulpritSource::LockTaker {
        let worker = lines.iter().filter_map(|line| Frame::after("last function: ", line));
        let taker = worker.chain(lines.iter().filter_map(|line| Frame::after(", at: ", line)));
        return taker.filter(|frame| !is_helper(&frame.function)).take(1).collect();
    }
    let fault = sections.fault();
    let mut trace = fault.map_or(&[][..], |section| &section.frames);
    let pointer = fault.map_or(sections.pending_pointer(), |section| section.pointer.as_ref());
    let named = named_in(&lines[0]);
    if header.culprit == CulpritSource::Interrupted
        && pointer.is_none()
        && let Some(entry) = trace.iter().position(|frame| is_interrupt_entry(&frame.function))
    {
        trace = &trace[entry + 1..];
    }
    // The frames above the function that the report names are only the reporting code.
    let is_at = |anchor: &Frame, frame: &Frame| {
        frame.function == anchor.function && (pointer.is_none() || frame.spot == anchor.spot)
    };
    let anchor = pointer.or(named.as_ref());
    match anchor.and_then(|anchor| trace.iter().position(|frame| is_at(anchor, frame))) {
        Some(at) => trace[at..].to_vec(),
        None => {
            let is_sampled = header.culprit == CulpritSource::Interrupted;
            let callers =
                trace.iter().skip_while(|frame| !is_sampled && is_reporting(&frame.function));
            anchor.into_iter().chain(callers).cloned().collect()
        }
    }
}

fn named_in(header: &str) -> Option<Frame> {
    let header = header.split(", CPU#").next()?;
    let mut starts = header.match_indices(' ').map(|(at, _)| &header[at..]);
    starts.find_map(|rest| {
        Frame::after(" ", rest)
            .filter(|it| it.spot.is_some() || !["at", "in"].contains(&&*it.function))
    })
}

/// Cuts an overflowed stack so that it starts at its most frequent function. The function in which
/// the stack ran out is a matter of chance.
fn from_recursion(stack: &[Frame]) -> &[Frame] {
    let count = |frame: &Frame| stack.iter().filter(|it| it.function == frame.function).count();
    let max_count = stack.iter().map(count).max().unwrap_or(0);
    // The trace can start and end anywhere in the recursion cycle, so counts may differ by one.
    // Ties are broken by name.
    let cycle =
        stack.iter().enumerate().filter(|(_, it)| max_count > 2 && count(it) + 1 >= max_count);
    let first = cycle.filter(|(_, it)| !is_helper(&it.function)).min_by_key(|(_, it)| &it.function);
    &stack[first.map_or(0, |(at, _)| at)..]
}

fn without_leading_helpers(stack: &[Frame]) -> Vec<Frame> {
    let mut stack: Vec<Frame> =
        stack.iter().skip_while(|it| is_helper(&it.function)).cloned().collect();
    stack.dedup_by(|a, b| a.function == b.function);
    stack.truncate(MAX_FRAMES);
    stack
}

fn names(stack: &[Frame]) -> Vec<String> {
    stack.iter().map(|frame| frame.function.clone()).collect()
}

fn is_truncated(Excerpt { header, lines, sections, .. }: &Excerpt, stack: &[Frame]) -> bool {
    let has = |is: fn(&str) -> bool| lines.iter().any(|line| is(line));
    let is_open = |section: &Section| !section.is_complete;
    let lacks_stack = stack.is_empty() || sections.fault().is_none_or(is_open);
    let lacks_end = match header.culprit {
        CulpritSource::Absent => false,
        CulpritSource::Unnamed => header.is_follow_up(),
        CulpritSource::LockTaker => stack.is_empty(),
        // A kmemleak stack has no end marker, and is only as deep as the kernel saved it.
        _ if header.damage == Damage::Leak => stack.is_empty(),
        _ if header.kind.starts_with('K') => {
            lacks_stack
                || !has(|it| {
                    is_separator(it)
                        || it.starts_with("Memory state")
                        || it.starts_with("Reported by")
                })
        }
        _ => lacks_stack || header.is_follow_up(),
    };
    lacks_end || has(|line| line.starts_with("** ") && line.contains("printk messages dropped"))
}
