//! Job queues. A durable NATS consumer gives each job to one worker at a time.

use std::time::Duration;

use abaci_events::{Sequence, Stage, Subject, TaskId};
use async_nats::jetstream::{
    AckKind, Message,
    consumer::{AckPolicy, PullConsumer, pull},
    stream::Stream,
};
use futures::StreamExt;

use crate::{Entry, Error, Result, error::Operation};

/// If a worker is silent for this long, its job goes to another worker.
pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(15);
const HEARTBEATS_PER_LEASE: u32 = 5;
/// How long a pull may take. A queue that has lost its cluster leader never answers.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a released job waits before redelivery, so that it does not return to the worker that
/// is stopping.
const REDELIVERY_DELAY: Duration = Duration::from_secs(2);
/// An unused queue is deleted after this long. That only limits clutter, because the queue is
/// recreated from the log when it is needed.
const IDLE_EXPIRY: Duration = Duration::from_secs(24 * 3600);

/// The events of one task's jobs in one stage.
#[derive(Clone)]
pub struct Queue {
    consumer: PullConsumer,
}

impl Queue {
    pub(crate) fn name(stage: Stage, task: TaskId) -> String {
        format!("{}-{task}", stage.name())
    }

    pub(crate) async fn open(
        stream: &Stream,
        stage: Stage,
        task: TaskId,
        lease: Duration,
    ) -> Result<Self> {
        let name = Self::name(stage, task);
        let config = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: Subject::jobs_filter(stage, task),
            ack_policy: AckPolicy::Explicit,
            ack_wait: lease,
            inactive_threshold: IDLE_EXPIRY,
            ..Default::default()
        };
        let consumer = stream.get_or_create_consumer(&name, config).await;
        Ok(Self { consumer: consumer.map_err(Error::nats(Operation::OpenQueue))? })
    }

    /// Pulls one message, if any is waiting. Nothing is prefetched, because a lease starts at
    /// delivery.
    pub async fn pull(&self) -> Result<Option<LeasedMessage>> {
        let operation = Operation::PullJob;
        let batch = self.consumer.fetch().max_messages(1).messages().await;
        let message =
            tokio::time::timeout(REQUEST_TIMEOUT, batch.map_err(Error::nats(operation))?.next())
                .await;
        let Some(message) =
            message.map_err(Error::nats(operation))?.transpose().map_err(Error::nats(operation))?
        else {
            return Ok(None);
        };
        let sequence = Sequence(message.info().map_err(Error::nats(operation))?.stream_sequence);
        let entry =
            Entry { sequence, subject: message.subject.clone(), json: message.payload.clone() };
        Ok(Some(LeasedMessage { message, entry, heartbeat: self.lease() / HEARTBEATS_PER_LEASE }))
    }

    /// The queue's lease, which was set by the process that created the queue.
    pub fn lease(&self) -> Duration {
        self.consumer.cached_info().config.ack_wait
    }

    /// Whether the queue has no waiting messages and no leased ones.
    pub async fn is_empty(&self) -> Result<bool> {
        let info = self.consumer.get_info().await.map_err(Error::nats(Operation::InspectQueue))?;
        Ok(info.num_pending == 0 && info.num_ack_pending == 0)
    }
}

/// A message that is leased to this worker. If an acknowledgement is lost, the message is only
/// delivered again.
pub struct LeasedMessage {
    message: Message,
    pub entry: Entry,
    heartbeat: Duration,
}

impl LeasedMessage {
    /// Renews the lease for as long as the future is polled.
    pub async fn renew_lease(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(self.heartbeat).await;
            let _ = self.message.ack_with(AckKind::Progress).await;
        }
    }

    pub async fn acknowledge(self) {
        let _ = self.message.ack().await;
    }

    /// Returns the message to the queue, for the next worker that pulls.
    pub async fn release(self) {
        let _ = self.message.ack_with(AckKind::Nak(Some(REDELIVERY_DELAY))).await;
    }
}
