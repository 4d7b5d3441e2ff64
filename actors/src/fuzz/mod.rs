//! FuzzActor's jobs: find out how a kernel can be fuzzed, and fuzz it with either engine.

mod builtin;
mod changed_lines;
mod coverage;
mod paused;
mod refine;
mod survey;
mod syzkaller;

use std::collections::BTreeSet;

use abaci_events::job::{ChangeMeasured, FuzzJob, SliceSetup, SyzkallerRan};
use abaci_messages::message;
use abaci_rules::fuzz::Fuzz;
use abaci_runtime::Result;

use crate::common::{
    job::Job,
    runner::{ActorJobs, Effect, effect},
};

impl ActorJobs for Fuzz {
    type Job = FuzzJob;

    /// Each of the two engines gets a slot.
    const DEFAULT_SLOTS: usize = 2;

    fn prepare(&self, work: FuzzJob) -> Effect {
        match work {
            FuzzJob::Survey(work) => effect(move |job| survey::survey(job, &work)),
            FuzzJob::Refine(work) => effect(move |job| refine::refine(job, &work)),
            FuzzJob::FuzzSlice(work) => effect(move |job| builtin::slice(job, &work)),
            FuzzJob::MeasureChange(work) => {
                effect(move |job| changed_lines::measure(job, &work).map(ChangeMeasured))
            }
            FuzzJob::SyzkallerSlice(work) => {
                effect(move |job| syzkaller::slice(job, &work).map(SyzkallerRan))
            }
        }
    }
}

/// The basic blocks that earlier slices reached.
fn reached(job: &Job, setup: Option<&SliceSetup>) -> Result<BTreeSet<u32>> {
    let reached = setup.and_then(|setup| setup.reached.as_ref());
    reached
        .map_or(Ok(BTreeSet::new()), |reached| job.read(reached, message!(job_artifact_coverage)))
}
