//! Judges by content whether a tree has a commit. An import or a squashed update has no message that
//! would say so.

use std::rc::Rc;

use crate::{
    Hash,
    edits::{Git2Result, TreeFiles},
};

pub(super) struct Content {
    pub(super) files: Rc<TreeFiles>,
    /// The newest commit that the tree and upstream share.
    pub(super) base: Option<Hash>,
    pub(super) upstream: Hash,
}

impl Content {
    /// Whether the tree's changes since the base include most of upstream's `commit`.
    ///
    /// A line that the commit adds and that upstream has since replaced says nothing if the tree
    /// lacks it, because the tree may have the later commit too.
    pub(super) fn has(&self, commit: Hash) -> Git2Result<bool> {
        let (files, mut edits) = (&self.files, Vec::new());
        for edit in files.edits(commit)? {
            let path = files.locate(commit, &edit)?.unwrap_or(edit.new_path.clone());
            let base = self.base.map(|base| files.entry(base, &path)).transpose()?.flatten();
            edits.push((files.entry(files.tip, &path)?, base, edit));
        }
        if edits.iter().all(|(own, base, _)| own == base) {
            return Ok(false);
        }
        let (mut all, mut made, mut unmade) = (0, 0, 0);
        for (own, base, edit) in edits {
            let upstream = files.entry(self.upstream, &edit.new_path)?;
            // A backport may leave out a test or a document, but not the change to a source file.
            let is_untouched_source = edit.is_to_source() && own.is_some() && own == base;
            let [own, base, upstream] =
                [files.features(own)?, files.features(base)?, files.features(upstream)?];
            let changes = files.changes(&edit)?;
            let own_made = changes.iter().filter(|it| it.is_made_in(&own) && !it.is_made_in(&base));
            let own_unmade =
                changes.iter().filter(|it| !it.is_made_in(&own) && it.is_made_in(&upstream));
            let counts = [changes.len(), own_made.count(), own_unmade.count()];
            if is_untouched_source && counts[2] > 0 {
                return Ok(false);
            }
            (all, made, unmade) = (all + counts[0], made + counts[1], unmade + counts[2]);
        }
        Ok(made > 0 && 4 * made >= all && made >= 3 * unmade)
    }

    /// Whether nothing is left of `commit` to take: the tree lacks all the lines that it removes, and
    /// upstream has since replaced all that it adds.
    pub(super) fn is_superseded(&self, commit: Hash) -> Git2Result<bool> {
        let (files, mut removes) = (&self.files, false);
        for edit in files.edits(commit)? {
            let path = files.locate(commit, &edit)?.unwrap_or(edit.new_path.clone());
            let own = files.features(files.entry(files.tip, &path)?)?;
            let upstream = files.features(files.entry(self.upstream, &edit.new_path)?)?;
            for change in files.changes(&edit)? {
                if !change.is_made_in(&own) && (!change.is_added() || change.is_made_in(&upstream))
                {
                    return Ok(false);
                }
                removes |= !change.is_added();
            }
        }
        Ok(removes)
    }

    /// Whether the tree has every file that `commit` changes just as `other` has it.
    pub(super) fn agrees_with(&self, other: Hash, commit: Hash) -> Git2Result<bool> {
        let files = &self.files;
        for edit in files.edits(commit)? {
            if files.entry(files.tip, &edit.new_path)? != files.entry(other, &edit.new_path)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the tree's code is exactly as it was before its own commit `copy`, although upstream
    /// still has the change of `original`. The tree has then dropped the change without saying so.
    pub(super) fn has_undone(&self, copy: Hash, original: Hash) -> Git2Result<bool> {
        let (tip, upstream) = (self.files.tip, self.upstream);
        let [made, all] = self.count_made(copy, tip)?;
        if made > 0 || all == 0 {
            return Ok(false);
        }
        let [kept, all] = self.count_made(original, upstream)?;
        Ok(2 * kept > all)
    }

    /// How many of a commit's changes are made in the commit `at`, and how many it has.
    fn count_made(&self, commit: Hash, at: Hash) -> Git2Result<[usize; 2]> {
        let (files, mut counts) = (&self.files, [0, 0]);
        for edit in files.edits(commit)? {
            let there = files.features(files.entry(at, &edit.new_path)?)?;
            let changes = files.changes(&edit)?;
            counts[0] += changes.iter().filter(|it| it.is_made_in(&there)).count();
            counts[1] += changes.len();
        }
        Ok(counts)
    }
}
