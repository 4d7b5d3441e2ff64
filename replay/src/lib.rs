//! Read models: the tasks and bugs that a sequence of events implies.
//!
//! Events may come from a server or a file. Nothing here can publish one or repeat an effect.

mod bug;
mod campaign;
mod task;

use std::{collections::BTreeMap, path::PathBuf};

use abaci_events::{BugId, Event, Record, Report, Sequence, TaskId};
use abaci_rules::Board;
use chrono::{DateTime, Utc};

pub use bug::{Bug, BugStatus, Details, FixSummary, Priority, Saved};
pub use campaign::{Campaign, Coverage, note};
pub use task::{Task, TaskStatus};

pub struct State {
    board: Board,
    /// The directory that the paths of reproducers, patches and logs start with.
    results: PathBuf,
    /// In the order in which they were opened.
    bugs: Vec<Opened>,
    started: BTreeMap<TaskId, DateTime<Utc>>,
}

struct Opened {
    id: BugId,
    repo: Option<String>,
    report: Report,
}

impl State {
    pub fn new(results: PathBuf) -> Self {
        Self { board: Board::default(), results, bugs: Vec::new(), started: BTreeMap::new() }
    }

    pub fn evolve(&mut self, record: &Record) {
        self.board.evolve(record);
        match &record.event {
            Some(Event::TaskRequested { .. }) => {
                self.started.entry(record.envelope.task).or_insert(record.envelope.time);
            }
            Some(Event::BugOpened { bug, repo, report }) => {
                self.bugs.push(Opened { id: *bug, repo: repo.clone(), report: report.clone() });
            }
            _ => {}
        }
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
        Some(Task::of(self.board.task(id)?, *self.started.get(&id)?, &self.results))
    }

    /// Oldest first. Each is as the task that got furthest with it left it.
    pub fn bugs(&self) -> Vec<Bug> {
        let tasks = || self.board.tasks();
        self.bugs.iter().filter_map(|bug| Bug::of(bug, tasks(), &self.results)).collect()
    }

    /// The bugs that one task met, as that task alone knows them.
    pub fn bugs_of(&self, id: TaskId) -> Vec<Bug> {
        let task = || self.board.task(id).into_iter();
        self.bugs.iter().filter_map(|bug| Bug::of(bug, task(), &self.results)).collect()
    }
}
