//! What an actor tells its workers of the jobs that are open.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use abaci_events::{Arch, Sequence, Stage, TaskId, UserId};
use abaci_rules::{Progress, TaskState};

#[derive(Default)]
pub(crate) struct Agenda {
    /// The crew's tasks that are not over.
    pub(crate) tasks: BTreeSet<TaskId>,
    /// Their queues that have an open job.
    pub(crate) queues: BTreeMap<(Stage, TaskId), Backlog>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Backlog {
    pub(crate) owner: UserId,
    pub(crate) arch: Option<Arch>,
    /// The latest event of the job that has waited longest, if any waits.
    pub(crate) waiting: Option<Sequence>,
    /// The file that a worker has if it holds objects for these jobs, if some worker may.
    pub(crate) objects: Option<PathBuf>,
}

impl Agenda {
    /// Says whether that changed it.
    pub(crate) fn update(
        &mut self,
        task: &TaskState,
        stages: impl Iterator<Item = Stage>,
        objects: impl Fn() -> Option<PathBuf>,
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
                self.queues
                    .insert((stage, task.id), Backlog { owner, arch, waiting, objects: objects() });
                is_changed |= waiting.is_some();
            }
        }
        is_changed
    }
}
