//! A Bayesian search of a commit graph for the commit where a flaky test starts or stops failing.
//!
//! An "answer" is a hypothesis about which commit that is. The search never marks a commit good or
//! bad. At each step, `posterior.rs` computes from all runs so far the joint probability of the
//! answer and the test's failure rate. Then `next_commit.rs` picks the commit and the number of
//! runs that give the most information for their cost.
//!
//! All that is one `round.rs`, which assumes that the behaviour changes only once. This file deals
//! with histories where it changes more often:
//!
//! - `later_commits.rs` checks the answer against the commits after it. If one of those is clean,
//!   the failure came and went, and a new round starts from that commit.
//! - A side branch may have forked while an older failure was live. Its commits are then tested
//!   with the round's clean start merged in.
//!
//! Hints only affect where the search looks first. A commit is reported only after it and its
//! parents have been tested.

pub mod command;
mod confirmation;
mod graph;
mod history;
mod later_commits;
mod listing;
mod next_commit;
mod posterior;
mod rates;
mod round;
mod testability;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::BTreeMap};

use abaci_events::{
    Tally,
    job::{Direction, Obstacle, SearchState},
};
pub use history::History;
pub use later_commits::Overlap;
pub use listing::Listing;
use round::{Round, RoundStep};

use crate::state::experiments::TestResult;

/// A round ends when one group of answers, which no run so far tells apart, has this probability.
pub const CONFIDENCE: f64 = 0.998;
/// How many batches may run at once.
pub const MAX_PENDING: usize = 16;
/// The accepted chance that the fork point of a side branch fails but passes all its runs.
const MISS_AT_A_FORK: f64 = 0.01;
/// The prior probability that the clean start of a later round only passed by luck.
const LUCKY_START: f64 = 0.02;

/// The index of a commit. 0 is the commit just before the history, and the history's commits count
/// from 1.
///
/// As an answer, 0 means that every commit fails: the cause is older, or there is no fix.
pub type Position = usize;

/// The code that one batch tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Specimen {
    Commit(Position),
    Merged {
        at: Position,
        with: Position,
    },
    /// The parent of the first commit of a side branch. It lies outside the history.
    ForkOf(Position),
}

struct Search<'a> {
    /// It must not be empty.
    history: &'a History,
    /// Only its assumptions are read. Its revisions are in `tried` and `pending`.
    state: &'a SearchState,
    tried: BTreeMap<Specimen, TestResult>,
    pending: Vec<Specimen>,
    /// For a found commit, the later commits that change what it changed.
    overlaps: BTreeMap<Position, BTreeMap<Position, Overlap>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    /// Run the test until it fails, at most `runs` times.
    Run { specimen: Specimen, runs: u32 },
    /// Nothing is worth starting until a pending batch ends.
    Wait,
    /// Add this commit to [`Search::overlaps`], and ask again.
    NeedsOverlaps(Position),
    /// `start` is the clean commit from which the last round started.
    Found { at: Position, confidence: f64, start: Position },
    /// The answer is one of these commits, the likeliest first.
    Remaining(Vec<Position>, Obstacle),
}

/// The part of the history that one round searches: all that `start` lacks.
struct Part<'a> {
    start: Position,
    history: Cow<'a, History>,
    /// For each position in the part, the position in the whole history.
    originals: Vec<Position>,
    /// For each position in the part, whether the commit is tested with `start` merged in.
    is_merged: Vec<bool>,
}

/// How many clean runs it takes until a commit with the defect would have passed them all with at
/// most this chance.
pub fn runs_to_clear(measured: Tally, chance: f64) -> u32 {
    rates::RateDistribution::measured(measured).runs_to_clear(chance)
}

impl Part<'_> {
    fn specimen(&self, at: Position) -> Specimen {
        match self.is_merged[at] {
            true => Specimen::Merged { at: self.originals[at], with: self.start },
            false => Specimen::Commit(self.originals[at]),
        }
    }

    fn position(&self, original: Position) -> Option<Position> {
        match original == self.start {
            true => Some(0),
            false => self.originals[1..].binary_search(&original).ok().map(|at| at + 1),
        }
    }

    /// The position that a specimen is the right way to test, if any.
    fn tested_by(&self, specimen: Specimen) -> Option<Position> {
        let (Specimen::Commit(at) | Specimen::Merged { at, .. }) = specimen else { return None };
        self.position(at).filter(|at| self.specimen(*at) == specimen)
    }
}

impl Search<'_> {
    fn step(&self) -> Step {
        let mut start = 0;
        let step = loop {
            let part = self.part_after(start);
            let round = self.round(&part);
            match later_commits::clean_after_failure(&round) {
                Some(clean) => start = part.originals[clean],
                None => break self.step_in(&part, &round),
            }
        };
        let may_go_on =
            matches!(step, Step::Run { specimen, .. } if !self.pending.contains(&specimen));
        if self.pending.is_empty() || may_go_on { step } else { Step::Wait }
    }

    fn part_after(&self, start: Position) -> Part<'_> {
        let (history, originals) = self.history.after(start);
        let has_stale_branch = self.tried.iter().any(|(specimen, result)| {
            matches!(specimen, Specimen::ForkOf(_)) && result.clean_runs().is_none()
        });
        let is_merged = match start > 0 || has_stale_branch {
            true => history.descendants(0).into_iter().map(|has_start| !has_start).collect(),
            false => vec![false; originals.len()],
        };
        Part { start, history, originals, is_merged }
    }

    fn round<'r>(&'r self, part: &'r Part<'_>) -> Round<'r> {
        // A commit that is clean alone needs no second test with the start merged in.
        let clean = self.tried.iter().filter_map(|(specimen, result)| match specimen {
            Specimen::Commit(at) if result.clean_runs().is_some() => {
                Some((part.position(*at)?, *result))
            }
            _ => None,
        });
        let exact =
            self.tried.iter().filter_map(|(it, result)| Some((part.tested_by(*it)?, *result)));
        let pending = self.pending.iter().filter_map(|it| part.tested_by(*it)).collect();
        let outside =
            if part.start == 0 { f64::from(self.state.outside_ppm) / 1e6 } else { LUCKY_START };
        let tried = BTreeMap::from_iter(clean.chain(exact));
        Round { history: &part.history, state: self.state, tried, pending, outside }
    }

    fn step_in(&self, part: &Part<'_>, round: &Round<'_>) -> Step {
        let run = |at, runs| Step::Run { specimen: part.specimen(at), runs };
        let (at, posterior) = match round.step() {
            RoundStep::Run { at, runs } => return run(at, runs),
            RoundStep::Remaining(suspects, obstacle) => {
                let suspects = suspects.iter().map(|at| part.originals[*at]).collect();
                return Step::Remaining(suspects, obstacle);
            }
            RoundStep::Found { at, posterior } => (at, posterior),
        };
        let (original, mut confidence) = (part.originals[at], posterior.chances[at]);
        if self.state.direction == Direction::Cause && at > 0 {
            if part.history.starts_side_branch(at) && !part.is_merged[at] {
                let specimen = Specimen::ForkOf(original);
                let done = self.tried.get(&specimen).and_then(|it| it.clean_runs()).unwrap_or(0);
                if let runs @ 1.. =
                    posterior.rates().runs_to_clear(MISS_AT_A_FORK).saturating_sub(done)
                {
                    return Step::Run { specimen, runs };
                }
            }
            let Some(overlaps) = self.overlaps.get(&original) else {
                return Step::NeedsOverlaps(original);
            };
            let overlaps = overlaps.iter().filter_map(|(at, it)| Some((part.position(*at)?, *it)));
            match later_commits::check(round, &posterior, at, &overlaps.collect()) {
                later_commits::Check::Run { at, runs } => return run(at, runs),
                later_commits::Check::Done { doubt } => confidence /= 1.0 + doubt,
            }
        }
        Step::Found { at: original, confidence, start: part.start }
    }
}
