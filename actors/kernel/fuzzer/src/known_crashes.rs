//! The crashes seen so far, and what the programs that caused each one have in common.

use std::collections::{BTreeMap, BTreeSet};

use abaci_syzlang::Descriptions;
use serde::{Deserialize, Serialize};

use crate::program::{Argument, Program, Walk};

const MAX_EXAMPLES: usize = 4;

/// Keyed by title, plus the free site for a use-after-free. Hangs use an empty key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct KnownCrashes(BTreeMap<String, KnownCrash>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct KnownCrash {
    count: u64,
    /// The [`marks`] that nearly all programs with this crash had. Requiring all programs would let
    /// one odd program leave only marks that every useful program has. Taking merely common marks
    /// would make the set too specific to match the other crashing programs.
    marks: BTreeSet<String>,
    /// How many programs are known to have caused this crash.
    #[serde(default)]
    programs: u64,
    /// How many of those programs had each mark.
    #[serde(default)]
    votes: BTreeMap<String, u64>,
    /// The first few programs that caused this crash, kept for testing patches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    examples: Vec<Program>,
    /// For a lockup, how many program counter samples fell in each target function.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    spins_in: BTreeMap<String, usize>,
}

impl KnownCrash {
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

/// The marks of a program are strings that describe it: its call names, races, injected faults and
/// argument values. The values matter because one call, such as `ioctl`, can do many operations.
fn marks(descriptions: &Descriptions, program: &Program) -> BTreeSet<String> {
    let mut marks = BTreeSet::new();
    for call in &program.calls {
        let mut position = 0;
        marks.insert(call.name.clone());
        marks.extend(call.properties.races.then(|| format!("{} races", call.name)));
        marks.extend((call.properties.fail_nth > 0).then(|| format!("{} fails", call.name)));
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
    /// Records a crash, and returns how often it has now been seen. `program` is `None` if it is
    /// not known which program of a batch crashed.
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
        known.examples.extend(program.filter(|_| known.examples.len() < MAX_EXAMPLES).cloned());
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

    /// The known lockup that matches these samples of a hung guest. The match must hold both ways,
    /// because a long loop may pass through all the functions of a short one.
    pub(super) fn loop_of(&self, samples: &[String]) -> Option<String> {
        let is_alike = |KnownCrash { spins_in, .. }: &KnownCrash| {
            let seen_before = samples.iter().filter(|it| spins_in.contains_key(*it)).count();
            let seen_again = spins_in.iter().filter(|it| samples.contains(it.0)).map(|it| it.1);
            2 * seen_before > samples.len()
                && 3 * seen_again.sum::<usize>() > spins_in.values().sum()
        };
        self.0.iter().find(|(_, known)| is_alike(known)).map(|(title, _)| title.clone())
    }

    /// The example programs of all crashes. Hangs are left out, because they take too long to run.
    pub(super) fn examples(&self) -> impl Iterator<Item = &Program> {
        self.0.iter().filter(|(key, _)| !key.is_empty()).flat_map(|(_, known)| &known.examples)
    }

    pub(super) fn has(&self, title: &str) -> bool {
        self.0.keys().any(|key| has_title(key, title))
    }

    pub(super) fn forget(&mut self, title: &str) {
        self.0.retain(|key, _| !has_title(key, title));
    }

    pub(super) fn resembles_crash(&self, descriptions: &Descriptions, program: &Program) -> bool {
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
    use super::*;
    use crate::program::Invocation;

    #[test]
    fn only_marks_shared_by_the_crashing_programs_predict_a_repeat() {
        let descriptions =
            Descriptions::parse("define __NR_f 1\nf(operation int8, size int8)").unwrap();
        let program = |calls: &[[u64; 2]]| {
            let call = |it: &[u64; 2]| Invocation::new("f", it.map(Argument::Integer).into());
            Program { calls: calls.iter().map(call).collect() }
        };
        let mut known = KnownCrashes::default();
        known.add("title".into(), &descriptions, Some(&program(&[[1, 5], [2, 6], [3, 7]])));
        assert_eq!(known.add("title".into(), &descriptions, Some(&program(&[[1, 8], [3, 9]]))), 2);
        assert!(known.resembles_crash(&descriptions, &program(&[[1, 0], [4, 0], [3, 0]])));
        assert!(!known.resembles_crash(&descriptions, &program(&[[1, 5], [2, 6]])));
    }

    #[test]
    fn a_hung_guest_matches_the_lockup_that_has_most_of_its_samples() {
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
            let mut known = KnownCrash::default();
            for at in 0..4 {
                known.vote(set(&["open", if at == odd { "other" } else { "crash" }]));
            }
            assert_eq!(known.marks, set(&["crash", "open"]));
        }
    }
}
