//! RepairActor's jobs: write a patch, and run the reproducer on the patched kernel.

use abaci_events::{
    PatchKind,
    job::{MakePatch, PatchMade, Verified, Work},
};
use abaci_rules::repair::Repair;
use abaci_tree::{Change, Refusal, Result};

use crate::{
    job::Job,
    runtime::{Effect, Role, Runtime, effect},
    trial,
};

pub(crate) type RepairActor = Runtime<Repair>;

impl Role for Repair {
    fn prepare(&self, work: Work) -> Option<Effect> {
        match work {
            Work::MakePatch(work) => effect(move |job| patch(job, &work)),
            Work::Verify(work) => effect(move |job| trial::run(job, &work.0).map(Verified)),
            _ => None,
        }
    }
}

fn patch(job: &Job, work: &MakePatch) -> Result<PatchMade> {
    let (_, onto) = job.fetch_pinned(&work.onto)?;
    let (store, of) = job.fetch(&work.repo, &work.of)?;
    let change = match work.kind {
        PatchKind::Backport => Change::Backport(of),
        PatchKind::Revert => Change::Revert(of, &work.title),
    };
    Ok(match store.mail(change, onto)? {
        Ok(mail) => PatchMade::Mail { mail: job.put(mail)? },
        Err(Refusal(reason)) => PatchMade::DoesNotApply { reason },
    })
}
