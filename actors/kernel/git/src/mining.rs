//! Reads the commits of a history whose messages say that they fix something.

use abaci_process::Result;

use crate::{Hash, Store, history::hashes};

/// Commits that are read in one run of git.
const BATCH: usize = 500;

#[derive(Debug)]
pub struct Mined {
    pub commit: Hash,
    /// When it was committed, in seconds since 1970.
    pub time: i64,
    pub message: String,
    /// Of its C files and headers alone.
    pub diff: String,
}

impl Store {
    /// The tip as it was at a time, in seconds since 1970.
    pub fn as_of(&self, tip: Hash, time: i64) -> Result<Option<Hash>> {
        let before = format!("--min-age={time}");
        Ok(hashes(&self.read(&["rev-list", "-1", "--first-parent", &before, &tip.to_string()])?)
            .next())
    }

    /// Those of `commits` that the repository has.
    pub fn having(&self, commits: &[Hash]) -> Result<Vec<Hash>> {
        let repo = self.objects()?;
        Ok(commits.iter().copied().filter(|it| repo.find_commit(*it).is_ok()).collect())
    }

    /// The commits behind `tip` and behind none of `known` whose message matches `pattern`, which
    /// is extended and of either case. Without one it gives them all, up to `most`.
    pub fn new_commits(
        &self,
        tip: Hash,
        known: &[Hash],
        pattern: Option<&str>,
        most: usize,
    ) -> Result<Vec<Hash>> {
        let mut git = self.git();
        git.args([
            "rev-list",
            "--no-merges",
            "-E",
            "-i",
            &format!("--max-count={}", most.min(i32::MAX as usize)),
        ]);
        git.args(pattern.map(|it| format!("--grep={it}"))).arg(tip.to_string());
        git.args(self.having(known)?.iter().map(|it| format!("^{it}")));
        Ok(hashes(&self.require(&mut git)?.text()).collect())
    }

    pub fn mine(&self, commits: &[Hash], mut each: impl FnMut(Mined) -> Result<()>) -> Result<()> {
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
        for batch in commits.chunks(BATCH) {
            let output = self.read_each(&options, batch)?;
            let output = String::from_utf8_lossy(&output);
            let mut parts = output.split('\0').skip(1);
            while let Some((head, diff)) = parts.next().zip(parts.next()) {
                let Some((line, message)) = head.split_once('\n') else { continue };
                let Some((Ok(commit), Ok(time))) =
                    line.split_once(' ').map(|it| (it.0.parse(), it.1.parse()))
                else {
                    continue;
                };
                each(Mined {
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
