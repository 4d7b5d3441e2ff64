//! Programs in which a value that the kernel compared is what it was compared with.

use crate::program::Walk;
use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
};

use abaci_syzlang::{Content, Descriptions, Direction, Meaning, Type};
use abaci_vm::{Comparison, Trace};
use rand::{Rng, seq::IndexedRandom};
use rustc_hash::{FxHashMap, FxHashSet};

use super::program::{Argument, Invocation, Program};

const MOST_PER_PROGRAM: usize = 16;
const PROGRAMS_PER_COMPARISON: u32 = 3;
const MOST_VARIANTS: usize = 60;
const VARIANTS_PER_PROGRAM: usize = 12;
const MOST_CONSTANTS_PER_RUN: usize = 16;
const MOST_WAITING: usize = 5000;
/// How many programs are spent on a constant that nothing has equalled.
const MOST_PER_CONSTANT: usize = 300;
/// In how many places of one buffer an operand is replaced.
const PLACES_IN_BYTES: usize = 4;
/// A buffer whose length was compared is given the other length, up to this.
const LONGEST_RESIZED: u64 = 2048;

#[derive(Default)]
pub(super) struct Hints {
    waiting: VecDeque<Program>,
    /// How many programs each constant at each place in the kernel may still have.
    allowance: FxHashMap<(u32, u64), usize>,
    /// How many programs of the corpus have made each comparison.
    followed: FxHashMap<(u32, u64), u32>,
}

/// Its place in the kernel, and its constant if it has one.
fn key(comparison: &Comparison) -> (u32, u64) {
    (comparison.site, if comparison.is_constant { comparison.left } else { 0 })
}

impl Hints {
    pub(super) fn next(&mut self) -> Option<Program> {
        self.waiting.pop_back()
    }

    /// Whether a constant is known that nothing has equalled, and that is worth more tries.
    pub(super) fn has_unmet(&self) -> bool {
        self.allowance.values().any(|left| *left > 0)
    }

    /// Whether a run is the first to equal such a constant. That may take no branch until a later
    /// call tests the flag that it set, so it counts as new coverage.
    pub(super) fn meets_new(&mut self, traces: &[Trace]) -> bool {
        let mut is_first = false;
        for met in traces.iter().flat_map(|it| &it.comparisons).filter(|it| it.left == it.right) {
            let left = self.allowance.get_mut(&(met.site, met.left));
            is_first |= left.is_some_and(|left| std::mem::take(left) > 0);
        }
        is_first
    }

    /// Follows the comparisons of a program that is new to the corpus, but for those that several
    /// programs have been followed from.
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

        // A call that was refused has changed nothing, so one program can try many of its variants.
        for (at, trace) in traces.iter().enumerate().filter(|(_, trace)| trace.errno != 0) {
            let own =
                trace.comparisons.iter().filter(|it| fresh.contains(it)).map(anywhere).collect();
            let changes = changes(descriptions, program, at..at + 1, &own);
            let variants = likeliest(&changes, MOST_VARIANTS, rng)
                .into_iter()
                .map(|it| it.applied(descriptions, &program.calls[at]));
            for variants in Vec::from_iter(variants).chunks(VARIANTS_PER_PROGRAM) {
                self.waiting
                    .push_back(Program { calls: [&program.calls[..at], variants].concat() });
            }
        }
    }

    /// Follows only the unmet constants. A program of the corpus is too short to show that one call
    /// stores the value that another tests, so any program may be given.
    pub(super) fn add_unmet(
        &mut self,
        descriptions: &Descriptions,
        program: &Program,
        traces: &[Trace],
        rng: &mut impl Rng,
    ) {
        // Zero is what a field holds when no call has set it.
        let comparisons =
            self.read(traces).into_iter().filter(|it| it.is_constant && it.right != 0);
        let is_open =
            |it: &Comparison| self.allowance.get(&(it.site, it.left)).is_some_and(|it| *it > 0);
        let open: Vec<Comparison> = comparisons.filter(is_open).collect();
        for comparison in open.sample(rng, MOST_CONSTANTS_PER_RUN) {
            let changes =
                changes(descriptions, program, 0..program.calls.len(), &[*comparison].into());
            let left = self.allowance.entry((comparison.site, comparison.left)).or_default();
            *left = left.saturating_sub(changes.len().clamp(1, MOST_PER_PROGRAM));
            self.add(descriptions, program, changes, rng);
        }
    }

    /// Follows the unmet constants of the program's refused calls. One of them is likely to be the
    /// check that stopped the call.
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
                    self.allowance.get_mut(&key(it)).filter(|left| it.is_constant && **left > 0);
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
            let left = self
                .allowance
                .entry((comparison.site, comparison.left))
                .or_insert(MOST_PER_CONSTANT);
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
        let chosen = likeliest(&changes, MOST_PER_PROGRAM, rng).into_iter();
        self.waiting.extend(chosen.map(|change| {
            let mut changed = program.clone();
            changed.calls[change.call] = change.applied(descriptions, &program.calls[change.call]);
            changed
        }));
        self.waiting.drain(..self.waiting.len().saturating_sub(MOST_WAITING));
    }
}

/// A new value for the argument at one position of the walk through one call.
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

/// `calls` may be others than the one that compared, since one call often stores what another tests.
/// Each change comes with how likely it is to matter.
fn changes(
    descriptions: &Descriptions,
    program: &Program,
    calls: Range<usize>,
    comparisons: &BTreeSet<Comparison>,
) -> Vec<(Change, f64)> {
    let (mut changes, mut seen) = (Vec::new(), FxHashSet::default());
    // A value that many arguments have says little about any of them.
    let mut rivals = vec![0; comparisons.len()];
    for (call, invocation) in program.calls.iter().enumerate().take(calls.end).skip(calls.start) {
        let mut position = 0;
        descriptions.walk(&mut invocation.clone(), &mut |ty, direction, argument| {
            let (ty, is_read) = (descriptions.ty(ty), direction != Direction::Out);
            let is_plain = is_read && matches!(argument, Argument::Integer(_) | Argument::Bytes(_));
            for (from, comparison) in comparisons.iter().enumerate().filter(|_| is_plain) {
                for new in replacements(ty, argument, comparison) {
                    let (fit, change) = (fit(ty, &new, comparison), Change { call, position, new });
                    rivals[from] += 1;
                    changes.extend(seen.insert(change.clone()).then_some((change, fit, from)));
                }
            }
            position += 1;
        });
    }
    changes.into_iter().map(|(change, fit, from)| (change, fit / f64::from(rivals[from]))).collect()
}

/// The likeliest is a value that the type lists, and then the very operand in a field of its size.
fn fit(ty: &Type, new: &Argument, comparison: &Comparison) -> f64 {
    let (Type::Integer { format, meaning }, Argument::Integer(value)) = (ty, new) else {
        return 1.0;
    };
    let is_listed = matches!(meaning, Meaning::Flags(values) if values.contains(value));
    let is_operand = [comparison.left, comparison.right].contains(value);
    let signs =
        [(is_listed && is_operand, 16.0), (is_operand, 3.0), (format.size == comparison.size, 3.0)];
    signs.iter().filter(|(holds, _)| *holds).map(|(_, factor)| factor).product()
}

fn likeliest<'c>(changes: &'c [(Change, f64)], most: usize, rng: &mut impl Rng) -> Vec<&'c Change> {
    let chosen = changes.sample_weighted(rng, most.min(changes.len()), |(_, weight)| *weight);
    chosen.into_iter().flatten().map(|(change, _)| change).collect()
}

fn replacements(ty: &Type, argument: &Argument, comparison: &Comparison) -> Vec<Argument> {
    let (mut found, &Comparison { size, is_constant, left, right, .. }) = (Vec::new(), comparison);
    let mask = u64::MAX >> (64 - 8 * u32::from(size));
    let swapped = |value: u64| value.swap_bytes() >> (64 - 8 * u32::from(size));
    let pairs = [Some((right, left)), (!is_constant).then_some((left, right))];
    for (old, new) in pairs.into_iter().flatten().filter(|(old, new)| old != new) {
        match (ty, argument) {
            // A field cannot hold a larger number, nor is a wide one cut to a byte as a rule.
            (Type::Integer { format, .. }, Argument::Integer(0))
                if format.size < size && new >> (8 * format.size) != 0
                    || format.size > size && size < 4 => {}
            // The neighbours serve the comparisons that are not for equality.
            (_, Argument::Integer(value)) if value & mask == old & mask => {
                found
                    .extend([0, 1, u64::MAX].map(|step| Argument::Integer(new.wrapping_add(step))));
            }
            // The kernel may compare a number from the wire as it lies in memory.
            (Type::Integer { format, .. }, Argument::Integer(value))
                if format.is_big_endian && format.size == size && swapped(*value) == old =>
            {
                found.push(Argument::Integer(swapped(new)));
            }
            (
                Type::Bytes { content: Content::Any | Content::Text { .. }, length },
                Argument::Bytes(bytes),
            ) => {
                if old == bytes.len() as u64 && new <= LONGEST_RESIZED && length.contains(&new) {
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
