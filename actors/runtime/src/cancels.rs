//! The means to kill what each job is running.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use abaci_events::{JobId, Sequence, TaskId};
use abaci_process::Cancel;

#[derive(Clone, Default)]
pub(crate) struct Cancels(Arc<Mutex<Jobs>>);

#[derive(Default)]
struct Jobs {
    /// By a number, since one process may have a job twice while it takes it over from itself.
    each: BTreeMap<u64, Held>,
    count: u64,
    have_all_ended: bool,
}

struct Held {
    task: TaskId,
    job: JobId,
    /// Where the log has its start.
    started: Option<Sequence>,
    cancel: Cancel,
}

/// A job that a worker has, for as long as this lives.
pub(crate) struct Hold {
    cancels: Cancels,
    number: u64,
    /// It is set when the task has ended, the crew is stopping, or another worker has the job.
    pub(crate) cancel: Cancel,
}

impl Cancels {
    pub(crate) fn hold(&self, task: TaskId, job: JobId) -> Hold {
        let (mut jobs, cancel) = (self.jobs(), Cancel::default());
        if jobs.have_all_ended {
            cancel.cancel();
        }
        jobs.count += 1;
        let number = jobs.count;
        jobs.each.insert(number, Held { task, job, started: None, cancel: cancel.clone() });
        Hold { cancels: self.clone(), number, cancel }
    }

    /// The task has ended, and these of its jobs are still to be done.
    pub(crate) fn end(&self, task: TaskId, is_wanted: impl Fn(JobId) -> bool) {
        self.cancel(|held| held.task == task && !is_wanted(held.job));
    }

    /// Some worker has started the job at `at`.
    pub(crate) fn start(&self, job: JobId, at: Sequence) {
        self.cancel(|held| held.job == job && held.started.is_some_and(|own| own < at));
    }

    pub(crate) fn end_all(&self) {
        self.jobs().have_all_ended = true;
        self.cancel(|_| true);
    }

    fn cancel(&self, is_meant: impl Fn(&Held) -> bool) {
        self.jobs()
            .each
            .values()
            .filter(|held| is_meant(held))
            .for_each(|held| held.cancel.cancel());
    }

    fn jobs(&self) -> MutexGuard<'_, Jobs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Hold {
    pub(crate) fn start(&self, at: Sequence) {
        self.cancels.jobs().each.entry(self.number).and_modify(|held| held.started = Some(at));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.cancels.jobs().each.remove(&self.number);
    }
}
