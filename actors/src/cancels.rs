//! The means to kill what each task's jobs are running.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use abaci_events::TaskId;
use abaci_tree::process::Cancel;

#[derive(Clone, Default)]
pub(crate) struct Cancels(Arc<Mutex<Tasks>>);

#[derive(Default)]
struct Tasks {
    each: BTreeMap<TaskId, Cancel>,
    have_all_ended: bool,
}

impl Cancels {
    /// It is set when the task has ended or the crew is stopping.
    pub(crate) fn of(&self, task: TaskId) -> Cancel {
        let mut tasks = self.tasks();
        let cancel = tasks.each.entry(task).or_default().clone();
        if tasks.have_all_ended {
            cancel.cancel();
        }
        cancel
    }

    pub(crate) fn end(&self, task: TaskId) {
        self.of(task).cancel();
    }

    pub(crate) fn end_all(&self) {
        let mut tasks = self.tasks();
        tasks.have_all_ended = true;
        tasks.each.values().for_each(Cancel::cancel);
    }

    fn tasks(&self) -> MutexGuard<'_, Tasks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
