//! Queries on the commit graph.

use std::collections::{HashMap, HashSet};

use abaci_process::Result;

use crate::{Hash, Store};

/// The maximum number of commits in a listed range. Two years of mainline are about 160,000.
const MAX_RANGE_LEN: usize = 200_000;

/// The commits of `without..newest`.
pub struct CommitRange {
    pub newest: Hash,
    pub without: Hash,
    /// Keep only the descendants of this commit.
    pub descending_from: Option<Hash>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ListedCommit {
    pub commit: Hash,
    /// The indices in the listing of the commit's parents. Parents outside the listing are left
    /// out.
    pub parents: Vec<u32>,
    /// The commit's first parent, if the commit starts a side branch that forked before the start
    /// of the range. That is, none of its parents is in the listing or is `without`.
    pub forks_from: Option<Hash>,
}

#[derive(Debug)]
pub struct RangeTooLong {
    pub commits: usize,
    pub limit: usize,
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

    /// The ancestors of `tip` that a search for a kernel without the bug should try, newest first:
    /// the merge base with upstream, its ancestors that are tagged in `repos`, and the root commit.
    pub fn landmarks(
        &self,
        repos: &[&str],
        tip: Hash,
        upstream: Option<Hash>,
    ) -> Result<Vec<Hash>> {
        let base = upstream.map(|upstream| self.merge_base(tip, upstream)).transpose()?.flatten();
        let base = base.unwrap_or(tip);
        let mut tagged = HashSet::new();
        for repo in repos {
            tagged.extend(self.refs_of(repo, "--tags")?.into_iter().map(|(_, commit)| commit));
        }
        let start = base.to_string();
        let first = self.read(&["rev-list", "--first-parent", "--max-parents=0", &start])?;
        tagged.extend(hashes(&first).chain([base]));
        let ancestors = self.read(&["rev-list", "--date-order", &start])?;
        Ok(hashes(&ancestors).filter(|commit| tagged.contains(commit) && *commit != tip).collect())
    }

    /// The newest tag of `repo` that points to an ancestor of `tip`, not counting `tip` itself.
    pub fn previous_tag(&self, repo: &str, tip: Hash) -> Result<Option<(String, Hash)>> {
        let tags = self.refs_of(repo, "--tags")?.into_iter().map(|(name, commit)| (commit, name));
        let tags = HashMap::<_, _>::from_iter(tags);
        let ancestors = self.read(&["rev-list", "--date-order", &tip.to_string()])?;
        let found =
            hashes(&ancestors).skip(1).find_map(|commit| Some((tags.get(&commit)?, commit)));
        Ok(found.map(|(name, commit)| (name.trim_end_matches("^{}").into(), commit)))
    }

    /// The commits of `without..newest`, or the whole history of `newest` if `without` is `None`.
    pub fn between(&self, without: Option<Hash>, newest: Hash) -> Result<HashSet<Hash>> {
        let span = without.map_or(newest.to_string(), |without| format!("{without}..{newest}"));
        Ok(hashes(&self.read(&["rev-list", &span])?).collect())
    }

    /// Lists the range's commits, with parents before their children.
    pub fn list(
        &self,
        range: &CommitRange,
    ) -> Result<std::result::Result<Vec<ListedCommit>, RangeTooLong>> {
        let span = format!("{}..{}", range.without, range.newest);
        let graph = self.read(&["rev-list", "--topo-order", "--reverse", "--parents", &span])?;
        let mut graph: Vec<Vec<Hash>> = graph.lines().map(|line| hashes(line).collect()).collect();
        if let Some(from) = range.descending_from {
            let span = format!("{from}..{}", range.newest);
            let kept = self.read(&["rev-list", "--ancestry-path", &span])?;
            let kept: HashSet<Hash> = hashes(&kept).collect();
            graph.retain(|line| kept.contains(&line[0]));
        }
        if graph.len() > MAX_RANGE_LEN {
            return Ok(Err(RangeTooLong { commits: graph.len(), limit: MAX_RANGE_LEN }));
        }
        let positions: HashMap<Hash, u32> = graph.iter().map(|line| line[0]).zip(0..).collect();
        let listed = |line: &Vec<Hash>| ListedCommit {
            commit: line[0],
            parents: line[1..].iter().filter_map(|parent| positions.get(parent).copied()).collect(),
            forks_from: line.get(1).copied().filter(|_| {
                let is_inside = |it: &Hash| *it == range.without || positions.contains_key(it);
                !line[1..].iter().any(is_inside)
            }),
        };
        Ok(Ok(graph.iter().map(listed).collect()))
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

        let mut range = CommitRange { newest: upstream, without: tip, descending_from: None };
        let expected = [
            ListedCommit { commit: side, parents: vec![], forks_from: Some(tagged) },
            ListedCommit { commit: upstream, parents: vec![0], forks_from: None },
        ];
        assert_eq!(sample.store.list(&range).unwrap().unwrap(), expected);
        range.descending_from = Some(base);
        assert_eq!(sample.store.list(&range).unwrap().unwrap().len(), 1);
    }
}
