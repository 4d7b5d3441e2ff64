//! FixMatchActor's jobs: find the upstream commits that say they fix a cause, and review one.

mod review;

use abaci_events::{
    TaggedFix,
    job::{FixMatchJob, FixReviewed, FixesSearched, SearchFixes},
};
use abaci_git::{Comparison, Fixes, UpstreamFix};
use abaci_rules::fixmatch::FixMatch;
use abaci_runtime::Result;

use crate::{
    common::{
        convert,
        job::Job,
        runner::{ActorJobs, Effect, effect},
    },
    fixmatch::review::review,
};

/// This limit keeps the job's outcome small enough for one event.
const MAX_CHAIN_LEN: usize = 500;

impl ActorJobs for FixMatch {
    type Job = FixMatchJob;

    fn prepare(&self, work: FixMatchJob) -> Effect {
        match work {
            FixMatchJob::SearchFixes(work) => effect(move |job| search(job, &work)),
            FixMatchJob::ReviewFix(work) => effect(move |job| review(job, &work).map(FixReviewed)),
        }
    }
}

fn search(job: &Job, work: &SearchFixes) -> Result<FixesSearched> {
    let (_, tip) = job.fetch_history(&work.tip)?;
    let (store, upstream) = job.fetch_history(&work.upstream)?;
    let cause = work.cause.as_ref().map(convert::hash).transpose()?;
    let Fixes { mut origin, chain, .. } = cause
        .map(|it| store.fixes(it, Comparison::of(tip, upstream)))
        .transpose()?
        .unwrap_or_default();
    if let (None, Some(cause)) = (origin, cause) {
        origin = store.origin(cause, tip, upstream)?;
    }
    let link = |fix: &UpstreamFix| {
        let follows =
            Some(fix.fixes).filter(|it| Some(*it) != cause).map(convert::commit_id).transpose()?;
        Ok(TaggedFix { commit: convert::fix_commit(fix)?, applied: fix.applied, follows })
    };
    let chain: Vec<TaggedFix> =
        chain.iter().take(MAX_CHAIN_LEN).map(link).collect::<Result<_>>()?;
    Ok(FixesSearched {
        origin: origin.map(convert::commit_id).transpose()?,
        merge_base: store.merge_base(tip, upstream)?.map(convert::commit_id).transpose()?,
        tagged: chain.iter().filter(|it| !it.applied).map(|it| it.commit.clone()).collect(),
        chain,
    })
}
