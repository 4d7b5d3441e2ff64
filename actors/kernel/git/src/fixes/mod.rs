//! Finds the upstream commits that say they fix a given one, and says which a tree has.

mod index;
mod pair;
mod prints;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use abaci_process::Result;
use index::{Index, Row};
use pair::{Pair, Side};

use crate::{Hash, Store};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Fixes {
    /// The cause as upstream knows it: itself, or the commit that it is a backport of. By patch id,
    /// only a commit that some tag names is sure to be found.
    pub origin: Option<Hash>,
    /// Those of `chain` that the tip lacks.
    pub tagged: Vec<Hash>,
    /// The commits that fix or revert it, and theirs in turn, oldest first.
    pub chain: Vec<Tagged>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Tagged {
    pub commit: Hash,
    pub subject: String,
    /// Whether the tree has it or a backport of it, and has not reverted that.
    pub applied: bool,
    /// The commit that it fixes: an earlier one of its list, or else the tree's.
    pub fixes: Hash,
}

impl Store {
    pub fn fixes(&self, cause: Hash, tip: Hash, upstream: Hash) -> Result<Fixes> {
        let index = Index::open(self, &[upstream, tip, cause])?;
        let mut pair = Pair::of(self, &index, [tip, upstream])?;
        let Some(cause) = index.row(cause) else { return Ok(Fixes::default()) };
        let origin = pair.copy(Side::Upstream, cause)?;
        // Each fix, with what it fixes.
        let mut found = BTreeMap::<Row, Row>::new();
        let mut open = Vec::from_iter(origin.filter(|it| *it != cause).map(|it| (it, cause)));
        open.push((cause, cause));
        while let Some((row, known_as)) = open.pop() {
            let named = pair.names(row).into_iter().flat_map(|name| index.links_to(name));
            for link in named.chain(index.links_quoting(index.subject(row))) {
                let is_new = link.from != cause
                    && Some(link.from) != origin
                    && !found.contains_key(&link.from);
                if is_new
                    && !link.relation.is_copy()
                    && pair.is_in(Side::Upstream, link.from)
                    && pair.targets(link)?.contains(&row)
                {
                    found.insert(link.from, known_as);
                    open.insert(0, (link.from, link.from));
                }
            }
        }
        let describe = |(row, of)| tagged(pair.copy(Side::Tree, row)?.is_some(), &pair, row, of);
        let chain: Vec<Tagged> = found.into_iter().map(describe).collect::<Result<_>>()?;
        let tagged = chain.iter().filter(|it| !it.applied).map(|it| it.commit).collect();
        Ok(Fixes { origin: origin.map(|row| index.hash(row)), tagged, chain })
    }

    /// Upstream's fixes of what the tree has, and their own fixes, that the tree lacks; oldest first.
    pub fn missing_fixes(&self, tip: Hash, upstream: Hash) -> Result<Vec<Tagged>> {
        let index = Index::open(self, &[upstream, tip])?;
        let mut pair = Pair::of(self, &index, [tip, upstream])?;
        pair.print_tagged()?;
        let mut missing = BTreeMap::<Row, Row>::new();
        for link in index.links().filter(|link| !link.relation.is_copy()) {
            let fix = link.from;
            if !pair.is_in(Side::Upstream, fix)
                || missing.contains_key(&fix)
                || pair.copy(Side::Tree, fix)?.is_some()
                || !pair.stands(Side::Upstream, fix, fix)
            {
                continue;
            }
            for target in pair.targets(link)? {
                let fixed = if missing.contains_key(&target) {
                    Some(target)
                } else {
                    pair.copy(Side::Tree, target)?
                };
                if let Some(fixed) = fixed {
                    missing.entry(fix).or_insert(fixed);
                }
            }
        }
        missing.into_iter().map(|(row, of)| tagged(false, &pair, row, of)).collect()
    }

    /// Those of upstream's `commits` that the tree lacks in any form.
    pub(crate) fn lacking(&self, commits: &[Hash], tip: Hash, upstream: Hash) -> Result<Vec<Hash>> {
        let index = Index::open(self, &[&[upstream, tip], commits].concat())?;
        let (mut pair, mut lacking) = (Pair::of(self, &index, [tip, upstream])?, Vec::new());
        for (commit, row) in
            commits.iter().filter_map(|commit| Some((*commit, index.row(*commit)?)))
        {
            lacking.extend(pair.copy(Side::Tree, row)?.is_none().then_some(commit));
        }
        Ok(lacking)
    }
}

fn tagged(applied: bool, pair: &Pair<'_>, row: Row, of: Row) -> Result<Tagged> {
    Ok(Tagged {
        commit: pair.index.hash(row),
        subject: pair.subject(row)?,
        applied,
        fixes: pair.index.hash(of),
    })
}
