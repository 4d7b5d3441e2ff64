//! BisectActor's jobs: read the commit graph, and run a reproducer on one kernel.

use abaci_events::{
    Event,
    job::{
        BisectJob, Hint, HistoryCommit, HistoryListed, Landmarks, ListHistory, ListLandmarks,
        LookedUp, Probed,
    },
};
use abaci_git::{CommitRange, HintInputs, ListedCommit};
use abaci_rules::bisect::Bisect;
use abaci_runtime::Result;

use crate::common::{
    convert,
    job::Job,
    runner::{ActorJobs, Effect, effect},
    trial,
};

/// The number of commits in one event. This keeps the event well under NATS's default limit of 1
/// MB.
const COMMITS_PER_EVENT: usize = 4000;

impl ActorJobs for Bisect {
    type Job = BisectJob;

    fn prepare(&self, work: BisectJob) -> Effect {
        match work {
            BisectJob::ListLandmarks(work) => effect(move |job| landmarks(job, &work)),
            BisectJob::ListHistory(work) => effect(move |job| history(job, &work)),
            BisectJob::Probe(work) => effect(move |job| trial::run(job, &work.0).map(Probed)),
            BisectJob::LookUp(work) => effect(move |job| {
                let (store, hash) = job.fetch(&work.repo, &work.commit)?;
                convert::commit(&store, hash).map(LookedUp)
            }),
        }
    }
}

fn landmarks(job: &Job, work: &ListLandmarks) -> Result<Landmarks> {
    let (store, tip) = job.fetch_pinned(&work.tip)?;
    let upstream = work.upstream.as_ref().map(|it| job.fetch_pinned(it)).transpose()?;
    let repos: Vec<&str> =
        [&work.tip].into_iter().chain(&work.upstream).map(|it| &*it.repo).collect();
    let commits = store.landmarks(&repos, tip, upstream.map(|(_, commit)| commit))?;
    Ok(Landmarks { commits: commits.into_iter().map(convert::commit_id).collect::<Result<_>>()? })
}

fn history(job: &mut Job, work: &ListHistory) -> Result<HistoryListed> {
    for pinned in &work.repos {
        job.fetch_pinned(pinned)?;
    }
    let range = CommitRange {
        newest: convert::hash(&work.newest)?,
        without: convert::hash(&work.without)?,
        descending_from: work.descending_from.as_ref().map(convert::hash).transpose()?,
    };
    let store = job.store()?;
    let listed = match store.list(&range)? {
        Ok(listed) => listed,
        Err(long) => {
            let (commits, limit) = (long.commits as u32, long.limit as u32);
            return Ok(HistoryListed::TooLong { commits, limit });
        }
    };
    let sources = work.leads.sources.as_ref().map(|it| job.get(it)).transpose()?;
    let sources = sources.as_deref().map(String::from_utf8_lossy);
    let built = work.repos.first().map(|tip| convert::hash(&tip.commit)).transpose()?;
    let (functions, files) = (&work.leads.functions, &work.leads.files);
    let leads = HintInputs {
        functions,
        files,
        paths: &work.paths,
        compiled: built.zip(sources.as_deref()),
    };
    let hints = store.hints(&Vec::from_iter(listed.iter().map(|it| it.commit)), &leads)?;
    let entry = |listed: &ListedCommit| {
        let (commit, parents) = (convert::commit_id(listed.commit)?, listed.parents.clone());
        let hint = hints.get(&listed.commit).map_or(Hint::None, |hint| convert::hint(*hint));
        let forks_from = listed.forks_from.map(convert::commit_id).transpose()?;
        Ok(HistoryCommit { commit, parents, touches: hint >= Hint::Target, hint, forks_from })
    };
    for page in listed.chunks(COMMITS_PER_EVENT) {
        let commits = page.iter().map(entry).collect::<Result<_>>()?;
        job.publish(&Event::HistoryListed { job: job.id, commits })?;
    }
    Ok(HistoryListed::Listed { commits: listed.len() as u32 })
}
