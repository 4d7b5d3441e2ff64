//! Queries on the commit graph.

use std::collections::HashSet;

use abaci_process::Result;
use rustc_hash::FxHashMap;

use crate::{Hash, Store};

/// The commits of `without..newest`.
pub struct CommitRange {
    pub newest: Hash,
    pub without: Hash,
    /// Keep only the descendants of this commit.
    pub descending_from: Option<Hash>,
    /// A range with more commits than this is not listed.
    pub limit: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ListedCommit {
    pub commit: Hash,
    /// The positions of the commit's parents. The start of the range is at 0, and the listing
    /// counts from 1. Any other parent is left out.
    pub parents: Vec<u32>,
    /// The commit's first parent, if the commit starts a side branch that forked before the start
    /// of the range. That is, `parents` is empty.
    pub forks_from: Option<Hash>,
}

#[derive(Debug)]
pub struct RangeTooLong {
    pub commits: usize,
}

pub(crate) fn hashes(text: &str) -> impl Iterator<Item = Hash> {
    text.split_whitespace().filter_map(|hash| hash.parse().ok())
}

impl Store {
    /// The files that are added or modified between two commits.
    pub fn changed(&self, old: Hash, new: Hash) -> Result<Vec<String>> {
        let (old, new) = (old.to_string(), new.to_string());
        let files =
            self.read(&["diff-tree", "-r", "--name-only", "--diff-filter=d", &old, &new])?;
        Ok(files.lines().map(str::to_owned).collect())
    }

    /// The commit's first parent, or `None` for a root commit.
    pub fn parent(&self, commit: Hash) -> Result<Option<Hash>> {
        Ok(self.objects()?.find_commit(commit).ok().and_then(|it| it.parent_id(0).ok()))
    }

    pub fn merge_base(&self, a: Hash, b: Hash) -> Result<Option<Hash>> {
        let found = self.try_run(&["merge-base", &a.to_string(), &b.to_string()])?.text();
        Ok(hashes(&found).next())
    }

    /// The version in a commit's Makefile. It is 0.0.0 if the tree is not Linux.
    pub fn kernel_version(&self, commit: Hash) -> Result<[u32; 3]> {
        let [major, minor, patch, _] = self.version_variables(commit)?;
        Ok([major, minor, patch].map(|it| it.parse().unwrap_or(0)))
    }

    /// The version as `uname` shows it, such as `6.12.0-rc3`.
    pub fn kernel_release(&self, commit: Hash) -> Result<Option<String>> {
        let [major, minor, patch, extra] = self.version_variables(commit)?;
        Ok((!major.is_empty()).then(|| format!("{major}.{minor}.{patch}{extra}")))
    }

    fn version_variables(&self, commit: Hash) -> Result<[String; 4]> {
        let makefile = self.try_run(&["cat-file", "blob", &format!("{commit}:Makefile")])?.text();
        Ok(["VERSION", "PATCHLEVEL", "SUBLEVEL", "EXTRAVERSION"].map(|name| {
            let mut lines = makefile.lines();
            let value = lines.find_map(|line| line.strip_prefix(name)?.trim().strip_prefix('='));
            value.unwrap_or_default().trim().chars().take(64).collect()
        }))
    }

    /// The commit where the line of first parents ends.
    pub fn root_of(&self, commit: Hash) -> Result<Hash> {
        let root =
            self.read(&["rev-list", "--first-parent", "--max-parents=0", &commit.to_string()])?;
        Ok(hashes(&root).next().unwrap_or(commit))
    }

    /// The name of the branch that a revision stands for, without that of any remote.
    pub fn branch_name(&self, revision: &str) -> Result<Option<String>> {
        let full = ["rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", revision];
        let full = self.try_run(&full)?.text();
        let remote = || Some(full.strip_prefix("refs/remotes/")?.split_once('/')?.1);
        Ok(full.strip_prefix("refs/heads/").or_else(remote).map(|it| it.trim().into()))
    }

    /// Whether a commit has this file or directory.
    pub fn has_path(&self, commit: Hash, path: &str) -> Result<bool> {
        Ok(self.try_run(&["cat-file", "-e", &format!("{commit}:{path}")])?.status.success())
    }

    pub fn subject(&self, commit: Hash) -> Result<String> {
        Ok(self
            .read(&["rev-list", "-1", "--no-commit-header", "--format=%s", &commit.to_string()])?
            .trim()
            .to_owned())
    }

    pub fn message(&self, commit: Hash) -> Result<String> {
        self.read(&["log", "-1", "--format=%B", &commit.to_string()])
    }

    /// The commit's diff against its first parent, with `context` lines of context.
    pub fn diff(&self, commit: Hash, context: u32) -> Result<String> {
        let options =
            ["diff-tree", "-r", "-p", "-M", "--no-commit-id", "--diff-merges=first-parent"];
        self.read(&[&options[..], &[&format!("-U{context}"), &commit.to_string()]].concat())
    }

    /// The files that the commit changes, one per line.
    pub(crate) fn changed_files(&self, commit: Hash) -> Result<String> {
        self.read(&["diff-tree", "-r", "--no-commit-id", "--name-only", &commit.to_string()])
    }

    /// Resolves an abbreviated hash. Returns `None` if it is unknown or ambiguous.
    pub fn resolve_prefix(&self, digits: &[u8]) -> Result<Option<Hash>> {
        let name = format!("{}^{{commit}}", String::from_utf8_lossy(digits));
        Ok(hashes(&self.try_run(&["rev-parse", "-q", "--verify", &name])?.text()).next())
    }

    /// The commits of `without..newest`, or the whole history of `newest` if `without` is `None`.
    pub fn between(&self, without: Option<Hash>, newest: Hash) -> Result<HashSet<Hash>> {
        let span = without.map_or(newest.to_string(), |without| format!("{without}..{newest}"));
        Ok(hashes(&self.read(&["rev-list", &span])?).collect())
    }

    /// The commit just before a range: `descending_from`, or else the merge base of its two ends.
    pub fn start_of(&self, range: &CommitRange) -> Result<Option<Hash>> {
        match range.descending_from {
            Some(from) => Ok(Some(from)),
            None => self.merge_base(range.without, range.newest),
        }
    }

    /// Lists the range's commits, with parents before their children.
    pub fn list(
        &self,
        range: &CommitRange,
    ) -> Result<std::result::Result<Vec<ListedCommit>, RangeTooLong>> {
        let span = format!("{}..{}", range.without, range.newest);
        let graph = self.read(&["rev-list", "--topo-order", "--reverse", "--parents", &span])?;
        let kept = range.descending_from.map(|from| {
            self.read(&["rev-list", "--ancestry-path", &format!("{from}..{}", range.newest)])
        });
        let kept = kept.transpose()?.map(|it| HashSet::<Hash>::from_iter(hashes(&it)));
        let mut positions = FxHashMap::from_iter(self.start_of(range)?.map(|start| (start, 0)));
        let mut listed = Vec::new();
        for line in graph.lines() {
            let line = Vec::from_iter(hashes(line));
            let Some((&commit, parents)) = line.split_first() else { continue };
            if kept.as_ref().is_none_or(|kept| kept.contains(&commit)) {
                let inside =
                    Vec::from_iter(parents.iter().filter_map(|it| positions.get(it).copied()));
                let forks_from = parents.first().copied().filter(|_| inside.is_empty());
                listed.push(ListedCommit { commit, parents: inside, forks_from });
                positions.insert(commit, listed.len() as u32);
            }
        }
        let commits = listed.len();
        Ok(if commits > range.limit { Err(RangeTooLong { commits }) } else { Ok(listed) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sample;

    #[test]
    fn landmarks_and_ranges_follow_tags_and_merges() {
        let sample = Sample::new();
        let root = sample.commit("root", &[("a", "0")]);
        let tagged = sample.commit("release", &[("a", "1")]);
        sample.git(&["tag", "-a", "-m", "one", "v1"]);
        let base = sample.commit("base", &[("a", "2")]);
        sample.git(&["checkout", "-q", "-b", "side", "v1"]);
        let side = sample.commit("side", &[("driver/b", "1")]);
        sample.git(&["checkout", "-q", "main"]);
        sample.git(&["merge", "-q", "--no-edit", "side"]);
        let upstream = sample.head();
        sample.git(&["checkout", "-q", "-b", "down", &base.to_string()]);
        let tip = sample.commit("own", &[("c", "1")]);

        let landmarks = sample.store.landmarks(&[&sample.repo()], tip, Some(upstream)).unwrap();
        assert_eq!(landmarks, [base, tagged, root]);

        let mut range =
            CommitRange { newest: upstream, without: tip, descending_from: None, limit: 9 };
        let expected = [
            ListedCommit { commit: side, parents: vec![], forks_from: Some(tagged) },
            ListedCommit { commit: upstream, parents: vec![0, 1], forks_from: None },
        ];
        assert_eq!(sample.store.list(&range).unwrap().unwrap(), expected);
        range.descending_from = Some(base);
        assert_eq!(sample.store.list(&range).unwrap().unwrap().len(), 1);
    }
}
