//! Creates backports and reverts, as patch mails for `git am`.

use abaci_messages::{Text, message};
use abaci_process::Result;
use git2::{Commit, Index, Repository, Signature};

use crate::{Hash, Store};

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Backport(Hash),
    /// Reverts a commit. The string is the title of the crash that it causes, for the commit
    /// message.
    Revert(Hash, &'a str),
}

/// A temporary change that is applied on top of a commit, to test the resulting kernel.
#[derive(Clone, Copy)]
pub enum Overlay {
    Pick(Hash),
    Revert(Hash),
    Merge(Hash),
}

/// Why a change cannot be applied to a tree, or pushed to a remote.
#[derive(Debug)]
pub struct ChangeError(pub Text);

/// The result of a cherry-pick, a revert or a merge.
enum ChangeOutcome {
    Commit(Hash),
    Empty,
    /// The change conflicts in these files. At most five are listed.
    Conflicts(Vec<String>),
}

impl ChangeOutcome {
    fn commit(self) -> std::result::Result<Hash, ChangeError> {
        match self {
            Self::Commit(commit) => Ok(commit),
            Self::Empty => Err(ChangeError(message!(git_change_is_empty))),
            Self::Conflicts(files) => Err(ChangeError(message!(git_change_conflicts, files))),
        }
    }
}

impl Store {
    /// Applies `change` on top of `onto` and returns its patch mail. The same change always gives
    /// the same mail, so its kernel is built only once.
    pub fn mail(
        &self,
        change: Change<'_>,
        onto: Hash,
    ) -> Result<std::result::Result<Vec<u8>, ChangeError>> {
        match self.apply_change(&self.objects()?, change, onto)?.commit() {
            Ok(made) => self.mails(onto, made).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }

    /// Applies `overlay` on top of `onto` and returns the resulting commit, or `onto` if nothing
    /// changes. No ref points to the new commit.
    pub fn apply_overlay(
        &self,
        overlay: Overlay,
        onto: Hash,
    ) -> Result<std::result::Result<Hash, ChangeError>> {
        let repo = self.objects()?;
        let made = match overlay {
            Overlay::Pick(commit) => self.apply_change(&repo, Change::Backport(commit), onto)?,
            Overlay::Revert(commit) => {
                self.apply_change(&repo, Change::Revert(commit, ""), onto)?
            }
            Overlay::Merge(commit) => {
                merge(&repo, commit, onto).map_err(|error| self.damaged(error.message()))?
            }
        };
        Ok(if let ChangeOutcome::Empty = made { Ok(onto) } else { made.commit() })
    }

    fn apply_change(
        &self,
        repo: &Repository,
        change: Change<'_>,
        onto: Hash,
    ) -> Result<ChangeOutcome> {
        commit_change(repo, change, onto).map_err(|error| self.damaged(error.message()))
    }

    /// The commits of `onto..last` as a mailbox.
    pub fn mails(&self, onto: Hash, last: Hash) -> Result<Vec<u8>> {
        let mut git = self.git();
        git.args([
            "format-patch",
            "--stdout",
            "--no-signature",
            "--zero-commit",
            &format!("{onto}..{last}"),
        ]);
        Ok(self.run_checked(&mut git)?.stdout)
    }
}

pub(crate) fn committer(onto: &Commit<'_>) -> std::result::Result<Signature<'static>, git2::Error> {
    Signature::new("ABACI", "abaci@localhost", &onto.time())
}

fn merge(
    repo: &Repository,
    other: Hash,
    onto: Hash,
) -> std::result::Result<ChangeOutcome, git2::Error> {
    let onto = repo.find_commit(onto)?;
    let index = repo.merge_commits(&onto, &repo.find_commit(other)?, None)?;
    commit_index(repo, index, &onto, &committer(&onto)?, "Merge")
}

fn commit_change(
    repo: &Repository,
    change: Change<'_>,
    onto: Hash,
) -> std::result::Result<ChangeOutcome, git2::Error> {
    let (Change::Backport(of) | Change::Revert(of, _)) = change;
    let (of, onto) = (repo.find_commit(of)?, repo.find_commit(onto)?);
    let mainline = u32::from(of.parent_count() > 1);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (index, author, message) = match change {
        Change::Backport(_) => {
            let message = text(of.message_bytes());
            (repo.cherrypick_commit(&of, &onto, mainline, None)?, of.author().to_owned(), message)
        }
        Change::Revert(id, title) => {
            let subject = text(of.summary_bytes().unwrap_or_default());
            let message = format!(
                "Revert \"{subject}\"\n\nThis reverts commit {id}.\n\n\
                 Bisection names it as the cause of this crash:\n\n  {title}\n\n\
                 The revert is a stopgap and not a fix: it also removes whatever the\n\
                 commit added.\n\nFixes: {:.12} (\"{subject}\")\n",
                id.to_string(),
            );
            (repo.revert_commit(&of, &onto, mainline, None)?, committer(&onto)?, message)
        }
    };
    commit_index(repo, index, &onto, &author, &message)
}

fn commit_index(
    repo: &Repository,
    mut index: Index,
    onto: &Commit<'_>,
    author: &Signature<'_>,
    message: &str,
) -> std::result::Result<ChangeOutcome, git2::Error> {
    if index.has_conflicts() {
        let sides = index.conflicts()?.flatten().filter_map(|sides| sides.our.or(sides.their));
        let files = sides.take(5).map(|entry| String::from_utf8_lossy(&entry.path).into_owned());
        return Ok(ChangeOutcome::Conflicts(files.collect()));
    }
    let tree = repo.find_tree(index.write_tree_to(repo)?)?;
    if tree.id() == onto.tree_id() {
        return Ok(ChangeOutcome::Empty);
    }
    repo.commit(None, author, &committer(onto)?, message, &tree, &[onto]).map(ChangeOutcome::Commit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sample;

    #[test]
    fn git_am_takes_backports_and_reverts_and_conflicts_are_named() {
        let sample = Sample::new();
        sample.commit("root", &[("a", "1\n2\n3\n4\n5\n")]);
        let cause = sample.commit("cause", &[("a", "one\n2\n3\n4\n5\n")]);
        let fix = sample.commit("修复 it", &[("a", "uno\n2\n3\n4\n5\n")]);
        sample.git(&["checkout", "-q", "-b", "down", &cause.to_string()]);
        let tip = sample.commit("own", &[("a", "one\n2\n3\n4\nfive\n")]);

        let cases = [
            (Change::Backport(fix), "修复 it", "uno"),
            (Change::Revert(cause, "WARNING in f"), "Revert \"cause\"", "1"),
        ];
        for (change, subject, first_line) in cases {
            let mail = sample.store.mail(change, tip).unwrap().unwrap();
            assert_eq!(mail, sample.store.mail(change, tip).unwrap().unwrap());
            let file = sample.directory.path().join("mail");
            std::fs::write(&file, mail).unwrap();
            sample.git(&["reset", "-q", "--hard", &tip.to_string()]);
            sample.git(&["am", file.to_str().unwrap()]);
            assert_eq!(sample.git(&["log", "-1", "--format=%s"]), subject);
            assert_eq!(sample.git(&["show", "HEAD:a"]), format!("{first_line}\n2\n3\n4\nfive"));
        }
        let error = sample.store.mail(Change::Backport(fix), sample.head()).unwrap().unwrap_err();
        assert_eq!(error.0.to_string(), "it conflicts in a");
        assert!(sample.store.mail(Change::Backport(cause), tip).unwrap().is_err());
    }
}
