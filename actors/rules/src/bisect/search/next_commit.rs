//! Picks the next commit to test and the number of runs, for the most expected information per unit
//! of cost.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    CONFIDENCE, History, Position,
    graph::Graph,
    posterior::{Posterior, equal_ranges},
    rates::Forecast,
    round::{Round, RoundStep},
    testability::testable_chances,
};

pub(super) const BATCH_SIZES: [u32; 14] = [1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64, 100];
/// Untested commits are considered at this many quantiles of the answer's probability distribution.
const QUANTILES: usize = 32;
/// A commit is skipped if it splits off less probability than this, which is only rounding error.
const MIN_GAIN: f64 = 1e-10;
/// While other batches are running, an extra build must be expected to give this many bits of
/// information.
const MIN_SPECULATIVE_GAIN: f64 = 0.15;
/// The cap on a build's cost, in runs. Unless failures are rare, a higher cost makes the search
/// spend many more runs and saves almost no builds.
const MAX_BUILD_COST: f64 = 11.0;

/// Chooses the next batch. If `group` is given, only untested commits that tell its answers apart
/// are considered.
pub(super) fn choose(
    round: &Round<'_>,
    graph: &Graph<'_>,
    posterior: &Posterior,
    group: Option<&[Position]>,
) -> Option<RoundStep> {
    let mut chances = posterior.chances.clone();
    if let Some(group) = group {
        let total: f64 = group.iter().map(|at| posterior.chances[*at]).sum();
        chances.fill(0.0);
        group.iter().for_each(|at| chances[*at] = posterior.chances[*at] / total);
    }
    let top = (0..chances.len()).max_by(|a, b| chances[*a].total_cmp(&chances[*b]))?;
    let testable_chances = testable_chances(round);
    let mut commits =
        candidates(round.history, &chances, &testable_chances, group.unwrap_or(&[top]));
    let is_idle = |at: &Position| group.is_none() && !round.pending.contains(at);
    commits.extend(round.tallies().map(|it| it.0).filter(is_idle));

    let forecasts = |commit| {
        let distributions = posterior.distributions(commit);
        BATCH_SIZES.map(|runs| [0, 1].map(|side| distributions[side].forecast(runs)))
    };
    let (of_new, pending) = (forecasts(None), graph.defective(&round.pending));
    let rate = of_new[0][1].fails;
    // Without hints, the search only confirms an answer. More runs on its parent do that as well as
    // new builds would. A command's runs also have to tell the defect from false failures, which a
    // new build does not.
    let is_capped = graph.has_hints && !round.state.is_command;
    let cap = if is_capped { MAX_BUILD_COST.max(3.0 / (rate * rate)) } else { f64::MAX };
    let build = f64::from(round.state.costs.build).min(cap);
    let mut best = (0.0, None);
    for commits in commits.chunks(64) {
        let splits = splits(&chances, &pending, &graph.defective(commits), commits.len());
        for (&at, split) in commits.iter().zip(splits) {
            let (is_new, defective) = (round.is_new(at), split.iter().map(|it| it.1).sum::<f64>());
            if !split.iter().any(|(all, part)| part.min(all - part) > MIN_GAIN) {
                continue;
            }
            let (forecasts, testable) =
                if is_new { (of_new, testable_chances[at]) } else { (forecasts(Some(at)), 1.0) };
            let fixed = f64::from(round.state.costs.start) + if is_new { build } else { 0.0 };
            for (runs, [without, with]) in BATCH_SIZES.into_iter().zip(forecasts) {
                let bits =
                    split.iter().map(|(all, part)| all * information(part / all, without, with));
                let gain = testable * bits.sum::<f64>();
                let cost = fixed + defective * with.runs + (1.0 - defective) * without.runs;
                let is_speculative = is_new && !round.pending.is_empty();
                let least = if is_speculative { MIN_SPECULATIVE_GAIN } else { 0.0 };
                if gain > least && gain / cost > best.0 {
                    best = (gain / cost, Some((at, runs)));
                }
            }
        }
    }
    let (at, mut runs) = best.1?;
    // The last good commit needs many clean runs in the end, and one long batch is cheaper than two
    // short ones.
    let is_top_or_parent = at == top || round.history.parents(top).any(|parent| parent == at);
    if round.is_new(at) && is_top_or_parent && chances[top] > 0.4 {
        runs = runs.max(
            posterior.rates().runs_to_clear(1.0 - CONFIDENCE).min(runs + round.state.costs.start),
        );
    }
    Some(RoundStep::Run { at, runs })
}

/// The expected information, in bits, from a batch on a commit that has the defect with probability
/// `defective`.
fn information(defective: f64, without: Forecast, with: Forecast) -> f64 {
    let entropy = |chance: f64| {
        let term = |it: f64| if it > 0.0 { -it * libm::log2(it) } else { 0.0 };
        term(chance) + term(1.0 - chance)
    };
    entropy(defective * with.fails + (1.0 - defective) * without.fails)
        - defective * entropy(with.fails)
        - (1.0 - defective) * entropy(without.fails)
}

/// For each of `count` commits, and for each possible outcome of the pending batches: the
/// probability of that outcome, and its joint probability with the commit having the defect.
fn splits(
    chances: &[f64],
    pending: &[u64],
    defective: &[u64],
    count: usize,
) -> Vec<Vec<(f64, f64)>> {
    let keys = Vec::from_iter(pending.iter().copied().zip(defective.iter().copied()));
    let mut ways = BTreeMap::<u64, (f64, Vec<f64>)>::new();
    for ((way, bits), run) in equal_ranges(&keys) {
        let chance: f64 = chances[run].iter().sum();
        if chance > 0.0 {
            let (all, parts) = ways.entry(way).or_insert_with(|| (0.0, vec![0.0; count]));
            *all += chance;
            (0..count).filter(|bit| bits >> bit & 1 == 1).for_each(|bit| parts[bit] += chance);
        }
    }
    (0..count).map(|bit| ways.values().map(|(all, parts)| (*all, parts[bit])).collect()).collect()
}

/// The untested commits at and next to each quantile, and next to a sample of `likeliest`.
fn candidates(
    history: &History,
    chances: &[f64],
    testable_chances: &[f64],
    likeliest: &[Position],
) -> Vec<Position> {
    let (mut marks, mut sum) = (vec![likeliest[0], 0, history.last()], 0.0);
    for (at, chance) in chances.iter().enumerate() {
        let quantile = |sum: f64| (sum * QUANTILES as f64) as usize;
        marks.extend((quantile(sum + chance) > quantile(sum)).then_some(at));
        sum += chance;
    }
    let is_open = |at: &Position| testable_chances[*at] > 0.0;
    let open = Vec::from_iter(likeliest.iter().copied().filter(is_open));
    marks.extend(open.iter().step_by(open.len().div_ceil(QUANTILES / 2).max(1)));
    let mut commits = BTreeSet::new();
    for mark in marks {
        commits.extend(history.parents(mark).filter(is_open));
        commits.extend((0..=mark).rev().find(is_open));
        commits.extend((mark..=history.last()).find(is_open));
    }
    Vec::from_iter(commits)
}
