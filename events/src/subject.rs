//! NATS subjects. Each subject holds the events of one entity, such as a task, job or bug. Writes
//! to a subject are serialised, and each event holds the digest of the previous one.

use abaci_messages::verbatim_arguments;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BugId, Channel, Digest, JobId, SiteId, Stage, TaskId, TaskOrBug, UserId};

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

    /// The subject for a user's role, tokens and subscriptions.
    pub fn user(user: &UserId) -> Self {
        Self::hashed("user", &user.0)
    }

    /// The subject for the invitations to a task or bug, and the comments on it.
    pub fn discussion(topic: TaskOrBug) -> Self {
        Self(format!("abaci.discussion.{topic}"))
    }

    /// The subject for one chat message to the bot. `message` is DingTalk's message id.
    pub fn chat(message: &str) -> Self {
        Self::hashed("chat", message)
    }

    pub fn delivery(channel: &Channel) -> Self {
        Self::hashed("delivery", &serde_json::json!(channel).to_string())
    }

    /// The subject for events about the log as a whole.
    pub fn log() -> Self {
        Self("abaci.log".into())
    }

    pub fn upgrades() -> Self {
        Self("abaci.upgrade".into())
    }

    /// Builds a subject from a hash of `name`, which may contain characters that NATS does not
    /// allow.
    fn hashed(kind: &str, name: &str) -> Self {
        Self(format!("abaci.{kind}.{}", &Digest::of(name.as_bytes()).as_str()[..32]))
    }

    /// The bug's id, if this is the subject of a bug.
    pub fn as_bug(&self) -> Option<BugId> {
        self.0.strip_prefix("abaci.bug.")?.parse().ok()
    }

    /// The task's id, if this is the subject of a task itself.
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

verbatim_arguments!(Subject);

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
