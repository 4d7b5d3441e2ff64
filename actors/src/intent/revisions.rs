//! Resolves the revisions of a request to commits.
//!
//! The stable tree's rolling branches move from series to series by merges that keep the old series
//! as an ancestor without its code. A bisection or a search for fixes would go wrong in that
//! history, so a rolling branch stands for the branch of one series.

use abaci_events::{PinnedRevision, RemoteRevision, Tree, TreeNames};
use abaci_git::Hash;
use abaci_kbuild::KernelVersion;
use abaci_rules::intent::sentence;
use abaci_runtime::Result;

use crate::common::{convert, job::Job};

const ROLLING_BRANCHES: [&str; 2] = ["linux-rolling-stable", "linux-rolling-lts"];

/// A rolling branch gives the newest commit of the series that it follows now. The result keeps the
/// rolling name, so that a later round moves on to the next series.
pub(super) fn pin(job: &Job, repo: &str, revision: Option<&str>) -> Result<PinnedRevision> {
    let (store, revision) = (job.store()?, revision.unwrap_or("HEAD"));
    let pin = |revision: &str| job.fetching(&store, |fetcher| fetcher.pin(repo, revision));
    let mut commit = pin(revision)?;
    if ROLLING_BRANCHES.contains(&revision) {
        commit = match series_branch(job, repo, commit)? {
            Some(series) => pin(&series)?,
            None => commit,
        };
    }
    Ok(PinnedRevision {
        repo: repo.into(),
        revision: revision.into(),
        commit: convert::commit_id(commit)?,
    })
}

/// Like [`pin`] in the repository of `tip`, but `HEAD` means `tip`.
pub(super) fn pin_relative(
    job: &Job,
    tip: &PinnedRevision,
    revision: &str,
) -> Result<PinnedRevision> {
    match job.store()?.resolve_relative(convert::hash(&tip.commit)?, revision)? {
        Some(old) => Ok(PinnedRevision {
            revision: revision.into(),
            commit: convert::commit_id(old)?,
            ..tip.clone()
        }),
        None => pin(job, &tip.repo, Some(revision)),
    }
}

/// As the upstream of a tree, a rolling branch means the tree's own series.
pub(super) fn pin_upstream(
    job: &Job,
    upstream: &RemoteRevision,
    tip: Hash,
) -> Result<PinnedRevision> {
    let revision = upstream.revision.as_deref();
    let series = match revision.is_some_and(|it| ROLLING_BRANCHES.contains(&it)) {
        true => series_branch(job, &upstream.repo, tip)?,
        false => None,
    };
    pin(job, &upstream.repo, series.as_deref().or(revision))
}

/// The branch of `repo` for the series of `commit`, if there is one.
fn series_branch(job: &Job, repo: &str, commit: Hash) -> Result<Option<String>> {
    let store = job.store()?;
    let branch = format!("linux-{}.y", KernelVersion::of(&store, commit)?.series());
    Ok(store.branch_of(repo, &branch)?.ok().flatten())
}

/// Adds the names of a tree and its upstream, and the version in the tree's Makefile.
pub(super) fn with_names(job: &Job, tree: Tree) -> Result<Tree> {
    let name = |it: &PinnedRevision| sentence::name_of(&it.repo, &it.revision, &job.host.trees);
    let (store, commit) = job.fetch_pinned(&tree.tip)?;
    let names = TreeNames {
        tree: name(&tree.tip),
        upstream: tree.upstream.as_ref().and_then(name),
        version: store.kernel_release(commit)?,
    };
    Ok(Tree { names, ..tree })
}
