//! FixMatchActor's jobs: find the upstream commits that say they fix a cause, and review one.

use abaci_events::{
    TaggedFix,
    job::{FixReviewed, FixesSearched, SearchFixes, Work},
};
use abaci_rules::fixmatch::FixMatch;
use abaci_tree::{Fixes, Result, Tagged};

use crate::{
    convert,
    job::Job,
    review::review,
    runtime::{Effect, Role, Runtime, effect},
};

/// It keeps an outcome within one event.
const LONGEST_CHAIN: usize = 500;

pub(crate) type FixMatchActor = Runtime<FixMatch>;

impl Role for FixMatch {
    fn prepare(&self, work: Work) -> Option<Effect> {
        match work {
            Work::SearchFixes(work) => effect(move |job| search(job, &work)),
            Work::ReviewFix(work) => effect(move |job| review(job, &work).map(FixReviewed)),
            _ => None,
        }
    }
}

fn search(job: &Job, work: &SearchFixes) -> Result<FixesSearched> {
    let (_, tip) = job.fetch_pinned(&work.tip)?;
    let (store, upstream) = job.fetch_pinned(&work.upstream)?;
    let cause = work.cause.as_ref().map(convert::hash).transpose()?;
    let Fixes { mut origin, chain, .. } =
        cause.map(|it| store.fixes(it, tip, upstream)).transpose()?.unwrap_or_default();
    if let (None, Some(cause)) = (origin, cause) {
        origin = store.origin(cause, tip, upstream)?;
    }
    let link = |fix: &Tagged| {
        let follows =
            Some(fix.fixes).filter(|it| Some(*it) != cause).map(convert::commit_id).transpose()?;
        Ok(TaggedFix { commit: convert::tagged(fix)?, applied: fix.applied, follows })
    };
    let chain: Vec<TaggedFix> =
        chain.iter().take(LONGEST_CHAIN).map(link).collect::<Result<_>>()?;
    Ok(FixesSearched {
        origin: origin.map(convert::commit_id).transpose()?,
        merge_base: store.merge_base(tip, upstream)?.map(convert::commit_id).transpose()?,
        tagged: chain.iter().filter(|it| !it.applied).map(|it| it.commit.clone()).collect(),
        chain,
    })
}
