//! Finds the fewest upstream commits that let a commit apply to a tree.

use abaci_process::Result;
use git2::Signature;
use rustc_hash::FxHashSet;

use super::{
    MessageTemplate,
    draft::{Conflict, Draft},
};
use crate::{Hash, features::Features, fixes::Matcher};

/// A fix that needs more prerequisites than this should be backported by hand.
pub(super) const MAX_PREREQUISITES: usize = 8;
/// How many earlier changes to a file are read, to find the one that a conflict comes from.
const MAX_EARLIER_CHANGES: usize = 200;
/// How many of those are simply tried, if reading them finds nothing.
const MAX_BLIND_TRIES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Applies {
    Cleanly,
    /// It applies after these upstream commits, oldest first.
    After(Vec<Hash>),
    /// It conflicts in these files, and no few commits change that.
    Conflicts(Vec<String>),
    /// It would change nothing.
    Already,
}

/// Picks commits onto the tree of a [`Matcher`], one after another.
pub(crate) struct Picker<'m, 'a> {
    pub(super) matcher: &'m mut Matcher<'a>,
    /// Commits that must never be used as prerequisites.
    excluded: &'m [Hash],
    draft: Draft,
    /// Each commit that has been picked, and the draft after it.
    picked: Vec<(Hash, Draft)>,
}

impl<'m, 'a> Picker<'m, 'a> {
    pub(crate) fn new(matcher: &'m mut Matcher<'a>, excluded: &'m [Hash]) -> Self {
        Self { matcher, excluded, draft: Draft::default(), picked: Vec::new() }
    }

    /// How a commit would apply.
    pub(crate) fn try_pick(&mut self, commit: Hash) -> Result<Applies> {
        self.plan(commit, &[])
    }

    /// Picks a commit after its prerequisites, which include the available ones of `wanted`. Nothing
    /// is picked if it conflicts or would change nothing.
    pub(super) fn pick(&mut self, commit: Hash, wanted: &[Hash]) -> Result<Applies> {
        let applies = self.plan(commit, wanted)?;
        let before = match &applies {
            Applies::Cleanly => &[][..],
            Applies::After(before) => before,
            _ => return Ok(applies),
        };
        for &commit in before.iter().chain([&commit]) {
            let picked =
                self.matcher.store.check_git2(self.draft.pick(&self.matcher.files, commit))?;
            self.picked.extend(matches!(picked, Ok(true)).then(|| (commit, self.draft.clone())));
        }
        Ok(applies)
    }

    /// Creates a commit for each pick, and returns the last. The default committer has the time of
    /// the tree's tip, so the same picks always give the same commits.
    pub(super) fn commit(
        &self,
        template: &MessageTemplate,
        committer: Option<&Signature<'_>>,
    ) -> Result<Hash> {
        let (files, store) = (&*self.matcher.files, self.matcher.store);
        let mut last = files.tip;
        for (commit, draft) in &self.picked {
            let message = template.message(store, *commit)?;
            last = store.check_git2((|| {
                let (repo, parent) = (&files.repo, files.repo.find_commit(last)?);
                let (original, own) =
                    (repo.find_commit(*commit)?, crate::patch::committer(&parent)?);
                let tree = repo.find_tree(draft.write(files)?)?;
                repo.commit(
                    None,
                    &original.author(),
                    committer.unwrap_or(&own),
                    &message,
                    &tree,
                    &[&parent],
                )
            })())?;
        }
        Ok(last)
    }

    pub(super) fn has_picked(&self, commit: Hash) -> bool {
        self.picked.iter().any(|it| it.0 == commit)
    }

    /// Whether a commit may serve as a prerequisite.
    pub(super) fn is_available(&mut self, commit: Hash) -> Result<bool> {
        Ok(!self.excluded.contains(&commit)
            && !self.has_picked(commit)
            && !self.matcher.tree_has(commit)?)
    }

    fn plan(&mut self, commit: Hash, wanted: &[Hash]) -> Result<Applies> {
        let (mut series, mut first_conflicts) = (Vec::new(), None);
        for &other in wanted.iter().filter(|it| **it != commit) {
            series.extend((self.is_available(other)? && !series.contains(&other)).then_some(other));
        }
        let has_changed = loop {
            series.sort_by_key(|it| self.matcher.order(*it));
            let (failed, conflicts, draft) = match self.apply(&series, commit)? {
                Ok(has_changed) => break has_changed,
                Err(failure) => failure,
            };
            let paths = first_conflicts
                .get_or_insert_with(|| Vec::from_iter(conflicts.iter().map(|it| it.path.clone())));
            let is_full = series.len() >= MAX_PREREQUISITES;
            match if is_full {
                None
            } else {
                self.cause_of(failed, &conflicts[0], &draft, &series)?
            } {
                Some(other) => series.push(other),
                None => return Ok(Applies::Conflicts(std::mem::take(paths))),
            }
        };
        for optional in series.clone().into_iter().rev().filter(|it| !wanted.contains(it)) {
            let fewer = Vec::from_iter(series.iter().copied().filter(|it| *it != optional));
            if self.apply(&fewer, commit)?.is_ok() {
                series = fewer;
            }
        }
        Ok(match (has_changed, series.is_empty()) {
            (false, _) => Applies::Already,
            (true, true) => Applies::Cleanly,
            (true, false) => Applies::After(series),
        })
    }

    /// Tries `series` and then `last`, and returns whether `last` changed anything.
    fn apply(&self, series: &[Hash], last: Hash) -> Result<std::result::Result<bool, Failure>> {
        let (store, mut draft, mut has_changed) = (self.matcher.store, self.draft.clone(), false);
        for &commit in series.iter().chain([&last]) {
            store.cancel.check()?;
            match store.check_git2(draft.pick(&self.matcher.files, commit))? {
                Ok(changed) => has_changed = changed,
                Err(conflicts) => return Ok(Err((commit, conflicts, draft))),
            }
        }
        Ok(Ok(has_changed))
    }

    /// The newest available commit that wrote the lines which `commit` expects and the draft lacks.
    fn cause_of(
        &mut self,
        commit: Hash,
        conflict: &Conflict,
        draft: &Draft,
        series: &[Hash],
    ) -> Result<Option<Hash>> {
        let (files, store, Conflict { edit, path }) =
            (self.matcher.files.clone(), self.matcher.store, conflict);
        let own = Features::of(&store.check_git2(draft.text(&files, path))?);
        let changes = store.check_git2(files.changes(edit))?;
        let lacking = changes.iter().filter(|it| !it.is_added() && it.is_made_in(&own));
        let lacking = FxHashSet::from_iter(lacking.map(|it| it.feature));
        let paths = [edit.old_path.as_str(), path];
        let mut earlier = self.matcher.earlier_changes(commit, &paths)?;
        earlier.retain(|it| !series.contains(it));
        for &other in earlier.iter().take(MAX_EARLIER_CHANGES) {
            for edit in store
                .check_git2(files.edits(other))?
                .iter()
                .filter(|it| paths.contains(&&*it.new_path))
            {
                let changes = store.check_git2(files.changes(edit))?;
                if changes.iter().any(|it| it.is_added() && lacking.contains(&it.feature))
                    && self.is_available(other)?
                {
                    return Ok(Some(other));
                }
            }
        }
        // In code that repeats itself, the counts of lines can hide the cause. So try the latest few.
        for &other in earlier.iter().take(MAX_BLIND_TRIES) {
            let mut trial = draft.clone();
            let mut applies = |it| store.check_git2(trial.pick(&files, it)).map(|it| it.is_ok());
            if self.is_available(other)? && applies(other)? && applies(commit)? {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }
}

/// The commit that did not apply, its conflicts, and the draft that it was tried on.
type Failure = (Hash, Vec<Conflict>, Draft);
