//! Starts actors, on one task or on all, and stops them.

use std::{rc::Rc, time::Duration};

use abaci_events::{ActorName, Failure, Sequence, Source, TaskId};
use abaci_log::Log;
use abaci_rules::Rules;
use actix::Recipient;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};

use crate::{
    JobRunner,
    actor::{Runtime, Stop},
    context::{ActorContext, Phase, RETRY_PAUSE, WorkerIdentity},
    heartbeat,
    log_feed::Feed,
    presence,
    worker::Worker,
};

/// How often job results are synced to disk. Anything that is reported to a person or an outside
/// service is synced at once.
const SYNC_PERIOD: Duration = Duration::from_secs(1);

/// Owns the actors and workers of one process. It needs a running actix system.
pub struct Supervisor {
    context: ActorContext,
    horizon: Sequence,
    feed: Feed,
    phase: watch::Sender<Phase>,
    faults: mpsc::UnboundedReceiver<Failure>,
    actors: Vec<Recipient<Stop>>,
    names: Vec<ActorName>,
    workers: Vec<JoinHandle<()>>,
    heartbeat: Option<JoinHandle<()>>,
    /// How far each actor has read the log.
    positions: Vec<watch::Receiver<Sequence>>,
    /// The actors that have announced this worker to a task with `WorkerJoined`.
    announced: Vec<(Source, TaskId)>,
}

impl Supervisor {
    /// Creates a supervisor that serves the task `only`, or all present and future tasks if that is
    /// `None`.
    pub async fn new(
        log: Log,
        identity: WorkerIdentity,
        only: Option<TaskId>,
    ) -> abaci_log::Result<Self> {
        crate::upgrade::record_upgrade(&log).await?;
        let horizon = log.end().await?;
        let (phase, phase_receiver) = watch::channel(Phase::Working);
        let (report, faults) = mpsc::unbounded_channel();
        let context = ActorContext::new(log, identity, only, phase_receiver, report);
        let (feed, actors, names, workers, heartbeat, positions, announced) = Default::default();
        Ok(Self {
            context,
            horizon,
            feed,
            phase,
            faults,
            actors,
            names,
            workers,
            heartbeat,
            positions,
            announced,
        })
    }

    pub fn context(&self) -> &ActorContext {
        &self.context
    }

    /// Starts an actor, with a worker for each of its slots.
    pub async fn add<J: JobRunner>(&mut self, runner: J) -> abaci_log::Result<()> {
        if let Some(task) = self.context.only.filter(|_| J::ANNOUNCES_PRESENCE) {
            presence::announce(&self.context, J::Rules::ACTOR, task, true).await?;
            self.announced.push((J::Rules::ACTOR, task));
        }
        let (actor, view) =
            Runtime::start(self.context.clone(), runner.clone(), &mut self.feed, self.horizon)
                .await;
        for stage in J::stages() {
            let scheduler = Rc::default();
            for _ in 0..self.context.identity.settings.slots.unwrap_or(J::DEFAULT_SLOTS) {
                let worker = Worker::new(
                    self.context.clone(),
                    runner.clone(),
                    stage,
                    actor.clone(),
                    view.clone(),
                    Rc::clone(&scheduler),
                );
                self.workers.push(actix::spawn(worker.run(self.horizon)));
            }
        }
        self.positions.push(view.position);
        self.actors.push(actor.recipient());
        self.names.extend(ActorName::ALL.iter().filter(|it| it.source() == J::Rules::ACTOR));
        Ok(())
    }

    /// Runs something beside the actors. Draining and stopping wait for it as they do for a worker.
    pub fn spawn(&mut self, work: impl Future<Output = ()> + 'static) {
        self.workers.push(actix::spawn(work));
    }

    /// Starts to feed the log to the actors. Call it once, after all of them have been added.
    pub fn begin(&mut self) {
        actix::spawn(keep_synced(self.context.clone()));
        self.heartbeat =
            Some(actix::spawn(heartbeat::run(self.context.clone(), self.names.clone())));
        let (context, feed) = (self.context.clone(), std::mem::take(&mut self.feed));
        actix::spawn(async move {
            tokio::select! {
                () = feed.run(context.log.clone()) => {}
                () = context.stopped() => {}
            }
        });
    }

    /// Returns a probe that is true once every actor has read the events that existed at start, and
    /// until the process starts draining.
    pub fn readiness(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let (context, horizon, positions) =
            (self.context.clone(), self.horizon, self.positions.clone());
        move || !context.is_draining() && positions.iter().all(|it| *it.borrow() >= horizon)
    }

    /// Stops taking jobs, and waits up to `drain_secs` for the running ones.
    pub async fn drain(&mut self) {
        self.phase.send_replace(Phase::Draining);
        let ended = async {
            while let Some(worker) = self.workers.last_mut() {
                let _ = worker.await;
                self.workers.pop();
            }
        };
        let _ = tokio::time::timeout(
            Duration::from_secs(self.context.identity.settings.drain_secs),
            ended,
        )
        .await;
    }

    /// Waits until an actor cannot continue. The task is intact in the log, and can be resumed.
    pub async fn fault(&mut self) -> Failure {
        match self.faults.recv().await {
            Some(failure) => failure,
            None => std::future::pending().await,
        }
    }

    /// Kills the running jobs and returns them to their queues.
    pub async fn stop(mut self) {
        self.halt();
        for worker in std::mem::take(&mut self.workers).into_iter().chain(self.heartbeat.take()) {
            let _ = worker.await;
        }
        for (actor, task) in std::mem::take(&mut self.announced) {
            let _ = tokio::time::timeout(
                RETRY_PAUSE,
                presence::announce(&self.context, actor, task, false),
            )
            .await;
        }
    }

    fn halt(&self) {
        self.phase.send_replace(Phase::Stopping);
        self.context.cancels.end_all();
        for actor in &self.actors {
            actor.do_send(Stop);
        }
    }
}

async fn keep_synced(context: ActorContext) {
    while tokio::time::timeout(SYNC_PERIOD, context.stopped()).await.is_err() {
        // Checking for space here also detects a full disk while no job is running.
        let synced =
            context.log.sync_if_behind().await.and_then(|()| context.log.check_room_for_work(0));
        if let (Err(error), true) = (synced, context.is_server()) {
            context.warn(&error);
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.halt();
    }
}
