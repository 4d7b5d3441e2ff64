//! A worker is one of an actor's slots for a stage. It pulls a job from a queue, does it, and
//! records how it ended.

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
use abaci_log::{LeasedMessage, Queue};
use abaci_messages::{Text, message};
use abaci_rules::Rules;
use actix::Addr;
use tracing::Instrument;

use crate::{
    Error, JobRunner, RunningJob,
    actor::{ActorView, LookUpJob, OpenJob, Prepare, Runtime},
    context::ActorContext,
    presence,
    scheduler::Scheduler,
};

/// How often one worker tries a job that has a transient error, such as a QEMU crash. Also how
/// often a server's workers try a failing job before parking it.
const MAX_TRIES: u32 = 3;
/// If this many workers go silent while they hold a job, the job is assumed to be killing them.
const MAX_SILENT_WORKERS: u32 = 8;
/// A queue that gives no job for this many leases is checked for lost jobs.
const IDLE_LEASES: u32 = 3;
/// After this many failed pulls in a row, the worker reports the error, which ends a command.
const MAX_FAILED_PULLS: u32 = 20;
/// The timeout for the last writes at shutdown, since the process may be stopping because NATS is
/// gone.
const SHUTDOWN_WRITE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Worker<J: JobRunner> {
    context: ActorContext,
    runner: J,
    stage: Stage,
    actor: Addr<Runtime<J>>,
    view: ActorView,
    scheduler: Rc<RefCell<Scheduler>>,
    queues: BTreeMap<TaskId, Queue>,
    /// The tasks whose queues this worker has opened.
    joined: BTreeSet<TaskId>,
    failed_pulls: u32,
}

/// What to do with a queue message after handling it.
enum MessageAction {
    /// Acknowledge the message, because its job has ended or is no longer wanted.
    Done,
    /// Return the message to the queue for another worker.
    Release,
    /// Do nothing, because another worker has taken the job and its lease.
    Leave,
}

impl<J: JobRunner> Worker<J> {
    pub(crate) fn new(
        context: ActorContext,
        runner: J,
        stage: Stage,
        actor: Addr<Runtime<J>>,
        view: ActorView,
        scheduler: Rc<RefCell<Scheduler>>,
    ) -> Self {
        let (queues, joined, failed_pulls) = Default::default();
        Self { context, runner, stage, actor, view, scheduler, queues, joined, failed_pulls }
    }

    pub(crate) async fn run(mut self, horizon: Sequence) {
        // Catch up with the log first, so that tasks which have already ended are not served.
        self.catch_up(horizon).await;
        let context = self.context.clone();
        while !context.is_draining() {
            if let Err(error) = self.take_turn().await
                && !context.report_and_pause(self.stage, error).await
            {
                break;
            }
        }
        for task in self.joined.iter().filter(|_| J::ANNOUNCES_PRESENCE) {
            let _ = tokio::time::timeout(
                SHUTDOWN_WRITE_TIMEOUT,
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
                    Ok(()) = self.view.open_jobs.changed() => {}
                    () = tokio::time::sleep_until(wake.into()) => {}
                    () = context.draining() => {}
                }
                return Ok(());
            }
        };
        // A server takes no job while the disk is nearly full. A command continues until a write is
        // refused.
        if context.is_server() {
            context.log.check_room_for_work(0)?;
        }
        let pulled = tokio::select! {
            pulled = self.pull(task) => pulled,
            () = context.stopped() => return Ok(()),
        };
        self.failed_pulls = if pulled.is_ok() { 0 } else { self.failed_pulls + 1 };
        let (leased, record, job) = match pulled {
            Ok(Some(pulled)) => pulled,
            Ok(None) => return Ok(()),
            // The server may be restarting, or the queue has expired or been closed.
            Err(error) => {
                tracing::debug!(%error, "reopening a queue");
                self.queues.remove(&task);
                tokio::time::sleep(
                    Duration::from_millis(50) * self.failed_pulls.min(MAX_FAILED_PULLS),
                )
                .await;
                return if self.failed_pulls.is_multiple_of(MAX_FAILED_PULLS) {
                    Err(error)
                } else {
                    Ok(())
                };
            }
        };
        self.scheduler.borrow_mut().served(task, &record.envelope.owner, Instant::now());
        let span = tracing::error_span!("job", stage = self.stage.name(), %task, %job, event = %record.envelope.id);
        let action = tokio::select! {
            action = self.handle(&record, job).instrument(span) => action?,
            never = leased.renew_lease() => match never {},
        };
        match action {
            MessageAction::Done => leased.acknowledge().await,
            MessageAction::Release => leased.release().await,
            MessageAction::Leave => {}
        }
        Ok(())
    }

    fn next(&mut self) -> Result<TaskId, Instant> {
        let (open_jobs, mut scheduler, stage) =
            (self.view.open_jobs.borrow_and_update(), self.scheduler.borrow_mut(), self.stage);
        scheduler.forget(|task| !open_jobs.tasks.contains(task));
        for task in self.joined.extract_if(.., |task| !open_jobs.tasks.contains(task)) {
            self.queues.remove(&task);
            let log = self.context.log.clone();
            actix::spawn(async move { log.close_queue(stage, task).await });
        }
        let own = open_jobs
            .queues
            .iter()
            .filter(|((own, _), it)| *own == stage && self.runner.accepts_jobs(stage, it.arch));
        scheduler.next(own.map(|((_, task), backlog)| (*task, backlog)), Instant::now())
    }

    /// Pulls the next message that requests or retries a job, and acknowledges any others before
    /// it.
    async fn pull(
        &mut self,
        task: TaskId,
    ) -> abaci_log::Result<Option<(LeasedMessage, Record, JobId)>> {
        let log = &self.context.log;
        if J::ANNOUNCES_PRESENCE && !self.joined.contains(&task) {
            presence::announce(&self.context, J::Rules::ACTOR, task, true).await?;
        }
        self.joined.insert(task);
        let queue = match self.queues.get(&task) {
            Some(queue) => queue,
            None => self.queues.entry(task).or_insert(log.queue(self.stage, task).await?),
        };
        while let Some(leased) = queue.pull().await? {
            match leased.entry.record() {
                Ok(
                    record @ Record {
                        event: Some(Event::JobRequested { job, .. } | Event::JobRetried { job }),
                        ..
                    },
                ) => {
                    return Ok(Some((leased, record, job)));
                }
                _ => leased.acknowledge().await,
            }
        }
        // A queue that has lost a job is deleted, and is then recreated from the log.
        let is_waiting =
            self.scheduler.borrow_mut().is_stuck(task, queue.lease() * IDLE_LEASES, Instant::now());
        if let Some(is_waiting) = is_waiting
            && (is_waiting || queue.is_empty().await?)
        {
            tracing::info!(%task, stage = self.stage.name(), "recreating a queue");
            log.close_queue(self.stage, task).await;
            self.queues.remove(&task);
        }
        Ok(None)
    }

    async fn catch_up(&mut self, sequence: Sequence) {
        // An error means that the actor has stopped. The next message sent to it detects that.
        let _ = self.view.position.wait_for(|position| *position >= sequence).await;
    }

    async fn handle(&mut self, request: &Record, id: JobId) -> abaci_log::Result<MessageAction> {
        let task = request.envelope.task;
        let hold = self.context.cancels.hold(task, id);
        self.catch_up(request.sequence).await;
        let open_job = match self.actor.send(LookUpJob(task, id)).await {
            Ok(Some(open_job)) if open_job.job.opened == request.sequence => open_job,
            Ok(_) => return Ok(MessageAction::Done),
            Err(_) => return Ok(MessageAction::Release),
        };
        let job = RunningJob::new((task, id), &self.context, &open_job, hold.cancel.clone());
        if job.cancel.check().is_err() {
            return Ok(MessageAction::Release);
        } else if open_job.job.unanswered_starts >= MAX_SILENT_WORKERS {
            let cause = message!(runtime_workers_went_silent, count = MAX_SILENT_WORKERS);
            let cure = message!(runtime_workers_went_silent_cure);
            return self
                .end(
                    &job,
                    Self::last_failure(
                        &open_job,
                        id,
                        Failure { stage: self.stage, cause, cure, log: None },
                    ),
                )
                .await;
        } else if !job
            .append(&Event::JobStarted { job: id, worker: self.context.identity.name.clone() })
            .await?
        {
            return Ok(MessageAction::Leave);
        }
        hold.start(job.position());
        tracing::info!("started");
        self.catch_up(job.position()).await;
        let Some((job, outcome)) = self.perform(&open_job.job.work, job).await else {
            return Ok(MessageAction::Release);
        };
        let error = match outcome {
            Ok(outcome) => match job.check_size(Event::JobFinished { job: id, outcome }) {
                Ok(finished) => return self.end(&job, finished).await,
                Err(error) => error,
            },
            Err(error) => error,
        };
        let Error { cause, cure, .. } = error;
        if job.has_lost_the_log() {
            return Err(abaci_log::Error::new(cause, cure));
        } else if job.cancel.check().is_err() && !job.is_overdue {
            // The job was cancelled. Release it only if this process is stopping. Otherwise its
            // task has ended and the rules abandon it, or another worker has taken it.
            let released = Event::JobReleased { job: id, failure: None };
            if self.context.is_stopping() {
                let _ = tokio::time::timeout(SHUTDOWN_WRITE_TIMEOUT, job.append(&released)).await;
                return Ok(MessageAction::Release);
            }
            return Ok(MessageAction::Leave);
        }
        tracing::warn!(%cause, "the job failed");
        let failure =
            Failure { stage: self.stage, cause: cause.clone(), cure: cure.clone(), log: None };
        let ending = match open_job.job.failures + 1 {
            // The disk is full. The job is retried automatically once there is space, and this does
            // not count as a failure.
            _ if self.context.is_server() && self.context.log.check_room_for_work(0).is_err() => {
                Event::JobReleased { job: id, failure: None }
            }
            // Fail at once in a command, whose user is waiting, and for jobs such as planning,
            // whose failure comes from the request itself.
            _ if !self.context.is_server() || !J::RETRIES_FAILED_JOBS => {
                Event::JobFailed { job: id, failure }
            }
            MAX_TRIES.. => Self::last_failure(&open_job, id, failure),
            _ => Event::JobReleased { job: id, failure: Some(failure) },
        };
        // If a full disk also stops this write, the job's own error is the more useful one.
        self.end(&job, ending).await.map_err(|_| abaci_log::Error::new(cause, cure))
    }

    /// The event for a job that has used all its tries. A round's job fails instead of being
    /// parked, because the next round tries again anyway.
    fn last_failure(open_job: &OpenJob, job: JobId, failure: Failure) -> Event {
        if open_job.is_in_round {
            Event::JobFailed { job, failure }
        } else {
            Event::JobParked { job, failure }
        }
    }

    async fn end(&self, job: &RunningJob, ending: Event) -> abaci_log::Result<MessageAction> {
        let is_written = job.append(&ending).await?;
        tracing::info!(is_written, "ended");
        Ok(match ending {
            _ if !is_written => MessageAction::Leave,
            Event::JobReleased { .. } => MessageAction::Release,
            _ => MessageAction::Done,
        })
    }

    /// Runs the job under its time limit, and retries transient errors. Returns `None` if the Tokio
    /// runtime is shutting down.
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
                let run = || {
                    effect.ok_or_else(|| internal_error(message!(runtime_job_has_no_actor)))?(
                        job.clone(),
                    )
                };
                let outcome =
                    span.in_scope(|| std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)));
                (
                    job,
                    outcome.unwrap_or_else(|_| Err(internal_error(message!(runtime_job_panicked)))),
                )
            });
            let Ok(ended) = tokio::time::timeout(Duration::from_secs(limit), &mut running).await
            else {
                cancel.cancel();
                let (mut job, outcome) = running.await.ok()?;
                job.is_overdue = true;
                let cure = message!(runtime_job_timed_out_cure);
                return Some((
                    job,
                    outcome.map_err(|_| {
                        Error::new(message!(runtime_job_timed_out, seconds = limit), cure)
                    }),
                ));
            };
            let (back, outcome) = ended.ok()?;
            if tries == MAX_TRIES || !outcome.as_ref().is_err_and(|error| error.is_transient) {
                return Some((back, outcome));
            }
            job = back;
        }
        None
    }
}

fn internal_error(cause: Text) -> Error {
    Error::new(cause, message!(runtime_internal_error_cure))
}
