//! Reads the log in order, across server restarts and leader changes.

use abaci_messages::message;
use std::time::{Duration, Instant};

use abaci_events::Sequence;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use backon::Retryable;
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::sleep;

use crate::{Entry, Error, ErrorKind, Log, Result, error::Operation, retries};

/// A dead NATS consumer gives no error. After this long without a message, the reader asks the
/// server whether the log has more entries.
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long to wait for a message that may be in transit.
const GRACE_PERIOD: Duration = Duration::from_millis(500);
/// How long an outage lasts before the reader returns an error, and again between errors.
const OUTAGE_REPORT_INTERVAL: Duration = Duration::from_secs(60);
const IDLE_EXPIRY: Duration = Duration::from_secs(20);
const BATCH: usize = 500;

type Entries = BoxStream<'static, Result<Entry>>;

struct Reader {
    log: Log,
    at: Sequence,
    /// The log is known to have reached this far.
    known_end: Sequence,
    /// The current consumer's messages, and how many of them have been received.
    messages: Option<(pull::Stream, u64)>,
}

impl Reader {
    fn new(log: &Log, at: Sequence, known_end: Sequence) -> Self {
        Self { log: log.clone(), at, known_end, messages: None }
    }

    async fn next(&mut self) -> Result<Entry> {
        let mut failing = None;
        loop {
            let error = match self.try_next().await {
                Ok(entry) => return Ok(entry),
                Err(error) => error,
            };
            self.messages = None;
            if self.next_is_lost().await.unwrap_or(false) {
                let finding = message!(store_log_unreadable_after, sequence = self.at);
                return Err(self.log.store.record_damage(finding));
            } else if failing.get_or_insert_with(Instant::now).elapsed() > OUTAGE_REPORT_INTERVAL {
                return Err(error);
            }
            sleep(GRACE_PERIOD / 5).await;
        }
    }

    /// Whether the server is reachable and lacks the next entry, although it should have it.
    async fn next_is_lost(&mut self) -> Result<bool> {
        let (store, next) = (&self.log.store, self.at.0 + 1);
        let end = store.events.state().await?.last_sequence;
        // In a cluster, a new leader may lag for a moment.
        let has_shrunk = end < self.known_end.max(self.at).0 && store.replicas() == 1;
        Ok((end >= next || has_shrunk) && store.events.message(next).await?.is_none())
    }

    /// The next entry up to the known end that can still be read.
    async fn next_surviving(&mut self) -> Result<Option<Entry>> {
        while self.at < self.known_end {
            match self.next().await {
                Err(error) if error.kind == ErrorKind::Damaged => {}
                entry => return entry.map(Some),
            }
            while self.at < self.known_end
                && self.log.try_entry(Sequence(self.at.0 + 1)).await?.is_none()
            {
                self.at.0 += 1;
            }
        }
        Ok(None)
    }

    async fn try_next(&mut self) -> Result<Entry> {
        let operation = Operation::ReadLog;
        let (messages, count) = match &mut self.messages {
            Some(messages) => messages,
            none => none.insert((open(&self.log, self.at).await?, 0)),
        };
        let message = match messages.next().now_or_never() {
            Some(message) => message,
            None => tokio::select! {
                biased;
                message = messages.next() => message,
                error = stalled(&self.log, self.at, self.known_end) => return Err(error),
            },
        };
        let message = message.ok_or_else(|| operation.failed(message!(store_connection_closed)))?;
        let message = message.map_err(Error::nats(operation))?;
        let info = message.info().map_err(Error::nats(operation))?;
        *count += 1;
        if info.consumer_sequence != *count || info.stream_sequence != self.at.0 + 1 {
            return Err(operation.failed(message!(store_message_skipped)));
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
        inactive_threshold: IDLE_EXPIRY,
        num_replicas: 1,
        memory_storage: true,
        ..Default::default()
    };
    let consumer = log.store.events.stream.create_consumer(config).await;
    let consumer = consumer.map_err(Error::nats(Operation::ReadLog))?;
    let messages = consumer.stream().max_messages_per_batch(BATCH).messages().await;
    messages.map_err(Error::nats(Operation::ReadLog))
}

/// Returns once the consumer seems stuck: the server's log does not end at `at`, or is known to
/// have been longer, or the server does not answer.
async fn stalled(log: &Log, at: Sequence, known_end: Sequence) -> Error {
    loop {
        sleep(STALL_CHECK_INTERVAL).await;
        match log.store.events.state().await {
            Ok(state) if state.last_sequence == at.0 && at >= known_end => {}
            Ok(_) => {
                return sleep(GRACE_PERIOD)
                    .map(|()| Operation::ReadLog.failed(message!(store_server_silent)))
                    .await;
            }
            Err(error) => return error,
        }
    }
}

impl Log {
    /// Streams every entry in order from the first, and then waits for new ones.
    pub async fn follow(&self) -> Result<Entries> {
        Ok(self.follow_after(Sequence(0)))
    }

    /// Like [`Log::follow`], but starts after `at`. The stream continues after an error that
    /// reports a long outage. After an error that reports damage, it yields nothing more.
    pub fn follow_after(&self, at: Sequence) -> Entries {
        let entries = stream::unfold(Some(Reader::new(self, at, at)), async |reader| {
            let mut reader = reader?;
            let entry = reader.next().await;
            let goes_on = entry.as_ref().err().is_none_or(|it| it.kind != ErrorKind::Damaged);
            Some((entry, goes_on.then_some(reader)))
        });
        entries.chain(stream::pending()).boxed()
    }

    /// Every entry so far, in order.
    pub async fn read(&self) -> Result<Entries> {
        self.read_after(Sequence(0)).await
    }

    pub async fn read_after(&self, at: Sequence) -> Result<Entries> {
        let entries =
            stream::try_unfold(Reader::new(self, at, self.end().await?), async |mut it| {
                Ok(if it.at < it.known_end { Some((it.next().await?, it)) } else { None })
            });
        Ok(entries.boxed())
    }

    /// Streams every entry that can still be read, even from a damaged log. Also returns the
    /// highest sequence that the log is known to have reached.
    pub async fn read_surviving(&self) -> Result<(Entries, Sequence)> {
        let synced = self.store.mark().ok().flatten().unwrap_or_default().events.sequence;
        (|| self.store.events.state()).retry(retries()).await?;
        let end = Sequence(synced.max(self.store.events.highest()));
        let entries = stream::try_unfold(Reader::new(self, Sequence(0), end), async |mut it| {
            Ok(it.next_surviving().await?.map(|entry| (entry, it)))
        });
        Ok((entries.boxed(), end))
    }

    /// Reads the private server's whole log, to find damage in the part that snapshots let readers
    /// skip.
    pub async fn scrub(&self) -> Result<()> {
        if self.store.directory.is_some() {
            let mut entries = self.read().await?;
            while entries.next().await.transpose()?.is_some() {}
        }
        Ok(())
    }
}
