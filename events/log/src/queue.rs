//! Handing each job to one worker at a time, through a durable consumer.

use std::time::Duration;

use abaci_events::{Sequence, Stage, Subject, TaskId};
use async_nats::jetstream::{
    AckKind, Message,
    consumer::{AckPolicy, PullConsumer, pull},
    stream::Stream,
};
use futures::StreamExt;

use crate::{Entry, Error, Result};

/// A job whose worker has been silent for this long goes to another.
const LEASE: Duration = Duration::from_secs(15);
const HEARTBEAT: Duration = Duration::from_secs(3);
/// Short, since a worker has other queues to try.
const PULL: Duration = Duration::from_millis(50);
/// A job that is given back waits this long, so that it does not go to the worker that is stopping.
const REST: Duration = Duration::from_secs(2);
/// A queue that has expired is made again from the log, so this only limits clutter.
const EXPIRY: Duration = Duration::from_secs(24 * 3600);

/// The events of one task's jobs in one stage.
#[derive(Clone)]
pub struct Queue {
    consumer: PullConsumer,
}

impl Queue {
    pub(crate) fn name(stage: Stage, task: TaskId) -> String {
        format!("{}-{task}", stage.name())
    }

    pub(crate) async fn open(stream: &Stream, stage: Stage, task: TaskId) -> Result<Self> {
        let name = Self::name(stage, task);
        let config = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: Subject::jobs_filter(stage, task),
            ack_policy: AckPolicy::Explicit,
            ack_wait: LEASE,
            inactive_threshold: EXPIRY,
            ..Default::default()
        };
        let consumer = stream.get_or_create_consumer(&name, config).await;
        Ok(Self { consumer: consumer.map_err(Error::nats("open a job queue"))? })
    }

    /// Waits a moment for one message. Nothing is prefetched: a lease runs from delivery.
    pub async fn pull(&self) -> Result<Option<Delivery>> {
        let batch = self.consumer.batch().max_messages(1).expires(PULL).messages().await;
        let message = batch.map_err(Error::nats("pull a job"))?.next().await;
        let Some(message) = message.transpose().map_err(Error::nats("pull a job"))? else {
            return Ok(None);
        };
        let sequence = message.info().map_err(Error::nats("pull a job"))?.stream_sequence;
        let entry = Entry { sequence: Sequence(sequence), json: message.payload.clone() };
        Ok(Some(Delivery { message, entry }))
    }
}

/// A message on lease. An acknowledgement that is lost only brings the message again.
pub struct Delivery {
    message: Message,
    pub entry: Entry,
}

impl Delivery {
    /// Renews the lease for as long as it is polled.
    pub async fn keep(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            let _ = self.message.ack_with(AckKind::Progress).await;
        }
    }

    pub async fn done(self) {
        let _ = self.message.ack().await;
    }

    /// Gives the message back, for the next worker that pulls.
    pub async fn release(self) {
        let _ = self.message.ack_with(AckKind::Nak(Some(REST))).await;
    }
}
