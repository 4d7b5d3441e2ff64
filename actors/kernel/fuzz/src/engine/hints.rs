//! Programs in which a value that the kernel compared is what it was compared with.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use abaci_guest::{Comparison, Trace};
use rand::{Rng, seq::SliceRandom};

use super::program::{Argument, Program};
use crate::syzlang::{Content, Descriptions, Direction, Type};

const MOST_PER_PROGRAM: usize = 48;
const MOST_WAITING: usize = 5000;
/// How many programs are spent on a constant that nothing has equalled.
const MOST_PER_CONSTANT: usize = 300;
/// In how many places of one buffer an operand is replaced.
const PLACES_IN_BYTES: usize = 4;

#[derive(Default)]
pub(super) struct Hints {
    waiting: VecDeque<Program>,
    /// How many programs each constant at each place in the kernel may still have.
    allowance: HashMap<(u32, u64), usize>,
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
        let unmet = |hints: &Self| hints.allowance.values().filter(|left| **left > 0).count();
        let before = unmet(self);
        for met in traces.iter().flat_map(|it| &it.comparisons).filter(|it| it.left == it.right) {
            self.allowance.entry((met.site, met.left)).and_modify(|left| *left = 0);
        }
        unmet(self) < before
    }

    /// Follows every comparison of a program that is new to the corpus.
    pub(super) fn add_all(
        &mut self,
        descriptions: &Descriptions,
        program: &Program,
        traces: &[Trace],
        rng: &mut impl Rng,
    ) {
        let comparisons =
            self.read(traces).into_iter().map(|it| Comparison { site: 0, ..it }).collect();
        self.add(hinted(descriptions, program, &comparisons), rng);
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
        for comparison in self.read(traces).into_iter().filter(|it| it.is_constant && it.right != 0)
        {
            let Some(left) = self
                .allowance
                .get_mut(&(comparison.site, comparison.left))
                .filter(|left| **left > 0)
            else {
                continue;
            };
            let programs = hinted(descriptions, program, &[comparison].into());
            *left = left.saturating_sub(programs.len().clamp(1, MOST_PER_PROGRAM));
            self.add(programs, rng);
        }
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

    fn add(&mut self, mut programs: Vec<Program>, rng: &mut impl Rng) {
        let mut seen = HashSet::new();
        programs.shuffle(rng);
        self.waiting.extend(
            programs.into_iter().filter(|it| seen.insert(it.clone())).take(MOST_PER_PROGRAM),
        );
        self.waiting.drain(..self.waiting.len().saturating_sub(MOST_WAITING));
    }
}

/// Any call's arguments are tried, since a value is often stored by one call and tested by another.
fn hinted(
    descriptions: &Descriptions,
    program: &Program,
    comparisons: &BTreeSet<Comparison>,
) -> Vec<Program> {
    let mut programs = Vec::new();
    for (at, invocation) in program.calls.iter().enumerate() {
        let (mut changes, mut position) = (Vec::new(), 0);
        descriptions.walk(&mut invocation.clone(), &mut |ty, direction, argument| {
            if direction != Direction::Out {
                let new = replacements(descriptions.ty(ty), argument, comparisons);
                changes.extend(new.into_iter().map(|new| (position, new)));
            }
            position += 1;
        });
        for (wanted, new) in changes {
            let (mut changed, mut position) = (program.clone(), 0);
            descriptions.walk(&mut changed.calls[at], &mut |_, _, argument| {
                if position == wanted {
                    *argument = new.clone();
                }
                position += 1;
            });
            programs.push(changed);
        }
    }
    programs
}

fn replacements(
    ty: &Type,
    argument: &Argument,
    comparisons: &BTreeSet<Comparison>,
) -> Vec<Argument> {
    let mut found = Vec::new();
    for &Comparison { size, is_constant, left, right, .. } in comparisons {
        let mask = u64::MAX >> (64 - 8 * u32::from(size));
        let pairs = [Some((right, left)), (!is_constant).then_some((left, right))];
        for (old, new) in pairs.into_iter().flatten().filter(|(old, new)| old != new) {
            match (ty, argument) {
                // The neighbours serve the comparisons that are not for equality.
                (_, Argument::Integer(value)) if value & mask == old & mask => {
                    found.extend(
                        [0, 1, u64::MAX].map(|step| Argument::Integer(new.wrapping_add(step))),
                    );
                }
                (
                    Type::Bytes { content: Content::Any | Content::Text { .. }, .. },
                    Argument::Bytes(bytes),
                ) => {
                    let (old, new, size) =
                        (old.to_le_bytes(), new.to_le_bytes(), usize::from(size));
                    let places =
                        bytes.windows(size).enumerate().filter(|(_, it)| *it == &old[..size]);
                    for (at, _) in places.take(PLACES_IN_BYTES) {
                        found.push(Argument::Bytes(
                            [&bytes[..at], &new[..size], &bytes[at + size..]].concat(),
                        ));
                    }
                }
                _ => {}
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::{super::program::Invocation, *};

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
            Program {
                calls: vec![Invocation {
                    name: "f".into(),
                    arguments: vec![Argument::Integer(a), b],
                }],
            }
        };
        let seen = Comparison { size: 2, is_constant: true, left: 0x6968, right: 7, site: 1 };
        let hinted = hinted(&descriptions, &program(7, b"x\x07\0"), &[seen].into());
        assert!(hinted.contains(&program(0x6968, b"x\x07\0")));
        assert!(hinted.contains(&program(7, b"xhi")));
        assert_eq!(hinted.len(), 4);
    }
}
