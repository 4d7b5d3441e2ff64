//! Keeps the store whole and fast as fetches add to it. The caller holds the store's lock.

use std::{fs, path::Path};

use abaci_process::{Error, Result};

use crate::{Hash, Store, history::hashes};

/// Each pack slows every look-up, so the small ones are joined once there are this many.
const MAX_PACKS: usize = 16;
/// Loose objects are packed once one of their 256 directories has this many.
const MAX_LOOSE_IN_DIRECTORY: usize = 24;

fn files_in(directory: &Path) -> impl Iterator<Item = (String, fs::DirEntry)> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry))
}

impl Store {
    /// Removes the lock files and temporary files that a killed git left.
    pub(super) fn remove_stale_files(&self) {
        let graphs = "objects/info/commit-graphs";
        for directory in ["", "refs/pins", "refs/unmerged", "refs/fetched", "objects/pack", graphs]
        {
            for (name, entry) in files_in(&self.path.join(directory)) {
                if name.ends_with(".lock") || name.starts_with("tmp_") {
                    let _ = fs::remove_file(entry.path());
                }
            }
        }
    }

    /// The parents that a commit names, even if a shallow clone hides them.
    pub(super) fn true_parents(&self, commit: Hash) -> Result<Vec<Hash>> {
        let text = self.try_run(&["cat-file", "commit", &commit.to_string()])?.text();
        let header = text.lines().take_while(|line| !line.is_empty());
        Ok(header.filter_map(|line| line.strip_prefix("parent ")?.parse().ok()).collect())
    }

    /// Runs after each fetch. A failed repack or commit-graph only costs speed, so it is no error.
    pub(super) fn tidy(&self) -> Result<()> {
        self.rejoin_history()?;
        let packs = files_in(&self.path.join("objects/pack")).filter(|it| it.0.ends_with(".pack"));
        let loose = files_in(&self.path.join("objects/17"));
        // A geometric repack keeps unreachable objects, such as the commit of a patch under test.
        if packs.count() >= MAX_PACKS || loose.count() >= MAX_LOOSE_IN_DIRECTORY {
            self.try_run(&["repack", "-d", "-q", "--geometric=2"])?;
            self.try_run(&["pack-refs", "--all"])?;
        }
        self.try_run(&["commit-graph", "write", "--reachable", "--split", "--no-progress"])
            .map(drop)
    }

    /// Removes each cut in the history whose other side has been fetched since.
    fn rejoin_history(&self) -> Result<()> {
        let path = self.path.join("shallow");
        let Ok(cuts) = fs::read_to_string(&path) else { return Ok(()) };
        let mut kept = String::new();
        for commit in hashes(&cuts) {
            for parent in self.true_parents(commit)? {
                if !self.has_fetched(parent)? {
                    kept += &format!("{commit}\n");
                    break;
                }
            }
        }
        let next = self.path.join("shallow.lock");
        let written = match kept.is_empty() {
            true => fs::remove_file(&path),
            false => fs::write(&next, kept).and_then(|()| fs::rename(&next, &path)),
        };
        written.map_err(Error::file(&path))
    }
}
