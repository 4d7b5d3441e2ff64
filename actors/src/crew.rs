//! Starts the actors, on one task or on all, and stops them.

use std::{
    collections::BTreeMap,
    rc::Rc,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use abaci_events::{Failure, Sealed, Sequence, Source, Stage, TaskId};
use abaci_log::{Appended, Error, Log};
use abaci_rules::{ACTORS, TaskState};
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
    feed::Feed,
    fixmatch::FixMatchActor,
    fuzz::FuzzActor,
    housekeeping,
    intent::IntentActor,
    notify::NotifyActor,
    presence,
    repair::RepairActor,
    runtime::{Role, Runtime, Stop},
    triage::TriageActor,
    worker::Worker,
};

/// After an error of the log, before the next try.
pub(crate) const BREATH: Duration = Duration::from_secs(1);
/// Results of jobs are synced this often. What a person or the outside is told of is synced at once.
const SYNC_PERIOD: Duration = Duration::from_secs(1);
/// A server repeats one warning about the log no more often than this.
const WARNING_PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Working,
    /// It ends the jobs that it has, and takes no more.
    Draining,
    Stopping,
}

/// What the actors of one crew have in common. It carries nothing from one to another.
#[derive(Clone)]
pub(crate) struct Shift {
    pub(crate) log: Log,
    pub(crate) host: Arc<Host>,
    /// The one task that the crew serves, unless it serves all.
    only: Option<TaskId>,
    pub(crate) cancels: Cancels,
    phase: watch::Receiver<Phase>,
    faults: mpsc::UnboundedSender<Failure>,
    /// When the last warning with each cure was given. The causes have figures that keep changing.
    warned: Arc<Mutex<BTreeMap<String, Instant>>>,
}

impl Shift {
    /// Whether it is a server's, which waits for the log to come back, and not a command's.
    pub(crate) fn is_lasting(&self) -> bool {
        self.only.is_none()
    }

    /// Tells that the log is out of reach, which no event can.
    pub(crate) fn report(&self, stage: Stage, error: Error) {
        if self.is_lasting() {
            return self.warn(&error);
        }
        let _ =
            self.faults.send(Failure { stage, cause: error.cause, cure: error.cure, log: None });
    }

    pub(crate) fn warn(&self, error: &Error) {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        warned.retain(|_, at| at.elapsed() < WARNING_PERIOD);
        warned.entry(error.cure.clone()).or_insert_with(|| {
            tracing::warn!(cure = error.cure, "{error}");
            Instant::now()
        });
    }

    /// Reports an error, and says after a pause whether to go on.
    pub(crate) async fn outlast(&self, stage: Stage, error: Error) -> bool {
        self.report(stage, error);
        self.is_lasting() && tokio::time::timeout(BREATH, self.stopped()).await.is_err()
    }

    /// A server keeps an outcome for however long the log is away.
    pub(crate) async fn append(&self, event: &Sealed) -> abaci_log::Result<Appended> {
        self.log.admit(event)?;
        loop {
            match self.log.append(event).await {
                Err(error) if self.is_lasting() && !self.is_stopping() => {
                    self.warn(&error);
                    let _ = tokio::time::timeout(BREATH, self.stopped()).await;
                }
                Ok(Appended::At(head)) => {
                    tracing::trace!(acknowledged = %event.id, sequence = head.sequence.0);
                    return Ok(Appended::At(head));
                }
                appended => return appended,
            }
        }
    }

    pub(crate) fn serves(&self, task: &TaskState) -> bool {
        self.only.is_none_or(|only| only == task.id || only == task.leader())
    }

    pub(crate) fn is_draining(&self) -> bool {
        *self.phase.borrow() >= Phase::Draining
    }

    pub(crate) fn is_stopping(&self) -> bool {
        *self.phase.borrow() == Phase::Stopping
    }

    pub(crate) async fn draining(&self) {
        let _ = self.phase.clone().wait_for(|phase| *phase >= Phase::Draining).await;
    }

    pub(crate) async fn stopped(&self) {
        let _ = self.phase.clone().wait_for(|phase| *phase == Phase::Stopping).await;
    }
}

/// It needs a running actix system.
pub struct Crew {
    shift: Shift,
    horizon: Sequence,
    feed: Feed,
    phase: watch::Sender<Phase>,
    faults: mpsc::UnboundedReceiver<Failure>,
    actors: Vec<Recipient<Stop>>,
    workers: Vec<JoinHandle<()>>,
    /// How far each actor has read.
    positions: Vec<watch::Receiver<Sequence>>,
}

impl Crew {
    /// Takes up `task` wherever the log leaves it. Any number of crews may serve one task.
    pub async fn start(log: Log, host: Host, task: TaskId) -> abaci_log::Result<Self> {
        let mut crew = Self::empty(log, host, Some(task)).await?;
        presence::announce(&crew.shift, task, true).await?;
        crew.hire_all(&ACTORS).await;
        Ok(crew)
    }

    /// Has these actors serve every open task, and each that is yet to come.
    pub async fn serve(log: Log, mut host: Host, actors: &[Source]) -> abaci_log::Result<Self> {
        host.plans_for_others =
            !actors.contains(&Source::Fuzz) || !host.worker.architectures.is_empty();
        let mut crew = Self::empty(log, host, None).await?;
        crew.hire_all(actors).await;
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
        let (phase, told) = watch::channel(Phase::Working);
        let (report, faults) = mpsc::unbounded_channel();
        let (host, cancels) = (Arc::new(host), Cancels::default());
        let shift =
            Shift { log, host, only, cancels, phase: told, faults: report, warned: Arc::default() };
        let (feed, actors, workers, positions) = Default::default();
        Ok(Self { shift, horizon, feed, phase, faults, actors, workers, positions })
    }

    async fn hire_all(&mut self, actors: &[Source]) {
        for actor in ACTORS.into_iter().filter(|it| actors.contains(it)) {
            match actor {
                Source::Intent => self.hire::<IntentActor>().await,
                Source::Build => self.hire::<BuildActor>().await,
                Source::Fuzz => self.hire::<FuzzActor>().await,
                Source::Triage => self.hire::<TriageActor>().await,
                Source::Bisect => self.hire::<BisectActor>().await,
                Source::FixMatch => self.hire::<FixMatchActor>().await,
                Source::Repair => self.hire::<RepairActor>().await,
                Source::Notify => self.hire::<NotifyActor>().await,
                Source::Cli | Source::Unknown => {}
            }
        }
        self.begin();
        actix::spawn(keep_synced(self.shift.clone()));
        actix::spawn(housekeeping::run(self.shift.clone(), actors.contains(&Source::Intent)));
    }

    /// Has the log read to those that are hired.
    pub(crate) fn begin(&mut self) {
        let (shift, feed) = (self.shift.clone(), std::mem::take(&mut self.feed));
        actix::spawn(async move {
            tokio::select! {
                () = feed.run(shift.log.clone()) => {}
                () = shift.stopped() => {}
            }
        });
    }

    pub(crate) async fn hire<A: Hire>(&mut self) {
        let (actor, outlook) =
            Runtime::<A::Role>::start(self.shift.clone(), &mut self.feed, self.horizon).await;
        for stage in A::Role::stages() {
            let turns = Rc::default();
            for _ in 0..self.shift.host.worker.slots.unwrap_or(A::Role::slots(stage)) {
                let worker = Worker::new(
                    self.shift.clone(),
                    stage,
                    actor.clone(),
                    outlook.clone(),
                    Rc::clone(&turns),
                );
                self.workers.push(actix::spawn(worker.run(self.horizon)));
            }
        }
        self.positions.push(outlook.position);
        self.actors.push(actor.recipient());
    }

    /// Says whether every actor has read what the log held at the start, and the crew takes jobs.
    pub fn readiness(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let (shift, horizon, positions) =
            (self.shift.clone(), self.horizon, self.positions.clone());
        move || !shift.is_draining() && positions.iter().all(|it| *it.borrow() >= horizon)
    }

    /// Takes no more jobs, and waits for those that it has for as long as its host allows.
    pub async fn drain(&mut self) {
        self.phase.send_replace(Phase::Draining);
        let ended = async {
            while let Some(worker) = self.workers.last_mut() {
                let _ = worker.await;
                self.workers.pop();
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(self.shift.host.worker.drain_secs), ended)
            .await;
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
            let _ =
                tokio::time::timeout(BREATH, presence::announce(&self.shift, task, false)).await;
        }
    }

    fn halt(&self) {
        self.phase.send_replace(Phase::Stopping);
        self.shift.cancels.end_all();
        for actor in &self.actors {
            actor.do_send(Stop);
        }
    }
}

async fn keep_synced(shift: Shift) {
    while tokio::time::timeout(SYNC_PERIOD, shift.stopped()).await.is_err() {
        // It also notices a disk that is full while no job runs.
        let synced =
            shift.log.sync_if_behind().await.and_then(|()| shift.log.check_room_for_work(0));
        if let (Err(error), true) = (synced, shift.is_lasting()) {
            shift.warn(&error);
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
