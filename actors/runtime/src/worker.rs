//! An actor's slot for one stage: takes a job from a queue, does it and records how it ended.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::{Duration, Instant},
};

use abaci_events::{
    Event, Failure, JobId, Record, Sequence, Stage, TaskId,
    job::{Outcome, Work},
};
use abaci_log::{Delivery, Queue};
use abaci_rules::Rules;
use actix::Addr;
use tracing::Instrument;

use crate::{
    Error, JobRunner, RunningJob,
    actor::{LookUp, Outlook, Prepare, Runtime, Standing},
    context::ActorContext,
    presence,
    turns::Turns,
};

/// Of a job in which QEMU crashes, by one worker; and of one that fails, by a server's workers.
const TRIES: u32 = 3;
/// A job that has silenced this many workers is taken to be what kills them.
const MOST_SILENCES: u32 = 8;
/// A queue that has given nothing for so many leases is looked into.
const IDLE_LEASES: u32 = 3;
/// How often a command's worker opens a queue again before it gives up.
const MOST_MISSES: u32 = 20;
/// A crew may be stopping because its server has gone.
const FAREWELL: Duration = Duration::from_secs(1);

pub(crate) struct Worker<J: JobRunner> {
    context: ActorContext,
    runner: J,
    stage: Stage,
    actor: Addr<Runtime<J>>,
    outlook: Outlook,
    turns: Rc<RefCell<Turns>>,
    queues: BTreeMap<TaskId, Queue>,
    /// The tasks whose queues it has opened.
    joined: BTreeSet<TaskId>,
    misses: u32,
}

/// What becomes of a message.
enum Disposal {
    /// Its job has an ending in the log, or it requests no job.
    Done,
    /// Its job is for whoever pulls next.
    Release,
    /// Another worker has taken its job, and with it the lease.
    Leave,
}

impl<J: JobRunner> Worker<J> {
    pub(crate) fn new(
        context: ActorContext,
        runner: J,
        stage: Stage,
        actor: Addr<Runtime<J>>,
        outlook: Outlook,
        turns: Rc<RefCell<Turns>>,
    ) -> Self {
        let (queues, joined, misses) = Default::default();
        Self { context, runner, stage, actor, outlook, turns, queues, joined, misses }
    }

    pub(crate) async fn run(mut self, horizon: Sequence) {
        // A task that has ended is known to have by then.
        self.catch_up(horizon).await;
        let context = self.context.clone();
        while !context.is_draining() {
            if let Err(error) = self.take_turn().await
                && !context.outlast(self.stage, error).await
            {
                break;
            }
        }
        for task in self.joined.iter().filter(|_| J::ANNOUNCES_PRESENCE) {
            let _ = tokio::time::timeout(
                FAREWELL,
                presence::announce(&context, J::Rules::ACTOR, *task, false),
            )
            .await;
        }
    }

    /// Does one job, or waits until there may be one.
    async fn take_turn(&mut self) -> abaci_log::Result<()> {
        let context = self.context.clone();
        let task = match self.next() {
            Ok(task) => task,
            Err(wake) => {
                tokio::select! {
                    Ok(()) = self.outlook.agenda.changed() => {}
                    () = tokio::time::sleep_until(wake.into()) => {}
                    () = context.draining() => {}
                }
                return Ok(());
            }
        };
        // A job would only fill the disk further. A command goes on until a write is refused.
        if context.is_lasting() {
            context.log.check_room_for_work(0)?;
        }
        let pulled = tokio::select! {
            pulled = self.pull(task) => pulled,
            () = context.stopped() => return Ok(()),
        };
        self.misses = if pulled.is_ok() { 0 } else { self.misses + 1 };
        let (delivery, record, job) = match pulled {
            Ok(Some(pulled)) => pulled,
            Ok(None) => return Ok(()),
            // The server may be restarting, or the queue has expired or been closed.
            Err(error) => {
                tracing::debug!(%error, "opening a queue again");
                self.queues.remove(&task);
                tokio::time::sleep(Duration::from_millis(50) * self.misses.min(MOST_MISSES)).await;
                return if self.misses.is_multiple_of(MOST_MISSES) { Err(error) } else { Ok(()) };
            }
        };
        self.turns.borrow_mut().served(task, &record.envelope.owner, Instant::now());
        let span = tracing::error_span!("job", stage = self.stage.name(), %task, %job, event = %record.envelope.id);
        let disposal = tokio::select! {
            disposal = self.handle(&record, job).instrument(span) => disposal?,
            never = delivery.keep() => match never {},
        };
        match disposal {
            Disposal::Done => delivery.done().await,
            Disposal::Release => delivery.release().await,
            Disposal::Leave => {}
        }
        Ok(())
    }

    fn next(&mut self) -> Result<TaskId, Instant> {
        let (agenda, mut turns, stage) =
            (self.outlook.agenda.borrow_and_update(), self.turns.borrow_mut(), self.stage);
        turns.forget(|task| !agenda.tasks.contains(task));
        for task in self.joined.extract_if(.., |task| !agenda.tasks.contains(task)) {
            self.queues.remove(&task);
            let log = self.context.log.clone();
            actix::spawn(async move { log.close_queue(stage, task).await });
        }
        let own = agenda
            .queues
            .iter()
            .filter(|((own, _), it)| *own == stage && self.runner.takes(stage, it.arch));
        turns.next(own.map(|((_, task), backlog)| (*task, backlog)), Instant::now())
    }

    /// The queue's next message that calls for a worker.
    async fn pull(&mut self, task: TaskId) -> abaci_log::Result<Option<(Delivery, Record, JobId)>> {
        let log = &self.context.log;
        if J::ANNOUNCES_PRESENCE && !self.joined.contains(&task) {
            presence::announce(&self.context, J::Rules::ACTOR, task, true).await?;
        }
        self.joined.insert(task);
        let queue = match self.queues.get(&task) {
            Some(queue) => queue,
            None => self.queues.entry(task).or_insert(log.queue(self.stage, task).await?),
        };
        while let Some(delivery) = queue.pull().await? {
            match delivery.entry.record() {
                Ok(
                    record @ Record {
                        event: Some(Event::JobRequested { job, .. } | Event::JobRetried { job }),
                        ..
                    },
                ) => {
                    return Ok(Some((delivery, record, job)));
                }
                _ => delivery.done().await,
            }
        }
        // A queue holds nothing that the log lacks, so one that has lost a job is made again.
        let is_waiting =
            self.turns.borrow_mut().is_stuck(task, queue.lease() * IDLE_LEASES, Instant::now());
        if let Some(is_waiting) = is_waiting
            && (is_waiting || queue.is_dry().await?)
        {
            tracing::info!(%task, stage = self.stage.name(), "making a queue again");
            log.close_queue(self.stage, task).await;
            self.queues.remove(&task);
        }
        Ok(None)
    }

    async fn catch_up(&mut self, sequence: Sequence) {
        // This fails once the actor has stopped, which the next message to it shows.
        let _ = self.outlook.position.wait_for(|position| *position >= sequence).await;
    }

    async fn handle(&mut self, call: &Record, id: JobId) -> abaci_log::Result<Disposal> {
        let task = call.envelope.task;
        let hold = self.context.cancels.hold(task, id);
        self.catch_up(call.sequence).await;
        let standing = match self.actor.send(LookUp(task, id)).await {
            Ok(Some(standing)) if standing.job.opened == call.sequence => standing,
            Ok(_) => return Ok(Disposal::Done),
            Err(_) => return Ok(Disposal::Release),
        };
        let job = RunningJob::new((task, id), &self.context, &standing, hold.cancel.clone());
        if job.cancel.check().is_err() {
            return Ok(Disposal::Release);
        } else if standing.job.silences >= MOST_SILENCES {
            let cause =
                format!("{MOST_SILENCES} workers took the job, and none was heard from again");
            let cure = "look for what killed them, such as a lack of memory".into();
            return self
                .end(
                    &job,
                    Self::last_failure(
                        &standing,
                        id,
                        Failure { stage: self.stage, cause, cure, log: None },
                    ),
                )
                .await;
        } else if !job
            .append(&Event::JobStarted { job: id, worker: self.context.identity.name.clone() })
            .await?
        {
            return Ok(Disposal::Leave);
        }
        hold.start(job.position());
        tracing::info!("started");
        self.catch_up(job.position()).await;
        let Some((job, outcome)) = self.perform(&standing.job.work, job).await else {
            return Ok(Disposal::Release);
        };
        let error = match outcome {
            Ok(outcome) => match job.admitted(Event::JobFinished { job: id, outcome }) {
                Ok(finished) => return self.end(&job, finished).await,
                Err(error) => error,
            },
            Err(error) => error,
        };
        let Error { cause, cure, .. } = error;
        if job.has_lost_the_log() {
            return Err(abaci_log::Error::new(cause, cure));
        } else if job.cancel.check().is_err() && !job.is_overdue {
            // The jobs of a task that has ended are abandoned, and that of a rival is not ours to give.
            let released = Event::JobReleased { job: id, failure: None };
            if self.context.is_stopping() {
                let _ = tokio::time::timeout(FAREWELL, job.append(&released)).await;
                return Ok(Disposal::Release);
            }
            return Ok(Disposal::Leave);
        }
        tracing::warn!(%cause, "the job failed");
        let failure =
            Failure { stage: self.stage, cause: cause.clone(), cure: cure.clone(), log: None };
        let ending = match standing.job.failures + 1 {
            // The job is tried again once there is room, and needs nobody to ask for that.
            _ if self.context.is_lasting() && self.context.log.check_room_for_work(0).is_err() => {
                Event::JobReleased { job: id, failure: None }
            }
            // A command's user is there to be told, and a plan fails by what it was asked for.
            _ if !self.context.is_lasting() || !J::RETRIES_FAILED_JOBS => {
                Event::JobFailed { job: id, failure }
            }
            TRIES.. => Self::last_failure(&standing, id, failure),
            _ => Event::JobReleased { job: id, failure: Some(failure) },
        };
        // With a full disk the log may take no more, and then this is the better message.
        self.end(&job, ending).await.map_err(|_| abaci_log::Error::new(cause, cure))
    }

    /// Nobody need retry a round's job, since the next round does.
    fn last_failure(standing: &Standing, job: JobId, failure: Failure) -> Event {
        if standing.is_rounds {
            Event::JobFailed { job, failure }
        } else {
            Event::JobParked { job, failure }
        }
    }

    async fn end(&self, job: &RunningJob, ending: Event) -> abaci_log::Result<Disposal> {
        let is_written = job.append(&ending).await?;
        tracing::info!(is_written, "ended");
        Ok(match ending {
            _ if !is_written => Disposal::Leave,
            Event::JobReleased { .. } => Disposal::Release,
            _ => Disposal::Done,
        })
    }

    /// `None` if the runtime is ending.
    async fn perform(
        &self,
        work: &Work,
        mut job: RunningJob,
    ) -> Option<(RunningJob, crate::Result<Outcome>)> {
        let (limit, cancel) = (self.context.identity.settings.job_limit_secs, job.cancel.clone());
        for tries in 1.. {
            let Ok(effect) = self.actor.send(Prepare(job.task(), work.clone())).await else {
                cancel.cancel();
                return Some((job, Err(Error::cancelled())));
            };
            let span = tracing::Span::current();
            let mut running = tokio::task::spawn_blocking(move || {
                let run = || effect.ok_or_else(|| fault("no actor does this job"))?(job.clone());
                let outcome =
                    span.in_scope(|| std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)));
                (job, outcome.unwrap_or_else(|_| Err(fault("the job panicked"))))
            });
            let Ok(ended) = tokio::time::timeout(Duration::from_secs(limit), &mut running).await
            else {
                cancel.cancel();
                let (mut job, outcome) = running.await.ok()?;
                job.is_overdue = true;
                let cure = "look for what hangs; if it is only slow, raise worker.job_limit_secs";
                return Some((
                    job,
                    outcome.map_err(|_| {
                        Error::new(format!("the job was killed after {limit} s"), cure)
                    }),
                ));
            };
            let (back, outcome) = ended.ok()?;
            if tries == TRIES || !outcome.as_ref().is_err_and(|error| error.is_transient) {
                return Some((back, outcome));
            }
            job = back;
        }
        None
    }
}

fn fault(cause: &str) -> Error {
    Error::new(cause, "this is a fault in ABACI: report it with the output of `abaci events`")
}
