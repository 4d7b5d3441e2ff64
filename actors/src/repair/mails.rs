//! Patches that git makes of a commit, and what any patch does to the tree.

use abaci_events::{
    FunctionName, PatchKind,
    job::{Changes, MakePatch, PatchMade, PatchRead, ReadPatch, Reading},
};
use abaci_git::{Change, Needs, Refusal};
use abaci_runtime::Result;

use crate::common::{convert, job::Job};

pub(super) fn pick(job: &Job, work: &MakePatch) -> Result<PatchMade> {
    let (_, onto) = job.fetch_pinned(&work.onto)?;
    let (store, of) = job.fetch(&work.repo, &work.of)?;
    let made = match work.kind {
        PatchKind::Revert => {
            store.mail(Change::Revert(of, &work.title), onto)?.map(|mail| (mail, Vec::new()))
        }
        _ => {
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

pub(super) fn read(job: &Job, work: &ReadPatch) -> Result<PatchRead> {
    let (store, onto) = job.fetch_pinned(&work.onto)?;
    let (made, mail) = match store.am(&job.get(&work.text)?, &work.name, onto)? {
        Ok(applied) => applied,
        Err(Refusal(reason)) => return Ok(PatchRead::DoesNotApply { reason }),
    };
    let found = abaci_csource::changes(&store, onto, made, &work.frames)?;
    let changes = Changes {
        files: found.files,
        functions: found
            .functions
            .into_iter()
            .map(|(file, name)| FunctionName { name, file })
            .collect(),
        branches_removed: found.branches_removed,
        constants: found.constants.iter().map(u64::to_string).collect(),
    };
    let (commit, masking) = (convert::commit(&store, made)?, found.masking.map(str::to_owned));
    Ok(PatchRead::Applies(Reading { commit, mail: job.put(mail)?, masking, changes }))
}
