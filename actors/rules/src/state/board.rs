//! The facts that all actors need, folded from the log: its tasks, and the end of each subject.

use std::collections::BTreeMap;

use abaci_events::{Event, Head, Record, Sequence, Subject, TaskId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::state::{rounds::Summary, task::TaskState};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Board {
    /// The last sequence that was folded.
    pub position: Sequence,
    tasks: BTreeMap<TaskId, TaskState>,
    heads: FxHashMap<Subject, Head>,
}

impl Board {
    pub fn task(&self, task: TaskId) -> Option<&TaskState> {
        self.tasks.get(&task)
    }

    /// Oldest first.
    pub fn tasks(&self) -> impl DoubleEndedIterator<Item = &TaskState> {
        self.tasks.values()
    }

    pub fn head(&self, subject: &Subject) -> Option<&Head> {
        self.heads.get(subject)
    }

    pub fn evolve(&mut self, record: &Record) {
        let envelope = &record.envelope;
        self.position = record.sequence;
        self.heads.insert(envelope.subject.clone(), record.head());
        match &record.event {
            None => {}
            Some(Event::TaskRequested { request }) => {
                self.tasks.entry(envelope.task).or_insert_with(|| TaskState::new(record, request));
            }
            // These hold for a bug in every task that has met it.
            Some(
                event @ (Event::BugMerged { .. }
                | Event::BugUnmerged { .. }
                | Event::BugSplit { .. }
                | Event::BugMuted { .. }
                | Event::BugUnmuted { .. }),
            ) => {
                self.tasks.values_mut().for_each(|task| task.regroup(envelope.id, event));
            }
            Some(event) => {
                if let Some(task) = self.tasks.get_mut(&envelope.task) {
                    task.evolve(record, event);
                }
            }
        }
        self.link(record);
    }

    /// The same, keeping of a task that is over only what a late event needs. Rules ask for no more.
    pub fn evolve_for_rules(&mut self, record: &Record) {
        self.evolve(record);
        if let Some(task) = self.retire(record.envelope.task) {
            task.drop_findings();
        }
    }

    /// Lets go of the jobs of a task, if it is over.
    pub fn retire(&mut self, task: TaskId) -> Option<&mut TaskState> {
        let task = self.tasks.get_mut(&task).filter(|task| task.is_over())?;
        for (id, job) in task.drop_jobs() {
            self.heads.remove(&Subject::job(job.work.stage(), task.id, id));
        }
        Some(task)
    }

    /// Tells a task that follows a branch and its rounds of each other.
    fn link(&mut self, record: &Record) {
        let Some(task) = self.tasks.get(&record.envelope.task) else { return };
        let (id, summary) = (
            task.round().map_or(task.id, |round| round.of),
            task.round().map(|_| Summary::of(task)),
        );
        let Some(leader) = self.tasks.get_mut(&id) else { return };
        if let Some(summary) = summary {
            leader.rounds.follow(record, &summary);
        }
        if let Some(end) = leader.ended {
            for round in leader.rounds.open.clone() {
                self.tasks.entry(round).and_modify(|round| round.orphaned = Some(end));
            }
        }
    }
}
