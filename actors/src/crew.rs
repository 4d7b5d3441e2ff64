//! Starts the eight actors on a task, and stops them.

use std::{sync::Arc, time::Duration};

use abaci_events::{Failure, Sequence, Stage, TaskId};
use abaci_log::Log;
use abaci_tree::process::Cancel;
use actix::Recipient;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};

use crate::{
    Host,
    bisect::BisectActor,
    build::BuildActor,
    fixmatch::FixMatchActor,
    fuzz::FuzzActor,
    intent::IntentActor,
    notify::NotifyActor,
    presence,
    repair::RepairActor,
    runtime::{Role, Runtime, Stop},
    triage::TriageActor,
    worker::Worker,
};

/// A crew may be stopping because its server has gone.
const FAREWELL: Duration = Duration::from_secs(1);

/// What the actors of one crew have in common. It carries nothing from one to another.
#[derive(Clone)]
pub(crate) struct Shift {
    pub(crate) log: Log,
    pub(crate) host: Arc<Host>,
    pub(crate) task: TaskId,
    /// Set when the task has ended or the crew is stopping.
    pub(crate) cancel: Cancel,
    stopping: watch::Receiver<bool>,
    faults: mpsc::UnboundedSender<Failure>,
}

impl Shift {
    /// Tells the crew's owner that the log is out of reach, which no event can.
    pub(crate) fn report(&self, stage: Stage, error: abaci_log::Error) {
        let _ =
            self.faults.send(Failure { stage, cause: error.cause, cure: error.cure, log: None });
    }

    pub(crate) async fn stopped(&self) {
        let _ = self.stopping.clone().wait_for(|stopping| *stopping).await;
    }
}

/// It needs a running actix system.
pub struct Crew {
    shift: Shift,
    horizon: Sequence,
    stopping: watch::Sender<bool>,
    faults: mpsc::UnboundedReceiver<Failure>,
    actors: Vec<Recipient<Stop>>,
    workers: Vec<JoinHandle<()>>,
}

impl Crew {
    /// Takes up `task` wherever the log leaves it. Any number of crews may serve one task.
    pub async fn start(log: Log, host: Host, task: TaskId) -> abaci_log::Result<Self> {
        let mut crew = Self::empty(log, host, task).await?;
        presence::announce(&crew.shift, true).await?;
        crew.hire::<IntentActor>().await?;
        crew.hire::<BuildActor>().await?;
        crew.hire::<FuzzActor>().await?;
        crew.hire::<TriageActor>().await?;
        crew.hire::<BisectActor>().await?;
        crew.hire::<FixMatchActor>().await?;
        crew.hire::<RepairActor>().await?;
        crew.hire::<NotifyActor>().await?;
        Ok(crew)
    }

    pub(crate) async fn empty(log: Log, host: Host, task: TaskId) -> abaci_log::Result<Self> {
        let horizon = log.end().await?;
        let (stopping, stopped) = watch::channel(false);
        let (report, faults) = mpsc::unbounded_channel();
        let (host, cancel) = (Arc::new(host), Cancel::default());
        let shift = Shift { log, host, task, cancel, stopping: stopped, faults: report };
        Ok(Self { shift, horizon, stopping, faults, actors: Vec::new(), workers: Vec::new() })
    }

    pub(crate) async fn hire<A: Hire>(&mut self) -> abaci_log::Result<()> {
        let (actor, position) = Runtime::<A::Role>::start(self.shift.clone(), self.horizon).await?;
        for stage in A::Role::stages().flat_map(|it| std::iter::repeat_n(it, A::Role::slots(it))) {
            let (shift, position) = (self.shift.clone(), position.clone());
            let worker = Worker { shift, stage, actor: actor.clone().recipient(), position };
            self.workers.push(actix::spawn(worker.run(self.horizon)));
        }
        self.actors.push(actor.recipient());
        Ok(())
    }

    /// Waits until an actor cannot go on. The task is still whole in the log.
    pub async fn fault(&mut self) -> Failure {
        match self.faults.recv().await {
            Some(failure) => failure,
            None => std::future::pending().await,
        }
    }

    /// Kills what the jobs are running and puts them back in their queues.
    pub async fn stop(mut self) {
        self.halt();
        for worker in std::mem::take(&mut self.workers) {
            let _ = worker.await;
        }
        let _ = tokio::time::timeout(FAREWELL, presence::announce(&self.shift, false)).await;
    }

    fn halt(&self) {
        self.shift.cancel.cancel();
        self.stopping.send_replace(true);
        for actor in &self.actors {
            actor.do_send(Stop);
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.halt();
    }
}

/// Lets an actor be hired by its own name.
pub(crate) trait Hire {
    type Role: Role;
}

impl<R: Role> Hire for Runtime<R> {
    type Role = R;
}
