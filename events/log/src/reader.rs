//! Reading the stream in order, through restarts and changes of leader.

use std::time::{Duration, Instant};

use abaci_events::Sequence;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tokio::time::sleep;

use crate::{Entry, Error, Log, Result};

/// A consumer that has died says nothing. After this silence the server is asked if there is more.
const SILENCE: Duration = Duration::from_secs(1);
/// What a message that is on its way is given to arrive.
const GRACE: Duration = Duration::from_millis(500);
/// An outage is told of this often.
const OUTAGE: Duration = Duration::from_secs(60);
const EXPIRY: Duration = Duration::from_secs(20);
const BATCH: usize = 500;

type Entries = BoxStream<'static, Result<Entry>>;

struct Reader {
    log: Log,
    at: Sequence,
    /// With how many it has given.
    messages: Option<(pull::Stream, u64)>,
}

impl Reader {
    async fn next(&mut self) -> Result<Entry> {
        let mut failing = None;
        loop {
            match self.try_next().await {
                Ok(entry) => return Ok(entry),
                Err(error) if failing.get_or_insert_with(Instant::now).elapsed() > OUTAGE => {
                    self.messages = None;
                    return Err(error);
                }
                Err(_) => self.messages = None,
            }
            sleep(GRACE / 5).await;
        }
    }

    async fn try_next(&mut self) -> Result<Entry> {
        let doing = "read the log";
        let (messages, count) = match &mut self.messages {
            Some(messages) => messages,
            none => none.insert((open(&self.log, self.at).await?, 0)),
        };
        let message = match messages.next().now_or_never() {
            Some(message) => message,
            None => tokio::select! {
                biased;
                message = messages.next() => message,
                error = stalled(&self.log, self.at) => return Err(error),
            },
        };
        let message = message.ok_or("the connection is closed").map_err(Error::nats(doing))?;
        let message = message.map_err(Error::nats(doing))?;
        let info = message.info().map_err(Error::nats(doing))?;
        *count += 1;
        if info.consumer_sequence != *count || info.stream_sequence <= self.at.0 {
            return Err(Error::nats(doing)("a message was lost on its way"));
        }
        self.at = Sequence(info.stream_sequence);
        Ok(Entry {
            sequence: self.at,
            subject: message.message.subject,
            json: message.message.payload,
        })
    }
}

async fn open(log: &Log, after: Sequence) -> Result<pull::Stream> {
    let config = pull::Config {
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after.0 + 1 },
        ack_policy: AckPolicy::None,
        inactive_threshold: EXPIRY,
        num_replicas: 1,
        memory_storage: true,
        ..Default::default()
    };
    let consumer = log.stream.create_consumer(config).await.map_err(Error::nats("read the log"))?;
    let messages = consumer.stream().max_messages_per_batch(BATCH).messages().await;
    messages.map_err(Error::nats("read the log"))
}

/// Ends when the log has more than `at`, or cannot say.
async fn stalled(log: &Log, at: Sequence) -> Error {
    loop {
        sleep(SILENCE).await;
        match log.try_end().await {
            Ok(end) if end <= at => {}
            Ok(_) => {
                return sleep(GRACE)
                    .map(|()| Error::nats("read the log")("it sends nothing"))
                    .await;
            }
            Err(error) => return error,
        }
    }
}

impl Log {
    /// Every entry from the first on, in order, waiting for those yet to come.
    pub async fn follow(&self) -> Result<Entries> {
        Ok(self.follow_after(Sequence(0)))
    }

    /// The same from a later place. An error tells of a long outage, and the entries go on after it.
    pub fn follow_after(&self, at: Sequence) -> Entries {
        let reader = Reader { log: self.clone(), at, messages: None };
        stream::unfold(reader, async |mut reader| Some((reader.next().await, reader))).boxed()
    }

    /// Every entry so far, in order.
    pub async fn read(&self) -> Result<Entries> {
        self.read_after(Sequence(0)).await
    }

    pub async fn read_after(&self, at: Sequence) -> Result<Entries> {
        let end = self.end().await?;
        let entries =
            stream::try_unfold((self.follow_after(at), at), move |(mut entries, at)| async move {
                let entry = if at < end { entries.try_next().await? } else { None };
                Ok(entry
                    .map(|entry| (entry.sequence, entry))
                    .map(|(at, entry)| (entry, (entries, at))))
            });
        Ok(entries.boxed())
    }
}
