//! The open jobs that an actor publishes to its workers.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use abaci_events::{Arch, Sequence, Stage, TaskId, UserId};
use abaci_rules::{Progress, TaskState};

#[derive(Default)]
pub(crate) struct OpenJobs {
    /// The tasks that this process serves and that are not over.
    pub(crate) tasks: BTreeSet<TaskId>,
    /// The queues of those tasks that have an open job.
    pub(crate) queues: BTreeMap<(Stage, TaskId), Backlog>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Backlog {
    pub(crate) owner: UserId,
    pub(crate) arch: Option<Arch>,
    /// Identifies the job that has waited longest, by the sequence of its latest event. `None` if
    /// no job is waiting.
    pub(crate) waiting: Option<Sequence>,
    /// The file that shows that a worker has a warm cache for these jobs. See
    /// [`JobRunner::cache_marker`](crate::JobRunner::cache_marker).
    pub(crate) cache_marker: Option<PathBuf>,
}

impl OpenJobs {
    /// Updates the entries of one task, and returns whether the workers should be woken.
    pub(crate) fn update(
        &mut self,
        task: &TaskState,
        stages: impl Iterator<Item = Stage>,
        cache_marker: impl Fn() -> Option<PathBuf>,
    ) -> bool {
        let mut is_changed =
            if task.is_over() { self.tasks.remove(&task.id) } else { self.tasks.insert(task.id) };
        for stage in stages {
            let open = task.open_jobs().map(|(_, job)| job);
            let mut open = open
                .filter(|job| task.wants(job) && job.work.stage() == stage && job.parked.is_none())
                .peekable();
            if open.peek().is_none() {
                is_changed |= self.queues.remove(&(stage, task.id)).is_some();
                continue;
            }
            let waiting = open
                .filter(|job| matches!(job.progress, Progress::Queued))
                .map(|job| job.position)
                .min();
            if self.queues.get(&(stage, task.id)).is_none_or(|known| known.waiting != waiting) {
                let (owner, arch) = (task.owner.clone(), task.tree().map(|tree| tree.recipe.arch));
                self.queues.insert(
                    (stage, task.id),
                    Backlog { owner, arch, waiting, cache_marker: cache_marker() },
                );
                is_changed |= waiting.is_some();
            }
        }
        is_changed
    }
}
