//! NATS subjects. Each names one aggregate: writes to it are serialised, and its digests chain.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BugId, Channel, Digest, JobId, SiteId, Stage, TaskId, Thing, UserId};

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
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

    /// Of a user's role, tokens and subscriptions.
    pub fn user(user: &UserId) -> Self {
        Self::hashed("user", &user.0)
    }

    /// Of the invitations to a thing, and the comments on it.
    pub fn discussion(thing: Thing) -> Self {
        Self(format!("abaci.discussion.{thing}"))
    }

    /// Of one message to the bot, by DingTalk's id.
    pub fn chat(message: &str) -> Self {
        Self::hashed("chat", message)
    }

    pub fn delivery(channel: &Channel) -> Self {
        Self::hashed("delivery", &serde_json::json!(channel).to_string())
    }

    /// Of what concerns the log as a whole.
    pub fn log() -> Self {
        Self("abaci.log".into())
    }

    pub fn upgrades() -> Self {
        Self("abaci.upgrade".into())
    }

    /// For a name that may hold what a subject cannot.
    fn hashed(kind: &str, name: &str) -> Self {
        Self(format!("abaci.{kind}.{}", &Digest::of(name.as_bytes()).as_str()[..32]))
    }

    /// The bug whose subject it is.
    pub fn as_bug(&self) -> Option<BugId> {
        self.0.strip_prefix("abaci.bug.")?.parse().ok()
    }

    /// The task whose own subject it is.
    pub fn as_task(&self) -> Option<TaskId> {
        self.0.strip_prefix("abaci.task.")?.parse().ok()
    }

    pub fn as_job(&self) -> Option<JobId> {
        self.0.strip_prefix("abaci.job.")?.rsplit('.').next()?.parse().ok()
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
