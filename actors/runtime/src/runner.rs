//! What an actor supplies to the runtime: its rules, and the code that does its jobs.

use std::path::PathBuf;

use abaci_events::{
    Arch, Stage,
    job::{Outcome, Work},
};
use abaci_rules::{Rules, TaskState};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Result, RunningJob};

/// The work of one job. It blocks, so it runs on a thread of its own.
pub type Effect = Box<dyn FnOnce(RunningJob) -> Result<Outcome> + Send>;

pub trait JobRunner: Clone + Unpin + 'static {
    type Rules: Rules + Serialize + DeserializeOwned + Unpin + 'static;

    /// How many jobs of each stage the actor does at once, unless the operator sets `worker.slots`.
    const DEFAULT_SLOTS: usize = 1;
    /// Whether a server tries a failed job again and then parks it. If not, the job fails at once.
    const RETRIES_FAILED_JOBS: bool = true;
    /// Whether the actor's workers announce themselves to each task with `WorkerJoined`.
    const ANNOUNCES_PRESENCE: bool = false;

    /// Returns the function that does `work`, or `None` if the work belongs to another actor.
    fn prepare(&self, rules: &Self::Rules, task: &TaskState, work: Work) -> Option<Effect>;

    /// Whether this host takes the stage's jobs for a kernel of that architecture.
    fn accepts_jobs(&self, _stage: Stage, _arch: Option<Arch>) -> bool {
        true
    }

    /// A file whose presence shows that a worker has a warm cache for the task's jobs, or `None` if
    /// no worker can have one. A worker without that file leaves the jobs to others for a while.
    fn cache_marker(&self, _rules: &Self::Rules, _task: &TaskState) -> Option<PathBuf> {
        None
    }

    fn stages() -> impl Iterator<Item = Stage> {
        Stage::ALL.iter().copied().filter(|stage| stage.actor() == Self::Rules::ACTOR)
    }
}
