//! A search of a commit graph for the commit where some behaviour changes.
//!
//! It halves weight, not length: commits that touch the target count for more. Weights only choose
//! the next commit to test. The answer is always a commit seen to have the change, none of whose
//! ancestors can have it, so a wrong hint costs builds and never the answer.

use abaci_events::job::HistoryCommit;

/// Commits that touch the target together weigh this many times as much as all the others.
const HINT_ODDS: u64 = 20;
/// How many commits are weighed as the next to test. Each 64 cost one pass over the graph.
const MOST_WEIGHED: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    /// The commit lacks the change.
    Before,
    After,
    Unknown,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Test(usize),
    Found(usize),
    /// The change is in one of these, and all but the last cannot be tested.
    Hidden(Vec<usize>),
}

/// Commits are known by their position in the history.
pub(crate) struct Search<'a> {
    history: &'a [HistoryCommit],
    suspect: Vec<bool>,
    untestable: Vec<bool>,
    /// The oldest commit known to have the change.
    after: usize,
}

impl<'a> Search<'a> {
    /// `history` lists parents first, and its last commit has the change.
    pub(crate) fn new(history: &'a [HistoryCommit]) -> Option<Self> {
        let after = history.len().checked_sub(1)?;
        let (suspect, untestable) = (vec![true; history.len()], vec![false; history.len()]);
        Some(Self { history, suspect, untestable, after })
    }

    pub(crate) fn record(&mut self, commit: usize, side: Side) {
        if side == Side::Unknown {
            self.untestable[commit] = true;
            return;
        }
        if side == Side::After {
            self.after = commit;
        }
        let reach = self.reach(&[commit]);
        for (suspect, reach) in self.suspect.iter_mut().zip(reach) {
            *suspect &= (reach != 0) == (side == Side::After);
        }
    }

    pub(crate) fn step(&self) -> Step {
        let suspects: Vec<usize> = (0..self.history.len()).filter(|&at| self.suspect[at]).collect();
        let is_testable = |&at: &usize| at != self.after && !self.untestable[at];
        let testable: Vec<usize> = suspects.iter().copied().filter(is_testable).collect();
        if testable.is_empty() {
            return if suspects.len() == 1 {
                Step::Found(self.after)
            } else {
                Step::Hidden(suspects)
            };
        }

        let touching = self.history.iter().filter(|commit| commit.touches).count() as u64;
        let hint = (HINT_ODDS * (self.history.len() as u64 - touching) / touching.max(1)).max(1);
        let weight = |at: usize| if self.history[at].touches { hint } else { 1 };
        let total: u64 = suspects.iter().map(|&at| weight(at)).sum();

        let mut best = (0, testable[0]);
        for batch in self.worth_weighing(&testable, weight).chunks(64) {
            let reach = self.reach(batch);
            for (bit, &commit) in batch.iter().enumerate() {
                let ancestors = suspects.iter().filter(|&&at| reach[at] >> bit & 1 == 1);
                let below: u64 = ancestors.map(|&at| weight(at)).sum();
                best = best.max((below.min(total - below), commit));
            }
        }
        Step::Test(best.1)
    }

    /// All the testable commits if they are few, or else a sample spread evenly by weight, with
    /// the parents of the oldest commit that has the change: they alone can convict it.
    fn worth_weighing(&self, testable: &[usize], weight: impl Fn(usize) -> u64) -> Vec<usize> {
        if testable.len() <= MOST_WEIGHED {
            return testable.to_vec();
        }
        let stride = testable.iter().map(|&at| weight(at)).sum::<u64>() / MOST_WEIGHED as u64;
        let mut sum = 0;
        let chosen = |&at: &usize| {
            let strides_before = sum / stride;
            sum += weight(at);
            sum / stride > strides_before || self.history[self.after].parents.contains(&(at as u32))
        };
        testable.iter().copied().filter(chosen).collect()
    }

    /// For each commit, a bit for each of `tips` (at most 64) that it is an ancestor of, or is.
    fn reach(&self, tips: &[usize]) -> Vec<u64> {
        let mut reach = vec![0; self.history.len()];
        for (bit, &tip) in tips.iter().enumerate() {
            reach[tip] |= 1 << bit;
        }
        for (at, commit) in self.history.iter().enumerate().rev() {
            for &parent in commit.parents.iter().filter(|&&parent| (parent as usize) < at) {
                reach[parent as usize] |= reach[at];
            }
        }
        reach
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::simulation::commit_id;

    /// Side branches that start anywhere and are merged by the next commit.
    fn graph(rng: &mut StdRng, length: u32, touches: impl Fn(u32) -> bool) -> Vec<HistoryCommit> {
        let mut history = Vec::new();
        let mut unmerged = None;
        for at in 0..length {
            let mut parents: Vec<u32> = at.checked_sub(1).into_iter().collect();
            if let Some(main) = unmerged.take() {
                parents.push(main);
            } else if at > 2 && at + 1 < length && rng.random_ratio(1, 6) {
                unmerged = parents.pop();
                parents.push(rng.random_range(0..at - 1));
            }
            history.push(HistoryCommit { commit: commit_id(at), parents, touches: touches(at) });
        }
        history
    }

    fn run(history: &[HistoryCommit], cause: usize, broken: impl Fn(usize) -> bool) -> (Step, u32) {
        let mut search = Search::new(history).unwrap();
        for tests in 0.. {
            let Step::Test(at) = search.step() else { return (search.step(), tests) };
            let has_cause = search.reach(&[at])[cause] == 1;
            let side = if has_cause { Side::After } else { Side::Before };
            search.record(at, if broken(at) { Side::Unknown } else { side });
        }
        unreachable!()
    }

    #[test]
    fn it_finds_any_commit_of_any_graph_whatever_the_hints() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..150 {
            let (length, period) = (rng.random_range(1..700), rng.random_range(1..40));
            let history = graph(&mut rng, length, |at| at % period == 0);
            let cause = rng.random_range(0..history.len());
            let (step, tests) = run(&history, cause, |_| false);
            assert_eq!(step, Step::Found(cause));
            assert!(tests <= 22, "{tests} tests for {length} commits");
        }
    }

    #[test]
    fn a_right_hint_saves_builds() {
        let mut rng = StdRng::seed_from_u64(2);
        let history = graph(&mut rng, 2000, |at| at % 125 == 0);
        let tests: u32 = (1..16).map(|nth| run(&history, nth * 125, |_| false).1).sum();
        assert!(tests <= 15 * 7, "{tests} tests in 15 searches; without hints each takes 11");
    }

    #[test]
    fn commits_that_cannot_be_tested_give_a_list_that_holds_the_cause() {
        let mut rng = StdRng::seed_from_u64(3);
        for cause in 10..90 {
            let history = graph(&mut rng, 100, |_| false);
            match run(&history, cause, |at| (40..45).contains(&at)).0 {
                Step::Found(found) => assert_eq!(found, cause),
                Step::Hidden(suspects) => assert!(suspects.contains(&cause)),
                Step::Test(_) => unreachable!(),
            }
        }
    }
}
