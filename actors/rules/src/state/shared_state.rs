//! The state that all actors need: every task, and the last event of each subject.

use std::collections::BTreeMap;

use abaci_events::{Event, Head, Record, Sequence, Subject, TaskId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::state::{rounds::RoundSummary, task::TaskState};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SharedState {
    /// The sequence number of the last event that was folded.
    pub position: Sequence,
    tasks: BTreeMap<TaskId, TaskState>,
    heads: FxHashMap<Subject, Head>,
}

impl SharedState {
    pub fn task(&self, task: TaskId) -> Option<&TaskState> {
        self.tasks.get(&task)
    }

    /// All tasks, oldest first.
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
            // These events apply to every task that has seen the bug.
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

    /// Like [`Self::evolve`], but for a task that is over it keeps only what a late event needs.
    /// The rules need no more than that.
    pub fn evolve_for_rules(&mut self, record: &Record) {
        self.evolve(record);
        if let Some(task) = self.retire(record.envelope.task) {
            task.drop_findings();
        }
    }

    /// Drops the jobs of a task to save memory, if the task is over.
    pub fn retire(&mut self, task: TaskId) -> Option<&mut TaskState> {
        let task = self.tasks.get_mut(&task).filter(|task| task.is_over())?;
        for (id, job) in task.drop_jobs() {
            self.heads.remove(&Subject::job(job.work.stage(), task.id, id));
        }
        Some(task)
    }

    /// Passes a round's progress to its parent task, and the parent's end to its open rounds.
    fn link(&mut self, record: &Record) {
        let Some(task) = self.tasks.get(&record.envelope.task) else { return };
        let (id, summary) = (
            task.round().map_or(task.id, |round| round.of),
            task.round().map(|_| RoundSummary::of(task)),
        );
        let Some(parent) = self.tasks.get_mut(&id) else { return };
        if let Some(summary) = summary {
            parent.rounds.follow(record, &summary);
        }
        if let Some(end) = parent.ended {
            for round in parent.rounds.open.clone() {
                self.tasks.entry(round).and_modify(|round| round.parent_ended = Some(end));
            }
        }
    }
}
