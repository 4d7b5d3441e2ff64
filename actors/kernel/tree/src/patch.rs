//! Backports and reverts, as mails that `git am` takes.

use git2::{Index, Repository, Signature};

use crate::{Hash, Result, Store};

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Backport(Hash),
    /// Undo a commit because of the crash with this title.
    Revert(Hash, &'a str),
}

/// Why a change cannot be made to a tree.
#[derive(Debug)]
pub struct Refusal(pub String);

impl Store {
    /// The same change always gives the same mail, so that its kernel is built once.
    pub fn mail(
        &self,
        change: Change<'_>,
        onto: Hash,
    ) -> Result<std::result::Result<Vec<u8>, Refusal>> {
        let made = commit(&self.objects()?, change, onto);
        let made = match made.map_err(|error| self.damaged(error.message()))? {
            Ok(made) => made.to_string(),
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut git = self.git();
        git.args(["format-patch", "--stdout", "--no-signature", "--zero-commit", "-1", &made]);
        Ok(Ok(self.require(&mut git)?.stdout))
    }
}

fn commit(
    repo: &Repository,
    change: Change<'_>,
    onto: Hash,
) -> std::result::Result<std::result::Result<Hash, Refusal>, git2::Error> {
    let (Change::Backport(of) | Change::Revert(of, _)) = change;
    let (of, onto) = (repo.find_commit(of)?, repo.find_commit(onto)?);
    let mainline = u32::from(of.parent_count() > 1);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let ours = Signature::new("ABACI", "abaci@localhost", &onto.time())?;
    let (mut index, author, message) = match change {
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
            (repo.revert_commit(&of, &onto, mainline, None)?, ours.clone(), message)
        }
    };
    if index.has_conflicts() {
        return Ok(Err(Refusal(format!("it conflicts in {}", conflicts(&index)?.join(", ")))));
    }
    let tree = repo.find_tree(index.write_tree_to(repo)?)?;
    if tree.id() == onto.tree_id() {
        return Ok(Err(Refusal("it changes nothing in this tree".into())));
    }
    repo.commit(None, &author, &ours, &message, &tree, &[&onto]).map(Ok)
}

fn conflicts(index: &Index) -> std::result::Result<Vec<String>, git2::Error> {
    let sides = index.conflicts()?.flatten().filter_map(|sides| sides.our.or(sides.their));
    Ok(sides.take(5).map(|entry| String::from_utf8_lossy(&entry.path).into_owned()).collect())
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
