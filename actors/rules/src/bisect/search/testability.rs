//! How likely each untried commit is to be testable.
//!
//! Broken commits often come in stretches, so a commit is judged by its tried neighbours. But in
//! some histories they are scattered, and a run of broken ones is then only bad luck.

use std::collections::BTreeMap;

use super::round::Round;
use crate::state::experiments::TestResult;

/// After this many untestable commits with no testable one between them, all commits between them
/// are assumed to be untestable.
const MIN_BROKEN_STRETCH: usize = 16;
/// The same for a command. A kernel that does not build costs minutes, and a skip may cost nothing.
const MIN_SKIPPED_STRETCH: usize = 48;
/// That number grows by this much for each other stretch of untestable commits.
const MORE_FOR_EACH_STRETCH: usize = 12;

/// The probability for each position. It is 0 for a commit that has been tried or is pending.
pub(super) fn testable_chances(round: &Round<'_>) -> Vec<f64> {
    let mut chances = vec![1.0; round.history.last() + 1];
    let mut tried = BTreeMap::from_iter(
        round.tried.iter().map(|(at, it)| (*at, *it == TestResult::Untestable)),
    );
    tried.insert(round.known_failing(), false);
    tried.entry(0).or_default();
    tried.entry(round.history.last()).or_default();
    let tried = Vec::from_iter(tried);
    let stretches = tried.chunk_by(|a, b| a.1 == b.1).filter(|it| it[0].1).count();
    let least = if round.state.is_command { MIN_SKIPPED_STRETCH } else { MIN_BROKEN_STRETCH };
    let hopeless = least + MORE_FOR_EACH_STRETCH * stretches.saturating_sub(1);
    for (at, pair) in tried.windows(2).enumerate() {
        let [(left, is_left_broken), (right, is_right_broken)] = [pair[0], pair[1]];
        let in_a_row = tried[..=at].iter().rev().take_while(|it| it.1).count()
            + tried[at + 1..].iter().take_while(|it| it.1).count();
        for (steps, testable) in chances[left..right].iter_mut().enumerate() {
            let rightward = steps as f64 / (right - left) as f64;
            *testable = match (is_left_broken, is_right_broken) {
                (false, false) => break,
                (true, true) if in_a_row >= hopeless => 0.0,
                (true, true) => 1.0 / (in_a_row * in_a_row) as f64,
                (true, false) => 0.5 + 0.5 * rightward,
                (false, true) => 1.0 - 0.5 * rightward,
            };
        }
    }
    let taken = round.tried.keys().chain(&round.pending).copied().chain([round.known_failing()]);
    taken.for_each(|at| chances[at] = 0.0);
    chances
}
