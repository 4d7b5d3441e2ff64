//! Tells a downstream tree's own commits from upstream's and from backports of them.

use std::ops::RangeInclusive;

use abaci_process::{Result, run};

use crate::{
    Hash, Store,
    history::hashes,
    message::{BACKPORT_SUBJECTS, Relation, mentions},
};

/// Bounds on the commits that are compared by patch id, the paths that choose them, and the
/// commits of one function that are traced.
const MOST_PATCHES: &str = "--max-count=5000";
const MOST_PATHS: usize = 8;
const MOST_AUTHORS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    Upstream,
    Backport,
    Own,
}

/// The tree's own commit behind some code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnCode {
    /// It added the file.
    File(Hash),
    Lines(Hash),
}

impl Store {
    pub fn provenance(&self, commit: Hash, tip: Hash, upstream: Hash) -> Result<Provenance> {
        Ok(match self.origin(commit, tip, upstream)? {
            Some(origin) if origin == commit => Provenance::Upstream,
            Some(_) => Provenance::Backport,
            None => {
                // The original may be in a later upstream than the one named. git's own marker
                // is also left by a pick from another branch of the same tree.
                let message = self.message(commit)?;
                let is_marked = mentions(message.as_bytes())
                    .iter()
                    .any(|it| it.relation == Relation::Backports)
                    || BACKPORT_SUBJECTS.iter().any(|it| message.starts_with(it));
                if is_marked { Provenance::Backport } else { Provenance::Own }
            }
        })
    }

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
        // A file that the tree has only moved is still upstream's.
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
        // It fails if a log from another commit names a line past the file's end.
        let blamed = self.attempt(&["blame", "-w", "-l", "-s", &lines, &span, "--", file])?.text();
        // Lines that are upstream's start with a caret, and so are no hash.
        let mut authors: Vec<Hash> =
            blamed.lines().filter_map(|line| line.get(..40)?.parse().ok()).collect();
        authors.sort();
        authors.dedup();
        for author in authors.into_iter().take(MOST_AUTHORS) {
            if is_own(author)? {
                return Ok(Some(OwnCode::Lines(author)));
            }
        }
        Ok(None)
    }

    /// The commit as upstream knows it: itself, or the one that it is a backport of.
    pub fn origin(&self, commit: Hash, tip: Hash, upstream: Hash) -> Result<Option<Hash>> {
        for commit in [commit].into_iter().chain(self.claimed_origins(commit)?) {
            if self.merge_base(commit, upstream)? == Some(commit) {
                return Ok(Some(commit));
            }
        }
        self.twin(commit, tip, upstream)
    }

    /// The commit of the tree that is `fix`, or a backport of it.
    pub fn containing(&self, fix: Hash, tip: Hash) -> Result<Option<Hash>> {
        if self.merge_base(fix, tip)? == Some(fix) {
            return Ok(Some(fix));
        }
        self.marked_backport(fix, tip, fix)?
            .map_or_else(|| self.twin(fix, fix, tip), |it| Ok(Some(it)))
    }

    fn marked_backport(&self, fix: Hash, tip: Hash, upstream: Hash) -> Result<Option<Hash>> {
        for own in self.mentioning(&fix.to_string()[..12], upstream, tip)? {
            if self.claimed_origins(own)?.contains(&fix) {
                return Ok(Some(own));
            }
        }
        Ok(None)
    }

    /// The commits that this one's message says it is a backport of.
    fn claimed_origins(&self, commit: Hash) -> Result<Vec<Hash>> {
        let mut origins = Vec::new();
        for marker in
            mentions(self.message(commit)?.as_bytes()).iter().filter(|it| it.relation.is_copy())
        {
            origins.extend(self.named(marker.hash)?);
        }
        Ok(origins)
    }

    /// The commit of `without..newest` that is this one with no marker to say so.
    fn twin(&self, commit: Hash, without: Hash, newest: Hash) -> Result<Option<Hash>> {
        let paths = |commit: Hash| {
            self.read(&[
                "diff-tree",
                "-r",
                "-z",
                "--root",
                "--no-commit-id",
                "--name-only",
                &commit.to_string(),
            ])
        };
        let stamp =
            |commit: Hash| self.read(&["log", "-1", "--format=%ae %at", &commit.to_string()]);
        let (subject, own) = (self.subject(commit)?, paths(commit)?);
        let own: Vec<&str> = own.split_terminator('\0').collect();
        // One that was adapted keeps its subject, and either its author and date or its files.
        for other in self.mentioning(&subject, without, newest)? {
            if self.subject(other)? == subject
                && (stamp(other)? == stamp(commit)?
                    || paths(other)?.split('\0').any(|it| own.contains(&it)))
            {
                return Ok(Some(other));
            }
        }
        if own.is_empty() {
            return Ok(None);
        }
        let ids = |revisions: &str| {
            let mut log = self.git();
            log.args([
                "--literal-pathspecs",
                "log",
                "-p",
                "--full-diff",
                "--no-merges",
                MOST_PATCHES,
                revisions,
                "--",
            ]);
            let patches = self.require(log.args(own.iter().take(MOST_PATHS)))?.stdout;
            Ok::<_, abaci_process::Error>(
                run(self.git().args(["patch-id", "--stable"]), &patches, &self.cancel)?.text(),
            )
        };
        let (wanted, all) = (ids(&format!("{commit}^!"))?, ids(&format!("{without}..{newest}"))?);
        let Some((wanted, _)) = wanted.split_once(' ') else { return Ok(None) };
        Ok(all.lines().filter_map(|line| line.strip_prefix(wanted)).flat_map(hashes).last())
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
        let has = |fix| store.containing(fix, tip).unwrap();
        assert_eq!([marked, reworded, adapted].map(has), [0, 1, 2].map(|at| Some(backports[at])));
        assert_eq!(store.containing(adapted, backports[0]).unwrap(), None);
    }
}
