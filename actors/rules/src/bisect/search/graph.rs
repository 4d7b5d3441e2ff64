//! Which commits have the defect under each answer, and the prior probability of each answer.

use abaci_events::job::{Direction, Hint};

use super::{History, Position};

/// The share of the prior probability for each hint. A share is spread evenly over the commits with
/// that hint or a stronger one. It is dropped if there are no such commits.
const PRIOR_SHARES: [(Hint, f64); 5] = [
    (Hint::Inert, 0.002),
    (Hint::None, 0.048),
    (Hint::Target, 0.1),
    (Hint::File, 0.3),
    (Hint::Function, 0.55),
];

pub(super) struct Graph<'a> {
    history: &'a History,
    direction: Direction,
    pub(super) has_hints: bool,
}

impl<'a> Graph<'a> {
    pub(super) fn of(history: &'a History, direction: Direction) -> Self {
        Self { history, direction, has_hints: true }
    }

    pub(super) fn without_hints(self) -> Self {
        Self { has_hints: false, ..self }
    }

    /// For each answer, a bit mask of the `commits` that have the defect under that answer. There
    /// may be at most 64 commits.
    pub(super) fn defective(&self, commits: &[Position]) -> Vec<u64> {
        let (mut reach, mut all) = (vec![0; self.history.last() + 1], 0);
        for (bit, &commit) in commits.iter().enumerate().take(64) {
            reach[commit] |= 1 << bit;
            all |= 1 << bit;
        }
        for at in (1..=commits.iter().copied().max().unwrap_or(0)).rev() {
            for parent in self.history.parents(at) {
                reach[parent] |= reach[at];
            }
        }
        if self.direction == Direction::Fix {
            reach.iter_mut().for_each(|bits| *bits ^= all);
        }
        reach[0] = all;
        reach
    }

    pub(super) fn prior(&self, outside: f64) -> Vec<f64> {
        let hint = |it: &Hint| if self.has_hints { *it } else { Hint::None };
        let mut counts = [0.0; PRIOR_SHARES.len()];
        for commit in &self.history.hints {
            counts[..=hint(commit) as usize].iter_mut().for_each(|count| *count += 1.0);
        }
        let (mut weights, mut weight, mut total) = ([0.0; PRIOR_SHARES.len()], 0.0, 0.0);
        for (hint, share) in PRIOR_SHARES.into_iter().filter(|it| counts[it.0 as usize] > 0.0) {
            (weight, total) = (weight + share / counts[hint as usize], total + share);
            weights[hint as usize] = weight;
        }
        let scale = (1.0 - outside) / total;
        let inside = self.history.hints.iter().map(|commit| weights[hint(commit) as usize] * scale);
        [outside].into_iter().chain(inside).collect()
    }
}
