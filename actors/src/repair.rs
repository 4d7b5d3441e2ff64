//! RepairActor's jobs: write a patch, and run the reproducer on the patched kernel.

use abaci_events::{
    PatchKind,
    job::{MakePatch, PatchMade, Verified, Work},
};
use abaci_rules::repair::Repair;
use abaci_tree::{Change, Needs, Refusal, Result};

use crate::{
    convert,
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
    let made = match work.kind {
        PatchKind::Revert => {
            store.mail(Change::Revert(of, &work.title), onto)?.map(|mail| (mail, Vec::new()))
        }
        PatchKind::Backport => {
            let hashes =
                |commits: &[_]| commits.iter().map(convert::hash).collect::<Result<Vec<_>>>();
            let (known, shunned) = (&hashes(&work.needs.known)?, &hashes(&work.needs.shunned)?);
            // A prerequisite need not be behind the fix.
            work.needs.known.iter().try_for_each(|it| job.fetch(&work.repo, it).map(drop))?;
            let output = work.needs.failed_build.as_ref().map(|it| job.get(it)).transpose()?;
            let output = output.as_deref().map(String::from_utf8_lossy);
            let needs = Needs { known, failed_build: output.as_deref(), shunned };
            store.backport(of, onto, &needs)?.map(|series| (series.mail, series.prerequisites))
        }
    };
    Ok(match made {
        Ok((mail, before)) => {
            let prerequisites =
                before.into_iter().map(|it| convert::commit(&store, it)).collect::<Result<_>>()?;
            PatchMade::Mail { mail: job.put(mail)?, prerequisites }
        }
        Err(Refusal(reason)) => PatchMade::DoesNotApply { reason },
    })
}
