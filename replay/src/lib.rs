//! Read models: the tasks and bugs that a sequence of events implies.
//!
//! Events may come from a server or a file. Nothing here can publish one or repeat an effect.

mod bug;
mod campaign;
mod grouping;
mod repair;
mod task;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use abaci_events::{BugId, Event, Failure, PullRequest, Record, Sequence, TaskId};
use abaci_rules::{Board, Case, Registry, TaskState};
use chrono::{DateTime, Utc};

pub use abaci_rules::priority::Priority;
pub use bug::{Bug, BugStatus, Details, FixSummary, Saved};
pub use campaign::{Campaign, Coverage, note};
pub use grouping::{Grouping, Guise, Related};
pub use repair::{Attempt, Checked, Repair, SimilarFix};
pub use task::{Purpose, Task, TaskStatus};

pub struct State {
    board: Board,
    /// The directory that the paths of reproducers, patches and logs start with.
    results: PathBuf,
    registry: Registry,
    started: BTreeMap<TaskId, DateTime<Utc>>,
    /// The time of the last event, in milliseconds since 1970.
    now_ms: i64,
}

/// The cases of a bug and of those merged into it, in the order of their tasks.
type Cases<'a> = Vec<(&'a TaskState, &'a Case)>;

impl State {
    pub fn new(results: PathBuf) -> Self {
        let (board, registry, started) = Default::default();
        Self { board, results, registry, started, now_ms: 0 }
    }

    pub fn evolve(&mut self, record: &Record) {
        self.board.evolve(record);
        self.registry.evolve(record);
        self.now_ms = record.envelope.time.timestamp_millis();
        if let Some(Event::TaskRequested { .. }) = &record.event {
            self.started.entry(record.envelope.task).or_insert(record.envelope.time);
        }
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

    /// Oldest first.
    pub fn tasks(&self) -> Vec<Task> {
        self.board.tasks().filter_map(|task| self.task(task.id)).collect()
    }

    pub fn task(&self, id: TaskId) -> Option<Task> {
        let task = self.board.task(id)?;
        Some(Task::of(task, self.roots(task), *self.started.get(&id)?, &self.results))
    }

    /// Oldest first, without those that are merged into others. Each is as the task that got
    /// furthest with it left it.
    pub fn bugs(&self) -> Vec<Bug> {
        let cases = self.cases();
        let bug = |id: BugId| Bug::of(self, id, cases.get(&id)?, None);
        self.registry.entries().filter_map(|entry| bug(entry.id)).collect()
    }

    /// The bug, or the one that it is merged into.
    pub fn bug(&self, id: BugId) -> Option<Bug> {
        let id = self.registry.root(id);
        Bug::of(self, id, self.cases().get(&id)?, None)
    }

    /// The bugs that one task met, in that order, with that task's crashes and findings alone.
    pub fn bugs_of(&self, task: TaskId) -> Vec<Bug> {
        let (cases, roots) = (self.cases(), self.board.task(task).map(|task| self.roots(task)));
        roots
            .into_iter()
            .flatten()
            .filter_map(|id| Bug::of(self, id, cases.get(&id)?, Some(task)))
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
        let cases = self.cases().remove(&id)?.into_iter().filter(|(task, case)| counts(task, case));
        cases.max_by_key(|(_, case)| (bug::status(case), case.bug == id))
    }

    /// The latest pull request for a bug that is merged into no other, or failing that the latest refusal.
    fn published(&self, id: BugId) -> Option<&Result<PullRequest, Failure>> {
        let all = self.board.tasks().flat_map(|task| &task.published);
        all.filter(|(bug, _)| self.registry.root(**bug) == id)
            .map(|it| it.1)
            .max_by_key(|it| it.is_ok())
    }

    fn roots(&self, task: &TaskState) -> Vec<BugId> {
        let mut seen = BTreeSet::new();
        task.cases
            .iter()
            .map(|case| self.registry.root(case.bug))
            .filter(|root| seen.insert(*root))
            .collect()
    }

    fn cases(&self) -> BTreeMap<BugId, Cases<'_>> {
        let mut cases: BTreeMap<BugId, Cases<'_>> = BTreeMap::new();
        for task in self.board.tasks() {
            for case in &task.cases {
                cases.entry(self.registry.root(case.bug)).or_default().push((task, case));
            }
        }
        cases
    }
}
