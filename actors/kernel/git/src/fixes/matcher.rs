//! Matches a tree's commits with upstream's, and resolves the commit that a `Fixes:` tag or a
//! revert names. Two commits are the same change if they share a hash or a backport marker, or else
//! match by subject, or else have the same patch id. A commit that matches none may still be in the
//! tree by its content.

use std::{collections::BTreeSet, rc::Rc};

use abaci_messages::message;
use abaci_process::{Error, Result};
use rustc_hash::FxHashMap;

use super::{
    Comparison,
    content::Content,
    index::{HashPrefix, Index, Link, Row},
    patch_ids::PatchIds,
    touches::Touches,
};
use crate::{
    Hash, Store,
    edits::TreeFiles,
    history::hashes,
    message::{self, Relation},
};

/// A hash with at least this many digits is trusted, whatever subject the tag quotes.
const SURE_DIGITS: u32 = 10;
/// A hash with fewer digits than this is trusted only if the quoted subject matches or is absent.
const LIKELY_DIGITS: u32 = 7;
/// The limits of [`PatchIdCandidates::SameFiles`]: how many commits, found by how many files.
const MAX_SAME_FILE_COMMITS: usize = 5000;
const MAX_SEARCHED_FILES: usize = 8;

/// Which upstream commits to compare by patch id. Diffing all of upstream would be too slow.
#[derive(Clone, Copy)]
pub(super) enum PatchIdCandidates {
    /// Fixes and reverts, and the commits that they name. This is enough to find a commit's fixes.
    Tagged,
    /// Commits that change the same files as the commit to match.
    SameFiles,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Tree,
    Upstream,
}

pub(crate) struct Matcher<'a> {
    pub(super) index: Rc<Index>,
    pub(crate) store: &'a Store,
    pub(crate) files: Rc<TreeFiles>,
    /// The upstream commit that the tree is treated as descending from, although it does not.
    pub(super) graft: Option<Hash>,
    /// For each [`Side`], and each row of the index, whether that side has the commit.
    members: [Vec<bool>; 2],
    /// The tips of the tree and of upstream.
    tips: [Hash; 2],
    /// The non-merge commits that only the tree has and that have no backport marker. Only these
    /// need patch ids.
    unmarked: Vec<Row>,
    has_unmarked_patch_ids: bool,
    patch_ids: Option<PatchIds>,
    pub(super) content: Content,
    touches: Option<Touches>,
    /// The answers of [`Self::find_in_tree`].
    found: FxHashMap<Row, Option<Row>>,
}

impl<'a> Matcher<'a> {
    /// `more` are further commits that will be asked about.
    pub(crate) fn open(store: &'a Store, comparison: Comparison, more: &[Hash]) -> Result<Self> {
        let Comparison { tip, upstream, base: graft } = comparison;
        let index = Index::open(store, &[&[upstream, tip], graft.as_slice(), more].concat())?;
        let ancestors = |tip: Hash| {
            index.row(tip).map(|row| index.ancestors(row)).ok_or_else(|| {
                store.git_failed(message!(git_commit_not_listed, commit = tip.to_string()))
            })
        };
        let mut members = [ancestors(tip)?, ancestors(upstream)?];
        if let Some(graft) = graft {
            members[0].iter_mut().zip(ancestors(graft)?).for_each(|(has, also)| *has |= also);
        }
        let sides = || members[0].iter().zip(&members[1]).enumerate();
        let base = sides().rfind(|(_, (tree, upstream))| **tree && **upstream);
        if base.is_none()
            && graft.is_none()
            && let base @ Some(_) = store.guess_base(tip, upstream, &index.directory)?
        {
            drop(index);
            return Self::open(store, Comparison { base, ..comparison }, more);
        }
        let own = sides().filter(|(_, (tree, upstream))| **tree && !**upstream);
        let is_unmarked = |row: &Row| {
            index.has_one_parent(*row)
                && index.links_from(*row).all(|it| it.relation != Relation::Backports)
        };
        let unmarked = own.map(|it| it.0 as Row).filter(is_unmarked).collect();
        let files = Rc::new(TreeFiles::new(store.objects()?, tip));
        Ok(Self {
            content: Content {
                files: files.clone(),
                base: base.map(|it| index.hash(it.0 as Row)),
                upstream,
            },
            index: Rc::new(index),
            store,
            files,
            graft,
            members,
            tips: [tip, upstream],
            unmarked,
            has_unmarked_patch_ids: false,
            patch_ids: None,
            touches: None,
            found: FxHashMap::default(),
        })
    }

    /// Without a shared commit, no list of what the tree lacks could be trusted.
    pub(super) fn require_shared_history(&self) -> Result<()> {
        match self.members[0]
            .iter()
            .zip(&self.members[1])
            .any(|(tree, upstream)| *tree && *upstream)
        {
            true => Ok(()),
            false => Err(Error::new(message!(git_no_base), message!(git_no_base_cure))),
        }
    }

    /// The commits that only upstream has, oldest first, without merges.
    pub(super) fn upstream_rows(&self) -> impl Iterator<Item = Row> {
        let all = 0..self.index.len() as Row;
        all.filter(|row| self.is_only_in(Side::Upstream, *row) && self.index.has_one_parent(*row))
    }

    /// A key that sorts a commit after its ancestors.
    pub(crate) fn order(&self, commit: Hash) -> Option<Row> {
        self.index.row(commit)
    }

    /// Whether the tree has the commit in any form.
    pub(crate) fn tree_has(&mut self, commit: Hash) -> Result<bool> {
        self.index.row(commit).map_or(Ok(false), |row| Ok(self.find_in_tree(row)?.is_some()))
    }

    /// The commits before `commit` that only upstream has and that may change any of `paths`,
    /// newest first.
    pub(crate) fn earlier_changes(&mut self, commit: Hash, paths: &[&str]) -> Result<Vec<Hash>> {
        if self.touches.is_none() {
            self.touches = Some(Touches::of(self.store, &self.index, self.upstream_rows())?);
        }
        let (touches, own) = (self.touches.iter(), self.index.row(commit));
        let rows = touches.flat_map(|it| paths.iter().flat_map(|path| it.changing(path)));
        let rows = rows.filter(|row| Some(*row) < own && self.is_only_in(Side::Upstream, *row));
        Ok(BTreeSet::from_iter(rows).into_iter().rev().map(|row| self.index.hash(row)).collect())
    }

    pub(super) fn is_in(&self, side: Side, row: Row) -> bool {
        self.members[side as usize][row as usize]
    }

    pub(super) fn is_only_in(&self, side: Side, row: Row) -> bool {
        self.is_in(side, row) && self.is_in(Side::Tree, row) != self.is_in(Side::Upstream, row)
    }

    fn commit(&self, row: Row) -> Result<git2::Commit<'_>> {
        self.files
            .repo
            .find_commit(self.index.hash(row))
            .map_err(|error| self.store.damaged(error.message()))
    }

    pub(super) fn subject(&self, row: Row) -> Result<String> {
        Ok(String::from_utf8_lossy(self.commit(row)?.summary_bytes().unwrap_or_default())
            .into_owned())
    }

    fn normalized_subject(&self, row: Row) -> Result<Vec<u8>> {
        Ok(message::normalize_subject(message::subject(self.commit(row)?.message_bytes()))
            .collect())
    }

    /// The hashes that identify a commit: first its own, then those in its backport markers.
    pub(super) fn names(&self, row: Row) -> Vec<HashPrefix> {
        let marked = self.index.links_from(row).filter(|link| link.relation.is_copy());
        [HashPrefix::of(self.index.hash(row))]
            .into_iter()
            .chain(marked.map(|link| link.name))
            .collect()
    }

    /// The commits on either side that have this hash, or a backport marker that names it.
    fn commits_known_as(&self, name: HashPrefix) -> Vec<Row> {
        let marked =
            self.index.links_to(name).filter(|link| link.relation.is_copy()).map(|link| link.from);
        let all = self.index.with_prefix(name).into_iter().chain(marked);
        all.filter(|row| self.is_in(Side::Tree, *row) || self.is_in(Side::Upstream, *row)).collect()
    }

    /// The commits that a `Fixes:` tag or a revert refers to.
    pub(super) fn targets(&self, link: Link) -> Result<Vec<Row>> {
        let mut named = self.commits_known_as(link.name);
        named.retain(|row| *row != link.from);
        if link.name.digits < SURE_DIGITS {
            let agreeing = Vec::from_iter(
                named.iter().copied().filter(|row| self.index.subject(*row) == link.subject),
            );
            let is_trusted = (link.subject == 0 || link.name.digits >= LIKELY_DIGITS)
                && self.index.with_prefix(link.name).len() <= 1;
            named = if agreeing.is_empty() && is_trusted { named } else { agreeing };
        }
        if !named.is_empty() {
            return Ok(named);
        }
        // The hash was mistyped or its branch was rebased, so search by the quoted subject.
        let mut same_subject = self.index.with_subject(link.subject);
        same_subject.retain(|row| {
            *row != link.from
                && (self.is_in(Side::Upstream, *row) && *row < link.from
                    || self.is_only_in(Side::Tree, *row))
        });
        let Some(likeliest) =
            same_subject.into_iter().max_by_key(|row| (self.is_in(Side::Upstream, *row), *row))
        else {
            return Ok(Vec::new());
        };
        let (subject, fix) = (self.normalized_subject(likeliest)?, self.commit(link.from)?);
        let is_quoted =
            message::mentions(fix.message_bytes()).iter().any(|it| it.subject == subject);
        Ok(Vec::from_iter(is_quoted.then_some(likeliest)))
    }

    /// Whether the commit is still in effect on `side`. See [`Self::standing_revert`].
    pub(super) fn is_in_effect(&self, side: Side, row: Row, original: Row) -> bool {
        self.standing_revert(side, row, original).is_none()
    }

    /// The commit on `side` that reverts `row`, unless that revert was reverted too. A revert may
    /// name the commit itself, or the `original` that it is a backport of.
    fn standing_revert(&self, side: Side, row: Row, original: Row) -> Option<Row> {
        let (mut latest, mut is_in_effect) = (row, true);
        loop {
            let more =
                if latest == row && original != row { self.names(original) } else { Vec::new() };
            let by_hash = self
                .names(latest)
                .into_iter()
                .chain(more)
                .flat_map(|name| self.index.links_to(name));
            let by_subject = self.index.links_quoting(self.index.subject(latest));
            let reverts = by_hash.chain(by_subject.filter(|it| it.name.digits == 0)).filter(|it| {
                // An import is newer than its base, but may come before it in the index.
                let is_later = it.from > latest
                    || self.is_only_in(Side::Tree, it.from) && self.is_in(Side::Upstream, latest);
                it.relation == Relation::Reverts && is_later && self.is_in(side, it.from)
            });
            let Some(revert) = reverts.map(|it| it.from).min() else {
                return (!is_in_effect).then_some(latest);
            };
            (latest, is_in_effect) = (revert, !is_in_effect);
        }
    }

    /// The tree's commit that reverted upstream's `row`, or a backport of it.
    pub(super) fn revert_in_tree(&self, row: Row) -> Result<Option<Row>> {
        let mut copies =
            Vec::from_iter(self.names(row).into_iter().flat_map(|it| self.commits_known_as(it)));
        for other in self.index.with_subject(self.index.subject(row)) {
            let is_copy = self.is_only_in(Side::Tree, other) && self.is_adapted(other, row)?;
            copies.extend(is_copy.then_some(other));
        }
        let same_patch = self.patch_ids.iter().flat_map(|it| it.with_same_id(row));
        let copies = copies.into_iter().chain(same_patch).filter(|it| self.is_in(Side::Tree, *it));
        Ok(copies.chain([row]).find_map(|copy| self.standing_revert(Side::Tree, copy, row)))
    }

    /// The tree's commit that is `row` itself or the same change. A reverted one does not count. If
    /// the tree has the change only by its content, the answer is `row`.
    pub(super) fn find_in_tree(&mut self, row: Row) -> Result<Option<Row>> {
        if let Some(known) = self.found.get(&row) {
            return Ok(*known);
        }
        let mut found = self.find_by_message(Side::Tree, row)?;
        if found.is_none() && !self.unmarked.is_empty() {
            if !self.has_unmarked_patch_ids {
                self.compute_patch_ids(self.unmarked.clone())?;
                self.has_unmarked_patch_ids = true;
            }
            found = self.find_by_patch_id(Side::Tree, row)?;
        }
        let commit = self.index.hash(row);
        let may_hide_changes = self.graft.is_some() || !self.unmarked.is_empty();
        found = match found {
            _ if !may_hide_changes || !self.index.has_one_parent(row) => found,
            // A shared commit is in doubt only if an import differs from its base in those files.
            Some(copy)
                if self.is_in(Side::Upstream, copy)
                    && self.store.check_git2(
                        self.graft.map_or(Ok(true), |it| self.content.agrees_with(it, commit)),
                    )? =>
            {
                found
            }
            Some(copy) => {
                let is_undone = self.content.has_undone(self.index.hash(copy), commit);
                (!self.store.check_git2(is_undone)?).then_some(copy)
            }
            None => self.store.check_git2(self.content.has(commit))?.then_some(row),
        };
        self.found.insert(row, found);
        Ok(found)
    }

    /// The upstream commit that is `row` itself or the same change, even if it was later reverted.
    pub(super) fn find_in_upstream(
        &mut self,
        row: Row,
        candidates: PatchIdCandidates,
    ) -> Result<Option<Row>> {
        if let Some(found) = self.find_by_message(Side::Upstream, row)? {
            return Ok(Some(found));
        }
        match candidates {
            PatchIdCandidates::Tagged => self.compute_tagged_patch_ids()?,
            PatchIdCandidates::SameFiles => {
                self.compute_patch_ids(self.upstream_changes_to_files_of(row)?)?;
            }
        }
        self.find_by_patch_id(Side::Upstream, row)
    }

    /// Finds the same change as `row` on `side` by its hash, a backport marker or its subject.
    fn find_by_message(&self, side: Side, row: Row) -> Result<Option<Row>> {
        let marked = self.names(row).into_iter().flat_map(|name| self.commits_known_as(name));
        if let Some(copy) = [row].into_iter().chain(marked).find(|it| self.has(side, *it, row)) {
            return Ok(Some(copy));
        }
        for other in self.index.with_subject(self.index.subject(row)) {
            let (own, original) = if side == Side::Tree { (other, row) } else { (row, other) };
            if self.may_be_copy(side, other, row) && self.is_adapted(own, original)? {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }

    /// Finds the same change as `row` on `side`, among the commits whose patch ids are computed.
    fn find_by_patch_id(&mut self, side: Side, row: Row) -> Result<Option<Row>> {
        let same = self.compute_patch_ids(vec![row])?.with_same_id(row);
        Ok(same.into_iter().find(|it| self.may_be_copy(side, *it, row)))
    }

    /// Whether `side` has `copy`, which is the same change as `row`. Reverts count only in the tree.
    fn has(&self, side: Side, copy: Row, row: Row) -> bool {
        self.is_in(side, copy) && (side == Side::Upstream || self.is_in_effect(side, copy, row))
    }

    /// Whether `candidate` may be matched with `row` by subject or patch id. It may not if the
    /// tree's commit has a backport marker that names some other upstream commit.
    fn may_be_copy(&self, side: Side, candidate: Row, row: Row) -> bool {
        let own = if side == Side::Tree { candidate } else { row };
        let mut origins =
            self.names(own).into_iter().skip(1).flat_map(|name| self.commits_known_as(name));
        candidate != row
            && self.is_only_in(side, candidate)
            && self.has(side, candidate, row)
            && !origins.any(|it| self.is_in(Side::Upstream, it))
    }

    /// Whether `own` is a backport of `original` that may have been edited. The subjects must
    /// match, and so must the author and date. A changed file in common is accepted instead of
    /// those two, unless another upstream commit has the same subject, author and date as `own`.
    fn is_adapted(&self, own: Row, original: Row) -> Result<bool> {
        let author_and_date = |row| {
            self.commit(row)
                .map(|it| (it.author().email_bytes().to_owned(), it.author().when().seconds()))
        };
        if self.normalized_subject(own)? != self.normalized_subject(original)? {
            return Ok(false);
        }
        let others = self.index.with_subject(self.index.subject(own)).into_iter();
        for other in [original]
            .into_iter()
            .chain(others.filter(|it| *it != own && self.is_in(Side::Upstream, *it)))
        {
            if author_and_date(other)? == author_and_date(own)? {
                return Ok(other == original);
            }
        }
        let edits = |row| self.store.check_git2(self.files.edits(self.index.hash(row)));
        let own = edits(own)?;
        Ok(edits(original)?.iter().any(|edit| own.iter().any(|it| it.new_path == edit.new_path)))
    }

    /// The newest upstream-only commits that change any of the first few files that `row` changes.
    fn upstream_changes_to_files_of(&self, row: Row) -> Result<Vec<Row>> {
        let files = self.store.changed_files(self.index.hash(row))?;
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let limit = format!("--max-count={MAX_SAME_FILE_COMMITS}");
        let range = format!("{}..{}", self.tips[0], self.tips[1]);
        let mut arguments =
            vec!["--literal-pathspecs", "rev-list", "--no-merges", &limit, &range, "--"];
        arguments.extend(files.lines().take(MAX_SEARCHED_FILES));
        Ok(hashes(&self.store.read(&arguments)?).filter_map(|it| self.index.row(it)).collect())
    }

    /// Computes those patch ids of `rows` that are not yet cached.
    fn compute_patch_ids(&mut self, rows: Vec<Row>) -> Result<&PatchIds> {
        let patch_ids = self.patch_ids.get_or_insert_with(|| PatchIds::read(&self.index));
        patch_ids.compute(self.store, &self.index, rows)?;
        Ok(patch_ids)
    }

    /// Computes, in one batch, the patch ids of the upstream-only fixes and reverts and of the
    /// commits that they name.
    pub(super) fn compute_tagged_patch_ids(&mut self) -> Result<()> {
        let tips = format!("{} {}", self.tips[0], self.tips[1]);
        if self.unmarked.is_empty() || PatchIds::are_computed_for(&self.index, &tips) {
            return Ok(());
        }
        let mut rows = Vec::new();
        for link in self
            .index
            .links()
            .filter(|it| !it.relation.is_copy() && self.is_only_in(Side::Upstream, it.from))
        {
            rows.extend(
                self.targets(link)?
                    .into_iter()
                    .chain([link.from])
                    .filter(|it| self.is_only_in(Side::Upstream, *it)),
            );
        }
        self.compute_patch_ids(rows)?;
        PatchIds::mark_computed_for(&self.index, &tips)
    }
}
