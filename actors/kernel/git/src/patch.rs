//! Backports and reverts, as mails that `git am` takes.

use abaci_process::Result;
use git2::{Commit, Index, Repository, Signature};

use crate::{Hash, Store};

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Backport(Hash),
    /// Undo a commit because of the crash with this title.
    Revert(Hash, &'a str),
}

/// A change that is laid over a commit to see what its kernel then does.
#[derive(Clone, Copy)]
pub enum Overlay {
    Pick(Hash),
    Revert(Hash),
    Merge(Hash),
}

/// Why a change cannot be made to a tree.
#[derive(Debug)]
pub struct Refusal(pub String);

/// What came of making a change.
pub(crate) enum Made {
    Commit(Hash),
    Nothing,
    /// In these files.
    Conflicts(Vec<String>),
}

impl Made {
    pub(crate) fn commit(self) -> std::result::Result<Hash, Refusal> {
        match self {
            Self::Commit(commit) => Ok(commit),
            Self::Nothing => Err(Refusal("it changes nothing in this tree".into())),
            Self::Conflicts(files) => Err(Refusal(format!("it conflicts in {}", files.join(", ")))),
        }
    }
}

impl Store {
    /// The same change always gives the same mail, so that its kernel is built once.
    pub fn mail(
        &self,
        change: Change<'_>,
        onto: Hash,
    ) -> Result<std::result::Result<Vec<u8>, Refusal>> {
        match self.make(&self.objects()?, change, onto)?.commit() {
            Ok(made) => self.mails(onto, made).map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// A commit of the store that has both. No ref keeps it.
    pub fn overlaid(
        &self,
        overlay: Overlay,
        onto: Hash,
    ) -> Result<std::result::Result<Hash, Refusal>> {
        let repo = self.objects()?;
        let made = match overlay {
            Overlay::Pick(commit) => self.make(&repo, Change::Backport(commit), onto)?,
            Overlay::Revert(commit) => self.make(&repo, Change::Revert(commit, ""), onto)?,
            Overlay::Merge(commit) => {
                merge(&repo, commit, onto).map_err(|error| self.damaged(error.message()))?
            }
        };
        Ok(if let Made::Nothing = made { Ok(onto) } else { made.commit() })
    }

    pub(crate) fn make(&self, repo: &Repository, change: Change<'_>, onto: Hash) -> Result<Made> {
        commit(repo, change, onto).map_err(|error| self.damaged(error.message()))
    }

    pub(crate) fn mails(&self, onto: Hash, last: Hash) -> Result<Vec<u8>> {
        let mut git = self.git();
        git.args([
            "format-patch",
            "--stdout",
            "--no-signature",
            "--zero-commit",
            &format!("{onto}..{last}"),
        ]);
        Ok(self.require(&mut git)?.stdout)
    }
}

fn committer(onto: &Commit<'_>) -> std::result::Result<Signature<'static>, git2::Error> {
    Signature::new("ABACI", "abaci@localhost", &onto.time())
}

fn merge(repo: &Repository, other: Hash, onto: Hash) -> std::result::Result<Made, git2::Error> {
    let onto = repo.find_commit(onto)?;
    let index = repo.merge_commits(&onto, &repo.find_commit(other)?, None)?;
    record(repo, index, &onto, &committer(&onto)?, "Merge")
}

fn commit(
    repo: &Repository,
    change: Change<'_>,
    onto: Hash,
) -> std::result::Result<Made, git2::Error> {
    let (Change::Backport(of) | Change::Revert(of, _)) = change;
    let (of, onto) = (repo.find_commit(of)?, repo.find_commit(onto)?);
    let mainline = u32::from(of.parent_count() > 1);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (index, author, message) = match change {
        Change::Backport(id) => {
            let message = text(of.message_bytes());
            let message = format!("{}\n(cherry picked from commit {id})\n", message.trim_end());
            let message = if message.contains("\n\n") {
                message
            } else {
                message.replacen("\n(", "\n\n(", 1)
            };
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
    record(repo, index, &onto, &author, &message)
}

fn record(
    repo: &Repository,
    mut index: Index,
    onto: &Commit<'_>,
    author: &Signature<'_>,
    message: &str,
) -> std::result::Result<Made, git2::Error> {
    if index.has_conflicts() {
        let sides = index.conflicts()?.flatten().filter_map(|sides| sides.our.or(sides.their));
        let files = sides.take(5).map(|entry| String::from_utf8_lossy(&entry.path).into_owned());
        return Ok(Made::Conflicts(files.collect()));
    }
    let tree = repo.find_tree(index.write_tree_to(repo)?)?;
    if tree.id() == onto.tree_id() {
        return Ok(Made::Nothing);
    }
    repo.commit(None, author, &committer(onto)?, message, &tree, &[onto]).map(Made::Commit)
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
        let refusal = sample.store.mail(Change::Backport(fix), sample.head()).unwrap().unwrap_err();
        assert_eq!(refusal.0, "it conflicts in a");
        assert!(sample.store.mail(Change::Backport(cause), tip).unwrap().is_err());
    }
}
