//! A search of a history in which the test's behaviour changes at only one commit.

use std::collections::BTreeMap;

use abaci_events::{
    Tally,
    job::{Direction, Obstacle, SearchState},
};

use super::{History, Position, confirmation, graph::Graph, next_commit, posterior::Posterior};
use crate::state::experiments::TestResult;

/// A round gives up at any of these three limits. The first must stay below 64, because each tested
/// commit takes one bit of a `u64`.
const MAX_COMMITS_RUN: usize = 48;
const MAX_UNTESTABLE: usize = 128;
const MAX_RUNS: u32 = 3000;

pub(super) struct Round<'a> {
    pub(super) history: &'a History,
    pub(super) state: &'a SearchState,
    pub(super) tried: BTreeMap<Position, TestResult>,
    pub(super) pending: Vec<Position>,
    /// The prior probability of answer 0, which means that every commit fails.
    pub(super) outside: f64,
}

pub(super) enum RoundStep {
    Run { at: Position, runs: u32 },
    Found { at: Position, posterior: Posterior },
    Remaining(Vec<Position>, Obstacle),
}

impl<'a> Round<'a> {
    /// Unless a revert will check the answer, it must also be certain without the hints.
    pub(super) fn step(&self) -> RoundStep {
        match self.step_in(self.graph()) {
            RoundStep::Found { .. } if !self.state.expects_revert => {
                self.step_in(self.graph().without_hints())
            }
            step => step,
        }
    }

    pub(super) fn graph(&self) -> Graph<'a> {
        Graph::of(self.history, self.state.direction)
    }

    fn step_in(&self, graph: Graph<'_>) -> RoundStep {
        let posterior = Posterior::of(self, &graph);
        let group = posterior.settled();
        if let Some(&[at]) = group.as_deref() {
            return self.confirm(at, posterior);
        } else if self.is_over_budget() {
            return RoundStep::Remaining(posterior.likeliest(), Obstacle::Limit);
        } else if self.state.is_command
            && group.is_none()
            && let Some(step) = confirmation::choose(self, &posterior)
        {
            return step;
        }
        next_commit::choose(self, &graph, &posterior, group.as_deref()).unwrap_or_else(|| {
            match group {
                None => RoundStep::Remaining(posterior.likeliest(), Obstacle::Limit),
                Some(group) if group.iter().any(|at| *at > 0 && self.is_new(*at)) => {
                    RoundStep::Remaining(group, Obstacle::BrokenStretch)
                }
                Some(group) => RoundStep::Remaining(group, Obstacle::Untestable),
            }
        })
    }

    fn confirm(&self, at: Position, posterior: Posterior) -> RoundStep {
        let witnesses = match (at, self.state.direction) {
            (0, Direction::Fix) => vec![self.history.last()],
            _ => [at].into_iter().chain(self.history.parents(at)).collect(),
        };
        match witnesses.into_iter().find(|at| self.is_new(*at) && !self.is_over_budget()) {
            Some(at) => RoundStep::Run { at, runs: posterior.rates().runs_to_clear(0.05) },
            None => RoundStep::Found { at, posterior },
        }
    }

    /// The commit that is known to fail.
    pub(super) fn known_failing(&self) -> Position {
        if self.state.direction == Direction::Cause { self.history.last() } else { 0 }
    }

    /// All runs on the commit that is known to fail.
    pub(super) fn measured(&self) -> Tally {
        match self.tried.get(&self.known_failing()) {
            Some(TestResult::Ran(more)) => self.state.measured + *more,
            _ => self.state.measured,
        }
    }

    pub(super) fn is_new(&self, at: Position) -> bool {
        at != self.known_failing() && !self.tried.contains_key(&at) && !self.pending.contains(&at)
    }

    /// The runs and failures on each tested commit, except the commit that is known to fail.
    pub(super) fn tallies(&self) -> impl Iterator<Item = (Position, Tally)> {
        self.tried.iter().filter_map(|(at, tried)| match tried {
            TestResult::Ran(tally) if *at != self.known_failing() => Some((*at, *tally)),
            _ => None,
        })
    }

    fn runs(&self) -> u32 {
        let on_known_failing = self.measured().runs - self.state.measured.runs;
        on_known_failing + self.tallies().map(|(_, tally)| tally.runs).sum::<u32>()
    }

    pub(super) fn is_over_budget(&self) -> bool {
        self.tallies().count() >= MAX_COMMITS_RUN
            || self.tried.values().filter(|it| **it == TestResult::Untestable).count()
                >= MAX_UNTESTABLE
            || self.runs() >= MAX_RUNS
    }
}
