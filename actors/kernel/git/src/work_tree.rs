//! A temporary checkout of a user's repository, which leaves their own checkout untouched.

use std::{fs, path::Path};

use abaci_process::{Error, Result};
use tempfile::TempDir;

use crate::{Hash, Store, store::git_with_user_config};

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
        Ok(tree)
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Checks out `commit`. Untracked files are kept, so that builds are incremental.
    pub fn check_out(&self, commit: Hash) -> Result<()> {
        let mut git = git_with_user_config();
        git.current_dir(self.path()).args(["-c", "core.hooksPath=/dev/null"]);
        git.args(["checkout", "--quiet", "--force", "--detach", &commit.to_string()]);
        self.store.run_checked(&mut git).map(drop)
    }
}
