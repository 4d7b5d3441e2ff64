//! Comparison hints, as in syzkaller: if the kernel compares an argument's value with another
//! value, new programs are made that pass the other value. A constant that the kernel compares
//! against is "unmet" until some run has equalled it.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
};

use abaci_syzlang::{Content, Descriptions, Direction, Meaning, Type};
use abaci_vm::{Comparison, Trace};
use rand::{Rng, seq::IndexedRandom};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::program::{Argument, Invocation, Program, Walk};

const MAX_PER_PROGRAM: usize = 16;
const PROGRAMS_PER_COMPARISON: u32 = 3;
const MAX_VARIANTS: usize = 60;
const VARIANTS_PER_PROGRAM: usize = 12;
const MAX_CONSTANTS_PER_RUN: usize = 16;
const MAX_WAITING: usize = 5000;
/// How many programs may be spent on one unmet constant.
const MAX_PER_CONSTANT: usize = 300;
/// The most places in one buffer where an operand is replaced.
const PLACES_IN_BYTES: usize = 4;
/// If the kernel compared a buffer's length, the buffer is resized to the other operand, up to
/// this.
const MAX_RESIZED_LEN: u64 = 2048;

#[derive(Default)]
pub(super) struct Hints {
    waiting: VecDeque<Program>,
    /// How many more programs may be spent on each constant, keyed by comparison site and constant.
    budget: FxHashMap<(u32, u64), usize>,
    /// How many programs of the corpus have made each comparison.
    followed: FxHashMap<(u32, u64), u32>,
}

/// A comparison's address in the kernel, and its constant operand or zero.
fn key(comparison: &Comparison) -> (u32, u64) {
    (comparison.site, if comparison.is_constant { comparison.left } else { 0 })
}

impl Hints {
    pub(super) fn next(&mut self) -> Option<Program> {
        self.waiting.pop_back()
    }

    /// Whether any unmet constant still has programs left in its budget.
    pub(super) fn has_unmet(&self) -> bool {
        self.budget.values().any(|left| *left > 0)
    }

    /// Whether a run is the first to equal an unmet constant. This counts as new coverage, because
    /// the match may only set a flag, with no new branch until a later call tests that flag.
    pub(super) fn meets_new(&mut self, traces: &[Trace]) -> bool {
        let mut is_first = false;
        for met in traces.iter().flat_map(|it| &it.comparisons).filter(|it| it.left == it.right) {
            let left = self.budget.get_mut(&(met.site, met.left));
            is_first |= left.is_some_and(|left| std::mem::take(left) > 0);
        }
        is_first
    }

    /// Queues hints for the comparisons of a new corpus program. Skips comparisons that several
    /// earlier programs already gave hints for.
    pub(super) fn add_all(
        &mut self,
        descriptions: &Descriptions,
        program: &Program,
        traces: &[Trace],
        rng: &mut impl Rng,
    ) {
        let mut fresh = self.read(traces);
        let keys = BTreeSet::from_iter(fresh.iter().map(key));
        keys.into_iter().for_each(|key| *self.followed.entry(key).or_default() += 1);
        fresh.retain(|it| self.followed[&key(it)] <= PROGRAMS_PER_COMPARISON);
        let anywhere = |it: &Comparison| Comparison { site: 0, ..*it };
        let all = fresh.iter().map(anywhere).collect();
        self.add(
            descriptions,
            program,
            changes(descriptions, program, 0..program.calls.len(), &all),
            rng,
        );

        // A failed call changes no state, so one program can try many variants of it.
        for (at, trace) in traces.iter().enumerate().filter(|(_, trace)| trace.errno != 0) {
            let own =
                trace.comparisons.iter().filter(|it| fresh.contains(it)).map(anywhere).collect();
            let changes = changes(descriptions, program, at..at + 1, &own);
            let variants = likeliest(&changes, MAX_VARIANTS, rng)
                .into_iter()
                .map(|it| it.applied(descriptions, &program.calls[at]));
            for variants in Vec::from_iter(variants).chunks(VARIANTS_PER_PROGRAM) {
                self.waiting
                    .push_back(Program { calls: [&program.calls[..at], variants].concat() });
            }
        }
    }

    /// Queues hints for unmet constants only. It takes any program, because minimised corpus
    /// programs are too short to show that one call stores a value which another call tests.
    pub(super) fn add_unmet(
        &mut self,
        descriptions: &Descriptions,
        program: &Program,
        traces: &[Trace],
        rng: &mut impl Rng,
    ) {
        // Skip zero operands: a field holds zero when no call has set it.
        let comparisons =
            self.read(traces).into_iter().filter(|it| it.is_constant && it.right != 0);
        let is_open =
            |it: &Comparison| self.budget.get(&(it.site, it.left)).is_some_and(|it| *it > 0);
        let open: Vec<Comparison> = comparisons.filter(is_open).collect();
        for comparison in open.sample(rng, MAX_CONSTANTS_PER_RUN) {
            let changes =
                changes(descriptions, program, 0..program.calls.len(), &[*comparison].into());
            let left = self.budget.entry((comparison.site, comparison.left)).or_default();
            *left = left.saturating_sub(changes.len().clamp(1, MAX_PER_PROGRAM));
            self.add(descriptions, program, changes, rng);
        }
    }

    /// Queues hints for the unmet constants in the program's failed calls. One of those comparisons
    /// is likely to be the check that failed.
    pub(super) fn add_refused(
        &mut self,
        descriptions: &Descriptions,
        program: &Program,
        traces: &[Trace],
        rng: &mut impl Rng,
    ) {
        self.read(traces);
        let mut all = Vec::new();
        for (at, trace) in traces.iter().enumerate().filter(|(_, trace)| trace.errno != 0) {
            let mut open = BTreeSet::from_iter(trace.comparisons.iter().copied());
            open.retain(|it| {
                let left =
                    self.budget.get_mut(&key(it)).filter(|left| it.is_constant && **left > 0);
                left.map(|left| *left -= 1).is_some()
            });
            all.extend(changes(descriptions, program, at..at + 1, &open));
        }
        let Some(first) = traces.iter().position(|trace| trace.errno != 0) else { return };
        let variants = likeliest(&all, VARIANTS_PER_PROGRAM, rng).into_iter();
        let variants = variants.map(|it| it.applied(descriptions, &program.calls[it.call]));
        let calls = program.calls[..first].iter().cloned().chain(variants).collect();
        self.waiting.extend((!all.is_empty()).then_some(Program { calls }));
    }

    fn read(&mut self, traces: &[Trace]) -> BTreeSet<Comparison> {
        let comparisons: BTreeSet<Comparison> =
            traces.iter().flat_map(|it| &it.comparisons).copied().collect();
        for comparison in comparisons.iter().filter(|it| it.is_constant) {
            let left =
                self.budget.entry((comparison.site, comparison.left)).or_insert(MAX_PER_CONSTANT);
            if comparison.left == comparison.right {
                *left = 0;
            }
        }
        comparisons
    }

    fn add(
        &mut self,
        descriptions: &Descriptions,
        program: &Program,
        changes: Vec<(Change, f64)>,
        rng: &mut impl Rng,
    ) {
        let chosen = likeliest(&changes, MAX_PER_PROGRAM, rng).into_iter();
        self.waiting.extend(chosen.map(|change| {
            let mut changed = program.clone();
            changed.calls[change.call] = change.applied(descriptions, &program.calls[change.call]);
            changed
        }));
        self.waiting.drain(..self.waiting.len().saturating_sub(MAX_WAITING));
    }
}

/// A new value for one argument of one call. `position` counts arguments in [`Walk`] order.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Change {
    call: usize,
    position: usize,
    new: Argument,
}

impl Change {
    fn applied(&self, descriptions: &Descriptions, call: &Invocation) -> Invocation {
        let (mut changed, mut position) = (call.clone(), 0);
        descriptions.walk(&mut changed, &mut |_, _, argument| {
            if position == self.position {
                *argument = self.new.clone();
            }
            position += 1;
        });
        changed
    }
}

/// Finds the argument changes that `comparisons` suggest, each with a weight for how likely it is
/// to matter. `calls` can include calls other than the one that compared, because one call often
/// stores a value that another tests.
fn changes(
    descriptions: &Descriptions,
    program: &Program,
    calls: Range<usize>,
    comparisons: &BTreeSet<Comparison>,
) -> Vec<(Change, f64)> {
    let (mut changes, mut seen) = (Vec::new(), FxHashSet::default());
    // A comparison that matches many arguments says little about each, so its weight is divided.
    let mut match_counts = vec![0; comparisons.len()];
    for (call, invocation) in program.calls.iter().enumerate().take(calls.end).skip(calls.start) {
        let mut position = 0;
        descriptions.walk(&mut invocation.clone(), &mut |ty, direction, argument| {
            let (ty, is_read) = (descriptions.ty(ty), direction != Direction::Out);
            let is_plain = is_read && matches!(argument, Argument::Integer(_) | Argument::Bytes(_));
            for (from, comparison) in comparisons.iter().enumerate().filter(|_| is_plain) {
                for new in replacements(ty, argument, comparison) {
                    let (likelihood, change) =
                        (likelihood(ty, &new, comparison), Change { call, position, new });
                    match_counts[from] += 1;
                    changes
                        .extend(seen.insert(change.clone()).then_some((change, likelihood, from)));
                }
            }
            position += 1;
        });
    }
    changes
        .into_iter()
        .map(|(change, likelihood, from)| (change, likelihood / f64::from(match_counts[from])))
        .collect()
}

/// How likely a replacement is to matter. A value in the type's flag list scores highest, followed
/// by the exact operand in a field of the comparison's size.
fn likelihood(ty: &Type, new: &Argument, comparison: &Comparison) -> f64 {
    let (Type::Integer { format, meaning }, Argument::Integer(value)) = (ty, new) else {
        return 1.0;
    };
    let is_listed = matches!(meaning, Meaning::Flags(values) if values.contains(value));
    let is_operand = [comparison.left, comparison.right].contains(value);
    let signs =
        [(is_listed && is_operand, 16.0), (is_operand, 3.0), (format.size == comparison.size, 3.0)];
    signs.iter().filter(|(holds, _)| *holds).map(|(_, factor)| factor).product()
}

fn likeliest<'c>(
    changes: &'c [(Change, f64)],
    limit: usize,
    rng: &mut impl Rng,
) -> Vec<&'c Change> {
    let chosen = changes.sample_weighted(rng, limit.min(changes.len()), |(_, weight)| *weight);
    chosen.into_iter().flatten().map(|(change, _)| change).collect()
}

fn replacements(ty: &Type, argument: &Argument, comparison: &Comparison) -> Vec<Argument> {
    let (mut found, &Comparison { size, is_constant, left, right, .. }) = (Vec::new(), comparison);
    let mask = u64::MAX >> (64 - 8 * u32::from(size));
    let swapped = |value: u64| value.swap_bytes() >> (64 - 8 * u32::from(size));
    let pairs = [Some((right, left)), (!is_constant).then_some((left, right))];
    for (old, new) in pairs.into_iter().flatten().filter(|(old, new)| old != new) {
        match (ty, argument) {
            // Skip a zero field that is too narrow for the new value, or that is wider than a
            // one-byte or two-byte comparison, because such a match is mostly chance.
            (Type::Integer { format, .. }, Argument::Integer(0))
                if format.size < size && new >> (8 * format.size) != 0
                    || format.size > size && size < 4 => {}
            // The values one above and one below satisfy `<` and `>` comparisons.
            (_, Argument::Integer(value)) if value & mask == old & mask => {
                found
                    .extend([0, 1, u64::MAX].map(|step| Argument::Integer(new.wrapping_add(step))));
            }
            // The kernel may compare a big-endian field without swapping its bytes.
            (Type::Integer { format, .. }, Argument::Integer(value))
                if format.is_big_endian && format.size == size && swapped(*value) == old =>
            {
                found.push(Argument::Integer(swapped(new)));
            }
            (
                Type::Bytes { content: Content::Any | Content::Text { .. }, length },
                Argument::Bytes(bytes),
            ) => {
                if old == bytes.len() as u64 && new <= MAX_RESIZED_LEN && length.contains(&new) {
                    let resized = bytes.iter().copied().chain(std::iter::repeat(0));
                    found.push(Argument::Bytes(resized.take(new as usize).collect()));
                }
                let (old, new, size) = (old.to_le_bytes(), new.to_le_bytes(), usize::from(size));
                let places = bytes.windows(size).enumerate().filter(|(_, it)| *it == &old[..size]);
                for (at, _) in places.take(PLACES_IN_BYTES) {
                    found.push(Argument::Bytes(
                        [&bytes[..at], &new[..size], &bytes[at + size..]].concat(),
                    ));
                }
            }
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_is_newly_met_only_once() {
        let run = |right| {
            let comparisons =
                vec![Comparison { size: 4, is_constant: true, left: 77, right, site: 1 }];
            [Trace { comparisons, ..Trace::default() }]
        };
        let mut hints = Hints::default();
        hints.read(&run(1));
        assert_eq!([2, 77, 77].map(|right| hints.meets_new(&run(right))), [false, true, false]);
    }

    #[test]
    fn a_compared_constant_replaces_the_argument_that_was_compared() {
        let descriptions =
            Descriptions::parse("define __NR_f 1\nf(a int32, b buffer[in])").unwrap();
        let program = |a, b: &[u8]| {
            let b = Argument::Pointer(Box::new(Argument::Bytes(b.into())));
            Program { calls: vec![Invocation::new("f", vec![Argument::Integer(a), b])] }
        };
        let seen = Comparison { size: 2, is_constant: true, left: 0x6968, right: 7, site: 1 };
        let first = program(7, b"x\x07\0");
        let changes = changes(&descriptions, &first, 0..1, &[seen].into());
        let hinted: Vec<_> = changes
            .iter()
            .map(|it| Program { calls: vec![it.0.applied(&descriptions, &first.calls[0])] })
            .collect();
        assert!(hinted.contains(&program(0x6968, b"x\x07\0")));
        assert!(hinted.contains(&program(7, b"xhi")));
        assert_eq!(hinted.len(), 4);
    }
}
