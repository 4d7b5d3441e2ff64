//! An actor's slot for one stage: takes a job from the queue, does it and records how it ended.

use std::{collections::BTreeMap, time::Duration};

use abaci_events::{Event, Failure, Record, Sequence, Stage, TaskId, job::Work};
use abaci_log::{Delivery, Queue};
use abaci_tree::Error;
use actix::Recipient;
use backon::{ConstantBuilder, Retryable};

use crate::{
    crew::Shift,
    job::Job,
    presence,
    runtime::{Outlook, Prepare},
};

/// Of a job in which QEMU crashes.
const TRIES: u32 = 3;
/// Between looks at a queue whose jobs other workers have, in case one of those has died.
const PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Worker {
    shift: Shift,
    stage: Stage,
    actor: Recipient<Prepare>,
    outlook: Outlook,
    queues: BTreeMap<TaskId, Queue>,
    /// Whose job it did last. Tasks take turns.
    last: TaskId,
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
    pub(crate) fn new(
        shift: Shift,
        stage: Stage,
        actor: Recipient<Prepare>,
        outlook: Outlook,
    ) -> Self {
        Self { shift, stage, actor, outlook, queues: BTreeMap::new(), last: TaskId::NONE }
    }

    pub(crate) async fn run(mut self, horizon: Sequence) {
        // A task that has ended is known to have by then.
        self.catch_up(horizon).await;
        if let Err(error) = self.serve().await {
            self.shift.report(self.stage, error);
        }
        for task in self.queues.keys().filter(|_| self.stage == Stage::Build) {
            presence::leave(&self.shift, *task).await;
        }
    }

    async fn serve(&mut self) -> abaci_log::Result<()> {
        let shift = self.shift.clone();
        while !shift.is_stopping() {
            let mut has_worked = false;
            for task in self.turns().await {
                has_worked |= !shift.is_stopping() && self.take_turn(task).await?;
            }
            if !has_worked {
                tokio::select! {
                    Ok(()) = self.outlook.agenda.changed() => {}
                    () = tokio::time::sleep(PAUSE) => {}
                    () = shift.stopped() => {}
                }
            }
        }
        Ok(())
    }

    /// The tasks that have a job open, in the order in which they are served.
    async fn turns(&mut self) -> Vec<TaskId> {
        let (mut due, over) = {
            let agenda = self.outlook.agenda.borrow_and_update();
            let own = agenda.queues.iter().filter(|(stage, _)| *stage == self.stage);
            let over = self.queues.extract_if(.., |task, _| !agenda.tasks.contains(task));
            (Vec::from_iter(own.map(|it| it.1)), Vec::from_iter(over.map(|it| it.0)))
        };
        for task in over {
            self.shift.log.close_queue(self.stage, task).await;
        }
        due.sort_by_key(|task| *task <= self.last);
        due
    }

    /// Does one job of the task, and says whether its queue had one.
    async fn take_turn(&mut self, task: TaskId) -> abaci_log::Result<bool> {
        let shift = self.shift.clone();
        loop {
            let delivery = tokio::select! {
                pulled = self.pull(task) => pulled?,
                () = shift.stopped() => None,
            };
            let Some(delivery) = delivery else { return Ok(false) };
            let record = delivery.entry.record().ok();
            let Some(record) =
                record.filter(|it| matches!(it.event, Some(Event::JobRequested { .. })))
            else {
                delivery.done().await;
                continue;
            };
            self.last = task;
            let disposal = tokio::select! {
                disposal = self.handle(&record) => disposal?,
                never = delivery.keep() => match never {},
            };
            match disposal {
                Disposal::Done => delivery.done().await,
                Disposal::Release => delivery.release().await,
                Disposal::Leave => {}
            }
            return Ok(true);
        }
    }

    /// Outlasts a restart of the server, and a queue that has expired or been closed.
    async fn pull(&mut self, task: TaskId) -> abaci_log::Result<Option<Delivery>> {
        match self.queues.get(&task) {
            Some(queue) => match queue.pull().await {
                Ok(pulled) => return Ok(pulled),
                Err(error) => tracing::debug!(%error, "opening a queue again"),
            },
            None if self.stage == Stage::Build => {
                presence::announce(&self.shift, task, true).await?
            }
            None => {}
        }
        let open = async || {
            let queue = self.shift.log.queue(self.stage, task).await?;
            queue.pull().await.map(|pulled| (queue, pulled))
        };
        let patience = ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(10);
        let (queue, pulled) = (|| open()).retry(patience).await?;
        self.queues.insert(task, queue);
        Ok(pulled)
    }

    async fn catch_up(&mut self, sequence: Sequence) {
        // This fails once the actor has stopped, which the next message to it shows.
        let _ = self.outlook.position.wait_for(|position| *position >= sequence).await;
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
        let mut job = Job::new(*id, self.stage, &self.shift, request, last.head());
        if job.cancel.check().is_err() {
            return Ok(Disposal::Release);
        }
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
            let Ok(effect) = self.actor.send(Prepare(job.task(), work.clone())).await else {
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
            Err(_) if job.cancel.check().is_err() => return Ok(Disposal::Release),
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

fn fault(cause: &str) -> Error {
    Error::new(cause, "this is a fault in ABACI: report it with the output of `abaci events`")
}
