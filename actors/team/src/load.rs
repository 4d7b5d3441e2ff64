//! The load on workers and queues, counted over the tasks that a viewer may see.

use std::collections::BTreeMap;

use abaci_events::{ActorName, Arch, Channel, Receipt, Stage, TaskId};
use abaci_rules::Progress;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Roster, View, outbox::Outbox};

/// A worker is listed for this long after its last job. Time is measured by the log's events.
const REMEMBERED_MS: i64 = 24 * 3_600_000;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Load {
    pub queues: Vec<Queue>,
    pub actors: Vec<ActorLoad>,
    /// The workers that have a job, or had one in the last day. Operators and auditors also get every
    /// other live worker.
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
pub struct ActorLoad {
    pub actor: ActorName,
    /// How many live workers run the actor for every task. It is null if no heartbeat can be heard.
    pub workers: Option<usize>,
    /// The tasks that cannot go on until a worker runs the actor.
    pub stuck_tasks: Vec<TaskId>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Worker {
    /// The worker's host name and process id.
    pub name: String,
    pub running: Vec<Running>,
    pub jobs: usize,
    /// When its last heartbeat or its last job's event came.
    pub seen: DateTime<Utc>,
    /// Whether it sends heartbeats. It is null if no heartbeat can be heard.
    pub is_live: Option<bool>,
    /// The actors that it runs, if it is live.
    pub actors: Vec<ActorName>,
    /// The architectures that it is limited to, if any.
    pub architectures: Vec<Arch>,
    /// Whether it is a command that serves only its own task.
    pub serves_one_task: bool,
}

impl Worker {
    fn new(name: &str) -> Self {
        let (running, jobs, seen, is_live, actors, architectures, serves_one_task) =
            Default::default();
        Self {
            name: name.into(),
            running,
            jobs,
            seen,
            is_live,
            actors,
            architectures,
            serves_one_task,
        }
    }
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
                let worker = workers.entry(name.clone()).or_insert_with(|| Worker::new(name));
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
        self.add_heartbeats(&mut workers);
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
            actors: self.actor_loads(),
            workers: workers.into_values().filter(is_recent).collect(),
            channels: channels.collect(),
        }
    }

    fn add_heartbeats(&self, workers: &mut BTreeMap<String, Worker>) {
        let Some(live) = self.roster.and_then(Roster::live) else { return };
        workers.values_mut().for_each(|worker| worker.is_live = Some(false));
        for it in live {
            let (heartbeat, name) = (&it.heartbeat, &it.heartbeat.worker);
            if self.sees_all() || workers.contains_key(name) {
                let worker = workers.entry(name.clone()).or_insert_with(|| Worker::new(name));
                (worker.is_live, worker.seen) = (Some(true), worker.seen.max(it.heard));
                worker.actors.clone_from(&heartbeat.actors);
                worker.architectures.clone_from(&heartbeat.architectures);
                worker.serves_one_task = heartbeat.only.is_some();
            }
        }
    }

    pub fn actor_loads(&self) -> Vec<ActorLoad> {
        let open = self.task_states().filter(|task| task.ending.is_none());
        let missing = Vec::from_iter(open.filter_map(|it| Some((it.id, self.missing_actors(it)?))));
        let load = |&actor: &ActorName| ActorLoad {
            actor,
            workers: self.roster.and_then(|it| it.servers_of(actor)),
            stuck_tasks: missing.iter().filter(|it| it.1.contains(&actor)).map(|it| it.0).collect(),
        };
        ActorName::ALL.iter().map(load).collect()
    }
}
