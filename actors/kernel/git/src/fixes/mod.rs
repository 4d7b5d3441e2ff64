//! Finds the upstream commits whose `Fixes:` tag or revert names a given commit, and reports which
//! of them a tree has.

mod index;
mod matcher;
mod patch_ids;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use abaci_process::Result;
use index::{Index, Row};
use matcher::{Matcher, PatchIdCandidates, Side};

use crate::{Hash, Store};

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
    pub fn fixes(&self, cause: Hash, tip: Hash, upstream: Hash) -> Result<Fixes> {
        let index = Index::open(self, &[upstream, tip, cause])?;
        let mut matcher = Matcher::new(self, &index, [tip, upstream])?;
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
        let index = Index::open(self, &[upstream, tip, commit])?;
        let mut matcher = Matcher::new(self, &index, [tip, upstream])?;
        let Some(row) = index.row(commit) else { return Ok(None) };
        let origin = matcher.find_in_upstream(row, PatchIdCandidates::SameFiles)?;
        Ok(origin.map(|row| index.hash(row)))
    }

    /// The upstream fixes that the tree lacks, oldest first: fixes of commits that the tree has,
    /// and the fixes of those fixes.
    pub fn missing_fixes(&self, tip: Hash, upstream: Hash) -> Result<Vec<UpstreamFix>> {
        let index = Index::open(self, &[upstream, tip])?;
        let mut matcher = Matcher::new(self, &index, [tip, upstream])?;
        matcher.compute_tagged_patch_ids()?;
        let mut missing = BTreeMap::<Row, Row>::new();
        for link in index.links().filter(|link| !link.relation.is_copy()) {
            let fix = link.from;
            if !matcher.is_in(Side::Upstream, fix)
                || missing.contains_key(&fix)
                || matcher.find_in_tree(fix)?.is_some()
                || !matcher.is_in_effect(Side::Upstream, fix, fix)
            {
                continue;
            }
            for target in matcher.targets(link)? {
                let fixed = if missing.contains_key(&target) {
                    Some(target)
                } else {
                    matcher.find_in_tree(target)?
                };
                if let Some(fixed) = fixed {
                    missing.entry(fix).or_insert(fixed);
                }
            }
        }
        missing.into_iter().map(|(row, fixed)| upstream_fix(false, &matcher, row, fixed)).collect()
    }

    /// Filters upstream's `commits` to those that the tree has neither directly nor as a backport.
    pub(crate) fn missing_from_tree(
        &self,
        commits: &[Hash],
        tip: Hash,
        upstream: Hash,
    ) -> Result<Vec<Hash>> {
        let index = Index::open(self, &[&[upstream, tip], commits].concat())?;
        let (mut matcher, mut missing) = (Matcher::new(self, &index, [tip, upstream])?, Vec::new());
        for (commit, row) in
            commits.iter().filter_map(|commit| Some((*commit, index.row(*commit)?)))
        {
            missing.extend(matcher.find_in_tree(row)?.is_none().then_some(commit));
        }
        Ok(missing)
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
