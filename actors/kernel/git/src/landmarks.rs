//! Finds the tagged ancestors of a commit, without listing its whole history.

use std::collections::{HashMap, HashSet};

use abaci_process::Result;

use crate::{Hash, Store, history::hashes};

/// Tags are looked for among this many of the newest ancestors, which is three releases of Linux.
/// Older tags are found only on the line of first parents.
const RECENT_COMMITS: usize = 50_000;
/// Each of this many newest tags is a landmark. The older ones are thinned out to about as many.
const DENSE_LANDMARKS: usize = 32;

impl Store {
    /// The ancestors of `tip` that a search for a kernel without the bug should try, newest first:
    /// the merge base with upstream, its ancestors that are tagged in `repos`, and the root commit.
    pub fn landmarks(
        &self,
        repos: &[&str],
        tip: Hash,
        upstream: Option<Hash>,
    ) -> Result<Vec<Hash>> {
        let base = upstream.map(|upstream| self.merge_base(tip, upstream)).transpose()?.flatten();
        let base = base.unwrap_or(tip);
        let mut tagged = HashSet::from([base]);
        for repo in repos {
            tagged.extend(self.refs_of(repo, "--tags")?.into_iter().map(|(_, commit)| commit));
        }
        let ancestors = self.sampled_ancestors(base)?;
        tagged.extend(ancestors.last());
        let mut found = ancestors;
        found.retain(|commit| *commit != tip && tagged.remove(commit));
        let older = found.split_off(found.len().min(DENSE_LANDMARKS));
        let step = older.len().div_ceil(DENSE_LANDMARKS).max(1);
        found.extend(older.into_iter().rev().step_by(step).rev());
        Ok(found)
    }

    /// The newest tag of `repo` that points to an ancestor of `tip`, not counting `tip` itself.
    pub fn previous_tag(&self, repo: &str, tip: Hash) -> Result<Option<(String, Hash)>> {
        let tags = self.refs_of(repo, "--tags")?.into_iter().map(|(name, commit)| (commit, name));
        let tags = HashMap::<_, _>::from_iter(tags);
        let mut ancestors = self.sampled_ancestors(tip)?.into_iter().filter(|it| *it != tip);
        let found = ancestors.find_map(|commit| Some((tags.get(&commit)?, commit)));
        Ok(found.map(|(name, commit)| (name.trim_end_matches("^{}").into(), commit)))
    }

    /// The newest ancestors, followed by the whole line of first parents. A commit may be in both.
    fn sampled_ancestors(&self, tip: Hash) -> Result<Vec<Hash>> {
        let (tip, limit) = (tip.to_string(), format!("--max-count={RECENT_COMMITS}"));
        let recent = self.read(&["rev-list", "--date-order", &limit, &tip])?;
        let line = self.read(&["rev-list", "--first-parent", &tip])?;
        Ok(hashes(&recent).chain(hashes(&line)).collect())
    }
}
