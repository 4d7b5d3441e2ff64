//! A temporary checkout of a user's repository, which leaves their own checkout untouched.

use std::{fs, path::Path, process::Command};

use abaci_process::{Error, Result, run};
use tempfile::TempDir;

use crate::{Hash, Store, fetch::promisor, store::git_with_user_config};

/// A shared clone, which borrows the store's objects. Dropping this value deletes it.
pub struct WorkTree<'a> {
    store: &'a Store,
    directory: TempDir,
}

impl<'a> WorkTree<'a> {
    pub fn new(store: &'a Store) -> Result<Self> {
        let parent = store.cache.join("work");
        let directory = fs::create_dir_all(&parent)
            .and_then(|()| tempfile::Builder::new().prefix("tree").tempdir_in(&parent));
        let tree = Self { store, directory: directory.map_err(Error::file(&parent))? };
        let mut git = git_with_user_config();
        git.args(["clone", "--quiet", "--shared", "--no-checkout", "--template=", "--"]);
        store.run_checked(git.arg(&store.path).arg(tree.path()))?;
        // The files that a partial clone left out are fetched when a checkout needs them.
        if let Some((_, url)) = promisor(&store.path, &store.cancel)? {
            store.run_checked(tree.git().args(["config", "--", "remote.whole.url", &url]))?;
            store.run_checked(tree.git().args(["config", "remote.whole.promisor", "true"]))?;
        }
        Ok(tree)
    }

    fn git(&self) -> Command {
        let mut git = git_with_user_config();
        git.current_dir(self.path()).args(["-c", "core.hooksPath=/dev/null"]);
        git
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Checks out `commit`. Untracked files are kept, so that builds are incremental.
    pub fn check_out(&self, commit: Hash) -> Result<()> {
        let checkout = ["checkout", "--quiet", "--force", "--detach", &commit.to_string()];
        self.store.run_checked(self.git().args(checkout)).map(drop)
    }

    /// Merges `other` into the commit that is checked out. Returns the merge, or `None` if it
    /// conflicts.
    pub fn merge(&self, other: Hash) -> Result<Option<Hash>> {
        let mut git = self.git();
        git.args(["-c", "user.name=ABACI", "-c", "user.email=abaci@localhost", "merge", "--quiet"]);
        git.args([
            "--ff",
            "--no-edit",
            "--no-gpg-sign",
            "--no-verify-signatures",
            &other.to_string(),
        ]);
        match run(&mut git, b"", &self.store.cancel)?.status.success() {
            true => self.store.resolve(self.git(), "HEAD"),
            false => Ok(None),
        }
    }
}
