//! Tracks the jobs that this process holds, so that they can be cancelled.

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
    /// Keyed by a serial number, because a process can hold the same job twice while one of its
    /// workers takes it over from another.
    held: BTreeMap<u64, HeldJob>,
    count: u64,
    have_all_ended: bool,
}

struct HeldJob {
    task: TaskId,
    job: JobId,
    /// The sequence of this worker's `JobStarted` event.
    started: Option<Sequence>,
    cancel: Cancel,
}

/// A guard that keeps a job registered until it is dropped.
pub(crate) struct JobGuard {
    cancels: Cancels,
    number: u64,
    /// Triggered when the task has ended, the process is stopping, or another worker has taken the
    /// job.
    pub(crate) cancel: Cancel,
}

impl Cancels {
    pub(crate) fn hold(&self, task: TaskId, job: JobId) -> JobGuard {
        let (mut jobs, cancel) = (self.jobs(), Cancel::default());
        if jobs.have_all_ended {
            cancel.cancel();
        }
        jobs.count += 1;
        let number = jobs.count;
        jobs.held.insert(number, HeldJob { task, job, started: None, cancel: cancel.clone() });
        JobGuard { cancels: self.clone(), number, cancel }
    }

    /// Cancels the jobs of a task that has ended, except those that are still wanted.
    pub(crate) fn end_task(&self, task: TaskId, is_wanted: impl Fn(JobId) -> bool) {
        self.cancel(|held| held.task == task && !is_wanted(held.job));
    }

    /// Notes that a worker started the job at `at`, and cancels any earlier run of it in this
    /// process.
    pub(crate) fn note_start(&self, job: JobId, at: Sequence) {
        self.cancel(|held| held.job == job && held.started.is_some_and(|own| own < at));
    }

    pub(crate) fn end_all(&self) {
        self.jobs().have_all_ended = true;
        self.cancel(|_| true);
    }

    fn cancel(&self, should_cancel: impl Fn(&HeldJob) -> bool) {
        self.jobs()
            .held
            .values()
            .filter(|held| should_cancel(held))
            .for_each(|held| held.cancel.cancel());
    }

    fn jobs(&self) -> MutexGuard<'_, Jobs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl JobGuard {
    pub(crate) fn start(&self, at: Sequence) {
        self.cancels.jobs().held.entry(self.number).and_modify(|held| held.started = Some(at));
    }
}

impl Drop for JobGuard {
    fn drop(&mut self) {
        self.cancels.jobs().held.remove(&self.number);
    }
}
