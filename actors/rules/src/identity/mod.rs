//! Decides whether two crash reports show the same defect. [`compare`] is the entry point.
//!
//! It tries the strongest evidence first:
//!
//! - `by_object.rs`: where the object was freed, then the functions in a race or a lock cycle.
//! - `lockups.rs`: the function that loops.
//! - `by_location.rs`: where the fault happened, which is all that a crash title tells.
//!
//! `objections.rs` has what keeps two crashes in one place from being the same.

mod by_location;
mod by_object;
mod call_path;
mod lockups;
mod objections;
#[cfg(test)]
pub(crate) mod tests;

use abaci_events::{Clues, CodeOffset, Damage, DecidedBy, Judgement, Likeness, Report, VariantId};
use abaci_messages::Text;
use call_path::CallPath;
pub use lockups::{are_lockups, common_loop};
pub use objections::may_join;
use serde::{Deserialize, Serialize};

/// How far inlining or a helper may move the faulting function down a stack.
const NEARBY_FRAMES: usize = 2;

/// One of the two compared reports, with its stacks cut down to the frames that matter for the
/// defect.
struct Side<'a> {
    report: &'a Report,
    clues: &'a Clues,
    fault: CallPath<'a>,
    /// The allocation and free stacks are empty unless the object is probably the one that the code
    /// meant to access.
    allocation: CallPath<'a>,
    free: CallPath<'a>,
}

struct Pair<'a> {
    a: Side<'a>,
    b: Side<'a>,
    /// Whether both reports come from the same kernel build. If so, inlining is identical and code
    /// offsets can be compared.
    is_same_build: bool,
}

impl<'a> Side<'a> {
    fn of(report: &'a Report) -> Self {
        let clues = &*report.clues;
        // The free stack counts only for a use-after-free or a bad free. For a live object, KASAN
        // may show the free of an earlier object at that address.
        let is_after_free = matches!(clues.damage, Damage::UseAfterFree | Damage::BadFree);
        let own = |stack: &'a [String], counts: bool| {
            if counts && !clues.is_far_from_object { stack } else { &[] }
        };
        Self {
            report,
            clues,
            fault: CallPath::of_fault(&report.frames),
            allocation: CallPath::of(own(&report.allocated, true)),
            free: CallPath::of_free(own(&report.freed, is_after_free), &clues.queued),
        }
    }

    fn function(&self) -> &str {
        self.report.frames.first().map_or("", String::as_str)
    }

    fn code_offset(&self) -> Option<CodeOffset> {
        *self.clues.frame_offsets.first()?
    }
}

impl<'a> Pair<'a> {
    fn of(a: &'a Report, b: &'a Report) -> Self {
        let sizes = |it: &'a Report| {
            it.frames
                .iter()
                .zip(&it.clues.frame_offsets)
                .filter_map(|(name, code_offset)| Some((name, code_offset.as_ref()?.size)))
        };
        // Builds of nearby commits share a release string, and sometimes a build number. So also
        // check that the functions have the same sizes.
        let differs =
            sizes(a).any(|own| sizes(b).any(|other| own.0 == other.0 && own.1 != other.1));
        let is_same_build = a.clues.build.is_some() && a.clues.build == b.clues.build && !differs;
        Self { a: Side::of(a), b: Side::of(b), is_same_build }
    }

    fn both(&self, holds: impl Fn(&Side<'a>) -> bool) -> bool {
        holds(&self.a) && holds(&self.b)
    }

    /// The values of a clue in the two reports, if both have it.
    fn known<T>(&self, clue: impl Fn(&'a Clues) -> Option<T>) -> Option<(T, T)> {
        clue(self.a.clues).zip(clue(self.b.clues))
    }

    fn has_same_top(&self) -> bool {
        self.a.fault.top().is_some() && self.a.fault.top() == self.b.fault.top()
    }
}

fn judged(verdict: Likeness, reason: Text) -> Judgement {
    Judgement { verdict, reason, decided_by: DecidedBy::Rules }
}

/// Judges whether two reports show the same defect. The verdict does not depend on their order.
pub fn compare(a: &Report, b: &Report) -> Judgement {
    let pair = Pair::of(a, b);
    let known = by_object::by_free(&pair).or_else(|| by_object::by_involved_functions(&pair));
    let known = known.or_else(|| lockups::by_loop(&pair));
    known.unwrap_or_else(|| by_location::by_place(&pair))
}

/// Whether a minimised program still shows its original defect on the same kernel.
///
/// The kind of bad access that KASAN reports may change, because it depends on what the removed
/// calls had left next to the object.
pub fn same_after_reduction(a: &Report, b: &Report) -> bool {
    let pair = Pair::of(a, b);
    let is_heap =
        |it: &Side<'_>| it.report.kind.starts_with("KASAN") && !it.report.allocated.is_empty();
    match compare(a, b).verdict {
        _ if lockups::are_lockups(a, b) => true,
        Likeness::Same => true,
        Likeness::Unsure => pair.has_same_top(),
        Likeness::Different => {
            pair.has_same_top() && pair.both(is_heap) && a.clues.damage != b.clues.damage
        }
    }
}

/// Whether the crash that some programs give on the base of a series excuses the crash that they
/// gave with the series. In doubt it does not, and a reproducer settles the question.
pub fn same_on_base(a: &Report, b: &Report) -> bool {
    compare(a, b).verdict == Likeness::Same || lockups::spin_in_one_place(a, b)
}

/// Whether one reproducer's crashes on two kernels are the same defect. This is looser than
/// [`compare`]: the program is the same, but inlining and the detector that fires may differ.
pub fn same_reproduction(a: &Report, b: &Report) -> bool {
    let near = |a: &Report, b: &Report| {
        a.frames
            .first()
            .is_some_and(|top| b.frames.iter().take(NEARBY_FRAMES).any(|frame| frame == top))
    };
    // An assertion in the function that frees or allocates the object can catch the same fault that
    // KASAN catches when the object is used.
    let checks_object = |a: &Report, b: &Report| {
        let side = Side::of(b);
        let mut handlers = side.free.free_site().iter().copied().chain(side.allocation.top());
        a.freed.is_empty()
            && a.allocated.is_empty()
            && handlers.any(|it| a.frames.first().is_some_and(|top| top == it))
    };
    near(a, b)
        || near(b, a)
        || checks_object(a, b)
        || checks_object(b, a)
        || compare(a, b).verdict != Likeness::Different
}

/// The id of the report's crash variant. Two reports get the same id if [`compare`] would judge
/// them alike against any third report from their build.
pub fn variant_id(report: &Report) -> VariantId {
    let side = Side::of(report);
    let clues = side.clues;
    // The code offset is random when the watchdog interrupts a spinning CPU or when a stack
    // overflows.
    let is_sampled = matches!(clues.damage, Damage::Lockup | Damage::StackOverflow);
    let offset = |code_offset: Option<CodeOffset>| {
        code_offset.map_or(String::new(), |it| it.offset.to_string())
    };
    VariantId::derive(&[
        &report.title,
        &side.fault.to_string(),
        &offset(side.code_offset().filter(|_| !is_sampled)),
        &side.allocation.to_string(),
        &side.free.to_string(),
        &side.free.free_site().join(" "),
        &offset(clues.free_offset.filter(|_| side.free.top().is_some())),
        &clues.site.as_ref().map_or(String::new(), |it| it.line.to_string()),
        clues.owner.as_deref().unwrap_or_default(),
        clues.variable.as_deref().unwrap_or_default(),
        &clues.locks.join(" "),
        &clues.involved_functions.join(" "),
    ])
}

/// A key in the index of known crashes. A report is stored under its [`keys`], and its
/// [`lookup_keys`] find every stored report that may be the same defect.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Key {
    Title(String),
    /// The faulting function.
    Top(String),
    /// The faulting function with its callers.
    Fault(String),
    /// A function that called the faulting one.
    Caller(String),
    /// The function that decided to free the object.
    FreeSite(String),
    /// The top of the free stack.
    Free(String),
    Allocation(String),
    /// A function in a race or a lock cycle, a variable, the function that owns the variable, or
    /// the source line of a failed check.
    Named(String),
}

pub(crate) fn keys(report: &Report) -> Vec<Key> {
    keyed(report, Key::Top, Key::Caller)
}

/// The keys under which to look for similar reports, most specific first.
pub(crate) fn lookup_keys(report: &Report) -> Vec<Key> {
    let mut lookup_keys = keyed(report, Key::Top, Key::Top);
    lookup_keys.extend(Side::of(report).fault.top().map(|top| Key::Caller(top.into())));
    lookup_keys
}

fn keyed(report: &Report, top: fn(String) -> Key, caller: fn(String) -> Key) -> Vec<Key> {
    let Side { clues, fault, allocation, free, .. } = Side::of(report);
    let site = clues.site.as_ref().map(|it| format!("{}:{}", by_location::file_name(it), it.line));
    let named = clues
        .involved_functions
        .iter()
        .chain(&clues.owner)
        .chain(&clues.variable)
        .cloned()
        .chain(site);
    let mut keys = Vec::from_iter(free.top().map(|_| Key::Free(free.to_string())));
    keys.extend(fault.top().map(|_| Key::Fault(fault.to_string())));
    keys.push(Key::Title(report.title.clone()));
    keys.extend(named.map(Key::Named));
    keys.extend(fault.top().map(|it| top(it.into())));
    keys.extend(free.free_site().last().map(|it| Key::FreeSite((*it).into())));
    keys.extend(allocation.top().map(|_| Key::Allocation(allocation.to_string())));
    keys.extend(fault.0.iter().skip(1).take(NEARBY_FRAMES).map(|it| caller((*it).into())));
    keys
}
