//! Classifies a downstream tree's commits as upstream commits, backports, or the tree's own.

use std::ops::RangeInclusive;

use abaci_process::Result;

use crate::{
    Hash, Store,
    history::hashes,
    message::{BACKPORT_SUBJECTS, Relation, mentions},
};

/// The maximum number of commits from `git blame` that are checked for one range of lines.
const MAX_BLAMED_COMMITS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    Upstream,
    Backport,
    Own,
}

/// A downstream-only commit that wrote some piece of code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnCode {
    /// The commit added the file.
    File(Hash),
    /// The commit last changed some of the lines.
    Lines(Hash),
}

impl Store {
    pub fn provenance(&self, commit: Hash, tip: Hash, upstream: Hash) -> Result<Provenance> {
        Ok(match self.origin(commit, tip, upstream)? {
            Some(origin) if origin == commit => Provenance::Upstream,
            Some(_) => Provenance::Backport,
            None => {
                // Trust a backport marker even with no match, since the original may be newer than
                // `upstream`. Do not trust the marker of `git cherry-pick -x`, which a pick from
                // another branch of the same tree leaves too.
                let message = self.message(commit)?;
                let is_marked = mentions(message.as_bytes())
                    .iter()
                    .any(|it| it.relation == Relation::Backports)
                    || BACKPORT_SUBJECTS.iter().any(|it| message.starts_with(it));
                if is_marked { Provenance::Backport } else { Provenance::Own }
            }
        })
    }

    /// Finds a commit of the tree's own that added `file`, or else one that last changed `lines`.
    pub fn own_code(
        &self,
        file: &str,
        lines: Option<RangeInclusive<u32>>,
        tip: Hash,
        upstream: Hash,
    ) -> Result<Option<OwnCode>> {
        let span = format!("{upstream}..{tip}");
        let is_own = |commit| {
            Ok::<_, abaci_process::Error>(
                self.provenance(commit, tip, upstream)? == Provenance::Own,
            )
        };
        // `--follow` is needed because a file that the tree only renamed is still upstream's.
        let additions = [
            "--literal-pathspecs",
            "log",
            "--follow",
            "--diff-filter=A",
            "--format=%H",
            &span,
            "--",
            file,
        ];
        if let Some(added) = hashes(&self.read(&additions)?).last()
            && is_own(added)?
        {
            return Ok(Some(OwnCode::File(added)));
        }
        let Some(lines) = lines else { return Ok(None) };
        let lines = format!("-L{},{}", lines.start(), lines.end());
        // `git blame` fails if the lines are past the end of the file, as they can be when the
        // crash log comes from another commit. That is not an error.
        let blamed = self.try_run(&["blame", "-w", "-l", "-s", &lines, &span, "--", file])?.text();
        // `git blame` starts upstream's lines with `^`, so they do not parse as a hash.
        let mut commits: Vec<Hash> =
            blamed.lines().filter_map(|line| line.get(..40)?.parse().ok()).collect();
        commits.sort();
        commits.dedup();
        for commit in commits.into_iter().take(MAX_BLAMED_COMMITS) {
            if is_own(commit)? {
                return Ok(Some(OwnCode::Lines(commit)));
            }
        }
        Ok(None)
    }

    /// The tree's commit that is `fix` or a backport of it, even if the tree later reverted it.
    pub fn find_in_tree(&self, fix: Hash, tip: Hash) -> Result<Option<Hash>> {
        // This is the search of `origin` with the sides swapped: the tree plays upstream's part.
        self.origin(fix, fix, tip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sample;

    #[test]
    fn a_backport_in_any_form_is_not_the_trees_own() {
        let sample = Sample::new();
        let root = sample.commit("root", &[("old.c", "one\ntwo\n")]);
        let [marked, reworded, adapted] =
            ["marked", "reworded", "adapted"].map(|it| sample.commit(it, &[(it, it)]));
        sample.git(&["checkout", "-q", "-b", "down", &root.to_string()]);
        let absent = "1234567890ab";
        let backports = [
            sample.commit(
                &format!("port\n\n(cherry picked from commit {marked})"),
                &[("marked", "other")],
            ),
            sample.commit("vendor: take a change", &[("reworded", "reworded")]),
            sample.commit("adapted", &[("adapted", "for this tree")]),
            sample.commit(&format!("later\n\n[ Upstream commit {absent} ]"), &[("a", "1")]),
            sample.commit(
                &format!("euler\n\nmainline inclusion\nfrom mainline-v6.7\ncommit {absent}"),
                &[("b", "1")],
            ),
            sample.commit("UPSTREAM: droid", &[("c", "1")]),
        ];
        let module = sample
            .commit(&format!("ours\n\n(cherry picked from commit {absent})"), &[("new.c", "1\n")]);
        let line = sample.commit(
            &format!("change\n\nIt is wrong since upstream commit {marked} came."),
            &[("old.c", "one\n2\n")],
        );
        let (store, tip, upstream) = (&sample.store, line, adapted);

        let of = |commit| store.provenance(commit, tip, upstream).unwrap();
        assert_eq!(backports.map(of), [Provenance::Backport; 6]);
        assert_eq!(
            [root, module, line].map(of),
            [Provenance::Upstream, Provenance::Own, Provenance::Own]
        );
        let own = |file, line| store.own_code(file, Some(line..=line), tip, upstream).unwrap();
        assert_eq!(
            [own("new.c", 1), own("old.c", 2)],
            [Some(OwnCode::File(module)), Some(OwnCode::Lines(line))]
        );
        assert_eq!([own("old.c", 1), own("old.c", 99), own("reworded", 1)], [None; 3]);
        let has = |fix| store.find_in_tree(fix, tip).unwrap();
        assert_eq!([marked, reworded, adapted].map(has), [0, 1, 2].map(|at| Some(backports[at])));
        assert_eq!(store.find_in_tree(adapted, backports[0]).unwrap(), None);
        sample.git(&["revert", "--no-edit", &backports[0].to_string()]);
        assert_eq!(store.find_in_tree(marked, sample.head()).unwrap(), Some(backports[0]));
    }
}
