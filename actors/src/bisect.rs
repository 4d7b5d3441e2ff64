//! BisectActor's jobs: read the commit graph, and run a reproducer on one kernel.

use abaci_events::{
    Event,
    job::{
        HistoryCommit, HistoryListed, Landmarks, ListHistory, ListLandmarks, LookedUp, Probed, Work,
    },
};
use abaci_rules::bisect::Bisect;
use abaci_tree::{Listed, Range, Result};

use crate::{
    convert,
    job::Job,
    runtime::{Effect, Role, Runtime, effect},
    trial,
};

/// Commits in one event, which keeps it under half of NATS's default limit of 1 MB.
const PAGE: usize = 4000;

pub(crate) type BisectActor = Runtime<Bisect>;

impl Role for Bisect {
    fn prepare(&self, work: Work) -> Option<Effect> {
        match work {
            Work::ListLandmarks(work) => effect(move |job| landmarks(job, &work)),
            Work::ListHistory(work) => effect(move |job| history(job, &work)),
            Work::Probe(work) => effect(move |job| trial::run(job, &work.0).map(Probed)),
            Work::LookUp(work) => effect(move |job| {
                let (store, hash) = job.fetch(&work.repo, &work.commit)?;
                convert::commit(&store, hash).map(LookedUp)
            }),
            _ => None,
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
    let range = Range {
        newest: convert::hash(&work.newest)?,
        without: convert::hash(&work.without)?,
        descending_from: work.descending_from.as_ref().map(convert::hash).transpose()?,
        paths: &work.paths,
    };
    let listed = match job.store()?.list(&range)? {
        Ok(listed) => listed,
        Err(long) => {
            let (commits, limit) = (long.commits as u32, long.limit as u32);
            return Ok(HistoryListed::TooLong { commits, limit });
        }
    };
    let entry = |listed: &Listed| {
        let (commit, parents) = (convert::commit_id(listed.commit)?, listed.parents.clone());
        Ok(HistoryCommit { commit, parents, touches: listed.touches })
    };
    for page in listed.chunks(PAGE) {
        let commits = page.iter().map(entry).collect::<Result<_>>()?;
        job.publish(&Event::HistoryListed { job: job.id, commits })?;
    }
    Ok(HistoryListed::Listed { commits: listed.len() as u32 })
}
