//! Checks a found cause against the commits after it.
//!
//! A failure may come, go and come back, or an unrelated failure may be fixed before the cause
//! arrives. The found commit then starts the wrong failure. To see that, a test must land between
//! the commit that ends the first failure and the commit that starts the second.

use std::collections::BTreeMap;

use abaci_events::job::Direction;

use super::{Position, posterior::Posterior, round::Round, testability::testable_chances};

/// The prior probability that the range has an earlier failure that was fixed.
const EARLIER_FAILURE: f64 = 0.1;
/// The checks end when the odds that such a failure has been missed are this low.
const ACCEPTED_DOUBT: f64 = 0.005;
/// The shares of the probability of being that failure's fix: for any later commit, and for each
/// [`Overlap`].
const FIX_SHARES: [f64; 3] = [0.3, 0.2, 0.5];
/// Hints may raise the odds of an earlier failure by at most this factor.
const MAX_SURPRISE: f64 = 4.0;
/// A commit is surely clean if its runs are this many times likelier without the defect than with.
const SURELY_CLEAN: f64 = 1000.0;
/// A commit surely fails if that ratio is below this.
const SURELY_FAILING: f64 = 0.1;

/// How a later commit relates to the found one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overlap {
    /// It changes one of the same files.
    File = 1,
    /// It undoes some of the found commit's lines, or says that it fixes or reverts it.
    Undoes = 2,
}

pub(super) enum Check {
    Run {
        at: Position,
        runs: u32,
    },
    /// `doubt` is the odds that the found commit only starts an earlier failure.
    Done {
        doubt: f64,
    },
}

/// The newest commit that is surely clean although one of its ancestors surely fails.
pub(super) fn clean_after_failure(round: &Round<'_>) -> Option<Position> {
    let tallies = Vec::from_iter(round.tallies().take(64));
    let first_failure = tallies.iter().position(|it| it.1.crashes > 0)?;
    let may_be_clean = tallies[first_failure..].iter().any(|it| it.1.crashes < it.1.runs);
    if round.state.direction == Direction::Fix || !may_be_clean {
        return None;
    }
    let graph = round.graph();
    let posterior = Posterior::of(round, &graph);
    let descendants = graph.defective(&Vec::from_iter(tallies.iter().map(|it| it.0)));
    let failing = tallies.iter().filter(|it| posterior.odds_of_clean(it.1) < SURELY_FAILING);
    let after_failure = failing.fold(0, |bits, it| bits | descendants[it.0]);
    let mut candidates = tallies.iter().enumerate().filter(|it| after_failure >> it.0 & 1 == 1);
    candidates.rfind(|it| posterior.odds_of_clean(it.1.1) > SURELY_CLEAN).map(|it| it.1.0)
}

/// The next test that checks the answer `found`, if one is worth its cost.
pub(super) fn check(
    round: &Round<'_>,
    posterior: &Posterior,
    found: Position,
    overlaps: &BTreeMap<Position, Overlap>,
) -> Check {
    let (is_later, is_over) = (round.history.descendants(found), round.is_over_budget());
    let runs = posterior.rates().runs_to_clear(1.0 / SURELY_CLEAN);
    let mut is_failing = vec![false; is_later.len()];
    for (at, tally) in round.tallies().filter(|it| it.0 > found && is_later[it.0]) {
        let odds = posterior.odds_of_clean(tally);
        is_failing[at] = odds < SURELY_FAILING;
        if !is_over && (SURELY_FAILING..=SURELY_CLEAN).contains(&odds) {
            return Check::Run { at, runs };
        }
    }

    // The later commits are taken as a line, which the failing ones cut into gaps. An earlier
    // failure stays unseen only if its fix and the true cause lie in the same gap.
    let later = Vec::from_iter((found + 1..is_later.len()).filter(|at| is_later[*at]));
    let (fix_chance, prior) = (fix_chances(round, &later, overlaps), round.graph().prior(0.0));
    let testable = testable_chances(round);
    // Half of all earlier failures are unrelated ones, which start anywhere, whatever the hints say.
    let surprise = 0.5 + 0.5 / (prior[found] * round.history.last() as f64);
    let scale = EARLIER_FAILURE * surprise.min(MAX_SURPRISE);
    let (mut unseen, mut best) = (0.0, (0.0, None));
    for gap in later.split_inclusive(|at| is_failing[*at]) {
        let (mut fix_so_far, mut cause_later) = (0.0, gap.iter().map(|at| prior[*at]).sum::<f64>());
        for &at in gap {
            let chance = fix_chance[overlaps.get(&at).map_or(0, |it| *it as usize)];
            (fix_so_far, cause_later) = (fix_so_far + chance, cause_later - prior[at]);
            unseen += chance * cause_later;
            let seen = fix_so_far * cause_later;
            if scale * seen > ACCEPTED_DOUBT / 50.0 && testable[at] * seen > best.0 {
                best = (testable[at] * seen, Some(at));
            }
        }
    }
    let doubt = scale * unseen.max(0.0);
    match best.1.filter(|_| doubt > ACCEPTED_DOUBT && !is_over) {
        Some(at) => Check::Run { at, runs },
        None => Check::Done { doubt },
    }
}

/// The probability that one later commit is the earlier failure's fix: without an overlap, and with
/// each kind.
fn fix_chances(
    round: &Round<'_>,
    later: &[Position],
    overlaps: &BTreeMap<Position, Overlap>,
) -> [f64; 3] {
    // A revert that stops the crash shows that the found commit matters at the tip. That leaves only
    // the case in which it was undone and later restored.
    let shares = if round.state.expects_revert { [0.0, 0.0, 1.0] } else { FIX_SHARES };
    let undoing = overlaps.values().filter(|it| **it == Overlap::Undoes).count();
    let (mut chances, mut chance, mut total) = ([0.0; 3], 0.0, f64::MIN_POSITIVE);
    for (kind, count) in [later.len(), overlaps.len(), undoing].into_iter().enumerate() {
        if count > 0 {
            (chance, total) = (chance + shares[kind] / count as f64, total + shares[kind]);
        }
        chances[kind] = chance;
    }
    chances.map(|chance| chance / total)
}
