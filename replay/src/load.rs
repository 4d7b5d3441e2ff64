//! Workers and queues, as far as the tasks that a viewer is shown tell of them.

use std::collections::BTreeMap;

use abaci_events::{Channel, Receipt, Stage, TaskId};
use abaci_rules::Progress;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{View, outbox::Outbox};

/// A worker is listed for this long after its last job, by the log's own clock.
const REMEMBERED_MS: i64 = 24 * 3_600_000;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Load {
    pub queues: Vec<Queue>,
    /// Those that have a job, or had one in the last day.
    pub workers: Vec<Worker>,
    /// For operators and auditors.
    pub channels: Vec<ChannelLoad>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Queue {
    pub stage: Stage,
    pub waiting: usize,
    pub running: usize,
    pub finished: usize,
    pub failed: usize,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Worker {
    /// Its host and process.
    pub name: String,
    pub running: Vec<Running>,
    pub jobs: usize,
    pub seen: DateTime<Utc>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Running {
    pub stage: Stage,
    pub task: TaskId,
    pub since: DateTime<Utc>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ChannelLoad {
    pub channel: Channel,
    /// Items that have not been sent.
    pub waiting: usize,
    /// Attempts in a row that were deferred.
    pub failures: u32,
    pub last: Option<Receipt>,
}

impl View<'_> {
    pub fn load(&self, outbox: &Outbox) -> Load {
        let time = |ms| DateTime::from_timestamp_millis(ms).unwrap_or_default();
        let mut queues =
            Stage::ALL.map(|stage| Queue { stage, waiting: 0, running: 0, finished: 0, failed: 0 });
        let mut workers = BTreeMap::new();
        for (task, job) in
            self.task_states().flat_map(|task| task.jobs.values().map(|job| (task.id, job)))
        {
            let (stage, since) = (job.work.stage(), time(job.started_ms));
            let Some(queue) = queues.iter_mut().find(|it| it.stage == stage) else { continue };
            match job.progress {
                Progress::Queued => queue.waiting += 1,
                Progress::Running => queue.running += 1,
                Progress::Finished(_) => queue.finished += 1,
                Progress::Failed(_) => queue.failed += 1,
                Progress::Abandoned => {}
            }
            let Some(name) = &job.worker else { continue };
            let new = || Worker { name: name.clone(), running: Vec::new(), jobs: 0, seen: since };
            let worker = workers.entry(name).or_insert_with(new);
            worker.jobs += 1;
            worker.seen =
                worker.seen.max(time(job.started_ms.saturating_add_unsigned(job.elapsed_ms)));
            worker.running.extend(matches!(job.progress, Progress::Running).then_some(Running {
                stage,
                task,
                since,
            }));
        }
        let is_recent = |it: &Worker| {
            !it.running.is_empty() || it.seen >= time(self.state.now_ms - REMEMBERED_MS)
        };
        let channels =
            outbox.posts().filter(|_| self.sees_all()).map(|(channel, post)| ChannelLoad {
                channel: channel.clone(),
                waiting: post.waiting(),
                failures: post.failures,
                last: post.last.clone(),
            });
        Load {
            queues: queues.into(),
            workers: workers.into_values().filter(is_recent).collect(),
            channels: channels.collect(),
        }
    }
}
