//! Finds the upstream commits whose `Fixes:` tag or revert names a given commit, and reports which
//! of them a tree has.

mod base;
mod content;
mod index;
mod matcher;
mod missing;
mod patch_ids;
mod table;
#[cfg(test)]
mod tests;
mod touches;
mod wording;

use std::collections::BTreeMap;

use abaci_process::Result;
use index::Row;
pub(crate) use matcher::Matcher;
use matcher::{PatchIdCandidates, Side};
pub use missing::{MissingFix, MissingFixes, Reason};

use crate::{Hash, Store};

/// A tree and its upstream.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub tip: Hash,
    pub upstream: Hash,
    /// An upstream commit that the tree holds, although it is not an ancestor. If this is `None` and
    /// the two share no commit, it is found from the content.
    pub base: Option<Hash>,
}

impl Comparison {
    pub fn of(tip: Hash, upstream: Hash) -> Self {
        Self { tip, upstream, base: None }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Fixes {
    /// The upstream commit that is the cause itself, or that the cause is a backport of. A match by
    /// patch id alone is certain to be found only if a `Fixes:` tag or a revert names that commit.
    /// [`Store::origin`] also finds the others.
    pub origin: Option<Hash>,
    /// The commits that fix or revert the cause, and the fixes of those fixes, oldest first.
    pub chain: Vec<UpstreamFix>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct UpstreamFix {
    pub commit: Hash,
    pub subject: String,
    /// Whether the tree has this fix or a backport of it, and has not reverted it.
    pub applied: bool,
    /// The commit that this one fixes: an earlier fix in the same list, or else a commit of the
    /// tree.
    pub fixes: Hash,
}

impl Store {
    pub fn fixes(&self, cause: Hash, comparison: Comparison) -> Result<Fixes> {
        let mut matcher = Matcher::open(self, comparison, &[cause])?;
        let index = matcher.index.clone();
        let Some(cause) = index.row(cause) else { return Ok(Fixes::default()) };
        let origin = matcher.find_in_upstream(cause, PatchIdCandidates::Tagged)?;
        // Maps each fix to the commit that it fixes.
        let mut found = BTreeMap::<Row, Row>::new();
        let mut pending = Vec::from_iter(origin.filter(|it| *it != cause).map(|it| (it, cause)));
        pending.push((cause, cause));
        while let Some((row, known_as)) = pending.pop() {
            let named = matcher.names(row).into_iter().flat_map(|name| index.links_to(name));
            for link in named.chain(index.links_quoting(index.subject(row))) {
                let is_new = link.from != cause
                    && Some(link.from) != origin
                    && !found.contains_key(&link.from);
                if is_new
                    && !link.relation.is_copy()
                    && matcher.is_in(Side::Upstream, link.from)
                    && matcher.targets(link)?.contains(&row)
                {
                    found.insert(link.from, known_as);
                    pending.insert(0, (link.from, link.from));
                }
            }
        }
        let describe =
            |(row, fixed)| upstream_fix(matcher.find_in_tree(row)?.is_some(), &matcher, row, fixed);
        let chain: Vec<UpstreamFix> = found.into_iter().map(describe).collect::<Result<_>>()?;
        Ok(Fixes { origin: origin.map(|row| index.hash(row)), chain })
    }

    /// The upstream commit that is `commit` itself, or that `commit` is a backport of.
    pub fn origin(&self, commit: Hash, tip: Hash, upstream: Hash) -> Result<Option<Hash>> {
        let mut matcher = Matcher::open(self, Comparison::of(tip, upstream), &[commit])?;
        let index = matcher.index.clone();
        let Some(row) = index.row(commit) else { return Ok(None) };
        let origin = matcher.find_in_upstream(row, PatchIdCandidates::SameFiles)?;
        Ok(origin.map(|row| index.hash(row)))
    }
}

fn upstream_fix(applied: bool, matcher: &Matcher<'_>, row: Row, fixed: Row) -> Result<UpstreamFix> {
    Ok(UpstreamFix {
        commit: matcher.index.hash(row),
        subject: matcher.subject(row)?,
        applied,
        fixes: matcher.index.hash(fixed),
    })
}
