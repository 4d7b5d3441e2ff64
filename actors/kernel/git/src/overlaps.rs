//! Finds the later commits that change what a commit changed.

use std::collections::{BTreeMap, HashSet};

use abaci_process::Result;

use crate::{
    Hash, Store,
    hints::by_commit,
    history::hashes,
    message::{self, Relation},
};

/// Only this many of a commit's files are followed, and only through this many commits.
const MAX_FILES: usize = 16;
const MAX_COMMITS: usize = 500;
/// A shorter line, such as a lone brace, says nothing about which change is undone.
const MIN_LINE_BYTES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// The later commit changes one of the same files.
    File,
    /// It undoes some of the lines, or says that it fixes or reverts the commit.
    Undoes,
}

impl Store {
    /// The commits up to `tip` that overlap with `commit`.
    pub fn overlaps(&self, commit: Hash, tip: Hash) -> Result<BTreeMap<Hash, Overlap>> {
        let files = self.changed_files(commit)?;
        let files = Vec::from_iter(files.lines().take(MAX_FILES));
        if files.is_empty() {
            return Ok(BTreeMap::new());
        }
        let with_files = |arguments: &[&str], commits: &[Hash]| {
            let arguments = [&["--literal-pathspecs"], arguments, &["--"], &files].concat();
            self.read_with_stdin(&arguments, commits)
                .map(|it| String::from_utf8_lossy(&it).into_owned())
        };
        let span = format!("{commit}..{tip}");
        let later =
            with_files(&["rev-list", "--no-merges", "--full-history", "--reverse", &span], &[])?;
        let later = Vec::from_iter(hashes(&later).take(MAX_COMMITS));
        let mut found = BTreeMap::from_iter(later.iter().map(|it| (*it, Overlap::File)));

        let diffs =
            with_files(&["diff-tree", "--stdin", "-p", "-U0"], &[&[commit], &later[..]].concat())?;
        let (mut own, mut file) = (HashSet::new(), "");
        for (of, line) in by_commit(&diffs) {
            file = line.strip_prefix("diff --git ").unwrap_or(file);
            let (is_added, text) = match line.split_at_checked(1) {
                _ if line.starts_with("new file") => (true, ""),
                _ if line.starts_with("deleted file") => (false, ""),
                Some((sign @ ("+" | "-"), text)) if text.trim().len() >= MIN_LINE_BYTES => {
                    (sign == "+", text)
                }
                _ => continue,
            };
            if of == commit {
                own.insert((file, is_added, text));
            } else if own.contains(&(file, !is_added, text)) {
                found.insert(of, Overlap::Undoes);
            }
        }
        let (objects, name) = (self.objects()?, commit.to_string());
        let names_it = |it: &message::Mention<'_>| {
            matches!(it.relation, Relation::Fixes | Relation::Reverts)
                && !it.hash.is_empty()
                && name.as_bytes().starts_with(it.hash)
        };
        for (later, overlap) in &mut found {
            let later = self.check_git2(objects.find_commit(*later))?;
            if message::mentions(later.message_bytes()).iter().any(names_it) {
                *overlap = Overlap::Undoes;
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sample;

    #[test]
    fn a_later_commit_undoes_by_its_lines_or_by_its_tag() {
        let sample = Sample::new();
        sample.commit("root", &[("a", "first line\n")]);
        let commit = sample.commit("add", &[("a", "first line\nsecond line\n")]);
        sample.commit("elsewhere", &[("b", "second line\n")]);
        let expected = [
            (sample.commit("near", &[("a", "line one\nsecond line\n")]), Overlap::File),
            (
                sample.commit(&format!("fix\n\nFixes: {commit}"), &[("a", "second line\n")]),
                Overlap::Undoes,
            ),
            (sample.commit("remove", &[("a", "")]), Overlap::Undoes),
        ];
        assert_eq!(sample.store.overlaps(commit, sample.head()).unwrap(), expected.into());
    }
}
