//! FuzzActor's jobs: see what a kernel can be fuzzed with, and fuzz it with either engine.

mod builtin;
mod reach;
mod refine;
mod survey;
mod syzkaller;

use std::collections::BTreeSet;

use abaci_events::{
    Stage,
    job::{Setting, SyzkallerRan, Work},
};
use abaci_rules::fuzz::Fuzz;
use abaci_tree::Result;

use crate::{
    job::Job,
    runtime::{Effect, Role, Runtime, effect},
};

pub(crate) type FuzzActor = Runtime<Fuzz>;

impl Role for Fuzz {
    fn prepare(&self, work: Work) -> Option<Effect> {
        match work {
            Work::Survey(work) => effect(move |job| survey::survey(job, &work)),
            Work::Refine(work) => effect(move |job| refine::refine(job, &work)),
            Work::FuzzSlice(work) => effect(move |job| builtin::slice(job, &work)),
            Work::SyzkallerSlice(work) => {
                effect(move |job| syzkaller::slice(job, &work).map(SyzkallerRan))
            }
            _ => None,
        }
    }

    /// One for each engine.
    fn slots(_: Stage) -> usize {
        2
    }
}

/// The blocks that earlier slices reached.
fn reached(job: &Job, setting: Option<&Setting>) -> Result<BTreeSet<u32>> {
    let reached = setting.and_then(|setting| setting.reached.as_ref());
    reached.map_or(Ok(BTreeSet::new()), |reached| job.read(reached, "the coverage"))
}
