//! Which commits have the defect under each answer, and the prior probability of each answer.

use abaci_events::job::{Hint, HistoryCommit};

use super::{Direction, Position};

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
    history: &'a [HistoryCommit],
    direction: Direction,
    has_hints: bool,
}

impl<'a> Graph<'a> {
    pub(super) fn of(history: &'a [HistoryCommit], direction: Direction) -> Self {
        Self { history, direction, has_hints: true }
    }

    pub(super) fn without_hints(self) -> Self {
        Self { has_hints: false, ..self }
    }

    pub(super) fn last(&self) -> Position {
        self.history.len()
    }

    /// The parents of a commit. Commit 0 stands for everything before the history.
    pub(super) fn parents(&self, at: Position) -> impl Iterator<Item = Position> + use<'a> {
        let listed = at.checked_sub(1).map_or(&[][..], |at| &self.history[at].parents);
        let outside = (at > 0 && listed.is_empty()).then_some(0);
        let listed = listed.iter().map(|parent| *parent as usize + 1);
        listed.filter(move |parent| *parent < at).chain(outside)
    }

    /// For each answer, a bit mask of the `commits` that have the defect under that answer. There
    /// may be at most 64 commits.
    pub(super) fn defective(&self, commits: &[Position]) -> Vec<u64> {
        let (mut reach, mut all) = (vec![0; self.last() + 1], 0);
        for (bit, &commit) in commits.iter().enumerate().take(64) {
            reach[commit] |= 1 << bit;
            all |= 1 << bit;
        }
        for at in (1..=commits.iter().copied().max().unwrap_or(0)).rev() {
            for parent in self.parents(at) {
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
        let hint = |it: &HistoryCommit| match it.hint {
            _ if !self.has_hints => Hint::None,
            Hint::None if it.touches => Hint::Target,
            hint => hint,
        };
        let mut counts = [0.0; PRIOR_SHARES.len()];
        for commit in self.history {
            counts[..=hint(commit) as usize].iter_mut().for_each(|count| *count += 1.0);
        }
        let (mut weights, mut weight, mut total) = ([0.0; PRIOR_SHARES.len()], 0.0, 0.0);
        for (hint, share) in PRIOR_SHARES.into_iter().filter(|it| counts[it.0 as usize] > 0.0) {
            (weight, total) = (weight + share / counts[hint as usize], total + share);
            weights[hint as usize] = weight;
        }
        let scale = (1.0 - outside) / total;
        let inside = self.history.iter().map(|commit| weights[hint(commit) as usize] * scale);
        [outside].into_iter().chain(inside).collect()
    }
}
