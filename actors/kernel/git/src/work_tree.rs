//! A checkout of a user's repository that leaves theirs as it is.

use std::{fs, path::Path};

use abaci_process::{Error, Result};
use tempfile::TempDir;

use crate::{Hash, Store, store::users_git};

/// It is a repository of its own that borrows the objects, and is removed when this is dropped.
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
        let mut git = users_git();
        git.args(["clone", "--quiet", "--shared", "--no-checkout", "--template=", "--"]);
        store.require(git.arg(&store.path).arg(tree.path()))?;
        Ok(tree)
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Files that git does not track stay, so that builds are incremental.
    pub fn check_out(&self, commit: Hash) -> Result<()> {
        let mut git = users_git();
        git.current_dir(self.path()).args(["-c", "core.hooksPath=/dev/null"]);
        git.args(["checkout", "--quiet", "--force", "--detach", &commit.to_string()]);
        self.store.require(&mut git).map(drop)
    }
}
