//! Finds the upstream commit that an imported tree was made from, by comparing their files.

use std::{fs, path::Path};

use abaci_process::{Error, Result};
use git2::{ObjectType, Repository, Tree};

use crate::{Hash, Store, edits::Git2Result, history::hashes};

/// Each pass compares this many commits that are spread evenly along a line of first parents.
const SAMPLES: usize = 64;

impl Store {
    /// The commit that has the most files in common with the root commit of `tip`. It is looked for
    /// among the tags and along upstream's first parents. There is none unless half of the files
    /// are the same. The answer is kept in `cache`.
    pub(super) fn guess_base(
        &self,
        tip: Hash,
        upstream: Hash,
        cache: &Path,
    ) -> Result<Option<Hash>> {
        let line_of = |commit: Hash| {
            self.read(&["rev-list", "--first-parent", &commit.to_string()])
                .map(|it| Vec::from_iter(hashes(&it)))
        };
        let repo = self.objects()?;
        // Some trees start with a README, and import the code in one of the next commits.
        let mut imports = Vec::new();
        for commit in line_of(tip)?.into_iter().rev().take(4) {
            let tree = self.check_git2(repo.find_commit(commit).and_then(|it| it.tree()))?;
            imports.push((
                self.check_git2(distance(&repo, &tree, None, usize::MAX))?,
                commit,
                tree,
            ));
        }
        let most = imports.iter().map(|it| it.0).max().unwrap_or(0);
        let Some((files, import, tree)) = imports.into_iter().find(|it| 2 * it.0 > most) else {
            return Ok(None);
        };
        let tags = self.read(&["rev-list", "--no-walk", "--tags"])?;
        let key = crate::digest(format!("{import} {upstream} {tags}").as_bytes());
        let kept = cache.join(format!("base-{key:.16}"));
        if let Ok(known) = fs::read_to_string(&kept) {
            return Ok(known.parse().ok().filter(|_| known.len() == key.len()));
        }

        let mut best = (files / 2 + 1, None);
        let mut compare = |commit: Hash| -> Result<bool> {
            self.cancel.check()?;
            let other = self.check_git2(repo.find_commit(commit).and_then(|it| it.tree()))?;
            let found = self.check_git2(distance(&repo, &tree, Some(&other), best.0))?;
            // The tree's own tags are no base.
            let is_better = found < best.0 && self.merge_base(commit, upstream)?.is_some();
            best = if is_better { (found, Some(commit)) } else { best };
            Ok(is_better)
        };
        let mut nearest = None;
        for tag in hashes(&tags) {
            nearest = compare(tag)?.then_some(tag).or(nearest);
        }
        for line in [Some(upstream), nearest].into_iter().flatten().map(line_of) {
            let line = line?;
            let mut centre = line.iter().position(|it| Some(*it) == nearest);
            let mut span = 0..line.len();
            loop {
                let step = span.len().div_ceil(SAMPLES).max(1);
                for at in span.step_by(step) {
                    centre = compare(line[at])?.then_some(at).or(centre);
                }
                let Some(centre) = centre.filter(|_| step > 1) else { break };
                span = centre.saturating_sub(step)..line.len().min(centre + step);
            }
        }
        let text = best.1.map(|it| it.to_string()).unwrap_or_default();
        fs::write(&kept, text).map_err(Error::file(&kept))?;
        Ok(best.1)
    }
}

/// How many files of `own` are not the same in `other`. Counting stops at `limit`. The files that
/// only `other` has do not count, because a vendor may have removed whole directories.
fn distance(
    repo: &Repository,
    own: &Tree<'_>,
    other: Option<&Tree<'_>>,
    limit: usize,
) -> Git2Result<usize> {
    let mut count = 0;
    for entry in own {
        let twin = other.and_then(|it| it.get_name_bytes(entry.name_bytes()));
        if count >= limit {
            break;
        } else if twin.as_ref().is_some_and(|it| it.id() == entry.id()) {
            continue;
        } else if entry.kind() == Some(ObjectType::Tree) {
            let twin = twin.and_then(|it| repo.find_tree(it.id()).ok());
            count += distance(repo, &repo.find_tree(entry.id())?, twin.as_ref(), limit - count)?;
        } else {
            count += 1;
        }
    }
    Ok(count)
}
