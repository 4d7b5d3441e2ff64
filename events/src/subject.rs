//! NATS subjects. Each names one aggregate: writes to it are serialised, and its digests chain.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{BugId, JobId, SiteId, Stage, TaskId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Subject(String);

impl Subject {
    /// The filter that matches every event.
    pub const ALL: &str = "abaci.>";

    pub fn task(task: TaskId) -> Self {
        Self(format!("abaci.task.{task}"))
    }

    pub fn job(stage: Stage, task: TaskId, job: JobId) -> Self {
        Self(format!("abaci.job.{}.{task}.{job}", stage.name()))
    }

    /// The filter that matches one task's jobs in one queue.
    pub fn jobs_filter(stage: Stage, task: TaskId) -> String {
        format!("abaci.job.{}.{task}.*", stage.name())
    }

    pub fn bug(bug: BugId) -> Self {
        Self(format!("abaci.bug.{bug}"))
    }

    pub fn worker(task: TaskId, site: SiteId) -> Self {
        Self(format!("abaci.worker.{task}.{site}"))
    }

    pub fn cards(task: TaskId) -> Self {
        Self(format!("abaci.card.{task}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for Subject {
    fn from(subject: String) -> Self {
        Self(subject)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
