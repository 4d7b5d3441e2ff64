//! Connects an actor's jobs to the runtime.

use std::{marker::PhantomData, path::PathBuf, sync::Arc};

use abaci_events::{
    Arch, Stage,
    job::{Outcome, Work},
};
use abaci_rules::{Rules, TaskState};
use abaci_runtime::{JobRunner, Result};
use serde::{Serialize, de::DeserializeOwned};

use crate::{common::job::Job, host::Host};

/// The work of one job. Calling it blocks the thread.
pub(crate) type Effect = Box<dyn FnOnce(&mut Job) -> Result<Outcome> + Send>;

/// Each actor's folder implements this for the actor's rules. [`JobRunner`] documents the constants
/// and `cache_marker`.
pub(crate) trait ActorJobs: Rules + Serialize + DeserializeOwned + Unpin + 'static {
    /// The enum of the jobs that the actor does.
    type Job: TryFrom<Work>;

    const DEFAULT_SLOTS: usize = 1;
    const RETRIES_FAILED_JOBS: bool = true;
    const ANNOUNCES_PRESENCE: bool = false;

    fn prepare(&self, job: Self::Job) -> Effect;

    fn cache_marker(&self, _: &TaskState, _: &Host) -> Option<PathBuf> {
        None
    }
}

pub(crate) fn effect<O: Into<Outcome>>(
    work: impl FnOnce(&mut Job) -> Result<O> + Send + 'static,
) -> Effect {
    Box::new(|job| {
        let outcome = work(job);
        // A failed job still reports its side crashes, unless it was cancelled or has lost the log.
        if outcome.is_ok() || job.check_can_continue().is_ok() {
            job.publish_side_crashes()?;
        }
        outcome.map(Into::into)
    })
}

/// Does the jobs of the actor `A` on one host.
pub(crate) struct Runner<A> {
    host: Arc<Host>,
    actor: PhantomData<A>,
}

impl<A> Runner<A> {
    pub(crate) fn on(host: &Arc<Host>) -> Self {
        Self { host: host.clone(), actor: PhantomData }
    }
}

impl<A> Clone for Runner<A> {
    fn clone(&self) -> Self {
        Self::on(&self.host)
    }
}

impl<A: ActorJobs> JobRunner for Runner<A> {
    type Rules = A;

    const DEFAULT_SLOTS: usize = A::DEFAULT_SLOTS;
    const RETRIES_FAILED_JOBS: bool = A::RETRIES_FAILED_JOBS;
    const ANNOUNCES_PRESENCE: bool = A::ANNOUNCES_PRESENCE;

    fn prepare(&self, rules: &A, task: &TaskState, work: Work) -> Option<abaci_runtime::Effect> {
        let effect = match self.host.job_stub.clone() {
            Some(job_stub) => effect(move |job| {
                let (events, outcome) = job_stub(job.id, &work);
                events.iter().try_for_each(|event| job.publish(event)).map(|()| outcome)
            }),
            None => rules.prepare(work.try_into().ok()?),
        };
        let (host, tokens) = (self.host.clone(), task.tokens);
        let series = task.tree().and_then(|tree| tree.series.clone());
        Some(Box::new(move |running| effect(&mut Job::new(running, host, tokens, series))))
    }

    fn accepts_jobs(&self, stage: Stage, arch: Option<Arch>) -> bool {
        self.host.serves(stage, arch)
    }

    fn cache_marker(&self, rules: &A, task: &TaskState) -> Option<PathBuf> {
        rules.cache_marker(task, &self.host).filter(|_| self.host.job_stub.is_none())
    }
}
