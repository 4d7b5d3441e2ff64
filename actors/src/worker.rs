//! An actor's slot for one stage: takes a job from the queue, does it and records how it ended.

use std::time::Duration;

use abaci_events::{Event, Failure, Record, Sequence, Stage, job::Work};
use abaci_log::{Delivery, Queue};
use abaci_tree::Error;
use actix::Recipient;
use backon::{ConstantBuilder, Retryable};
use tokio::sync::watch;

use crate::{crew::Shift, job::Job, runtime::Prepare};

/// Of a job in which QEMU crashes.
const TRIES: u32 = 3;

pub(crate) struct Worker {
    pub(crate) shift: Shift,
    pub(crate) stage: Stage,
    pub(crate) actor: Recipient<Prepare>,
    /// How far the actor has read.
    pub(crate) position: watch::Receiver<Sequence>,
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

impl Worker {
    pub(crate) async fn run(mut self, horizon: Sequence) {
        if let Err(error) = self.serve(horizon).await {
            self.shift.report(self.stage, error);
        }
    }

    async fn serve(&mut self, horizon: Sequence) -> abaci_log::Result<()> {
        // A task that has ended is known to have by then.
        self.catch_up(horizon).await;
        if self.shift.cancel.check().is_err() {
            return Ok(());
        }
        let queue = self.shift.log.queue(self.stage, self.shift.task).await?;
        while self.shift.cancel.check().is_ok() {
            let delivery = tokio::select! {
                pulled = pull(&queue) => pulled?,
                () = self.shift.stopped() => break,
            };
            let Some(delivery) = delivery else { continue };
            let disposal = match delivery.entry.record() {
                Ok(record) => tokio::select! {
                    disposal = self.handle(&record) => disposal?,
                    never = delivery.keep() => match never {},
                },
                Err(_) => Disposal::Done,
            };
            match disposal {
                Disposal::Done => delivery.done().await,
                Disposal::Release => delivery.release().await,
                Disposal::Leave => {}
            }
        }
        Ok(())
    }

    async fn catch_up(&mut self, sequence: Sequence) {
        // This fails once the actor has stopped, which the next message to it shows.
        let _ = self.position.wait_for(|position| *position >= sequence).await;
    }

    async fn handle(&mut self, request: &Record) -> abaci_log::Result<Disposal> {
        let Some(Event::JobRequested { job: id, work }) = &request.event else {
            return Ok(Disposal::Done);
        };
        let last = self.shift.log.last(&request.envelope.subject).await?;
        let last = last.as_ref().unwrap_or(request);
        if let Some(
            Event::JobFinished { .. } | Event::JobFailed { .. } | Event::JobAbandoned { .. },
        ) = last.event
        {
            return Ok(Disposal::Done);
        }
        if self.shift.cancel.check().is_err() {
            return Ok(Disposal::Release);
        }
        let mut job = Job::new(*id, self.stage, &self.shift, request, last.head());
        let worker = self.shift.host.name.clone();
        if !job.append(&Event::JobStarted { job: *id, worker }).await? {
            return Ok(Disposal::Leave);
        }
        self.catch_up(job.position()).await;
        self.perform(work.clone(), job).await
    }

    async fn perform(&self, work: Work, mut job: Job) -> abaci_log::Result<Disposal> {
        let mut tries = 0;
        let outcome = loop {
            let Ok(effect) = self.actor.send(Prepare(work.clone())).await else {
                return Ok(Disposal::Release);
            };
            let running = tokio::task::spawn_blocking(move || {
                let run = || effect.ok_or_else(|| fault("no actor does this job"))?(&mut job);
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
                (job, outcome.unwrap_or_else(|_| Err(fault("the job panicked"))))
            });
            let Ok((back, outcome)) = running.await else { return Ok(Disposal::Release) };
            (job, tries) = (back, tries + 1);
            if tries == TRIES || !outcome.as_ref().is_err_and(abaci_guest::is_emulators_crash) {
                break outcome;
            }
        };
        let ending = match outcome {
            Ok(outcome) => Event::JobFinished { job: job.id, outcome },
            Err(_) if self.shift.cancel.check().is_err() => return Ok(Disposal::Release),
            Err(Error { cause, cure }) if job.lost_the_log.get() => {
                return Err(abaci_log::Error { cause, cure });
            }
            Err(Error { cause, cure }) => {
                let failure = Failure { stage: self.stage, cause, cure, log: None };
                // With a full disk the log may take no more, and then this is the better message.
                let ending = Event::JobFailed { job: job.id, failure: failure.clone() };
                return match job.append(&ending).await {
                    Ok(true) => Ok(Disposal::Done),
                    Ok(false) => Ok(Disposal::Leave),
                    Err(_) => Err(abaci_log::Error { cause: failure.cause, cure: failure.cure }),
                };
            }
        };
        Ok(if job.append(&ending).await? { Disposal::Done } else { Disposal::Leave })
    }
}

/// Outlasts a restart of the server.
async fn pull(queue: &Queue) -> abaci_log::Result<Option<Delivery>> {
    let patience = ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(10);
    (|| queue.pull()).retry(patience).await
}

fn fault(cause: &str) -> Error {
    Error::new(cause, "this is a fault in ABACI: report it with the output of `abaci events`")
}
