//! Spends more runs of a flaky command on commits that are already built, to save builds.
//!
//! A flaky command may fail at the answer only by a false failure. If so, the answer fails far less
//! often than the commit that is known to fail. Measuring both rates settles that without a build,
//! but no single batch tells much. So `next_commit.rs`, which looks only one batch ahead, would
//! rather build one more commit after another.

use super::{
    Position,
    next_commit::BATCH_SIZES,
    posterior::{Posterior, Subject},
    round::{Round, RoundStep},
};
use crate::state::experiments::TestResult;

/// An answer is likely if it has this probability.
const LIKELY: f64 = 0.7;
/// For each commit that is built, the known failing one is run until it has this many more failures.
const FAILURES_PER_BUILD: u32 = 3;
/// The most runs in one of those batches.
const MEASURING_RUNS: u32 = 100;

pub(super) fn choose(round: &Round<'_>, posterior: &Posterior) -> Option<RoundStep> {
    // Once the command has skipped that commit, its runs no longer count.
    if round.tried.get(&round.known_failing()) == Some(&TestResult::Untestable) {
        return None;
    }
    measure(round).or_else(|| confirm(round, posterior))
}

fn measure(round: &Round<'_>) -> Option<RoundStep> {
    let (at, tally) = (round.known_failing(), round.measured());
    let wanted = FAILURES_PER_BUILD * round.tallies().count() as u32;
    // That commit may have failed in all its runs by luck, so any commit can show flakiness.
    let mut all = round.tallies().map(|it| it.1).chain([tally]);
    let is_flaky = all.any(|it| 0 < it.crashes && it.crashes < it.runs);
    (is_flaky && tally.crashes < wanted && !round.pending.contains(&at))
        .then_some(RoundStep::Run { at, runs: MEASURING_RUNS })
}

/// The batch that raises the odds of the likeliest answer most for its cost. It is `None` if no
/// answer is likely yet, or if a new build would do better.
fn confirm(round: &Round<'_>, posterior: &Posterior) -> Option<RoundStep> {
    let answer = posterior.chances.iter().position(|it| *it >= LIKELY)?;
    if round.is_new(answer) || round.history.parents(answer).any(|it| round.is_new(it)) {
        return None;
    }
    let built = round.tallies().map(|it| (Subject::Commit(it.0), it.0));
    let built = built.chain([(Subject::KnownFailing, round.known_failing())]);
    let worth = |subject, fixed_cost: u32| {
        let [if_right, if_wrong] = posterior.rates_if_right_and_wrong(answer, subject);
        let batches = BATCH_SIZES.map(|runs| {
            let (right, wrong) = (if_right.forecast(runs), if_wrong.forecast(runs));
            (evidence(right.fails, wrong.fails) / (f64::from(fixed_cost) + right.runs), runs)
        });
        batches.into_iter().fold((0.0, 0), |best, it| if it.0 > best.0 { it } else { best })
    };
    let costs = round.state.costs;
    let mut best: (f64, Option<(Position, u32)>) =
        (worth(Subject::Untested, costs.start + costs.build).0, None);
    for (subject, at) in built.filter(|it| !round.pending.contains(&it.1)) {
        let (gain, runs) = worth(subject, costs.start);
        if gain > best.0 {
            best = (gain, Some((at, runs)));
        }
    }
    best.1.map(|(at, runs)| RoundStep::Run { at, runs })
}

/// How much a batch is expected to raise the log odds of a right answer, given the batch's chance of
/// failing if the answer is right and if it is wrong.
fn evidence(if_right: f64, if_wrong: f64) -> f64 {
    let term = |right: f64, wrong: f64| match right > 0.0 {
        true => right * libm::log(right / wrong.max(1e-9)),
        false => 0.0,
    };
    term(if_right, if_wrong) + term(1.0 - if_right, 1.0 - if_wrong)
}
