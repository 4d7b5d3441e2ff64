//! The crashes met so far, and what the programs behind each have in common.

use crate::program::Walk;
use std::collections::{BTreeMap, BTreeSet};

use abaci_syzlang::Descriptions;
use serde::{Deserialize, Serialize};

use super::program::{Argument, Program};

const MOST_EXAMPLES: usize = 4;

/// By title, and for a use after free by the free. Hangs have the empty one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct KnownCrashes(BTreeMap<String, Known>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Known {
    count: u64,
    /// What nearly all the programs with this crash had. One odd program must not leave only what
    /// every useful program has, and what is merely common must not let the rest through.
    marks: BTreeSet<String>,
    /// How many programs are known to have had the crash, and how many of them had each mark.
    #[serde(default)]
    programs: u64,
    #[serde(default)]
    votes: BTreeMap<String, u64>,
    /// The first few of those programs, for a patch to be tried with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    examples: Vec<Program>,
    /// Of a lock-up, how often its CPU was found in each of the target's functions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    spins_in: BTreeMap<String, usize>,
}

impl Known {
    fn vote(&mut self, marks: BTreeSet<String>) {
        self.programs += 1;
        marks.into_iter().for_each(|mark| *self.votes.entry(mark).or_default() += 1);
        self.votes.retain(|_, votes| *votes * 8 >= self.programs);
        let is_usual = |votes: u64| {
            votes * 4 >= self.programs * 3 && self.programs - votes <= 1 + self.programs / 16
        };
        let usual = self.votes.iter().filter(|(_, votes)| is_usual(**votes));
        self.marks = usual.map(|(mark, _)| mark.clone()).collect();
    }
}

/// A program's calls, their manners, and their arguments' values: one call may carry many
/// operations.
fn marks(descriptions: &Descriptions, program: &Program) -> BTreeSet<String> {
    let mut marks = BTreeSet::new();
    for call in &program.calls {
        let mut position = 0;
        marks.insert(call.name.clone());
        marks.extend(call.manner.races.then(|| format!("{} races", call.name)));
        marks.extend((call.manner.fail_nth > 0).then(|| format!("{} fails", call.name)));
        descriptions.walk(&mut call.clone(), &mut |_, _, argument| {
            let value = match argument {
                Argument::Integer(value) => Some(*value),
                Argument::Bytes(bytes) => bytes.first().copied().map(u64::from),
                _ => None,
            };
            marks.extend(value.map(|value| format!("{} {position}={value}", call.name)));
            position += 1;
        });
    }
    marks
}

fn has_title(key: &str, title: &str) -> bool {
    key.split(" < ").next() == Some(title)
}

impl KnownCrashes {
    /// Gives how many times the crash has now been met. `program` is absent if it is not known
    /// which of several it was.
    pub(super) fn add(
        &mut self,
        title: String,
        descriptions: &Descriptions,
        program: Option<&Program>,
    ) -> u64 {
        let marks = program.map(|program| marks(descriptions, program)).unwrap_or_default();
        let known = self.0.entry(title).or_default();
        if !marks.is_empty() {
            known.vote(marks);
        }
        known.examples.extend(program.filter(|_| known.examples.len() < MOST_EXAMPLES).cloned());
        known.count += 1;
        known.count
    }

    pub(super) fn note_loop(&mut self, title: &str, samples: Vec<String>) {
        let Some(known) = self.0.get_mut(title) else { return };
        samples.into_iter().for_each(|it| *known.spins_in.entry(it).or_default() += 1);
    }

    pub(super) fn has_loops(&self) -> bool {
        self.0.values().any(|known| !known.spins_in.is_empty())
    }

    /// The lock-up that these samples of a silent guest are like. A long loop may pass through all
    /// the functions of a short one, so the likeness must hold both ways.
    pub(super) fn loop_of(&self, samples: &[String]) -> Option<String> {
        let is_alike = |Known { spins_in, .. }: &Known| {
            let seen_before = samples.iter().filter(|it| spins_in.contains_key(*it)).count();
            let seen_again = spins_in.iter().filter(|it| samples.contains(it.0)).map(|it| it.1);
            2 * seen_before > samples.len()
                && 3 * seen_again.sum::<usize>() > spins_in.values().sum()
        };
        self.0.iter().find(|(_, known)| is_alike(known)).map(|(title, _)| title.clone())
    }

    /// Not those of hangs, which cost too much time.
    pub(super) fn examples(&self) -> impl Iterator<Item = &Program> {
        self.0.iter().filter(|(key, _)| !key.is_empty()).flat_map(|(_, known)| &known.examples)
    }

    pub(super) fn has(&self, title: &str) -> bool {
        self.0.keys().any(|key| has_title(key, title))
    }

    pub(super) fn forget(&mut self, title: &str) {
        self.0.retain(|key, _| !has_title(key, title));
    }

    pub(super) fn may_repeat(&self, descriptions: &Descriptions, program: &Program) -> bool {
        let has_call =
            |mark: &String| program.calls.iter().any(|call| mark.starts_with(&call.name));
        let alike =
            self.0.values().filter(|it| !it.marks.is_empty() && it.marks.iter().all(has_call));
        let marks = std::cell::LazyCell::new(|| marks(descriptions, program));
        alike.into_iter().any(|known| known.marks.is_subset(&marks))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::program::Invocation, *};

    #[test]
    fn only_what_all_crashes_share_marks_a_program() {
        let descriptions =
            Descriptions::parse("define __NR_f 1\nf(operation int8, size int8)").unwrap();
        let program = |calls: &[[u64; 2]]| {
            let call = |it: &[u64; 2]| Invocation::new("f", it.map(Argument::Integer).into());
            Program { calls: calls.iter().map(call).collect() }
        };
        let mut known = KnownCrashes::default();
        known.add("title".into(), &descriptions, Some(&program(&[[1, 5], [2, 6], [3, 7]])));
        assert_eq!(known.add("title".into(), &descriptions, Some(&program(&[[1, 8], [3, 9]]))), 2);
        assert!(known.may_repeat(&descriptions, &program(&[[1, 0], [4, 0], [3, 0]])));
        assert!(!known.may_repeat(&descriptions, &program(&[[1, 5], [2, 6]])));
    }

    #[test]
    fn a_silent_guest_is_known_by_where_most_of_its_samples_are() {
        let samples = |names: &str| Vec::from_iter(names.split_whitespace().map(String::from));
        let (descriptions, mut known) = (Descriptions::parse("").unwrap(), KnownCrashes::default());
        known.add("lock-up".into(), &descriptions, None);
        assert!(!known.has_loops());
        known.note_loop("lock-up", samples("find find walk helper"));
        let found = ["walk find other", "helper spin spin", "helper helper", ""]
            .map(|it| known.loop_of(&samples(it)));
        assert_eq!(found, [Some("lock-up".into()), None, None, None]);
    }

    #[test]
    fn one_odd_program_is_outvoted_wherever_it_comes() {
        let set = |marks: &[&str]| marks.iter().map(|it| it.to_string()).collect::<BTreeSet<_>>();
        for odd in 0..4 {
            let mut known = Known::default();
            for at in 0..4 {
                known.vote(set(&["open", if at == odd { "other" } else { "crash" }]));
            }
            assert_eq!(known.marks, set(&["crash", "open"]));
        }
    }
}
