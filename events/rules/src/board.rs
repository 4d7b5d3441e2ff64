//! The facts that all actors need, folded from the log: its tasks, and the end of each subject.

use std::collections::BTreeMap;

use abaci_events::{Event, Head, Record, Sequence, Subject, TaskId};
use rustc_hash::FxHashMap;

use crate::TaskState;

#[derive(Clone, Debug, Default)]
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
                | Event::BugSplit { .. }),
            ) => {
                self.tasks.values_mut().for_each(|task| task.regroup(envelope.id, event));
            }
            Some(event) => {
                if let Some(task) = self.tasks.get_mut(&envelope.task) {
                    task.evolve(record, event);
                }
            }
        }
    }
}
