//! Writes the commits that a maintainer chose as a mailbox or as a new branch.

use std::path::Path;

use abaci_messages::{Text, message};
use abaci_process::{Error, Result, run};
use git2::Signature;

use super::{Applies, MessageTemplate, Picker};
use crate::{
    Author, Comparison, Hash, Store, fixes::Matcher, message::stable_prerequisites, store::git_in,
};

pub struct SeriesOptions<'a> {
    pub template: &'a MessageTemplate,
    /// Commits that must never be used as prerequisites.
    pub declined: &'a [Hash],
    /// Whether a commit that conflicts is left out. Otherwise it is an error.
    pub skips_conflicts: bool,
    /// The repository whose git configuration names the committer.
    pub repo: &'a Path,
}

pub struct Backported {
    pub commit: Hash,
    pub subject: String,
    pub applies: Applies,
}

pub struct Backports {
    /// What happened to each chosen commit, in upstream's order.
    pub chosen: Vec<Backported>,
    /// The last new commit. It is the tree's tip if nothing was backported.
    pub last: Hash,
}

impl Store {
    /// Backports `commits` in upstream's order, each after the commits that it needs.
    pub fn backport_all(
        &self,
        commits: &[Hash],
        comparison: Comparison,
        options: &SeriesOptions<'_>,
    ) -> Result<Backports> {
        let (mut asked, mut all) = (Vec::new(), commits.to_vec());
        for &commit in commits {
            asked.push((commit, self.stable_prerequisites(commit)?));
            all.extend(asked.last().into_iter().flat_map(|it| &it.1));
        }
        let mut matcher = Matcher::open(self, comparison, &all)?;
        asked.sort_by_key(|it| matcher.order(it.0));
        asked.dedup();
        let (mut picker, mut chosen) = (Picker::new(&mut matcher, options.declined), Vec::new());
        for (commit, wanted) in asked {
            let applies = match picker.matcher.tree_has(commit)? {
                true => Applies::Already,
                false if picker.has_picked(commit) => Applies::Cleanly,
                false => picker.pick(commit, &wanted)?,
            };
            let subject = self.subject(commit)?;
            if let (Applies::Conflicts(files), false) = (&applies, options.skips_conflicts) {
                let commit = format!("{:.12} (\"{subject}\")", commit.to_string());
                let cause = message!(git_backport_conflicts, commit, files);
                return Err(Error::new(cause, message!(git_backport_conflicts_cure)));
            }
            chosen.push(Backported { commit, subject, applies });
        }
        let identity =
            run(git_in(options.repo)?.args(["var", "GIT_COMMITTER_IDENT"]), b"", &self.cancel)?
                .text();
        let user = identity.split_inclusive('>').next().and_then(Author::parse);
        let committer = user.and_then(|it| Signature::now(&it.name, &it.address).ok());
        Ok(Backports { chosen, last: picker.commit(options.template, committer.as_ref())? })
    }

    /// The commits that the `Cc: stable` lines of a commit ask to have before it.
    pub(super) fn stable_prerequisites(&self, commit: Hash) -> Result<Vec<Hash>> {
        let message = self.message(commit)?;
        stable_prerequisites(message.as_bytes())
            .filter_map(|it| self.resolve_prefix(it).transpose())
            .collect()
    }

    /// Creates a branch at `commit` in a user's repository. An existing branch is never moved.
    pub fn create_branch(&self, commit: Hash, repo: &Path, branch: &str) -> Result<()> {
        let name = commit.to_string();
        self.read(&["update-ref", &format!("refs/pins/{name}"), &name])?;
        let mut fetch = git_in(repo)?;
        fetch.args([
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
            "--",
        ]);
        fetch.arg(&self.path).arg(&name);
        let mut create = git_in(repo)?;
        create.args(["branch", "--no-track", "--", branch, &name]);
        for mut git in [fetch, create] {
            let output = run(&mut git, b"", &self.cancel)?;
            if !output.status.success() {
                let (branch, reason) = (Text::verbatim(branch), output.failure_reason());
                let cause = message!(git_branch_not_created, branch, repo, reason);
                return Err(Error::new(cause, message!(git_branch_not_created_cure)));
            }
        }
        Ok(())
    }
}
