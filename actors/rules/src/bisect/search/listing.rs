//! A range of commits, and the search on it in terms of their hashes.

use std::collections::BTreeMap;

use abaci_events::{
    CommitId,
    job::{Hint, Revision, SearchEnd, SearchState, StepChosen},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{History, Overlap, Position, Search, Specimen, Step};
use crate::state::experiments::TestResult;

const MAX_SUSPECTS: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    /// The commit at each position.
    commits: Vec<CommitId>,
    history: History,
    /// The parent of each commit that starts a side branch.
    forks: BTreeMap<Position, CommitId>,
}

impl Listing {
    pub fn starting_at(start: CommitId) -> Self {
        Self { commits: vec![start], history: History::default(), forks: BTreeMap::new() }
    }

    /// Adds a commit after its `parents`. See [`History::push`]. A commit with no parents in the
    /// range `forks_from` one outside it, unless it is a root commit.
    pub fn push(
        &mut self,
        commit: CommitId,
        parents: impl IntoIterator<Item = Position>,
        forks_from: Option<CommitId>,
        hint: Hint,
    ) {
        self.forks.extend(forks_from.map(|parent| (self.commits.len(), parent)));
        self.history.push(parents, hint);
        self.commits.push(commit);
    }

    /// How many commits follow the start.
    pub fn commits(&self) -> usize {
        self.history.last()
    }

    pub fn newest(&self) -> &CommitId {
        &self.commits[self.history.last()]
    }

    /// Chooses the next step. There must be a commit after the start. `overlaps_of` lists the later
    /// commits that change what a commit changed.
    pub fn step<E>(
        &self,
        state: &SearchState,
        mut overlaps_of: impl FnMut(&CommitId) -> Result<Vec<(CommitId, Overlap)>, E>,
    ) -> Result<StepChosen, E> {
        let revisions = state.tried.iter().map(|it| &it.revision).chain(&state.pending);
        let known =
            self.positions(revisions.flat_map(|it| it.merged_with.iter().chain([&it.commit])));
        let mut search = Search {
            history: &self.history,
            state,
            tried: BTreeMap::new(),
            pending: state.pending.iter().flat_map(|it| self.specimens(it, &known)).collect(),
            overlaps: BTreeMap::new(),
        };
        for tried in &state.tried {
            let result = tried.tally.map_or(TestResult::Untestable, TestResult::Ran);
            search
                .tried
                .extend(self.specimens(&tried.revision, &known).iter().map(|it| (*it, result)));
        }
        let id = |at: Position| self.commits[at].clone();
        let (end, found) = loop {
            match search.step() {
                Step::Wait => return Ok(StepChosen::Wait),
                Step::Run { specimen, runs } => {
                    let (at, commit, merged_with) = match specimen {
                        Specimen::Commit(at) => (at, id(at), None),
                        Specimen::Merged { at, with } => (at, id(at), Some(id(with))),
                        Specimen::ForkOf(at) => (0, self.fork_of(at).clone(), None),
                    };
                    let (revision, place) = (Revision { commit, merged_with }, place(at));
                    return Ok(StepChosen::Run { revision, place, runs });
                }
                Step::NeedsOverlaps(at) => {
                    let overlaps = overlaps_of(&self.commits[at])?;
                    let positions = self.positions(overlaps.iter().map(|it| &it.0));
                    let placed =
                        overlaps.iter().filter_map(|it| Some((*positions.get(&it.0)?, it.1)));
                    search.overlaps.insert(at, placed.collect());
                }
                Step::Found { at, start, .. } if at == start => break (SearchEnd::Outside, None),
                Step::Found { at, confidence, start } => {
                    let confidence_ppm = ((confidence * 1e6) as u32).min(999_999);
                    let (commit, clean_between) = (id(at), (start > 0).then(|| id(start)));
                    break (SearchEnd::Found { commit, confidence_ppm, clean_between }, Some(at));
                }
                Step::Remaining(all, obstacle) => {
                    let suspects = all.iter().take(MAX_SUSPECTS).map(|at| id(*at)).collect();
                    let (count, may_be_outside) = (all.len() as u32, all.contains(&0));
                    break (
                        SearchEnd::Remaining { count, suspects, may_be_outside, obstacle },
                        None,
                    );
                }
            }
        };
        let places = known.into_values().chain(found).filter_map(|at| Some((id(at), place(at)?)));
        Ok(StepChosen::End { end, places: places.collect() })
    }

    /// A root commit has no parent, so the start of the range stands in for it.
    fn fork_of(&self, at: Position) -> &CommitId {
        self.forks.get(&at).unwrap_or(&self.commits[0])
    }

    fn positions<'c>(
        &self,
        wanted: impl Iterator<Item = &'c CommitId>,
    ) -> BTreeMap<&'c CommitId, Position> {
        let wanted = FxHashMap::from_iter(wanted.map(|it| (it, it)));
        let found =
            self.commits.iter().zip(0..).filter_map(|(it, at)| Some((*wanted.get(it)?, at)));
        found.collect()
    }

    /// Every role that a revision has in the search.
    fn specimens(
        &self,
        revision: &Revision,
        known: &BTreeMap<&CommitId, Position>,
    ) -> Vec<Specimen> {
        let at = known.get(&revision.commit).copied();
        if let Some(with) = &revision.merged_with {
            let both = at.zip(known.get(with).copied());
            return Vec::from_iter(both.map(|(at, with)| Specimen::Merged { at, with }));
        }
        let is_fork = |first: &Position| {
            self.history.starts_side_branch(*first) && *self.fork_of(*first) == revision.commit
        };
        let forks = known.values().copied().filter(is_fork).map(Specimen::ForkOf);
        at.map(Specimen::Commit).into_iter().chain(forks).collect()
    }
}

fn place(at: Position) -> Option<u32> {
    (at as u32).checked_sub(1)
}
