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
pub(crate) const USUAL_LEASE: Duration = Duration::from_secs(15);
const HEARTBEATS_IN_A_LEASE: u32 = 5;
/// A queue whose leader has gone does not answer.
const ANSWER: Duration = Duration::from_secs(3);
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
            inactive_threshold: EXPIRY,
            ..Default::default()
        };
        let consumer = stream.get_or_create_consumer(&name, config).await;
        Ok(Self { consumer: consumer.map_err(Error::nats("open a job queue"))? })
    }

    /// One message, if any is waiting. Nothing is prefetched: a lease runs from delivery.
    pub async fn pull(&self) -> Result<Option<Delivery>> {
        let doing = "pull a job";
        let batch = self.consumer.fetch().max_messages(1).messages().await;
        let message = tokio::time::timeout(ANSWER, batch.map_err(Error::nats(doing))?.next()).await;
        let Some(message) =
            message.map_err(Error::nats(doing))?.transpose().map_err(Error::nats(doing))?
        else {
            return Ok(None);
        };
        let sequence = Sequence(message.info().map_err(Error::nats(doing))?.stream_sequence);
        let entry =
            Entry { sequence, subject: message.subject.clone(), json: message.payload.clone() };
        Ok(Some(Delivery { message, entry, heartbeat: self.lease() / HEARTBEATS_IN_A_LEASE }))
    }

    /// That of whoever made the queue.
    pub fn lease(&self) -> Duration {
        self.consumer.cached_info().config.ack_wait
    }

    /// Whether no message waits in it, and none is on lease.
    pub async fn is_dry(&self) -> Result<bool> {
        let info = self.consumer.get_info().await.map_err(Error::nats("look at a job queue"))?;
        Ok(info.num_pending == 0 && info.num_ack_pending == 0)
    }
}

/// A message on lease. An acknowledgement that is lost only brings the message again.
pub struct Delivery {
    message: Message,
    pub entry: Entry,
    heartbeat: Duration,
}

impl Delivery {
    /// Renews the lease for as long as it is polled.
    pub async fn keep(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(self.heartbeat).await;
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
