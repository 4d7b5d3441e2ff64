//! A task as users and scripts see it.

use std::{collections::BTreeSet, path::Path};

use abaci_events::{
    ActorName, BugId, CommitId, Failure, FuzzStats, Goal, JobId, Plan, Question, RoundSchedule,
    Series, SeriesVerdict, Stage, TaskId, UserId,
};
use abaci_rules::{Ending, Progress, TaskState};
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{ArtifactFile, Campaign, State, TestedTree};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Task {
    pub id: TaskId,
    pub owner: UserId,
    pub started: DateTime<Utc>,
    pub status: TaskStatus,
    pub purpose: Purpose,
    /// The sentence that asked for the task. It is null unless the task fuzzes.
    pub sentence: Option<String>,
    pub repo: Option<String>,
    pub commit: Option<CommitId>,
    /// The kernel under test, or the one in the plan that waits to be confirmed.
    pub tree: Option<TestedTree>,
    pub paths: Vec<String>,
    pub fuzzing: FuzzStats,
    /// The syzlang that the target was fuzzed with.
    pub descriptions: Option<ArtifactFile>,
    /// How many kernels were built for the task. `reused_builds` counts those that earlier tasks
    /// had built.
    pub builds: usize,
    pub reused_builds: usize,
    pub bugs: Vec<BugId>,
    /// How many of the task's crashes are not yet filed under a bug.
    pub unfiled_crashes: usize,
    pub failure: Option<Failure>,
    pub failure_log: Option<ArtifactFile>,
    /// The question that the user must answer, if the task failed for lack of that answer.
    pub question: Option<Question>,
    /// The task that was started with the answer to `question`.
    pub answered_by: Option<TaskId>,
    /// The actors that the task waits for and that no live worker runs. It is null for an open task
    /// if the workers were not asked, or cannot be heard.
    pub missing_actors: Option<Vec<ActorName>>,
    /// The plan that waits to be confirmed.
    pub proposed_plan: Option<Plan>,
    /// The stages in which a job of this task waits for a worker.
    pub queued: BTreeSet<Stage>,
    /// The jobs that kept failing, and that wait for a person to retry them.
    pub parked: Vec<Parked>,
    /// The schedule of a task that follows a branch. The other fields of such a task are totals
    /// over its rounds.
    pub following: Option<RoundSchedule>,
    pub rounds: usize,
    pub next_round: Option<DateTime<Utc>>,
    /// Why the last round failed, if it did.
    pub round_failure: Option<Failure>,
    /// If this task is a round, its parent task.
    pub round_of: Option<TaskId>,
    /// The series that the task tests. `commit` is its last patch.
    pub series: Option<Series>,
    pub verdict: Option<SeriesVerdict>,
    #[serde(flatten)]
    pub campaign: Campaign,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Parked {
    pub job: JobId,
    pub failure: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    /// The task is running, or waits to be resumed.
    Open,
    Finished,
    Cancelled,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Fuzz,
    Analyse,
    Repair,
    TestPatch,
    Publish,
}

impl Task {
    pub(crate) fn of(
        state: &State,
        task: &TaskState,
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
        let (parts, own) = (state.with_rounds(task), state.job_summary(task));
        let job_summaries = Vec::from_iter(parts.clone().map(|part| state.job_summary(part)));
        let job_summary = job_summaries
            .iter()
            .rfind(|it| !it.reached.is_empty())
            .or(job_summaries.last())
            .unwrap_or(&own);
        let (tree, log) = (
            parts.clone().rev().find_map(TaskState::tree),
            failure.as_ref().and_then(|it| it.log.as_ref()),
        );
        Self {
            id: task.id,
            owner: task.owner.clone(),
            started,
            status,
            purpose: match &task.request.goal {
                Goal::Fuzz { .. } => Purpose::Fuzz,
                Goal::Publish { .. } => Purpose::Publish,
                _ if !task.given_patches().is_empty() => Purpose::TestPatch,
                _ if task.repair_inputs().is_some() => Purpose::Repair,
                _ => Purpose::Analyse,
            },
            sentence: match &task.request.goal {
                Goal::Fuzz { sentence, .. } => Some(sentence.clone()),
                _ => None,
            },
            repo: tree.map(|tree| tree.tip.repo.clone()).or(task.request.repo.clone()),
            commit: tree.map(|tree| tree.tip.commit.clone()),
            tree: tree.or_else(|| task.proposed_plan()?.tree.as_ref()).map(TestedTree::of),
            answered_by: state.answers.get(&task.id).copied(),
            missing_actors: task.ending.as_ref().map(|_| Vec::new()),
            paths: tree.map(|tree| tree.paths.clone()).unwrap_or_default(),
            fuzzing: parts
                .clone()
                .fold(FuzzStats::default(), |sum, part| sum.followed_by(part.stats)),
            descriptions: job_summary
                .syzlang
                .as_ref()
                .map(|it| ArtifactFile::new(&directory, "syzlang", "txt", it)),
            builds: job_summaries.iter().map(|it| it.builds).sum(),
            reused_builds: job_summaries.iter().map(|it| it.reused_builds).sum(),
            bugs: state.roots(task),
            unfiled_crashes: parts
                .clone()
                .flat_map(|it| &it.crashes)
                .filter(|it| !it.triaged)
                .count(),
            failure_log: log.map(|log| ArtifactFile::new(&directory, "failure", "log", log)),
            failure,
            question: own.question.clone(),
            proposed_plan: task.proposed_plan().cloned(),
            queued: parts
                .clone()
                .flat_map(|part| part.open_jobs().filter(|(_, job)| part.wants(job)))
                .filter(|(_, job)| matches!(job.progress, Progress::Queued) && job.parked.is_none())
                .map(|(_, job)| job.work.stage())
                .collect(),
            parked: parts
                .clone()
                .filter(|part| part.ending.is_none())
                .flat_map(TaskState::parked)
                .map(|(job, it)| Parked { job, failure: it.clone() })
                .collect(),
            following: task.request.options.following,
            rounds: task.rounds.all.len(),
            next_round: task
                .next_round_timer()
                .and_then(|it| DateTime::from_timestamp_millis(it.0)),
            round_failure: task.rounds.failure.clone(),
            round_of: task.round().map(|round| round.of),
            series: task.series().cloned(),
            verdict: task.verdict.clone(),
            campaign: Campaign::of(parts, job_summary, &directory),
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.missing_actors.as_ref().is_some_and(|it| !it.is_empty())
    }

    pub fn files(&self) -> impl Iterator<Item = &ArtifactFile> {
        self.descriptions
            .iter()
            .chain(&self.failure_log)
            .chain(&self.campaign.syzkaller_descriptions)
    }
}
