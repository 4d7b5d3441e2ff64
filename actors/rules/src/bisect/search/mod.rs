//! A search of a commit graph for the commit where a flaky test starts or stops failing.
//!
//! It holds no verdicts. Each step weighs every run so far into a probability over the commits and
//! the test's rate of failure together, and picks the runs that tell most for their cost. Hints only
//! shape where it looks first: a commit is named once it and its parents have themselves been run.

mod belief;
mod choice;
mod graph;
mod rates;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use abaci_events::{Tally, job::HistoryCommit};
use belief::Belief;
use graph::Graph;

pub use crate::state::experiments::Tried;

/// The search ends when the commits that no run tells apart are this likely.
pub const CONFIDENCE: f64 = 0.998;
/// Past any of these it gives up. A bit of a `u64` stands for each commit that was run.
const MOST_COMMITS_RUN: usize = 48;
const MOST_UNTESTABLE: usize = 32;
const MOST_RUNS: u32 = 3000;
/// How many batches may be under way at once.
pub const MOST_PENDING: usize = 16;

/// A commit: 0 is the one that the history starts from, and the history's own count from 1.
///
/// As an answer, 0 means that every commit fails: the cause is older, or there is no fix.
pub type Position = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The last commit is known to fail.
    Cause,
    /// Commit 0 is known to fail.
    Fix,
}

/// In runs.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// Of turning to a new commit.
    pub build: u32,
    /// Of starting a batch of runs on any commit.
    pub start: u32,
}

pub struct Search<'a> {
    /// Parents first, and not empty.
    pub history: &'a [HistoryCommit],
    pub direction: Direction,
    /// The runs where the test is known to fail.
    pub measured: Tally,
    pub tried: BTreeMap<Position, Tried>,
    /// The commits whose runs are under way.
    pub pending: Vec<Position>,
    pub costs: Costs,
    /// The chance of answer 0 before any run.
    pub outside: f64,
    /// If not, hints only lead the way, and an answer must be as sure without them.
    pub trusts_hints: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Until it fails, or this many times.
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
    /// It is one of these, the likeliest first, and commits that cannot be tested hide which.
    Hidden(Vec<Position>),
    /// The runs allowed did not settle it. These are the likeliest.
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
        let belief = Belief::of(self, &graph);
        let step = match belief.settled() {
            Some(group) => self.confirm(&graph, &belief, group),
            None if self.is_spent() => Step::Unsettled(belief.likeliest()),
            None => choice::best(self, &graph, &belief, None)
                .unwrap_or_else(|| Step::Unsettled(belief.likeliest())),
        };
        if self.pending.is_empty() || matches!(step, Step::Run { .. }) { step } else { Step::Wait }
    }

    /// How many runs without a failure leave at most this chance that a commit has the defect.
    pub fn runs_to_clear(measured: Tally, chance: f64) -> u32 {
        rates::Spread::measured(measured).runs_to_clear(chance)
    }

    fn confirm(&self, graph: &Graph<'_>, belief: &Belief, group: Vec<Position>) -> Step {
        let &[at] = &group[..] else {
            let split = || choice::best(self, graph, belief, Some(&group));
            let split = if self.is_spent() { None } else { split() };
            return split.unwrap_or(Step::Hidden(group));
        };
        let witnesses = match (at, self.direction) {
            (0, Direction::Fix) => vec![graph.last()],
            _ => [at].into_iter().chain(graph.parents(at)).collect(),
        };
        match witnesses.into_iter().find(|at| self.is_new(*at) && !self.is_spent()) {
            Some(at) => Step::Run { at, runs: belief.rates().runs_to_clear(0.05) },
            None => Step::Found { at, confidence: belief.chances[at] },
        }
    }

    /// The commit that is known to fail.
    fn known(&self) -> Position {
        if self.direction == Direction::Cause { self.history.len() } else { 0 }
    }

    fn is_new(&self, at: Position) -> bool {
        at != self.known() && !self.tried.contains_key(&at) && !self.pending.contains(&at)
    }

    /// The commits that were run, apart from the known one.
    fn tallies(&self) -> impl Iterator<Item = (Position, Tally)> {
        self.tried.iter().filter_map(|(at, tried)| match tried {
            Tried::Ran(tally) if *at != self.known() => Some((*at, *tally)),
            _ => None,
        })
    }

    fn is_spent(&self) -> bool {
        self.tallies().count() >= MOST_COMMITS_RUN
            || self.tried.values().filter(|it| **it == Tried::Untestable).count() >= MOST_UNTESTABLE
            || self.tallies().map(|(_, tally)| tally.runs).sum::<u32>() >= MOST_RUNS
    }
}
