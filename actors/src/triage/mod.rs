//! TriageActor's jobs: parse a report, compare it with another, locate it in the source, and
//! reproduce its crash.

mod judge;
mod locate;
mod replay;
mod reproduce;

use abaci_csource::Source;
use abaci_events::{
    Artifact, Location, OwnCode, Provenance,
    job::{
        CrossChecked, FindFix, FixInTree, Judge, Judged, Locate, Located, Provoked, Rechecked,
        ReportRead, Retested, Trace, Traced, TriageJob,
    },
};
use abaci_report::{Report, Symbols};
use abaci_rules::triage::Triage;
use abaci_runtime::Result;

use crate::{
    common::{
        convert,
        job::Job,
        runner::{ActorJobs, Effect, effect},
        trial,
    },
    triage::reproduce::reproduce,
};
pub use judge::UndecidedPair;
pub use locate::locate;

impl ActorJobs for Triage {
    type Job = TriageJob;

    fn prepare(&self, work: TriageJob) -> Effect {
        match work {
            TriageJob::ReadReport(work) => effect(move |job| {
                Ok(ReportRead { report: read(job, &work.log)?.map(convert::report) })
            }),
            TriageJob::Judge(work) => effect(move |job| judge(job, &work)),
            TriageJob::FindFix(work) => effect(move |job| find_fix(job, &work)),
            TriageJob::Locate(work) => effect(move |job| locate_in_tip(job, &work).map(Located)),
            TriageJob::Trace(work) => effect(move |job| trace(job, &work).map(Traced)),
            TriageJob::Reproduce(work) => effect(move |job| reproduce(job, &work)),
            TriageJob::TryOnBase(work) => effect(move |job| replay::try_on_base(job, &work)),
            TriageJob::Retest(work) => effect(move |job| reproduce(job, &work.0).map(Retested)),
            TriageJob::Provoke(work) => effect(move |job| trial::provoke(job, &work).map(Provoked)),
            TriageJob::CrossCheck(work) => {
                effect(move |job| trial::run(job, &work.0).map(CrossChecked))
            }
            TriageJob::Recheck(work) => effect(move |job| trial::run(job, &work.0).map(Rechecked)),
        }
    }
}

fn read(job: &Job, log: &Artifact) -> Result<Option<Report>> {
    Ok(abaci_report::parse(&job.get(log)?))
}

fn judge(job: &mut Job, work: &Judge) -> Result<Judged> {
    let (host, cancel) = (job.host.clone(), job.cancel.clone());
    let Some(model) = &host.model else { return Ok(Judged { judgement: None }) };
    let [first, second] =
        [read(job, &work.logs[0])?, read(job, &work.logs[1])?].map(Option::unwrap_or_default);
    let tip = work.tip.as_ref().map(|tip| job.fetch_pinned(tip)).transpose()?;
    let source = tip
        .as_ref()
        .map(|(store, tip)| Source::of_commit(store, *tip, convert::arch(work.arch)))
        .transpose()?;
    let pair = UndecidedPair { reports: [&first, &second], reason: &work.doubt };
    Ok(Judged { judgement: pair.ask(model, source.as_ref(), job, &cancel)?.ok() })
}

fn find_fix(job: &Job, work: &FindFix) -> Result<FixInTree> {
    let (_, tip) = job.fetch_pinned(&work.tip)?;
    // An earlier task found this fix. Its upstream repository may since have been removed or
    // rebased.
    let Ok((store, fix)) = job.fetch(&work.repo, &work.fix) else {
        job.cancel.check()?;
        return Ok(FixInTree { commit: None });
    };
    Ok(FixInTree { commit: store.find_in_tree(fix, tip)?.map(convert::commit_id).transpose()? })
}

fn locate_in_tip(job: &Job, work: &Locate) -> Result<Location> {
    let (store, tip) = job.fetch_pinned(&work.tip)?;
    let (source, mut symbols) =
        (Source::of_commit(&store, tip, convert::arch(work.arch))?, Symbols::default());
    for file in &work.symbols {
        if let Err(error) = symbols.add(&job.file(&file.elf)?, file.module.as_deref()) {
            tracing::warn!(%error, "a kernel's symbols cannot be read");
        }
    }
    let found = locate(&read(job, &work.log)?.unwrap_or_default(), Some(&symbols), Some(&source))?;
    let mut own = None;
    if let Some((upstream, file)) = work
        .upstream
        .as_ref()
        .zip(found.guilty.guilty_file.as_ref().and_then(|it| source.resolve(it)))
    {
        own = match store.own_code(&file, found.lines, tip, job.fetch_pinned(upstream)?.1)? {
            Some(abaci_git::OwnCode::File(commit)) => {
                Some(OwnCode::File { commit: convert::commit(&store, commit)? })
            }
            Some(abaci_git::OwnCode::Lines(commit)) => {
                Some(OwnCode::Lines { commit: convert::commit(&store, commit)? })
            }
            None => None,
        };
    }
    Ok(Location {
        log: work.log.clone(),
        report: job.put(found.text)?,
        stack: found.stack,
        guilty: found.guilty,
        own,
    })
}

fn trace(job: &Job, work: &Trace) -> Result<Provenance> {
    let ((_, tip), (store, upstream)) =
        (job.fetch_pinned(&work.tip)?, job.fetch_pinned(&work.upstream)?);
    Ok(match store.provenance(convert::hash(&work.commit)?, tip, upstream)? {
        abaci_git::Provenance::Upstream => Provenance::Upstream,
        abaci_git::Provenance::Backport => Provenance::Backport,
        abaci_git::Provenance::Own => Provenance::Own,
    })
}
