//! Brings commits into the store, from a URL or from a user's clone.

mod download;
#[cfg(test)]
mod tests;
mod upkeep;

use std::path::Path;

use abaci_messages::message;
use abaci_process::{Cancel, Error, Result, run};
pub use download::FetchProgress;

use crate::{Hash, Store, check_location, history::hashes, snapshot::is_plain_tree, store::git_in};

/// Fetches into a store, and reports the progress of each long download.
pub struct Fetcher<'a> {
    pub store: &'a Store,
    pub report: &'a dyn Fn(FetchProgress),
}

impl Store {
    /// Like [`Fetcher::pin`], with no report of progress.
    pub fn pin(&self, repo: &str, revision: &str) -> Result<Hash> {
        Fetcher { store: self, report: &|_| {} }.pin(repo, revision)
    }

    /// Whether a ref leads to the commit. A killed fetch may leave a commit without its ancestors,
    /// but never leaves a ref to it.
    pub fn has_fetched(&self, commit: Hash) -> Result<bool> {
        let unreachable =
            self.try_run(&["rev-list", "-1", &commit.to_string(), "--not", "--all"])?;
        Ok(unreachable.status.success() && unreachable.stdout.is_empty())
    }
}

impl Fetcher<'_> {
    /// Fetches a branch, tag or commit from `repo`, and returns the hash of the commit.
    pub fn pin(&self, repo: &str, revision: &str) -> Result<Hash> {
        let store = self.store;
        check_location(repo)?;
        if revision.is_empty() || revision.starts_with(['-', '+']) || revision.contains([':', '*'])
        {
            return Err(store.unknown_revision(repo, revision));
        } else if is_plain_tree(repo) {
            return store.snapshot(repo, revision);
        }
        let commit = match Path::new(repo).is_dir() {
            true => store.resolve(git_in(Path::new(repo))?, revision)?,
            false => self.download_revision(repo, revision)?,
        };
        let commit = commit.ok_or_else(|| store.unknown_revision(repo, revision))?;
        self.ensure_history(repo, commit)?;
        Ok(commit)
    }

    fn download_revision(&self, repo: &str, revision: &str) -> Result<Option<Hash>> {
        let (store, _lock) = (self.store, self.store.lock()?);
        let is_hash = revision.len() >= 7 && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
        let mut commit = None;
        if self.download(repo, &format!("+{revision}:refs/fetched/last"))?.is_ok() {
            commit = store.resolve(store.git(), "refs/fetched/last")?;
        }
        // A server does not resolve a short hash, so look for it among all that the server has.
        for refspec in ["+refs/heads/*:refs/searched/*", "+refs/tags/*:refs/searched-tags/*"] {
            if commit.is_none() && is_hash && self.download(repo, refspec)?.is_ok() {
                commit = store.resolve(store.git(), revision)?;
            }
        }
        if let Some(commit) = commit {
            if store.is_unmerged(commit)? {
                return Ok(None);
            }
            store.read(&["update-ref", &format!("refs/pins/{commit}"), &commit.to_string()])?;
        }
        Ok(commit)
    }

    /// Fetches `commit` from `repo`, unless the store already has it.
    pub fn ensure_fetched(&self, repo: &str, commit: Hash) -> Result<()> {
        let store = self.store;
        check_location(repo)?;
        if store.has_fetched(commit)?
            || is_plain_tree(repo) && store.snapshot(repo, "HEAD")? == commit
        {
            return Ok(());
        }
        let _lock = store.lock()?;
        let fetch = |repo: &str, commit: Hash| {
            self.download(repo, &format!("+{commit}:refs/pins/{commit}"))?.map_err(|reason| {
                let cause = message!(git_cannot_fetch, commit = commit.to_string(), repo, reason);
                Error::new(cause, message!(git_cannot_fetch_cure))
            })
        };
        // A partial clone cannot serve the files that it left out, so its remote must.
        if let Some((url, shared)) = partial_clone(repo, commit, &store.cancel)? {
            for commit in shared {
                fetch(&url, commit).map_err(|error| {
                    let cause = message!(git_partial_clone, repo, reason = error.cause);
                    Error::new(cause, message!(git_partial_clone_cure))
                })?;
            }
        }
        fetch(repo, commit)
    }

    /// Like [`Self::ensure_fetched`]. If a shallow clone has cut the commit's history in the store,
    /// this also fetches as much of the rest as `repo` has.
    pub fn ensure_history(&self, repo: &str, commit: Hash) -> Result<()> {
        self.ensure_fetched(repo, commit)?;
        let store = self.store;
        if !store.is_shallow() || is_plain_tree(repo) {
            return Ok(());
        }
        let _lock = store.lock()?;
        let roots = store.read(&["rev-list", "--max-parents=0", &commit.to_string()])?;
        for root in hashes(&roots) {
            for parent in store.true_parents(root)? {
                // The repository may be the shallow clone itself, which lacks the parent.
                let _ = self.download(repo, &format!("+{parent}:refs/pins/{parent}"))?;
            }
        }
        Ok(())
    }
}

/// If `repo` is a partial clone on this host, returns the URL of its remote, and the newest of the
/// commits that `commit` shares with that remote.
fn partial_clone(repo: &str, commit: Hash, cancel: &Cancel) -> Result<Option<(String, Vec<Hash>)>> {
    let repo = Path::new(repo);
    if !repo.is_dir() {
        return Ok(None);
    }
    let Some((remote, url)) = promisor(repo, cancel)? else { return Ok(None) };
    let (name, remotes) = (commit.to_string(), format!("--remotes={remote}"));
    let listing = ["rev-list", "--boundary", &name, "--not", &remotes];
    let own = run(git_in(repo)?.args(listing), b"", cancel)?.text();
    let shared = Vec::from_iter(own.lines().filter_map(|it| it.strip_prefix('-')?.parse().ok()));
    Ok(Some((url, if shared.is_empty() { vec![commit] } else { shared })))
}

/// The name and the URL of the remote that has what a partial clone left out.
pub(crate) fn promisor(repo: &Path, cancel: &Cancel) -> Result<Option<(String, String)>> {
    let git = |arguments: &[&str]| Ok(run(git_in(repo)?.args(arguments), b"", cancel)?.text());
    let listed: String = git(&["config", "--get-regexp", r"^remote\..*\.promisor$", "true"])?;
    let name =
        listed.lines().find_map(|it| it.strip_prefix("remote.")?.strip_suffix(".promisor true"));
    let Some(name) = name else { return Ok(None) };
    Ok(Some((name.into(), git(&["remote", "get-url", "--", name])?.trim().into())))
}
