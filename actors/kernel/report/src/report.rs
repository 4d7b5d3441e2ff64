//! From a report's lines to its title and stacks.

use crate::{
    Clues, Damage, Frame, Place,
    clues::MOST_PARTIES,
    excerpt::{Excerpt, is_rule},
    header::{self, BUG, Culprit, WARNING},
    helpers::{is_helper, is_interrupt_entry, is_reporting},
    sections::{Heading, Section},
};

const DEEPEST: usize = 32;
const SPOTS: usize = 3;
const SANITIZER_DEPTH: usize = 12;

/// Stacks are innermost first, from the first function that is not a helper.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub title: String,
    pub kind: String,
    /// The names in `stack`. They are the same whether or not the log is symbolised.
    pub frames: Vec<String>,
    pub allocated: Vec<String>,
    pub freed: Vec<String>,
    /// It is cut off, or has lost lines.
    pub corrupted: bool,
    pub stack: Vec<Frame>,
    pub clues: Clues,
    /// Its own lines, without prefixes.
    pub text: String,
}

/// What a WARN or BUG is, by the start of the name of the helper that has it.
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
        let whole = whole_stack(excerpt);
        let noticed = whole.first().map(|frame| frame.function.as_str()).filter(|it| is_helper(it));
        let known = noticed.and_then(|name| {
            let has = |starts: &[&str]| {
                starts.iter().any(|it| name.trim_start_matches('_').starts_with(it))
            };
            BY_HELPER.iter().find(|(kind, starts, ..)| *kind == header.kind && has(starts))
        });
        let (kind, damage) = known.map_or((&*header.kind, header.damage), |it| (it.2, it.3));
        let stack = match header.culprit {
            Culprit::Recursive => from_fault(from_recursion(&whole)),
            // A sanitizer's own work takes much of the time, through code of any kind.
            Culprit::Interrupted => {
                let is_sanitizer =
                    |it: &Frame| is_reporting(&it.function) && it.function.contains("san");
                from_fault(
                    &whole
                        [whole.iter().take(SANITIZER_DEPTH).rposition(is_sanitizer).unwrap_or(0)..],
                )
            }
            _ => from_fault(&whole),
        };
        let under = |heading| sections.under(heading).map(|section| from_fault(&section.frames));
        let first = |heading| under(heading).next().unwrap_or_default();
        let allocated =
            if damage == Damage::Leak { stack.clone() } else { first(Heading::Allocated) };
        let freed = first(Heading::Freed);

        let mut clues = Clues::in_lines(damage, lines);
        clues.spots = stack.iter().take(SPOTS).map(|frame| frame.spot).collect();
        clues.free_spot = freed.first().and_then(|frame| frame.spot);
        clues.queued = names(&first(Heading::Queued));
        let smashed = stack.first().filter(|_| kind.ends_with("stack is corrupted")).cloned();
        clues.owner = first(Heading::Owner).into_iter().next().or(smashed).map(|it| it.function);
        let parties = under(if damage == Damage::Race { Heading::Fault } else { Heading::Locked });
        clues.parties = parties
            .take(MOST_PARTIES)
            .filter_map(|stack| Some(stack.into_iter().next()?.function))
            .collect();
        clues.parties.sort();
        clues.parties.dedup();
        let is_check = [WARNING, BUG].contains(&&*header.kind);
        if is_check && noticed.is_none() || kind.starts_with("UBSAN") {
            clues.site = Place::all_in(&lines[0]).next();
        }
        let message = own_message(excerpt).iter().rfind(|_| header.kind == WARNING);
        clues.message = message.map(|it| header::general(it).chars().take(200).collect());
        if clues.message.as_ref().is_some_and(|it| it.contains("field-spanning write")) {
            (clues.damage, clues.writes) = (Damage::OutOfBounds, true);
        }

        let lead_in = own_message(excerpt).iter().filter(|_| is_check);
        Self {
            title: title(excerpt, kind, noticed, &stack).replace('\t', " "),
            kind: kind.into(),
            frames: names(&stack),
            allocated: names(&allocated),
            freed: names(&freed),
            corrupted: is_cut_off(excerpt, &stack),
            stack,
            clues,
            text: lead_in
                .chain(lines)
                .map(|line| format!("{line}\n"))
                .collect::<String>()
                .trim_end()
                .to_owned()
                + "\n",
        }
    }
}

fn title(excerpt: &Excerpt, kind: &str, noticed: Option<&str>, stack: &[Frame]) -> String {
    let function = stack.first().map_or("corrupted", |frame| &frame.function);
    let access = excerpt.lines.iter().take(8).filter(|_| kind.starts_with("KASAN"));
    let access =
        access.filter_map(|line| line.split_once(" of size ").or(line.split_once(" at addr ")));
    let access = access.map(|it| it.0).find(|it| ["Read", "Write"].contains(it));
    match (excerpt.header.culprit, access) {
        (Culprit::Unnamed | Culprit::Absent, _) => kind.into(),
        (Culprit::Racers, _) => {
            let racers = excerpt.lines[0].split_once(" in ").map_or("", |it| it.1).split(" / ");
            let racers = racers.filter_map(|it| it.split(['+', '.', ' ']).next()).take(2);
            format!("{kind} in {}", Vec::from_iter(racers).join(" / "))
        }
        (_, Some(access)) => format!("{kind} {access} in {function}"),
        _ if kind == WARNING && noticed == Some("usb_submit_urb") => {
            format!("{kind} in {function}/usb_submit_urb")
        }
        _ => format!("{kind} in {function}"),
    }
}

/// The lines between a WARN's or BUG's "cut here" and its header.
fn own_message(excerpt: &Excerpt) -> &[String] {
    let cut = excerpt.lead_in.iter().rposition(|line| line.contains("[ cut here ]"));
    cut.map_or(&[], |cut| &excerpt.lead_in[cut + 1..])
}

/// From the instruction that faulted outwards, helpers included.
fn whole_stack(Excerpt { header, lines, sections, .. }: &Excerpt) -> Vec<Frame> {
    if header.culprit == Culprit::LockTaker {
        let worker = lines.iter().filter_map(|line| Frame::after("last function: ", line));
        let taker = worker.chain(lines.iter().filter_map(|line| Frame::after(", at: ", line)));
        return taker.filter(|frame| !is_helper(&frame.function)).take(1).collect();
    }
    let fault = sections.fault();
    let mut trace = fault.map_or(&[][..], |section| &section.frames);
    let pointer = fault.map_or(sections.loose_pointer(), |section| section.pointer.as_ref());
    let named = named_in(&lines[0]);
    if header.culprit == Culprit::Interrupted
        && pointer.is_none()
        && let Some(entry) = trace.iter().position(|frame| is_interrupt_entry(&frame.function))
    {
        trace = &trace[entry + 1..];
    }
    // All that is above the function which the report names is the reporting of it.
    let is_at = |anchor: &Frame, frame: &Frame| {
        frame.function == anchor.function && (pointer.is_none() || frame.spot == anchor.spot)
    };
    let anchor = pointer.or(named.as_ref());
    match anchor.and_then(|anchor| trace.iter().position(|frame| is_at(anchor, frame))) {
        Some(at) => trace[at..].to_vec(),
        None => {
            let is_sampled = header.culprit == Culprit::Interrupted;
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

/// Where a stack runs out is chance, so the culprit is the function that is in it most often.
fn from_recursion(stack: &[Frame]) -> &[Frame] {
    let count = |frame: &Frame| stack.iter().filter(|it| it.function == frame.function).count();
    let most = stack.iter().map(count).max().unwrap_or(0);
    // The ends of a cycle are cut anywhere, so counts differ by one, and the name breaks the tie.
    let cycle = stack.iter().enumerate().filter(|(_, it)| most > 2 && count(it) + 1 >= most);
    let first = cycle.filter(|(_, it)| !is_helper(&it.function)).min_by_key(|(_, it)| &it.function);
    &stack[first.map_or(0, |(at, _)| at)..]
}

fn from_fault(stack: &[Frame]) -> Vec<Frame> {
    let mut stack: Vec<Frame> =
        stack.iter().skip_while(|it| is_helper(&it.function)).cloned().collect();
    stack.dedup_by(|a, b| a.function == b.function);
    stack.truncate(DEEPEST);
    stack
}

fn names(stack: &[Frame]) -> Vec<String> {
    stack.iter().map(|frame| frame.function.clone()).collect()
}

fn is_cut_off(Excerpt { header, lines, sections, .. }: &Excerpt, stack: &[Frame]) -> bool {
    let has = |is: fn(&str) -> bool| lines.iter().any(|line| is(line));
    let is_open = |section: &Section| !section.is_whole;
    let lacks_stack = stack.is_empty() || sections.fault().is_none_or(is_open);
    let lacks_end = match header.culprit {
        Culprit::Absent => false,
        Culprit::Unnamed => header.is_echo(),
        Culprit::LockTaker => stack.is_empty(),
        // Its stack has no last line, and is as deep as the kernel cared to store.
        _ if header.damage == Damage::Leak => stack.is_empty(),
        _ if header.kind.starts_with('K') => {
            lacks_stack
                || !has(|it| {
                    is_rule(it) || it.starts_with("Memory state") || it.starts_with("Reported by")
                })
        }
        _ => lacks_stack || header.is_echo(),
    };
    lacks_end || has(|line| line.starts_with("** ") && line.contains("printk messages dropped"))
}
