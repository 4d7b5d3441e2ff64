//! Reading the stream in order, through restarts and changes of leader.

use std::time::{Duration, Instant};

use abaci_events::Sequence;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use backon::Retryable;
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::sleep;

use crate::{Entry, Error, ErrorKind, Log, Result, patience};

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
    /// The log is known to have reached this far.
    known_end: Sequence,
    /// With how many it has given.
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
                let finding = format!("the log cannot be read after event {}", self.at.0);
                return Err(self.log.store.record_damage(&finding));
            } else if failing.get_or_insert_with(Instant::now).elapsed() > OUTAGE {
                return Err(error);
            }
            sleep(GRACE / 5).await;
        }
    }

    /// Whether the server answers, and says that it lacks an entry which it should have.
    async fn next_is_lost(&mut self) -> Result<bool> {
        let (store, next) = (&self.log.store, self.at.0 + 1);
        let end = store.events.state().await?.last_sequence;
        // In a cluster, a new leader may lag for a moment.
        let has_shrunk = end < self.known_end.max(self.at).0 && store.replicas() == 1;
        Ok((end >= next || has_shrunk) && store.events.message(next).await?.is_none())
    }

    /// The next entry up to the known end that can still be read.
    async fn next_that_is_left(&mut self) -> Result<Option<Entry>> {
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
                error = stalled(&self.log, self.at, self.known_end) => return Err(error),
            },
        };
        let message = message.ok_or("the connection is closed").map_err(Error::nats(doing))?;
        let message = message.map_err(Error::nats(doing))?;
        let info = message.info().map_err(Error::nats(doing))?;
        *count += 1;
        if info.consumer_sequence != *count || info.stream_sequence != self.at.0 + 1 {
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
    let consumer = log.store.events.stream.create_consumer(config).await;
    let consumer = consumer.map_err(Error::nats("read the log"))?;
    let messages = consumer.stream().max_messages_per_batch(BATCH).messages().await;
    messages.map_err(Error::nats("read the log"))
}

/// Ends when the log does not end at `at`, or should not, or cannot say.
async fn stalled(log: &Log, at: Sequence, known_end: Sequence) -> Error {
    loop {
        sleep(SILENCE).await;
        match log.store.events.state().await {
            Ok(state) if state.last_sequence == at.0 && at >= known_end => {}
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
    /// After an error that tells of damage, nothing more comes.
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

    /// Every entry so far that can be read, also of a damaged log, and the sequence that it once had reached.
    pub async fn read_what_is_left(&self) -> Result<(Entries, Sequence)> {
        let synced = self.store.mark().ok().flatten().unwrap_or_default().events.sequence;
        (|| self.store.events.state()).retry(patience()).await?;
        let end = Sequence(synced.max(self.store.events.highest()));
        let entries = stream::try_unfold(Reader::new(self, Sequence(0), end), async |mut it| {
            Ok(it.next_that_is_left().await?.map(|entry| (entry, it)))
        });
        Ok((entries.boxed(), end))
    }

    /// Reads the private server's whole log, so that damage is found where a snapshot would hide it.
    pub async fn scrub(&self) -> Result<()> {
        if self.store.directory.is_some() {
            let mut entries = self.read().await?;
            while entries.next().await.transpose()?.is_some() {}
        }
        Ok(())
    }
}
