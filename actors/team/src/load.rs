//! The load on workers and queues, counted over the tasks that a viewer may see.

use std::collections::BTreeMap;

use abaci_events::{Channel, Receipt, Stage, TaskId};
use abaci_rules::Progress;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{View, outbox::Outbox};

/// A worker is listed for this long after its last job. Time is measured by the log's events.
const REMEMBERED_MS: i64 = 24 * 3_600_000;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Load {
    pub queues: Vec<Queue>,
    /// The workers that have a job, or had one in the last day.
    pub workers: Vec<Worker>,
    /// The deliveries that wait. This is empty unless the viewer is an operator or an auditor.
    pub channels: Vec<ChannelLoad>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Queue {
    pub stage: Stage,
    pub waiting: usize,
    pub running: usize,
    pub parked: usize,
    pub finished: usize,
    pub failed: usize,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Worker {
    /// The worker's host name and process id.
    pub name: String,
    pub running: Vec<Running>,
    pub jobs: usize,
    pub seen: DateTime<Utc>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Running {
    pub stage: Stage,
    pub task: TaskId,
    pub since: DateTime<Utc>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ChannelLoad {
    pub channel: Channel,
    /// How many items have not been sent.
    pub waiting: usize,
    /// How many attempts in a row have failed and will be tried again.
    pub failures: u32,
    pub last: Option<Receipt>,
}

impl View<'_> {
    pub fn load(&self, outbox: &Outbox) -> Load {
        let time = |ms| DateTime::from_timestamp_millis(ms).unwrap_or_default();
        let mut queues = Vec::from_iter(Stage::ALL.iter().map(|&stage| Queue {
            stage,
            waiting: 0,
            running: 0,
            parked: 0,
            finished: 0,
            failed: 0,
        }));
        let mut workers = BTreeMap::new();
        for task in self.task_states().flat_map(|task| self.state.with_rounds(task)) {
            let job_summary = self.state.job_summary(task);
            for (name, (jobs, seen_ms)) in &job_summary.workers {
                let new =
                    || Worker { name: name.clone(), running: Vec::new(), jobs: 0, seen: time(0) };
                let worker = workers.entry(name.clone()).or_insert_with(new);
                (worker.jobs, worker.seen) = (worker.jobs + jobs, worker.seen.max(time(*seen_ms)));
            }
            for queue in &mut queues {
                let (finished, failed) =
                    job_summary.ended.get(&queue.stage).copied().unwrap_or_default();
                (queue.finished, queue.failed) = (queue.finished + finished, queue.failed + failed);
                let open = task.open_jobs().map(|(_, job)| job);
                for job in open.filter(|job| job.work.stage() == queue.stage && task.wants(job)) {
                    match job.progress {
                        _ if job.parked.is_some() => queue.parked += 1,
                        Progress::Running => {
                            queue.running += 1;
                            let running = Running {
                                stage: queue.stage,
                                task: task.parent_or_own_id(),
                                since: time(job.started_ms),
                            };
                            let worker = job.worker.as_ref().and_then(|name| workers.get_mut(name));
                            worker.into_iter().for_each(|it| it.running.push(running.clone()));
                        }
                        _ => queue.waiting += 1,
                    }
                }
            }
        }
        let is_recent = |it: &Worker| {
            !it.running.is_empty() || it.seen >= time(self.state.now_ms() - REMEMBERED_MS)
        };
        let channels =
            outbox.queues().filter(|_| self.sees_all()).map(|(channel, queue)| ChannelLoad {
                channel: channel.clone(),
                waiting: queue.waiting(),
                failures: queue.failures,
                last: queue.last.clone(),
            });
        Load {
            queues,
            workers: workers.into_values().filter(is_recent).collect(),
            channels: channels.collect(),
        }
    }
}
