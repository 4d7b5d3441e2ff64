//! Commits and changes that are not in any shared repository yet: reads them from a user's checkout,
//! and carries them between stores.

use std::{
    fs,
    path::{Path, PathBuf},
};

use abaci_messages::message;
use abaci_process::{Cancel, Error, Result, run};

use crate::{
    Hash, Store,
    history::hashes,
    store::{git_in, git_with_user_config},
};

/// A file that git does not track counts as a change only if a build may read it. Notes, logs and
/// keys that lie about in a checkout must not be sent anywhere.
const NEW_SOURCE_FILES: [&str; 7] =
    ["*.c", "*.h", "*.S", "*.rs", "*Kconfig*", "*Makefile", "*Kbuild"];

/// The top of the checkout that the current directory is in.
pub fn current_checkout(cancel: &Cancel) -> Result<Option<PathBuf>> {
    let found = run(git_with_user_config().args(["rev-parse", "--show-toplevel"]), b"", cancel)?;
    Ok(found.status.success().then(|| found.text().trim_end_matches('\n').into()))
}

impl Store {
    /// The diff from `HEAD` to the files of `checkout`, which this store was opened from. git works
    /// on a copy of the index and writes its objects elsewhere, so the checkout is not changed.
    pub fn uncommitted_changes(&self, checkout: &Path) -> Result<Vec<u8>> {
        let scratch = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let (index, own_index) = (scratch.path().join("index"), self.path.join("index"));
        // git trusts a file's recorded time only if the index is newer, so the copy keeps its time.
        let copy = || {
            fs::copy(&own_index, &index)?;
            fs::File::open(&index)?.set_modified(own_index.metadata()?.modified()?)
        };
        copy().map_err(Error::file(&own_index))?;
        let git = |arguments: &[&str], input: &[u8]| {
            let mut git = git_in(checkout)?;
            git.env("GIT_INDEX_FILE", &index).env("GIT_OBJECT_DIRECTORY", scratch.path());
            git.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", self.common_dir().join("objects"));
            git.args(["-c", "core.splitIndex=false", "-c", "core.hooksPath=/dev/null"]);
            let output = run(git.args(arguments), input, &self.cancel)?;
            match output.status.success() {
                true => Ok(output.stdout),
                false => Err(self.git_failed(output.failure_reason())),
            }
        };
        let untracked = ["ls-files", "-z", "--others", "--exclude-standard", "--"];
        let new = git(&[&untracked[..], &NEW_SOURCE_FILES].concat(), b"")?;
        git(&["update-index", "--add", "-z", "--stdin"], &new)?;
        git(&["diff-index", "--patch", "--binary", "--ignore-submodules", "HEAD", "--"], b"")
    }

    /// The commit where `tip` leaves the history of `other`, and the commits after it, oldest first.
    /// There must be between one and `limit` of them.
    pub fn commits_since(&self, other: Hash, tip: Hash, limit: usize) -> Result<(Hash, Vec<Hash>)> {
        let refuse = |cause| Error::new(cause, message!(git_series_range_cure, limit));
        let base = self.merge_base(other, tip)?;
        let base = base.ok_or_else(|| refuse(message!(git_series_has_no_base)))?;
        let (most, range) = (format!("--max-count={}", limit + 1), format!("{base}..{tip}"));
        let listed = self.read(&["rev-list", "--topo-order", "--reverse", &most, &range])?;
        match Vec::from_iter(hashes(&listed)) {
            commits if commits.is_empty() => Err(refuse(message!(git_series_is_empty))),
            commits if commits.len() > limit => Err(refuse(message!(git_series_too_long, limit))),
            commits => Ok((base, commits)),
        }
    }

    /// Packs the commits of `base..tip`, which this store has made, and keeps them from being
    /// collected.
    pub fn pack(&self, base: Hash, tip: Hash) -> Result<Vec<u8>> {
        self.keep(tip)?;
        let mut git = self.git();
        git.args(["pack-objects", "--quiet", "--revs", "--stdout", "--threads=1"]);
        let packed = run(&mut git, format!("{tip}\n^{base}\n").as_bytes(), &self.cancel)?;
        match packed.status.success() {
            true => Ok(packed.stdout),
            false => Err(self.git_failed(packed.failure_reason())),
        }
    }

    /// Adds what [`Self::pack`] gave. The store must have the base.
    pub fn unpack(&self, pack: &[u8], tip: Hash) -> Result<()> {
        let unpacked = run(self.git().args(["unpack-objects", "-q"]), pack, &self.cancel)?;
        match unpacked.status.success() {
            true => self.keep(tip),
            false => Err(self.git_failed(unpacked.failure_reason())),
        }
    }

    fn keep(&self, commit: Hash) -> Result<()> {
        let _lock = self.lock()?;
        self.read(&["update-ref", &format!("refs/unmerged/{commit}"), &commit.to_string()])
            .map(drop)
    }

    /// Whether the commit is in this store only because somebody has sent it in a series. All users
    /// share the store, so such a commit must not pass for one of a repository.
    pub(crate) fn is_unmerged(&self, commit: Hash) -> Result<bool> {
        let name = commit.to_string();
        let is_in = |refs: &[&str]| -> Result<bool> {
            Ok(self.read(&[&["rev-list", "-1", &name, "--not"], refs].concat())?.trim().is_empty())
        };
        let others = ["--exclude=refs/unmerged/*", "--exclude=refs/fetched/*", "--all"];
        Ok(is_in(&["--glob=refs/unmerged/*"])? && !is_in(&others)?)
    }
}
