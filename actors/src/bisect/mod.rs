//! BisectActor's jobs: read the commit graph, choose a step, and run a reproducer on one kernel.

mod range;

use abaci_events::job::{
    BisectJob, ChooseStep, HistoryListed, Landmarks, ListHistory, ListLandmarks, LookedUp, Probed,
    StepChosen,
};
use abaci_git::{CommitRange, HintInputs};
use abaci_messages::message;
use abaci_rules::bisect::{Bisect, LONGEST_RANGE, search::Listing};
use abaci_runtime::Result;
pub use range::{list_range, overlaps};

use crate::common::{
    convert,
    job::Job,
    runner::{ActorJobs, Effect, effect},
    trial,
};

impl ActorJobs for Bisect {
    type Job = BisectJob;

    fn prepare(&self, work: BisectJob) -> Effect {
        match work {
            BisectJob::ListLandmarks(work) => effect(move |job| landmarks(job, &work)),
            BisectJob::ListHistory(work) => effect(move |job| history(job, &work)),
            BisectJob::ChooseStep(work) => effect(move |job| step(job, &work)),
            BisectJob::Probe(work) => effect(move |job| trial::run(job, &work.0).map(Probed)),
            BisectJob::LookUp(work) => effect(move |job| {
                let (store, hash) = job.fetch(&work.repo, &work.commit)?;
                convert::commit(&store, hash).map(LookedUp)
            }),
        }
    }
}

fn landmarks(job: &Job, work: &ListLandmarks) -> Result<Landmarks> {
    let (store, tip) = job.fetch_history(&work.tip)?;
    let upstream = work.upstream.as_ref().map(|it| job.fetch_history(it)).transpose()?;
    let repos: Vec<&str> =
        [&work.tip].into_iter().chain(&work.upstream).map(|it| &*it.repo).collect();
    let commits = store.landmarks(&repos, tip, upstream.map(|(_, commit)| commit))?;
    Ok(Landmarks { commits: commits.into_iter().map(convert::commit_id).collect::<Result<_>>()? })
}

fn history(job: &Job, work: &ListHistory) -> Result<HistoryListed> {
    for pinned in &work.repos {
        job.fetch_history(pinned)?;
    }
    let limit = work.limit.unwrap_or(LONGEST_RANGE);
    let range = CommitRange {
        newest: convert::hash(&work.newest)?,
        without: convert::hash(&work.without)?,
        descending_from: work.descending_from.as_ref().map(convert::hash).transpose()?,
        limit: limit as usize,
    };
    let sources = work.leads.sources.as_ref().map(|it| job.get(it)).transpose()?;
    let sources = sources.as_deref().map(String::from_utf8_lossy);
    let built = work.repos.first().map(|tip| convert::hash(&tip.commit)).transpose()?;
    let leads = HintInputs {
        functions: &work.leads.functions,
        files: &work.leads.files,
        paths: &work.paths,
        compiled: built.zip(sources.as_deref()),
    };
    Ok(match list_range(&job.store()?, &range, &leads)? {
        Ok(it) => {
            HistoryListed::Listed { commits: it.commits() as u32, listing: Some(job.write(&it)?) }
        }
        Err(long) => HistoryListed::TooLong { commits: long.commits as u32, limit },
    })
}

fn step(job: &Job, work: &ChooseStep) -> Result<StepChosen> {
    let listing: Listing = job.read(&work.listing, message!(job_artifact_listing))?;
    listing.step(&work.search, |commit| {
        overlaps(&job.fetch(&work.repo, listing.newest())?.0, commit, listing.newest())
    })
}
