//! Starts the actors, on one task or on all, and stops them.

use std::sync::Arc;

use abaci_events::{Failure, Sequence, Source, Stage, TaskId};
use abaci_log::Log;
use actix::Recipient;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};

use crate::{
    Courier, Host,
    bisect::BisectActor,
    build::BuildActor,
    cancels::Cancels,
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

/// In the order in which work passes through them.
pub const ACTORS: [Source; 8] = [
    Source::Intent,
    Source::Build,
    Source::Fuzz,
    Source::Triage,
    Source::Bisect,
    Source::FixMatch,
    Source::Repair,
    Source::Notify,
];

/// What the actors of one crew have in common. It carries nothing from one to another.
#[derive(Clone)]
pub(crate) struct Shift {
    pub(crate) log: Log,
    pub(crate) host: Arc<Host>,
    /// The one task that the crew serves, unless it serves all.
    only: Option<TaskId>,
    pub(crate) cancels: Cancels,
    stopping: watch::Receiver<bool>,
    faults: mpsc::UnboundedSender<Failure>,
}

impl Shift {
    /// Tells the crew's owner that the log is out of reach, which no event can.
    pub(crate) fn report(&self, stage: Stage, error: abaci_log::Error) {
        let _ =
            self.faults.send(Failure { stage, cause: error.cause, cure: error.cure, log: None });
    }

    pub(crate) fn serves(&self, task: TaskId) -> bool {
        self.only.is_none_or(|only| only == task)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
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
        let mut crew = Self::empty(log, host, Some(task)).await?;
        presence::announce(&crew.shift, task, true).await?;
        crew.hire_all(&ACTORS).await?;
        Ok(crew)
    }

    /// Has these actors serve every open task, and each that is yet to come.
    pub async fn serve(log: Log, host: Host, actors: &[Source]) -> abaci_log::Result<Self> {
        let mut crew = Self::empty(log, host, None).await?;
        crew.hire_all(actors).await?;
        Ok(crew)
    }

    /// Adds NotifyActor's part that sends to chats and subscribers, which outlasts any task.
    pub fn deliver(&mut self, courier: Courier) {
        self.workers.push(actix::spawn(courier.run(self.shift.clone())));
    }

    pub(crate) async fn empty(
        log: Log,
        host: Host,
        only: Option<TaskId>,
    ) -> abaci_log::Result<Self> {
        let horizon = log.end().await?;
        let (stopping, stopped) = watch::channel(false);
        let (report, faults) = mpsc::unbounded_channel();
        let (host, cancels) = (Arc::new(host), Cancels::default());
        let shift = Shift { log, host, only, cancels, stopping: stopped, faults: report };
        Ok(Self { shift, horizon, stopping, faults, actors: Vec::new(), workers: Vec::new() })
    }

    async fn hire_all(&mut self, actors: &[Source]) -> abaci_log::Result<()> {
        for actor in ACTORS.into_iter().filter(|it| actors.contains(it)) {
            match actor {
                Source::Intent => self.hire::<IntentActor>().await?,
                Source::Build => self.hire::<BuildActor>().await?,
                Source::Fuzz => self.hire::<FuzzActor>().await?,
                Source::Triage => self.hire::<TriageActor>().await?,
                Source::Bisect => self.hire::<BisectActor>().await?,
                Source::FixMatch => self.hire::<FixMatchActor>().await?,
                Source::Repair => self.hire::<RepairActor>().await?,
                Source::Notify => self.hire::<NotifyActor>().await?,
                Source::Cli | Source::Unknown => {}
            }
        }
        Ok(())
    }

    pub(crate) async fn hire<A: Hire>(&mut self) -> abaci_log::Result<()> {
        let (actor, outlook) = Runtime::<A::Role>::start(self.shift.clone(), self.horizon).await?;
        for stage in A::Role::stages().flat_map(|it| std::iter::repeat_n(it, A::Role::slots(it))) {
            let recipient = actor.clone().recipient();
            let worker = Worker::new(self.shift.clone(), stage, recipient, outlook.clone());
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
        if let Some(task) = self.shift.only {
            presence::leave(&self.shift, task).await;
        }
    }

    fn halt(&self) {
        self.shift.cancels.end_all();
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
