//! Holds a patched kernel to a recording of the same kernel without the patch.
//!
//! A fix may refuse inputs that used to pass. It may not change what nearly every call through some
//! piece of code does, and it may not make working code unreachable.

use std::collections::{BTreeMap, BTreeSet};

use abaci_syzlang::Descriptions;
use abaci_vm::{Script, Trace};

use super::{
    Corpus, Recording, Replay,
    lower::lower,
    program::Program,
    recording::{Entry, Observed},
};
use crate::{BlockMap, blocks::Symbol};

/// Fewer programs than this prove nothing.
const LEAST_PROGRAMS: usize = 3;
/// The blocks that one branch or call may account for, and those that mere rearranging may.
const BLOCKS_PER_BRANCH: usize = 4;
const SLACK: usize = 2;
const MOST_SEEDS: usize = 60;

pub struct Comparison<'a> {
    pub recording: &'a Recording,
    /// Of the patched kernel.
    pub map: &'a BlockMap,
    /// The functions whose source the patch changes.
    pub changed: &'a [String],
}

#[derive(Debug)]
pub struct Results {
    pub programs: usize,
    /// Those in which some call's result is another.
    pub differing: usize,
    /// Those with a call that succeeds in the changed code, before and after.
    pub exercising: usize,
    pub broken: Option<Broken>,
}

/// Code whose calls no longer do what they did.
#[derive(Debug)]
pub struct Broken {
    pub function: String,
    pub changed: usize,
    pub calls: usize,
    /// The shortest program that shows it, which ends in such a call, and that call's two errors.
    pub example: Script,
    pub errnos: [u32; 2],
}

#[derive(Debug)]
pub struct Reach {
    /// The target's blocks that are reached, before and after.
    pub blocks: [usize; 2],
    /// The functions that have lost more than the patch's removals account for.
    pub lost: Vec<String>,
    /// Unchanged functions that nothing calls any more.
    pub unreached: Vec<String>,
}

/// A program's first call whose result is another.
#[derive(Clone, Copy)]
struct Difference<'a> {
    at: usize,
    entry: &'a Entry,
    errnos: [u32; 2],
}

#[derive(Default)]
struct Tally<'a> {
    calls: usize,
    differences: Vec<Difference<'a>>,
}

/// One error in place of another is no change of function.
fn differs(before: &Observed, errno: u32, after: &Trace) -> bool {
    match (errno, after.errno) {
        (0, 0) => before.output.is_some_and(|it| it != after.output),
        (old, new) => (old == 0) != (new == 0),
    }
}

impl<'a> Comparison<'a> {
    fn runs<'r>(&self, replay: &'r Replay) -> impl Iterator<Item = (&'a Entry, &'r Vec<Trace>)> {
        let groups = self.recording.groups.iter().zip(&replay.0);
        groups.flat_map(|(entries, traces)| entries.iter().zip(traces.iter().flatten()))
    }

    /// The code of either kernel that the other does not have as it is.
    fn altered(&self) -> BTreeSet<Symbol<'a>> {
        let [old, new] =
            [&self.recording.map, self.map].map(|it| BTreeSet::from_iter(it.symbols()));
        let named = old.union(&new).filter(|it| self.is_named(it));
        old.symmetric_difference(&new).chain(named).copied().collect()
    }

    fn is_named(&self, symbol: &Symbol<'_>) -> bool {
        self.changed.iter().any(|it| it == symbol.function())
    }

    /// Says whether a call ran the changed code: the functions that the patch names or, where they
    /// are inlined, those that came out different. Any call may use changed data.
    fn touches(&self) -> impl Fn(&Observed) -> bool {
        let (map, mut altered) = (&self.recording.map, self.altered());
        if map.symbols().any(|it| self.is_named(&it)) {
            altered.retain(|it| self.is_named(it));
        }
        let is_data = self.changed.is_empty() && altered.is_empty();
        move |call| {
            call.blocks
                .iter()
                .filter_map(|it| map.symbol(*it))
                .any(|it| is_data || altered.contains(&it.0))
        }
    }

    /// `faulting` is the function that crashed. It may not refuse most of what it used to take.
    pub fn results(&self, replay: &Replay, descriptions: &Descriptions, faulting: &str) -> Results {
        let (map, touches) = (&self.recording.map, self.touches());
        let mut results = Results { programs: 0, differing: 0, exercising: 0, broken: None };
        // By block, and by whether the call used to succeed.
        let (mut tallies, mut at_fault) =
            (BTreeMap::<(u32, bool), Tally<'_>>::new(), Tally::default());
        let function = |block: u32| map.symbol(block).map_or("", |it| it.0.function());
        for (entry, traces) in self.runs(replay) {
            let mut is_exercising = false;
            for (at, (call, trace)) in entry.calls.iter().zip(traces).enumerate() {
                let Some(errno) = call.errno else { break };
                let difference = differs(call, errno, trace).then_some(Difference {
                    at,
                    entry,
                    errnos: [errno, trace.errno],
                });
                for block in &call.blocks {
                    let tally = tallies.entry((*block, errno == 0)).or_default();
                    tally.calls += 1;
                    tally.differences.extend(difference);
                }
                if errno == 0 && call.blocks.iter().any(|it| function(*it) == faulting) {
                    at_fault.calls += 1;
                    at_fault.differences.extend(difference.filter(|_| trace.errno != 0));
                }
                // What follows starts from another state.
                if difference.is_some() {
                    results.differing += 1;
                    break;
                }
                is_exercising |= errno == 0 && touches(call);
            }
            results.programs += 1;
            results.exercising += usize::from(is_exercising);
        }
        let dead = tallies.iter().filter(|(_, it)| 10 * it.differences.len() >= 9 * it.calls);
        let dead = dead.map(|((block, _), tally)| (function(*block), tally));
        let refusing =
            (2 * at_fault.differences.len() > at_fault.calls).then_some((faulting, &at_fault));
        let worst = dead.chain(refusing).filter(|it| it.1.differences.len() >= LEAST_PROGRAMS);
        results.broken =
            worst.max_by_key(|it| it.1.differences.len()).and_then(|(function, tally)| {
                let Difference { at, entry, errnos } =
                    *tally.differences.iter().min_by_key(|it| it.at)?;
                let example =
                    lower(descriptions, &Program { calls: entry.program.calls[..=at].into() });
                Some(Broken {
                    function: function.into(),
                    changed: tally.differences.len(),
                    calls: tally.calls,
                    example,
                    errnos,
                })
            });
        results
    }

    pub fn reach(&self, replay: &Replay, branches_removed: usize) -> Reach {
        // With the number of programs that reach each in a call that succeeds.
        let (mut before, mut after) = (BTreeMap::<u32, usize>::new(), BTreeSet::new());
        for (entry, traces) in self.runs(replay) {
            let mut own = BTreeMap::<u32, bool>::new();
            for call in &entry.calls {
                call.blocks
                    .iter()
                    .for_each(|it| *own.entry(*it).or_default() |= call.errno == Some(0));
            }
            own.into_iter()
                .for_each(|(block, works)| *before.entry(block).or_default() += usize::from(works));
            after.extend(traces.iter().flat_map(|it| it.blocks.iter().copied()));
        }
        let before = Vec::from_iter(
            before
                .iter()
                .filter_map(|(block, uses)| Some((self.recording.map.symbol(*block)?, *uses))),
        );
        let after = BTreeSet::from_iter(after.iter().filter_map(|it| self.map.symbol(*it)));
        let (altered, reached) =
            (self.altered(), BTreeSet::from_iter(after.iter().map(|it| it.0.function())));

        // Altered code has other blocks, so only their number can be compared.
        let mut balance = BTreeMap::<&str, isize>::new();
        let counted = before.iter().map(|it| (it.0.0, 1)).chain(after.iter().map(|it| (it.0, -1)));
        counted
            .filter(|it| altered.contains(&it.0))
            .for_each(|(it, count)| *balance.entry(it.function()).or_default() += count);
        let allowed = BLOCKS_PER_BRANCH * branches_removed + SLACK;
        let is_short = balance.values().sum::<isize>() > allowed as isize;
        let mut lost =
            BTreeSet::from_iter(balance.iter().filter(|it| is_short && *it.1 > 0).map(|it| *it.0));

        let mut unreached = BTreeSet::new();
        for (place, uses) in
            before.iter().filter(|(it, _)| !altered.contains(&it.0) && !after.contains(it))
        {
            if !reached.contains(place.0.function()) {
                unreached.insert(place.0.function());
            } else if *uses >= LEAST_PROGRAMS {
                lost.insert(place.0.function());
            }
        }
        let owned = |names: BTreeSet<&str>| names.into_iter().map(str::to_owned).collect();
        Reach {
            blocks: [before.len(), after.len()],
            lost: owned(lost),
            unreached: owned(unreached),
        }
    }

    /// The recorded programs that run the changed code, or all of them if none does.
    fn bearing(&self) -> impl Iterator<Item = &'a Program> {
        let (touches, entries) = (self.touches(), self.recording.groups.iter().flatten());
        let is_any = entries.clone().flat_map(|it| &it.calls).any(&touches);
        entries.filter(move |it| !is_any || it.calls.iter().any(&touches)).map(|it| &it.program)
    }

    /// Up to `most` of those.
    pub fn scripts(&self, descriptions: &Descriptions, most: usize) -> Vec<Script> {
        self.bearing().take(most).map(|it| lower(descriptions, it)).collect()
    }

    /// A corpus that keeps a fuzzer near the changed code and the crash, and away from other crashes.
    pub fn focus(&self, title: &str) -> Corpus {
        let is_own =
            |text: &str| abaci_report::parse(text.as_bytes()).is_some_and(|it| it.title == title);
        let crashing = self.recording.crashing.iter().filter(|it| is_own(&it.1)).map(|it| &it.0);
        let mut crashes = self.recording.corpus.crashes.clone();
        crashes.forget(title);
        Corpus {
            programs: crashing.chain(self.bearing()).take(MOST_SEEDS).cloned().collect(),
            crashes,
            ..Corpus::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::program::Invocation, *};

    /// A call's error, output and blocks.
    type Made = (u32, u32, Vec<u32>);

    /// Twenty programs of one call, in `set` (from 1001) and `get` (from 1101), of which the patch changes `set`.
    fn compare(after: impl Fn(u32, Made) -> Made) -> (Option<String>, Vec<String>, usize) {
        let before = |at: u32| match at {
            0..4 => (22, 0, vec![1001, 1002]),
            4..16 => (0, at, vec![1001, 1003, 1004, 1005, 1006, 1101]),
            _ => (0, at, vec![1001, 1003, 1101, 1102]),
        };
        let entry = |(errno, output, blocks): Made| Entry {
            program: Program { calls: vec![Invocation::new("f", Vec::new())] },
            calls: vec![Observed { errno: Some(errno), output: Some(output), blocks }],
        };
        let trace = |(errno, output, blocks): Made| {
            vec![Trace { errno, output, blocks, ..Trace::default() }]
        };
        let (groups, map) = (
            vec![(0..20).map(before).map(entry).collect()],
            BlockMap::made_up(&[("set", 50), ("get", 50)]),
        );
        let recording = Recording { map, groups, ..Recording::default() };
        let replay = Replay(vec![Ok((0..20).map(|at| trace(after(at, before(at)))).collect())]);
        let map = &BlockMap::made_up(&[("set", 60), ("get", 50)]);
        let comparison = Comparison { recording: &recording, map, changed: &["set".into()] };
        let results = comparison.results(
            &replay,
            &Descriptions::parse("define __NR_f 1\nf()").unwrap(),
            "get",
        );
        (
            results.broken.map(|it| it.function),
            comparison.reach(&replay, 0).lost,
            results.exercising,
        )
    }

    #[test]
    fn a_few_inputs_may_be_refused_and_an_error_may_become_another() {
        let refusing = |at, made: Made| if at % 4 == 1 { (34, 0, vec![1001, 1009]) } else { made };
        assert_eq!(compare(refusing), (None, vec![], 12));
    }

    #[test]
    fn a_branch_that_now_answers_otherwise_or_is_never_taken_is_found() {
        let otherwise = |at, made: Made| if at >= 16 { (0, 99, made.2) } else { made };
        assert_eq!(compare(otherwise).0.as_deref(), Some("get"));
        let untaken =
            |_, made: Made| (made.0, made.1, made.2.into_iter().filter(|it| *it != 1102).collect());
        assert_eq!(compare(untaken), (None, vec!["get".into()], 16));
        let early = |_, made: Made| {
            (made.0, made.1, made.2.into_iter().filter(|it| !(1003..1100).contains(it)).collect())
        };
        assert_eq!(compare(early).1, ["set"]);
        let mostly = |at, made: Made| if at % 4 > 0 { (22, 0, made.2) } else { made };
        assert_eq!(compare(mostly).0.as_deref(), Some("get"));
    }
}
