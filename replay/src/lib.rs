//! Read models: the tasks and bugs that a sequence of events implies.
//!
//! Events may come from a server or a file. Nothing here can publish one or repeat an effect.

mod artifact_usage;
mod bug;
mod campaign;
mod grouping;
pub mod history;
mod job_summary;
mod metrics;
mod release_report;
mod repair;
mod task;
mod team;
mod timeline;
mod tree;
mod uploads;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use abaci_events::{BugId, Event, Failure, PullRequest, Record, Sequence, TaskId};
use abaci_rules::{Case, Registry, SharedState, TaskState};
use chrono::{DateTime, Utc};
use job_summary::JobSummary;
use serde::{Deserialize, Serialize};

pub use abaci_rules::triage::priority::Priority;
pub use artifact_usage::ArtifactUsage;
pub use bug::{
    ArtifactFile, Bug, BugStatus, Details, FixSummary, case_status, priority_reasons, progress_rank,
};
pub use campaign::{Campaign, Coverage, note};
pub use grouping::{CrashVariant, Grouping, Related};
pub use job_summary::SearchedRange;
pub use metrics::{JobTimes, Metrics};
pub use release_report::{PendingDecision, ReleaseReport, TestedTarget};
pub use repair::{Attempt, CheckResult, Repair, SimilarFix};
pub use task::{Parked, Purpose, Task, TaskStatus};
pub use team::{Comment, Invitation, IssuedToken, Member, Team};
pub use timeline::{IndexedEvent, Sample, Timeline};
pub use tree::{NamedRevision, TestedTree};
pub use uploads::Uploads;

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    shared_state: SharedState,
    /// The directory that the paths of reproducers, patches and logs start with.
    #[serde(skip)]
    results: PathBuf,
    job_summaries: BTreeMap<TaskId, JobSummary>,
    metrics: Metrics,
    registry: Registry,
    team: Team,
    uploads: Uploads,
    /// For each bug, the tasks that may have a case of it.
    met: BTreeMap<BugId, BTreeSet<TaskId>>,
    /// The tasks that have tried to open a pull request.
    publishers: BTreeSet<TaskId>,
    started: BTreeMap<TaskId, DateTime<Utc>>,
    /// For each task that asked a question, the task that was started with the answer.
    answers: BTreeMap<TaskId, TaskId>,
    /// The time of the last event, in milliseconds since 1970.
    now_ms: i64,
}

/// The cases of a bug and of the bugs merged into it, in the order of their tasks.
pub type Cases<'a> = Vec<(&'a TaskState, &'a Case)>;

impl State {
    pub fn new(results: PathBuf) -> Self {
        Self::default().with_results(results)
    }

    /// Sets the results directory, which a snapshot does not store.
    pub fn with_results(self, results: PathBuf) -> Self {
        Self { results, ..self }
    }

    pub fn evolve(&mut self, record: &Record) {
        self.shared_state.evolve(record);
        self.registry.evolve(record);
        self.team.evolve(record);
        self.uploads.evolve(record);
        self.now_ms = record.envelope.time.timestamp_millis();
        let task = record.envelope.task;
        match &record.event {
            Some(Event::TaskRequested { request }) => {
                let asked = request.options.answers.filter(|_| request.options.round.is_none());
                self.answers.extend(asked.map(|asked| (asked, task)));
                self.started.entry(task).or_insert(record.envelope.time);
            }
            Some(Event::CrashFiled { bug, .. }) => {
                self.met.entry(*bug).or_default().insert(task);
            }
            Some(Event::BugSplit { bug, split }) => {
                let tasks = self.met.get(bug).cloned().unwrap_or_default();
                self.met.entry(split.into).or_default().extend(tasks);
            }
            Some(Event::PullRequestOpened { .. } | Event::PullRequestFailed { .. }) => {
                self.publishers.insert(task);
            }
            _ => {}
        }
        let Some(state) = self.shared_state.task(task) else { return };
        self.metrics.evolve(state, record);
        if state.is_over() {
            self.job_summaries.entry(task).or_insert_with(|| JobSummary::of(state));
            self.shared_state.retire(task);
        }
    }

    pub fn job_summary(&self, task: &TaskState) -> Cow<'_, JobSummary> {
        self.job_summaries
            .get(&task.id)
            .map_or_else(|| Cow::Owned(JobSummary::of(task)), Cow::Borrowed)
    }

    /// The task, and its rounds if it follows a branch.
    pub fn with_rounds<'a>(
        &'a self,
        task: &'a TaskState,
    ) -> impl DoubleEndedIterator<Item = &'a TaskState> + Clone {
        [task]
            .into_iter()
            .chain(task.rounds.all.iter().filter_map(|round| self.shared_state.task(*round)))
    }

    /// The parent task if `task` is a round, and otherwise `task` itself.
    pub fn parent_or_own_id(&self, task: TaskId) -> TaskId {
        self.shared_state.task(task).map_or(task, TaskState::parent_or_own_id)
    }

    pub fn results(&self) -> &Path {
        &self.results
    }

    /// The time of the last event, in milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        self.now_ms
    }

    /// Whether any crash has been filed under the bug.
    pub fn has_crashes(&self, bug: BugId) -> bool {
        self.met.contains_key(&bug)
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn team(&self) -> &Team {
        &self.team
    }

    pub fn uploads(&self) -> &Uploads {
        &self.uploads
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn shared_state(&self) -> &SharedState {
        &self.shared_state
    }

    /// The last sequence that was read.
    pub fn position(&self) -> Sequence {
        self.shared_state.position
    }

    /// All tasks, oldest first. A round is shown as a part of its parent task.
    pub fn tasks(&self) -> Vec<Task> {
        self.shared_state
            .tasks()
            .filter(|task| task.round().is_none())
            .filter_map(|task| self.task(task.id))
            .collect()
    }

    pub fn task(&self, id: TaskId) -> Option<Task> {
        self.task_in(id, &self.results)
    }

    pub fn task_in(&self, id: TaskId, results: &Path) -> Option<Task> {
        let task = self.shared_state.task(id)?;
        Some(Task::of(self, task, *self.started.get(&id)?, results))
    }

    /// All bugs, oldest first, without those that are merged into others. Each has the findings of
    /// the task that got furthest with it.
    pub fn bugs(&self) -> Vec<Bug> {
        let roots = self.registry.entries().filter(|entry| entry.merged.is_none());
        roots.filter_map(|entry| self.bug(entry.id)).collect()
    }

    /// The bug, or the one that it is merged into.
    pub fn bug(&self, id: BugId) -> Option<Bug> {
        let id = self.registry.root(id);
        Bug::of(self, id, &self.cases(id), None, &self.results)
    }

    /// The bugs that one task met, in the order in which it met them. Each has only that task's
    /// crashes and findings.
    pub fn bugs_of(&self, task: TaskId) -> Vec<Bug> {
        let roots = self.shared_state.task(task).map(|task| self.roots(task)).into_iter().flatten();
        roots
            .filter_map(|id| Bug::of(self, id, &self.cases(id), Some(task), &self.results))
            .collect()
    }

    /// Among the cases that `counts` accepts, the one that has got furthest with the bug or with a
    /// bug merged with it.
    pub fn furthest(
        &self,
        id: BugId,
        counts: impl Fn(&TaskState, &Case) -> bool,
    ) -> Option<(&TaskState, &Case)> {
        let id = self.registry.root(id);
        let cases = self.cases(id).into_iter().filter(|(task, case)| counts(task, case));
        cases.max_by_key(|(_, case)| bug::progress_rank(case, id))
    }

    /// The bug's latest pull request, or else the latest failure to open one. `id` must not be
    /// merged into another bug.
    fn published(&self, id: BugId) -> Option<&Result<PullRequest, Failure>> {
        let tasks = self.publishers.iter().filter_map(|task| self.shared_state.task(*task));
        let all = tasks.flat_map(|task| &task.published);
        all.filter(|(bug, _)| self.registry.root(**bug) == id)
            .map(|it| it.1)
            .max_by_key(|it| it.is_ok())
    }

    pub fn roots(&self, task: &TaskState) -> Vec<BugId> {
        let mut seen = BTreeSet::new();
        self.with_rounds(task)
            .flat_map(|task| &task.cases)
            .map(|case| self.registry.root(case.bug))
            .filter(|root| seen.insert(*root))
            .collect()
    }

    pub fn cases(&self, id: BugId) -> Cases<'_> {
        let family = self.registry.family(id);
        let tasks = family.iter().filter_map(|entry| self.met.get(&entry.id)).flatten();
        let mut cases = Cases::new();
        for task in
            BTreeSet::from_iter(tasks).into_iter().filter_map(|it| self.shared_state.task(*it))
        {
            let first = cases.len();
            cases.extend(family.iter().filter_map(|entry| Some((task, task.case(entry.id)?))));
            cases[first..].sort_by_key(|(_, case)| task.rank(case.bug));
        }
        cases
    }
}
