//! FixMatchActor's job: find the upstream commits whose `Fixes:` tag names a cause.

use abaci_events::job::{FixesSearched, SearchFixes, Work};
use abaci_rules::fixmatch::FixMatch;
use abaci_tree::{Fixes, Result};

use crate::{
    convert,
    job::Job,
    runtime::{Effect, Role, Runtime, effect},
};

pub(crate) type FixMatchActor = Runtime<FixMatch>;

impl Role for FixMatch {
    fn prepare(&self, work: Work) -> Option<Effect> {
        let Work::SearchFixes(work) = work else { return None };
        effect(move |job| search(job, &work))
    }
}

fn search(job: &Job, work: &SearchFixes) -> Result<FixesSearched> {
    let (_, tip) = job.fetch_pinned(&work.tip)?;
    let (store, upstream) = job.fetch_pinned(&work.upstream)?;
    let Fixes { origin, tagged } = match &work.cause {
        Some(cause) => store.fixes(convert::hash(cause)?, tip, upstream)?,
        None => Fixes::default(),
    };
    Ok(FixesSearched {
        origin: origin.map(convert::commit_id).transpose()?,
        merge_base: store.merge_base(tip, upstream)?.map(convert::commit_id).transpose()?,
        tagged: tagged
            .into_iter()
            .map(|fix| convert::commit(&store, fix))
            .collect::<Result<_>>()?,
    })
}
