//! Selects and reads commits in bulk, for building the library of accepted fixes.

use abaci_process::Result;

use crate::{Hash, Store, history::hashes};

/// How many commits one git process reads.
const BATCH_SIZE: usize = 500;

#[derive(Debug)]
pub struct CommitWithDiff {
    pub commit: Hash,
    /// The commit date, as Unix time.
    pub time: i64,
    pub message: String,
    /// The diff of the commit's `.c` and `.h` files only.
    pub diff: String,
}

impl Store {
    /// The newest first-parent ancestor of `tip` that was committed by the Unix time `time`.
    pub fn as_of(&self, tip: Hash, time: i64) -> Result<Option<Hash>> {
        let before = format!("--min-age={time}");
        Ok(hashes(&self.read(&["rev-list", "-1", "--first-parent", &before, &tip.to_string()])?)
            .next())
    }

    /// Filters `commits` to those that exist in the repository.
    pub fn existing(&self, commits: &[Hash]) -> Result<Vec<Hash>> {
        let repo = self.objects()?;
        Ok(commits.iter().copied().filter(|it| repo.find_commit(*it).is_ok()).collect())
    }

    /// Lists up to `limit` non-merge commits that are reachable from `tip` but not from `known`. If
    /// `pattern` is given, their messages must match it as a case-insensitive extended regex.
    pub fn new_commits(
        &self,
        tip: Hash,
        known: &[Hash],
        pattern: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Hash>> {
        let mut git = self.git();
        git.args([
            "rev-list",
            "--no-merges",
            "-E",
            "-i",
            &format!("--max-count={}", limit.min(i32::MAX as usize)),
        ]);
        git.args(pattern.map(|it| format!("--grep={it}"))).arg(tip.to_string());
        git.args(self.existing(known)?.iter().map(|it| format!("^{it}")));
        Ok(hashes(&self.run_checked(&mut git)?.text()).collect())
    }

    /// Calls `each` for every one of `commits` that changes a `.c` or `.h` file.
    pub fn read_commits(
        &self,
        commits: &[Hash],
        mut each: impl FnMut(CommitWithDiff) -> Result<()>,
    ) -> Result<()> {
        let options = [
            "diff-tree",
            "--stdin",
            "-r",
            "-p",
            "--no-renames",
            "--format=%x00%H %ct%n%B%x00",
            "--",
            "*.c",
            "*.h",
        ];
        for batch in commits.chunks(BATCH_SIZE) {
            let output = self.read_with_stdin(&options, batch)?;
            let output = String::from_utf8_lossy(&output);
            let mut parts = output.split('\0').skip(1);
            while let Some((head, diff)) = parts.next().zip(parts.next()) {
                let Some((line, message)) = head.split_once('\n') else { continue };
                let Some((Ok(commit), Ok(time))) =
                    line.split_once(' ').map(|it| (it.0.parse(), it.1.parse()))
                else {
                    continue;
                };
                each(CommitWithDiff {
                    commit,
                    time,
                    message: message.trim().into(),
                    diff: diff.trim_start().into(),
                })?;
            }
        }
        Ok(())
    }
}
