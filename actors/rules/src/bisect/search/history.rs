//! The shape of the commit graph that a search covers.

use std::borrow::Cow;

use abaci_events::job::Hint;
use serde::{Deserialize, Serialize};

use super::Position;

/// Commits, with parents before their children. The lists are flat, because a range of Linux may
/// have a million commits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// The positions of the parents of all commits.
    parents: Vec<u32>,
    /// For each commit, where its parents end in `parents`.
    ends: Vec<u32>,
    pub(super) hints: Vec<Hint>,
}

impl History {
    /// Adds a commit. `parents` has 0 for the start of the range, and leaves out any other commit
    /// that lies outside the range.
    pub fn push(&mut self, parents: impl IntoIterator<Item = Position>, hint: Hint) {
        let own = self.last() + 1;
        self.parents.extend(parents.into_iter().filter(|at| *at < own).map(|at| at as u32));
        self.ends.push(self.parents.len() as u32);
        self.hints.push(hint);
    }

    pub(super) fn last(&self) -> Position {
        self.ends.len()
    }

    fn own_parents(&self, at: Position) -> &[u32] {
        let end = |at: Position| at.checked_sub(1).map_or(0, |at| self.ends[at] as usize);
        &self.parents[end(at.saturating_sub(1))..end(at)]
    }

    /// Whether the commit starts a side branch that forked before the start of the range.
    pub(super) fn starts_side_branch(&self, at: Position) -> bool {
        at > 0 && self.own_parents(at).is_empty()
    }

    /// The parents of a commit. Commit 0 stands for everything before the history.
    pub(super) fn parents(&self, at: Position) -> impl Iterator<Item = Position> {
        let parents = if self.starts_side_branch(at) { &[0] } else { self.own_parents(at) };
        parents.iter().map(|parent| *parent as usize)
    }

    /// For each position, whether the commit is `of` or descends from it.
    pub(super) fn descendants(&self, of: Position) -> Vec<bool> {
        let mut found = vec![false; self.last() + 1];
        found[of] = true;
        for at in of + 1..=self.last() {
            found[at] = self.own_parents(at).iter().any(|parent| found[*parent as usize]);
        }
        found
    }

    /// The history of the commits that `start` lacks. The list has the old position of each new one.
    pub(super) fn after(&self, start: Position) -> (Cow<'_, Self>, Vec<Position>) {
        if start == 0 {
            return (Cow::Borrowed(self), Vec::from_iter(0..=self.last()));
        }
        let mut is_older = vec![false; self.last() + 1];
        is_older[start] = true;
        for at in (1..=start).rev() {
            if is_older[at] {
                self.parents(at).for_each(|parent| is_older[parent] = true);
            }
        }
        let (mut part, mut originals) = (Self::default(), vec![start]);
        let mut positions = vec![None; self.last() + 1];
        positions[start] = Some(0);
        for at in (1..=self.last()).filter(|at| !is_older[*at]) {
            part.push(self.parents(at).filter_map(|parent| positions[parent]), self.hints[at - 1]);
            positions[at] = Some(part.last());
            originals.push(at);
        }
        (Cow::Owned(part), originals)
    }
}
