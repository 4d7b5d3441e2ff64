//! The hunks that a big commit, or its revert, would change in a tree.

use std::{collections::HashSet, ops::Range, path::Path};

use abaci_process::Result;
use git2::{DiffOptions, FileFavor, Index, MergeOptions, Patch, Repository};

use crate::{Change, Hash, Store, hints::unused};

/// A change to adjacent lines. Lines count from 0.
#[derive(Clone, Debug)]
pub struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

pub struct ChangedFile {
    pub path: String,
    /// The text in the tree. It is empty if the file is new.
    pub old: Vec<u8>,
    pub new: Vec<u8>,
    pub hunks: Vec<Hunk>,
    /// Whether the commit itself changes the file.
    pub is_own: bool,
}

/// The hunks, without context, that turn one text into another.
pub(crate) fn hunks(old: &[u8], new: &[u8]) -> std::result::Result<Vec<Hunk>, git2::Error> {
    let mut options = DiffOptions::new();
    options.context_lines(0).patience(true).indent_heuristic(true);
    let patch = Patch::from_buffers(old, None, new, None, Some(&mut options))?;
    // git numbers lines from 1, and names an empty range by the line before it.
    let range = |start: u32, count: u32| {
        let start = (start - u32::from(count > 0)) as usize;
        start..start + count as usize
    };
    let hunk = |at| {
        patch.hunk(at).map(|(it, _)| Hunk {
            old: range(it.old_start(), it.old_lines()),
            new: range(it.new_start(), it.new_lines()),
        })
    };
    (0..patch.num_hunks()).map(hunk).collect()
}

impl Store {
    /// Whether a commit changes existing files in at least this many hunks.
    pub fn has_hunks(&self, commit: Hash, count: usize) -> Result<bool> {
        let name = commit.to_string();
        let diff = |format| {
            let options = ["--no-commit-id", "--diff-merges=first-parent", "--diff-filter=M"];
            self.read(&[&["diff-tree", "-r", format], &options[..], &[&name]].concat())
        };
        Ok(diff("--name-only")?.lines().count() >= count
            || diff("--patch")?.matches("\n@@ ").count() >= count)
    }

    /// What `change` does to the files of `onto`, if it wins every conflict. If a backport
    /// conflicts, upstream's earlier commits are taken too, since the commit builds on them.
    ///
    /// `compiled` lists the kernel's source files, one per line. Files that the build does not use
    /// are left out, and so are deleted files.
    pub fn forced_change(
        &self,
        change: Change<'_>,
        onto: Hash,
        compiled: &str,
    ) -> Result<Vec<ChangedFile>> {
        let (Change::Backport(commit) | Change::Revert(commit, _)) = change;
        let parent = self.parent(commit)?.unwrap_or(commit);
        let own: HashSet<String> = self.changed(parent, commit)?.into_iter().collect();
        let tree = self.read(&["ls-tree", "-r", "--name-only", &onto.to_string()])?;
        let (unused, repo) = (unused(&tree, compiled), self.objects()?);
        let may_merge = self.merge_base(commit, onto)?.is_some_and(|base| base != commit);
        self.check_git2((|| {
            let (index, mut files) = (force(&repo, change, onto, may_merge)?, Vec::new());
            let tree = repo.find_commit(onto)?.tree()?;
            let text = |blob| repo.find_blob(blob).map(|it| it.content().to_vec());
            for delta in repo.diff_tree_to_index(Some(&tree), Some(&index), None)?.deltas() {
                let (old, new) = (delta.old_file(), delta.new_file());
                let path = new.path().and_then(Path::to_str).filter(|it| !unused.contains(it));
                let is_regular = u32::from(new.mode()) >> 12 == 0o10;
                if let Some(path) = path.filter(|_| is_regular && !new.id().is_zero()) {
                    let old = if old.id().is_zero() { Vec::new() } else { text(old.id())? };
                    let (new, is_own) = (text(new.id())?, own.contains(path));
                    let hunks = hunks(&old, &new)?;
                    files.push(ChangedFile { path: path.into(), old, new, hunks, is_own });
                }
            }
            Ok(files)
        })())
    }
}

fn force(
    repo: &Repository,
    change: Change<'_>,
    onto: Hash,
    may_merge: bool,
) -> std::result::Result<Index, git2::Error> {
    let (Change::Backport(commit) | Change::Revert(commit, _)) = change;
    let (commit, onto) = (repo.find_commit(commit)?, repo.find_commit(onto)?);
    let (mainline, mut theirs) = (u32::from(commit.parent_count() > 1), MergeOptions::new());
    theirs.file_favor(FileFavor::Theirs);
    match change {
        Change::Revert(..) => repo.revert_commit(&commit, &onto, mainline, Some(&theirs)),
        _ if may_merge
            && repo.cherrypick_commit(&commit, &onto, mainline, None)?.has_conflicts() =>
        {
            repo.merge_commits(&onto, &commit, Some(&theirs))
        }
        _ => repo.cherrypick_commit(&commit, &onto, mainline, Some(&theirs)),
    }
}
