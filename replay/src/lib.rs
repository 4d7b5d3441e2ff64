//! Read models: the tasks and bugs that a sequence of events implies.
//!
//! Events may come from a server or a file. Nothing here can publish one or repeat an effect.

mod bug;
mod campaign;
mod cycle;
mod gist;
mod grouping;
pub mod history;
mod holdings;
mod meters;
mod repair;
mod task;
mod team;
mod timeline;
mod uploads;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use abaci_events::{BugId, Event, Failure, PullRequest, Record, Sequence, TaskId};
use abaci_rules::{Board, Case, Registry, TaskState};
use chrono::{DateTime, Utc};
use gist::Gist;
use serde::{Deserialize, Serialize};

pub use abaci_rules::triage::priority::Priority;
pub use bug::{Bug, BugStatus, Details, FixSummary, Saved, advance, reasons, status};
pub use campaign::{Campaign, Coverage, note};
pub use cycle::{Cycle, Tested, Waiting};
pub use gist::Listing;
pub use grouping::{CrashVariant, Grouping, Related};
pub use holdings::Holdings;
pub use meters::{JobTimes, Meters};
pub use repair::{Attempt, Checked, Repair, SimilarFix};
pub use task::{Parked, Purpose, Task, TaskStatus};
pub use team::{Comment, Invitation, IssuedToken, Member, Team};
pub use timeline::{Moment, Sample, Timeline};
pub use uploads::Uploads;

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    board: Board,
    /// The directory that the paths of reproducers, patches and logs start with.
    #[serde(skip)]
    results: PathBuf,
    gists: BTreeMap<TaskId, Gist>,
    meters: Meters,
    registry: Registry,
    team: Team,
    uploads: Uploads,
    /// The tasks that may have a case of each bug.
    met: BTreeMap<BugId, BTreeSet<TaskId>>,
    /// Those that have asked for a pull request.
    publishers: BTreeSet<TaskId>,
    started: BTreeMap<TaskId, DateTime<Utc>>,
    /// The time of the last event, in milliseconds since 1970.
    now_ms: i64,
}

/// The cases of a bug and of those merged into it, in the order of their tasks.
pub type Cases<'a> = Vec<(&'a TaskState, &'a Case)>;

impl State {
    pub fn new(results: PathBuf) -> Self {
        Self::default().with_results(results)
    }

    /// For one that comes from a snapshot, which keeps no paths.
    pub fn with_results(self, results: PathBuf) -> Self {
        Self { results, ..self }
    }

    pub fn evolve(&mut self, record: &Record) {
        self.board.evolve(record);
        self.registry.evolve(record);
        self.team.evolve(record);
        self.uploads.evolve(record);
        self.now_ms = record.envelope.time.timestamp_millis();
        let task = record.envelope.task;
        match &record.event {
            Some(Event::TaskRequested { .. }) => {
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
        let Some(state) = self.board.task(task) else { return };
        self.meters.evolve(state, record);
        if state.is_over() {
            self.gists.entry(task).or_insert_with(|| Gist::of(state));
            self.board.retire(task);
        }
    }

    pub fn gist(&self, task: &TaskState) -> Cow<'_, Gist> {
        self.gists.get(&task.id).map_or_else(|| Cow::Owned(Gist::of(task)), Cow::Borrowed)
    }

    /// The task, and its rounds if it follows a branch.
    pub fn with_rounds<'a>(
        &'a self,
        task: &'a TaskState,
    ) -> impl DoubleEndedIterator<Item = &'a TaskState> + Clone {
        [task].into_iter().chain(task.rounds.all.iter().filter_map(|round| self.board.task(*round)))
    }

    /// The task itself, or the one that it is a round of.
    pub fn leader(&self, task: TaskId) -> TaskId {
        self.board.task(task).map_or(task, TaskState::leader)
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

    pub fn meters(&self) -> &Meters {
        &self.meters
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

    pub fn board(&self) -> &Board {
        &self.board
    }

    /// The last sequence that was read.
    pub fn position(&self) -> Sequence {
        self.board.position
    }

    /// Oldest first. A round is shown as a part of its task.
    pub fn tasks(&self) -> Vec<Task> {
        self.board
            .tasks()
            .filter(|task| task.round().is_none())
            .filter_map(|task| self.task(task.id))
            .collect()
    }

    pub fn task(&self, id: TaskId) -> Option<Task> {
        self.task_in(id, &self.results)
    }

    pub fn task_in(&self, id: TaskId, results: &Path) -> Option<Task> {
        let task = self.board.task(id)?;
        Some(Task::of(self, task, *self.started.get(&id)?, results))
    }

    /// Oldest first, without those that are merged into others. Each is as the task that got
    /// furthest with it left it.
    pub fn bugs(&self) -> Vec<Bug> {
        let roots = self.registry.entries().filter(|entry| entry.merged.is_none());
        roots.filter_map(|entry| self.bug(entry.id)).collect()
    }

    /// The bug, or the one that it is merged into.
    pub fn bug(&self, id: BugId) -> Option<Bug> {
        let id = self.registry.root(id);
        Bug::of(self, id, &self.cases(id), None, &self.results)
    }

    /// The bugs that one task met, in that order, with that task's crashes and findings alone.
    pub fn bugs_of(&self, task: TaskId) -> Vec<Bug> {
        let roots = self.board.task(task).map(|task| self.roots(task)).into_iter().flatten();
        roots
            .filter_map(|id| Bug::of(self, id, &self.cases(id), Some(task), &self.results))
            .collect()
    }

    /// The case that has got furthest with the bug, or with one that is merged with it, among
    /// those that `counts` takes.
    pub fn furthest(
        &self,
        id: BugId,
        counts: impl Fn(&TaskState, &Case) -> bool,
    ) -> Option<(&TaskState, &Case)> {
        let id = self.registry.root(id);
        let cases = self.cases(id).into_iter().filter(|(task, case)| counts(task, case));
        cases.max_by_key(|(_, case)| bug::advance(case, id))
    }

    /// The latest pull request for a bug that is merged into no other, or failing that the latest refusal.
    fn published(&self, id: BugId) -> Option<&Result<PullRequest, Failure>> {
        let tasks = self.publishers.iter().filter_map(|task| self.board.task(*task));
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
        for task in BTreeSet::from_iter(tasks).into_iter().filter_map(|it| self.board.task(*it)) {
            let first = cases.len();
            cases.extend(family.iter().filter_map(|entry| Some((task, task.case(entry.id)?))));
            cases[first..].sort_by_key(|(_, case)| task.rank(case.bug));
        }
        cases
    }
}
