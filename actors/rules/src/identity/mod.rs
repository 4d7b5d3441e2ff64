//! Whether two crash reports show one defect.
//!
//! The rules go from the strongest evidence to the weakest: who freed the object, who takes part in
//! a race or a cycle of locks, and last the place of the fault, which is all that a title has.

mod loops;
mod objects;
mod path;
mod places;
#[cfg(test)]
pub(crate) mod tests;

use abaci_events::{Clues, Damage, DecidedBy, Judgement, Likeness, Report, Spot, VariantId};
pub use loops::{are_lockups, common_loop};
use path::Path;
use serde::{Deserialize, Serialize};

/// How far inlining or a helper may move the faulting function down a stack.
const NEARBY: usize = 2;

/// A report, with its stacks cut down to what bears on its defect.
struct Side<'a> {
    report: &'a Report,
    clues: &'a Clues,
    fault: Path<'a>,
    /// These are empty unless the object is likely the one that the code meant.
    allocation: Path<'a>,
    free: Path<'a>,
}

struct Pair<'a> {
    a: Side<'a>,
    b: Side<'a>,
    /// If so, nothing is inlined in one alone, and offsets can be compared.
    is_one_build: bool,
}

impl<'a> Side<'a> {
    fn of(report: &'a Report) -> Self {
        let clues = &*report.clues;
        // Beside a live object, KASAN may show the free of one that was there before.
        let is_stale = match clues.damage {
            Damage::Unknown => report.kind.ends_with("-free"),
            damage => matches!(damage, Damage::UseAfterFree | Damage::BadFree),
        };
        let own =
            |stack: &'a [String], counts: bool| if counts && !clues.is_stray { stack } else { &[] };
        Self {
            report,
            clues,
            fault: Path::of_fault(&report.frames),
            allocation: Path::of(own(&report.allocated, true)),
            free: Path::of_free(own(&report.freed, is_stale), &clues.queued),
        }
    }

    fn function(&self) -> &str {
        self.report.frames.first().map_or("", String::as_str)
    }

    fn spot(&self) -> Option<Spot> {
        *self.clues.spots.first()?
    }
}

impl<'a> Pair<'a> {
    fn of(a: &'a Report, b: &'a Report) -> Self {
        let sizes = |it: &'a Report| {
            it.frames
                .iter()
                .zip(&it.clues.spots)
                .filter_map(|(name, spot)| Some((name, spot.as_ref()?.size)))
        };
        // Builds of nearby commits have one release, and some have one build number too.
        let differs =
            sizes(a).any(|own| sizes(b).any(|other| own.0 == other.0 && own.1 != other.1));
        let is_one_build = a.clues.build.is_some() && a.clues.build == b.clues.build && !differs;
        Self { a: Side::of(a), b: Side::of(b), is_one_build }
    }

    fn both(&self, holds: impl Fn(&Side<'a>) -> bool) -> bool {
        holds(&self.a) && holds(&self.b)
    }

    /// A clue that both reports have.
    fn known<T>(&self, clue: impl Fn(&'a Clues) -> Option<T>) -> Option<(T, T)> {
        clue(self.a.clues).zip(clue(self.b.clues))
    }

    fn has_one_top(&self) -> bool {
        self.a.fault.top().is_some() && self.a.fault.top() == self.b.fault.top()
    }
}

fn judged(verdict: Likeness, reason: impl Into<String>) -> Judgement {
    Judgement { verdict, reason: reason.into(), decided_by: DecidedBy::Rules }
}

/// The verdict does not depend on the order of the two.
pub fn compare(a: &Report, b: &Report) -> Judgement {
    let pair = Pair::of(a, b);
    let known = objects::by_free(&pair).or_else(|| objects::by_parties(&pair));
    let known = known.or_else(|| loops::by_loop(&pair));
    known.unwrap_or_else(|| places::by_place(&pair))
}

/// Whether the rules are sure that they do.
pub fn same_defect(a: &Report, b: &Report) -> bool {
    compare(a, b).verdict == Likeness::Same
}

/// Whether a program that was cut down still shows its defect, on the same kernel. Which kind of
/// bad access KASAN sees depends on what the calls that were cut left beside the object.
pub fn same_after_reduction(a: &Report, b: &Report) -> bool {
    let pair = Pair::of(a, b);
    let is_heap =
        |it: &Side<'_>| it.report.kind.starts_with("KASAN") && !it.report.allocated.is_empty();
    match compare(a, b).verdict {
        _ if loops::are_lockups(a, b) => true,
        Likeness::Same => true,
        Likeness::Unsure => pair.has_one_top(),
        Likeness::Different => {
            pair.has_one_top() && pair.both(is_heap) && a.clues.damage != b.clues.damage
        }
    }
}

/// Whether one reproducer's crashes on two kernels are the same defect. This is the looser test:
/// the program is the same, but the compiler's inlining and the detector that fires may not be.
pub fn same_reproduction(a: &Report, b: &Report) -> bool {
    let near = |a: &Report, b: &Report| {
        a.frames.first().is_some_and(|top| b.frames.iter().take(NEARBY).any(|frame| frame == top))
    };
    // A check where the object is freed or made sees the fault that KASAN sees at its use.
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

/// The same for any two reports that the rules would judge alike against a third from their build.
pub fn guise(report: &Report) -> VariantId {
    let side = Side::of(report);
    let clues = side.clues;
    // Where a spinning CPU is interrupted is chance, and so is where a stack runs out.
    let is_sampled = matches!(clues.damage, Damage::Lockup | Damage::StackOverflow);
    let offset = |spot: Option<Spot>| spot.map_or(String::new(), |it| it.offset.to_string());
    VariantId::derive(&[
        &report.title,
        &side.fault.to_string(),
        &offset(side.spot().filter(|_| !is_sampled)),
        &side.allocation.to_string(),
        &side.free.to_string(),
        &side.free.free_site().join(" "),
        &offset(clues.free_spot.filter(|_| side.free.top().is_some())),
        &clues.site.as_ref().map_or(String::new(), |it| it.line.to_string()),
        clues.owner.as_deref().unwrap_or_default(),
        clues.variable.as_deref().unwrap_or_default(),
        &clues.locks.join(" "),
        &clues.parties.join(" "),
    ])
}

/// A report is filed under its keys, and finds by its probes every report that it may be like.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Key {
    Title(String),
    /// The faulting function, alone and with its caller.
    Top(String),
    Fault(String),
    /// A function that called the faulting one.
    Caller(String),
    /// A function that frees the object, and the whole site.
    Freer(String),
    Free(String),
    Allocation(String),
    /// A party, an owner, a variable or a failed check.
    Named(String),
}

pub(crate) fn keys(report: &Report) -> Vec<Key> {
    keyed(report, Key::Top, Key::Caller)
}

/// The most telling first.
pub(crate) fn probes(report: &Report) -> Vec<Key> {
    let mut probes = keyed(report, Key::Top, Key::Top);
    probes.extend(Side::of(report).fault.top().map(|top| Key::Caller(top.into())));
    probes
}

fn keyed(report: &Report, top: fn(String) -> Key, caller: fn(String) -> Key) -> Vec<Key> {
    let Side { clues, fault, allocation, free, .. } = Side::of(report);
    let site = clues.site.as_ref().map(|it| format!("{}:{}", places::file_name(it), it.line));
    let named =
        clues.parties.iter().chain(&clues.owner).chain(&clues.variable).cloned().chain(site);
    let mut keys = Vec::from_iter(free.top().map(|_| Key::Free(free.to_string())));
    keys.extend(fault.top().map(|_| Key::Fault(fault.to_string())));
    keys.push(Key::Title(report.title.clone()));
    keys.extend(named.map(Key::Named));
    keys.extend(fault.top().map(|it| top(it.into())));
    keys.extend(free.free_site().last().map(|it| Key::Freer((*it).into())));
    keys.extend(allocation.top().map(|_| Key::Allocation(allocation.to_string())));
    keys.extend(fault.0.iter().skip(1).take(NEARBY).map(|it| caller((*it).into())));
    keys
}
