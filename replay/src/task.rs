//! A task as users and scripts see it.

use std::path::Path;

use abaci_events::{
    BugId, CommitId, Failure, FuzzStats, Goal, Plan, Question, TaskId, UserId,
    job::{Built, Outcome},
};
use abaci_rules::{Ending, Progress, TaskState};
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Campaign, Saved};

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Task {
    pub id: TaskId,
    pub owner: UserId,
    pub started: DateTime<Utc>,
    pub status: TaskStatus,
    pub purpose: Purpose,
    /// Null unless it fuzzes.
    pub sentence: Option<String>,
    pub repo: Option<String>,
    pub commit: Option<CommitId>,
    pub paths: Vec<String>,
    pub fuzzing: FuzzStats,
    /// The syzlang that the target was fuzzed with.
    pub descriptions: Option<Saved>,
    /// Kernels that were built for it, and those that it took from earlier work.
    pub builds: usize,
    pub reused_builds: usize,
    pub bugs: Vec<BugId>,
    pub failure: Option<Failure>,
    pub failure_log: Option<Saved>,
    /// What the user must settle, if that is why it failed.
    pub question: Option<Question>,
    /// The plan that waits to be confirmed.
    pub proposed_plan: Option<Plan>,
    #[serde(flatten)]
    pub campaign: Campaign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskStatus {
    /// It is running, or waits to be resumed.
    Open,
    Finished,
    Cancelled,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purpose {
    Fuzz,
    Analyse,
    Repair,
    TestPatch,
    Publish,
}

impl Task {
    pub(crate) fn of(
        task: &TaskState,
        bugs: Vec<BugId>,
        started: DateTime<Utc>,
        results: &Path,
    ) -> Self {
        let (status, failure) = match &task.ending {
            None => (TaskStatus::Open, None),
            Some(Ending::Finished) => (TaskStatus::Finished, None),
            Some(Ending::Cancelled) => (TaskStatus::Cancelled, None),
            Some(Ending::Failed(failure)) => (TaskStatus::Failed, Some(failure.clone())),
        };
        let directory = results.join(task.id.to_string());
        let (mut builds, mut reused_builds, mut question) = (0, 0, None);
        let campaign = Campaign::of(task, &directory);
        for job in task.jobs.values() {
            match &job.progress {
                Progress::Finished(Outcome::Build(built)) => match **built {
                    Built::Kernel { reused: true, .. } => reused_builds += 1,
                    _ => builds += 1,
                },
                Progress::Finished(Outcome::MakePlan(planned)) => {
                    question.clone_from(&planned.question)
                }
                _ => {}
            }
        }
        let (tree, log) = (task.tree(), failure.as_ref().and_then(|it| it.log.as_ref()));
        Self {
            id: task.id,
            owner: task.owner.clone(),
            started,
            status,
            purpose: match &task.request.goal {
                Goal::Fuzz { .. } => Purpose::Fuzz,
                Goal::Publish { .. } => Purpose::Publish,
                _ if !task.given_patches().is_empty() => Purpose::TestPatch,
                _ if task.errand().is_some() => Purpose::Repair,
                _ => Purpose::Analyse,
            },
            sentence: match &task.request.goal {
                Goal::Fuzz { sentence, .. } => Some(sentence.clone()),
                _ => None,
            },
            repo: tree.map(|tree| tree.tip.repo.clone()).or(task.request.repo.clone()),
            commit: tree.map(|tree| tree.tip.commit.clone()),
            paths: tree.map(|tree| tree.paths.clone()).unwrap_or_default(),
            fuzzing: task.stats,
            descriptions: campaign
                .syzlang
                .as_ref()
                .map(|it| Saved::new(&directory, "syzlang", "txt", it)),
            builds,
            reused_builds,
            bugs,
            failure_log: log.map(|log| Saved::new(&directory, "failure", "log", log)),
            failure,
            question,
            proposed_plan: task.proposed_plan().cloned(),
            campaign,
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Saved> {
        self.descriptions
            .iter()
            .chain(&self.failure_log)
            .chain(&self.campaign.syzkaller_descriptions)
    }
}
