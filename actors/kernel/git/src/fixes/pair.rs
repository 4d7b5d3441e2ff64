//! A tree beside its upstream: which commits are one change, and which commit a tag means.

use abaci_process::Result;
use git2::Repository;

use super::{
    index::{Index, Link, Name, Row},
    prints::Prints,
};
use crate::{
    Hash, Store,
    message::{self, Relation},
};

/// With so many digits a hash is believed whatever the subject says; with fewer than the second, it
/// is believed only if the subject agrees or is absent.
const SURE_DIGITS: u32 = 10;
const LIKELY_DIGITS: u32 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Tree,
    Upstream,
}

pub(super) struct Pair<'a> {
    pub(super) index: &'a Index,
    store: &'a Store,
    objects: Repository,
    /// By side, whether it has each commit.
    members: [Vec<bool>; 2],
    tips: String,
    /// The tree's own patches that bear no marker, which only a patch id can match.
    unmarked: Vec<Row>,
    prints: Option<Prints>,
}

impl<'a> Pair<'a> {
    pub(super) fn of(store: &'a Store, index: &'a Index, tips: [Hash; 2]) -> Result<Self> {
        let behind = |tip: Hash| {
            index
                .row(tip)
                .map(|row| index.behind(row))
                .ok_or_else(|| store.damaged(&format!("it does not list {tip}")))
        };
        let members = [behind(tips[0])?, behind(tips[1])?];
        let own = members[0]
            .iter()
            .zip(&members[1])
            .zip(0..)
            .filter(|((tree, upstream), _)| **tree && !**upstream);
        let is_unmarked = |row: &Row| {
            index.is_patch(*row)
                && index.links_from(*row).all(|it| it.relation != Relation::Backports)
        };
        let unmarked = own.map(|it| it.1).filter(is_unmarked).collect();
        let (objects, tips) = (store.objects()?, format!("{} {}", tips[0], tips[1]));
        Ok(Self { index, store, objects, members, tips, unmarked, prints: None })
    }

    pub(super) fn is_in(&self, side: Side, row: Row) -> bool {
        self.members[side as usize][row as usize]
    }

    fn is_only_in(&self, side: Side, row: Row) -> bool {
        self.is_in(side, row) && self.is_in(Side::Tree, row) != self.is_in(Side::Upstream, row)
    }

    fn commit(&self, row: Row) -> Result<git2::Commit<'_>> {
        self.objects
            .find_commit(self.index.hash(row))
            .map_err(|error| self.store.damaged(error.message()))
    }

    pub(super) fn subject(&self, row: Row) -> Result<String> {
        Ok(String::from_utf8_lossy(self.commit(row)?.summary_bytes().unwrap_or_default())
            .into_owned())
    }

    fn plain_subject(&self, row: Row) -> Result<Vec<u8>> {
        Ok(message::plain(message::subject(self.commit(row)?.message_bytes())).collect())
    }

    /// Its own hash, and those that its markers give.
    pub(super) fn names(&self, row: Row) -> Vec<Name> {
        let marked = self.index.links_from(row).filter(|link| link.relation.is_copy());
        [Name::of(self.index.hash(row))].into_iter().chain(marked.map(|link| link.name)).collect()
    }

    /// The commits of either side that have this name.
    fn bearers(&self, name: Name) -> Vec<Row> {
        let marked =
            self.index.links_to(name).filter(|link| link.relation.is_copy()).map(|link| link.from);
        let all = self.index.named(name).into_iter().chain(marked);
        all.filter(|row| self.is_in(Side::Tree, *row) || self.is_in(Side::Upstream, *row)).collect()
    }

    /// The commits that a tag or a revert is about.
    pub(super) fn targets(&self, link: Link) -> Result<Vec<Row>> {
        let mut named = self.bearers(link.name);
        named.retain(|row| *row != link.from);
        if link.name.digits < SURE_DIGITS {
            let agreeing = Vec::from_iter(
                named.iter().copied().filter(|row| self.index.subject(*row) == link.subject),
            );
            let is_believed = (link.subject == 0 || link.name.digits >= LIKELY_DIGITS)
                && self.index.named(link.name).len() <= 1;
            named = if agreeing.is_empty() && is_believed { named } else { agreeing };
        }
        if !named.is_empty() {
            return Ok(named);
        }
        // The hash was mistyped, or its branch was rebased.
        let mut alike = self.index.with_subject(link.subject);
        alike.retain(|row| {
            *row != link.from
                && (self.is_in(Side::Upstream, *row) && *row < link.from
                    || self.is_only_in(Side::Tree, *row))
        });
        let Some(likeliest) =
            alike.into_iter().max_by_key(|row| (self.is_in(Side::Upstream, *row), *row))
        else {
            return Ok(Vec::new());
        };
        let (subject, tagging) = (self.plain_subject(likeliest)?, self.commit(link.from)?);
        let is_quoted =
            message::mentions(tagging.message_bytes()).iter().any(|it| it.subject == subject);
        Ok(Vec::from_iter(is_quoted.then_some(likeliest)))
    }

    /// Whether the side has no later revert of the commit, or has reverted that in turn. A revert may
    /// name the `original` that the commit is a copy of.
    pub(super) fn stands(&self, side: Side, row: Row, original: Row) -> bool {
        let (mut latest, mut stands) = (row, true);
        loop {
            let more =
                if latest == row && original != row { self.names(original) } else { Vec::new() };
            let links = self
                .names(latest)
                .into_iter()
                .chain(more)
                .flat_map(|name| self.index.links_to(name));
            let reverts = links.filter(|it| {
                it.relation == Relation::Reverts && it.from > latest && self.is_in(side, it.from)
            });
            let Some(revert) = reverts.map(|it| it.from).min() else { return stands };
            (latest, stands) = (revert, !stands);
        }
    }

    /// The commit of `side` that is this one, or the same change by marker, subject or patch id.
    /// In the tree, one that was reverted does not count.
    pub(super) fn copy(&mut self, side: Side, row: Row) -> Result<Option<Row>> {
        let counts = |pair: &Self, it: Row| {
            pair.is_in(side, it) && (side == Side::Upstream || pair.stands(side, it, row))
        };
        if counts(self, row) {
            return Ok(Some(row));
        }
        let mut marked = self.names(row).into_iter().flat_map(|name| self.bearers(name));
        if let Some(copy) = marked.find(|it| counts(self, *it)) {
            return Ok(Some(copy));
        }
        // A marker that names some other commit of upstream outweighs any likeness.
        let may_be = |pair: &Self, it: Row| {
            let own = if side == Side::Tree { it } else { row };
            let mut origins =
                pair.names(own).into_iter().skip(1).flat_map(|name| pair.bearers(name));
            it != row
                && pair.is_only_in(side, it)
                && counts(pair, it)
                && !origins.any(|it| pair.is_in(Side::Upstream, it))
        };
        for other in self.index.with_subject(self.index.subject(row)) {
            let (own, original) = if side == Side::Tree { (other, row) } else { (row, other) };
            if may_be(self, other) && self.is_adapted(own, original)? {
                return Ok(Some(other));
            }
        }
        if side == Side::Upstream {
            self.print_tagged()?;
        } else if self.unmarked.is_empty() {
            return Ok(None);
        }
        let alike = self.print([row].into_iter())?.alike(row);
        Ok(alike.into_iter().find(|it| may_be(self, *it)))
    }

    /// A backport that was adapted keeps its subject, and its author and date. A file in common will
    /// do instead, unless upstream has another commit of that subject with the author and date.
    fn is_adapted(&self, own: Row, original: Row) -> Result<bool> {
        let stamp = |row| {
            self.commit(row)
                .map(|it| (it.author().email_bytes().to_owned(), it.author().when().seconds()))
        };
        if self.plain_subject(own)? != self.plain_subject(original)? {
            return Ok(false);
        }
        let others = self.index.with_subject(self.index.subject(own)).into_iter();
        for other in [original]
            .into_iter()
            .chain(others.filter(|it| *it != own && self.is_in(Side::Upstream, *it)))
        {
            if stamp(other)? == stamp(own)? {
                return Ok(other == original);
            }
        }
        let paths = |row| self.store.changed_files(self.index.hash(row));
        let own = paths(own)?;
        Ok(paths(original)?.lines().any(|path| own.lines().any(|it| it == path)))
    }

    /// Makes the patch ids of `rows`, and at first of the tree's unmarked commits.
    fn print(&mut self, rows: impl Iterator<Item = Row>) -> Result<&Prints> {
        let unmarked = if self.prints.is_none() { &self.unmarked[..] } else { &[] };
        let prints = self.prints.get_or_insert_with(|| Prints::read(self.index));
        prints.make(self.store, self.index, rows.chain(unmarked.iter().copied()))?;
        Ok(prints)
    }

    /// Of the fixes that only upstream has, and of what they name, in one go.
    pub(super) fn print_tagged(&mut self) -> Result<()> {
        if self.unmarked.is_empty() || Prints::are_made_for(self.index, &self.tips) {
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
        self.print(rows.into_iter())?;
        Prints::note_made_for(self.index, &self.tips)
    }
}
