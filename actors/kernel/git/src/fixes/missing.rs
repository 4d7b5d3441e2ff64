//! Lists the upstream commits that a tree should consider taking, each with its reasons.

use std::collections::BTreeMap;

use abaci_process::Result;

use super::{
    Comparison,
    index::Row,
    matcher::{Matcher, Side},
    wording::Wording,
};
use crate::{
    Hash, Store,
    backport::{Applies, Picker},
    edits::{Edit, Git2Result},
    message::Relation,
};

/// A commit that is listed only for its wording needs this many points.
const LIKELY_FIX: i32 = 2;
/// An import is checked for the fixes among this many commits before its base.
const CHECKED_BEFORE_BASE: Row = 20_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Its `Fixes:` tag names this commit, which is the tree's or is listed.
    Fixes(Hash),
    Reverts(Hash),
    CcStable,
    Cve(Vec<String>),
    /// It has no usable tag. These words of its message make it sound like a fix.
    Wording(Vec<String>),
}

#[derive(Debug)]
pub struct MissingFix {
    pub commit: Hash,
    pub subject: String,
    pub reasons: Vec<Reason>,
    /// The higher this is, the more the tree needs the commit.
    pub score: i32,
    /// The files that it changes, under their names in the tree.
    pub files: Vec<String>,
    /// The tree's commit that reverted it.
    pub reverted_by: Option<Hash>,
    pub applies: Applies,
}

pub struct MissingFixes {
    /// The upstream commit that the tree is taken to start from, if their histories do not show it.
    pub base: Option<Hash>,
    /// The fixes in upstream's order.
    pub fixes: Vec<MissingFix>,
}

impl Reason {
    fn points(&self) -> i32 {
        match self {
            Self::Cve(_) => 12,
            Self::Fixes(_) | Self::Reverts(_) => 8,
            Self::CcStable => 6,
            Self::Wording(_) => 0,
        }
    }
}

impl Store {
    /// Lists what the tree lacks. `is_wanted` sees each fix before it is tried on the tree, which is
    /// the slow part. `declined` commits are never named as prerequisites.
    pub fn missing_fixes(
        &self,
        comparison: Comparison,
        declined: &[Hash],
        mut is_wanted: impl FnMut(&MissingFix) -> bool,
    ) -> Result<MissingFixes> {
        let mut matcher = Matcher::open(self, comparison, &[])?;
        matcher.require_shared_history()?;
        matcher.compute_tagged_patch_ids()?;
        let [major, minor, _] = self.kernel_version(comparison.tip)?;
        let mut listing =
            Listing { matcher, series: [major, minor], listed: BTreeMap::new(), newest_taken: 0 };
        for row in listing.rows_to_consider() {
            self.cancel.check()?;
            listing.consider(row)?;
        }
        let Listing { mut matcher, listed, newest_taken, .. } = listing;
        let mut fixes = Vec::new();
        for (row, mut fix) in listed {
            // The tree's maintainers have probably seen a commit that is older than one they took.
            fix.score -= i32::from(row < newest_taken);
            let is_guess = matches!(fix.reasons[..], [Reason::Wording(_)]);
            if (!is_guess || fix.score >= LIKELY_FIX) && is_wanted(&fix) {
                fix.applies = Picker::new(&mut matcher, declined).try_pick(fix.commit)?;
                fixes.extend((fix.applies != Applies::Already).then_some(fix));
            }
        }
        Ok(MissingFixes { base: matcher.graft, fixes })
    }
}

struct Listing<'a> {
    matcher: Matcher<'a>,
    /// The tree's series. It is 0.0 if the tree is not Linux.
    series: [u32; 2],
    listed: BTreeMap<Row, MissingFix>,
    /// The newest of upstream's own commits that the tree has taken.
    newest_taken: Row,
}

impl Listing<'_> {
    /// Upstream's own commits, and the shared ones that the tree may have lost.
    fn rows_to_consider(&self) -> Vec<Row> {
        let (matcher, index) = (&self.matcher, &self.matcher.index);
        let reverts = index.links().filter(|it| {
            it.relation == Relation::Reverts && matcher.is_only_in(Side::Tree, it.from)
        });
        let reverted = reverts.flat_map(|it| matcher.targets(it).unwrap_or_default());
        let base = matcher
            .graft
            .and_then(|it| index.row(it))
            .map(|it| it.saturating_sub(CHECKED_BEFORE_BASE));
        let imported =
            index.links().filter(|it| base.is_some_and(|base| it.from > base)).map(|it| it.from);
        let mut rows = Vec::from_iter(matcher.upstream_rows().chain(reverted).chain(imported));
        rows.retain(|row| matcher.is_in(Side::Upstream, *row) && index.has_one_parent(*row));
        rows.sort_unstable();
        rows.dedup();
        rows
    }

    fn consider(&mut self, row: Row) -> Result<()> {
        let (index, files, store) =
            (self.matcher.index.clone(), self.matcher.files.clone(), self.matcher.store);
        let commit = index.hash(row);
        let (mut reasons, mut names_absent_commit, mut names_squashed_commit) =
            (Vec::new(), false, false);
        for link in index.links_from(row).filter(|link| !link.relation.is_copy()) {
            for target in self.matcher.targets(link)? {
                let found = match self.listed.get(&target) {
                    Some(fix) if fix.reasons.iter().any(|it| it.points() > 0) => Some(target),
                    Some(fix) if fix.score > LIKELY_FIX => Some(target),
                    _ => self.matcher.find_in_tree(target)?,
                };
                let reason =
                    if link.relation == Relation::Fixes { Reason::Fixes } else { Reason::Reverts };
                reasons.extend(
                    found.map(|it| reason(index.hash(it))).filter(|it| !reasons.contains(it)),
                );
                names_absent_commit |= found.is_none();
                names_squashed_commit |= found.is_some_and(|it| {
                    !self.matcher.is_in(Side::Tree, it) && !self.listed.contains_key(&it)
                });
            }
        }
        let is_tagged = !reasons.is_empty();
        if !is_tagged && names_absent_commit {
            return Ok(());
        }
        let wording =
            Wording::of(store.check_git2(files.repo.find_commit(commit))?.message_bytes());
        let is_for_this_series = |since: [u32; 2]| self.series == [0, 0] || since <= self.series;
        reasons.extend(
            wording
                .stable_since
                .filter(|it| is_tagged || is_for_this_series(*it))
                .map(|_| Reason::CcStable),
        );
        reasons.extend((!wording.cves.is_empty()).then_some(Reason::Cve(wording.cves)));
        // A tag that names no known commit still says that this is a fix.
        let has_dead_tag = !is_tagged && index.links_from(row).any(|it| !it.relation.is_copy());
        let mut score = wording.points + 3 * i32::from(has_dead_tag);
        let is_guess = reasons.is_empty();
        let is_ruled_out =
            wording.opts_out || wording.stable_since.is_some() || score + 1 < LIKELY_FIX;
        if is_guess && is_ruled_out || !self.matcher.is_in_effect(Side::Upstream, row, row) {
            return Ok(());
        } else if self.matcher.find_in_tree(row)?.is_some() {
            self.newest_taken = row;
            return Ok(());
        } else if names_squashed_commit
            && store.check_git2(self.matcher.content.is_superseded(commit))?
        {
            // One squashed update holds the cause, this fix, and a later change to the same lines.
            return Ok(());
        }

        let (edits, mut paths, mut has_code) =
            (store.check_git2(files.edits(commit))?, Vec::new(), false);
        for edit in &edits {
            let located = store.check_git2(files.locate(commit, edit))?;
            has_code |= located.is_some() && (!is_guess || edit.is_to_source());
            paths.push(located.unwrap_or(edit.new_path.clone()));
        }
        if !is_tagged && !has_code {
            return Ok(());
        }
        score += store.check_git2(self.points_for_diff(&edits, &paths))?;
        score += reasons.iter().map(Reason::points).sum::<i32>();
        reasons.extend(is_guess.then_some(Reason::Wording(wording.signs)));
        let reverted_by = self.matcher.revert_in_tree(row)?.map(|it| index.hash(it));
        let (subject, applies) = (self.matcher.subject(row)?, Applies::Cleanly);
        self.listed.insert(
            row,
            MissingFix { commit, subject, reasons, score, files: paths, reverted_by, applies },
        );
        Ok(())
    }

    /// Fixes are mostly small, and change code that the tree has.
    fn points_for_diff(&self, edits: &[Edit], paths: &[String]) -> Git2Result<i32> {
        let (files, mut size, mut removed, mut absent) = (&self.matcher.files, 0, 0, 0);
        for (edit, path) in edits.iter().zip(paths).filter(|it| it.0.is_to_source()) {
            let own = files.features(files.entry(files.tip, path)?)?;
            for change in files.changes(edit)? {
                size += 1;
                removed += usize::from(!change.is_added());
                absent += usize::from(!change.is_added() && change.is_made_in(&own));
            }
        }
        // A changed line changes about two features.
        let for_size = match size {
            0..=40 => 1,
            41..=150 => 0,
            151..=400 => -1,
            _ => -3,
        };
        Ok(for_size - 2 * i32::from(3 * absent > 2 * removed))
    }
}
