//! FuzzActor's jobs: see what a kernel can be fuzzed with, and fuzz it with either engine.

mod builtin;
mod reach;
mod refine;
mod survey;
mod syzkaller;

use std::collections::BTreeSet;

use abaci_events::job::{FuzzJob, Setting, SyzkallerRan};
use abaci_rules::fuzz::Fuzz;
use abaci_runtime::Result;

use crate::common::{
    job::Job,
    runner::{ActorJobs, Effect, effect},
};

impl ActorJobs for Fuzz {
    type Job = FuzzJob;

    /// One for each engine.
    const DEFAULT_SLOTS: usize = 2;

    fn prepare(&self, work: FuzzJob) -> Effect {
        match work {
            FuzzJob::Survey(work) => effect(move |job| survey::survey(job, &work)),
            FuzzJob::Refine(work) => effect(move |job| refine::refine(job, &work)),
            FuzzJob::FuzzSlice(work) => effect(move |job| builtin::slice(job, &work)),
            FuzzJob::SyzkallerSlice(work) => {
                effect(move |job| syzkaller::slice(job, &work).map(SyzkallerRan))
            }
        }
    }
}

/// The blocks that earlier slices reached.
fn reached(job: &Job, setting: Option<&Setting>) -> Result<BTreeSet<u32>> {
    let reached = setting.and_then(|setting| setting.reached.as_ref());
    reached.map_or(Ok(BTreeSet::new()), |reached| job.read(reached, "the coverage"))
}
