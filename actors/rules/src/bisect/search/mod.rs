//! A Bayesian search of a commit graph for the commit where a flaky test starts or stops failing.
//!
//! An "answer" is a hypothesis about which commit that is. The search never marks a commit good or
//! bad. At each step, `posterior.rs` computes from all runs so far the joint probability of the
//! answer and the test's failure rate. Then `next_commit.rs` picks the commit and the number of
//! runs that give the most information for their cost.
//!
//! Hints only affect where the search looks first. A commit is reported only after it and its
//! parents have been tested.

mod graph;
mod next_commit;
mod posterior;
mod rates;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use abaci_events::{Tally, job::HistoryCommit};
use graph::Graph;
use posterior::Posterior;

pub use crate::state::experiments::TestResult;

/// The search ends when one group of answers, which no run so far tells apart, has this
/// probability.
pub const CONFIDENCE: f64 = 0.998;
/// The search gives up at any of these three limits. The first must stay below 64, because each
/// tested commit takes one bit of a `u64`.
const MAX_COMMITS_RUN: usize = 48;
const MAX_UNTESTABLE: usize = 32;
const MAX_RUNS: u32 = 3000;
/// How many batches may run at once.
pub const MAX_PENDING: usize = 16;

/// The index of a commit. 0 is the commit just before the history, and the history's commits count
/// from 1.
///
/// As an answer, 0 means that every commit fails: the cause is older, or there is no fix.
pub type Position = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Find where the test starts failing. The last commit is known to fail.
    Cause,
    /// Find where the test stops failing. Commit 0 is known to fail.
    Fix,
}

/// Costs, in units of one run of the test.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// The cost of building a new commit.
    pub build: u32,
    /// The cost of starting a batch of runs on any commit.
    pub start: u32,
}

pub struct Search<'a> {
    /// The commits to search, with parents before their children. It must not be empty.
    pub history: &'a [HistoryCommit],
    pub direction: Direction,
    /// The test's record on the commit that is known to fail.
    pub measured: Tally,
    pub tried: BTreeMap<Position, TestResult>,
    /// The commits that are being tested now.
    pub pending: Vec<Position>,
    pub costs: Costs,
    /// The prior probability of answer 0, which means that every commit fails.
    pub outside: f64,
    /// Whether hints count towards the final confidence. If false, they only guide the search, and
    /// the answer must reach [`CONFIDENCE`] without them.
    pub trusts_hints: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Run the test on commit `at` until it fails, at most `runs` times.
    Run {
        at: Position,
        runs: u32,
    },
    /// Nothing is worth starting until a pending batch ends.
    Wait,
    Found {
        at: Position,
        confidence: f64,
    },
    /// The answer is one of these commits, most likely first. Untestable commits hide which one.
    Hidden(Vec<Position>),
    /// The search reached its limits without an answer. These are the most likely commits.
    Unsettled(Vec<Position>),
}

impl Search<'_> {
    pub fn step(&self) -> Step {
        match self.step_from(Graph::of(self.history, self.direction)) {
            Step::Found { .. } if !self.trusts_hints => {
                self.step_from(Graph::of(self.history, self.direction).without_hints())
            }
            step => step,
        }
    }

    fn step_from(&self, graph: Graph<'_>) -> Step {
        let posterior = Posterior::of(self, &graph);
        let step = match posterior.settled() {
            Some(group) => self.confirm(&graph, &posterior, group),
            None if self.is_over_budget() => Step::Unsettled(posterior.likeliest()),
            None => next_commit::choose(self, &graph, &posterior, None)
                .unwrap_or_else(|| Step::Unsettled(posterior.likeliest())),
        };
        if self.pending.is_empty() || matches!(step, Step::Run { .. }) { step } else { Step::Wait }
    }

    /// How many clean runs it takes until a commit with the defect would have passed them all with
    /// at most this chance.
    pub fn runs_to_clear(measured: Tally, chance: f64) -> u32 {
        rates::RateDistribution::measured(measured).runs_to_clear(chance)
    }

    fn confirm(&self, graph: &Graph<'_>, posterior: &Posterior, group: Vec<Position>) -> Step {
        let &[at] = &group[..] else {
            let split = || next_commit::choose(self, graph, posterior, Some(&group));
            let split = if self.is_over_budget() { None } else { split() };
            return split.unwrap_or(Step::Hidden(group));
        };
        let witnesses = match (at, self.direction) {
            (0, Direction::Fix) => vec![graph.last()],
            _ => [at].into_iter().chain(graph.parents(at)).collect(),
        };
        match witnesses.into_iter().find(|at| self.is_new(*at) && !self.is_over_budget()) {
            Some(at) => Step::Run { at, runs: posterior.rates().runs_to_clear(0.05) },
            None => Step::Found { at, confidence: posterior.chances[at] },
        }
    }

    /// The commit that is known to fail.
    fn known_failing(&self) -> Position {
        if self.direction == Direction::Cause { self.history.len() } else { 0 }
    }

    fn is_new(&self, at: Position) -> bool {
        at != self.known_failing() && !self.tried.contains_key(&at) && !self.pending.contains(&at)
    }

    /// The runs and failures on each tested commit, except the commit that is known to fail.
    fn tallies(&self) -> impl Iterator<Item = (Position, Tally)> {
        self.tried.iter().filter_map(|(at, tried)| match tried {
            TestResult::Ran(tally) if *at != self.known_failing() => Some((*at, *tally)),
            _ => None,
        })
    }

    fn is_over_budget(&self) -> bool {
        self.tallies().count() >= MAX_COMMITS_RUN
            || self.tried.values().filter(|it| **it == TestResult::Untestable).count()
                >= MAX_UNTESTABLE
            || self.tallies().map(|(_, tally)| tally.runs).sum::<u32>() >= MAX_RUNS
    }
}
