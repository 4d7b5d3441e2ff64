//! Appending to the stream, and getting single entries of it.

use std::{path::PathBuf, time::Duration};

use abaci_events::{Event, Head, Record, Sealed, Sequence, Stage, Subject, TaskId, Unreadable};
use async_nats::jetstream::{
    self,
    context::PublishErrorKind,
    message::{PublishMessage, StreamMessage},
    stream::{self, RawMessageError, RawMessageErrorKind},
};
use backon::Retryable;
use bytes::Bytes;

use crate::{Artifacts, Error, Queue, Release, Result, Server, patience, queue::USUAL_LEASE};

const STREAM: &str = "ABACI";
/// A request that a leader took with it is made again after this.
const ANSWER: Duration = Duration::from_secs(5);
/// What the headers of a message may take.
const HEADERS: usize = 256;

/// How an append ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Appended {
    At(Head),
    /// Someone else wrote to the subject first.
    Conflict,
}

/// A stored message, which is an event unless a stranger wrote it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub sequence: Sequence,
    pub subject: async_nats::Subject,
    pub json: Bytes,
}

impl Entry {
    pub fn record(&self) -> std::result::Result<Record, Unreadable> {
        let record = Record::decode(self.sequence, &self.json)?;
        let is_exports = matches!(
            record.event,
            Some(Event::ExportSealed { .. } | Event::ExportUnreadable { .. })
        );
        if is_exports || record.envelope.subject.as_str() != self.subject.as_str() {
            return Err(Unreadable::Malformed(serde::de::Error::custom(
                "it does not belong on its subject",
            )));
        }
        Ok(record)
    }

    fn of(message: StreamMessage) -> Self {
        Self {
            sequence: Sequence(message.sequence),
            subject: message.subject,
            json: message.payload,
        }
    }
}

#[derive(Clone)]
pub struct Log {
    context: jetstream::Context,
    pub(crate) stream: stream::Stream,
    artifacts: Artifacts,
    lease: Duration,
    pub(crate) snapshots: Option<PathBuf>,
}

impl Log {
    /// Connects, and creates the stream if it is new. Artifacts are cached in `artifact_cache`.
    pub async fn open(server: &Server, artifact_cache: PathBuf) -> Result<Self> {
        let client = server.connect().await?;
        let is_clustered = client.server_info().cluster.is_some();
        let replicas = server.access.replicas.unwrap_or(if is_clustered { 3 } else { 1 });
        let mut context = jetstream::new(client);
        context.set_timeout(ANSWER);
        let config = stream::Config {
            name: STREAM.into(),
            subjects: vec![Subject::ALL.into()],
            storage: stream::StorageType::File,
            discard: stream::DiscardPolicy::New,
            deny_delete: true,
            deny_purge: true,
            num_replicas: replicas,
            ..Default::default()
        };
        let open = || async {
            let stream = context.get_or_create_stream(config.clone()).await;
            let stream = stream.map_err(Error::nats("open the log"))?;
            Ok((stream, Artifacts::open(&context, artifact_cache.clone(), replicas).await?))
        };
        let tries = if is_clustered { patience() } else { patience().with_max_times(2) };
        let (stream, artifacts) = open.retry(tries).await?;
        Ok(Self { context, stream, artifacts, lease: USUAL_LEASE, snapshots: None })
    }

    /// For the queues that it makes: how long a worker may be silent before its job goes to another.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Lets folds of the log be kept in a directory, which may be deleted at any time.
    pub fn with_snapshots(self, directory: PathBuf) -> Self {
        Self { snapshots: Some(directory), ..self }
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// Of the server that it is connected to.
    pub fn release(&self) -> Release {
        Release::read(&self.context.client().server_info().version)
    }

    pub fn replicas(&self) -> usize {
        self.stream.cached_info().config.num_replicas
    }

    pub fn artifacts(&self) -> &Artifacts {
        &self.artifacts
    }

    pub async fn queue(&self, stage: Stage, task: TaskId) -> Result<Queue> {
        Queue::open(&self.stream, stage, task, self.lease).await
    }

    /// Removes the queues of a task that has ended. They hold no events.
    pub async fn close_queues(&self, task: TaskId) {
        for stage in Stage::ALL {
            self.close_queue(stage, task).await;
        }
    }

    pub async fn close_queue(&self, stage: Stage, task: TaskId) {
        // A queue that is left behind expires by itself.
        let _ = self.stream.delete_consumer(&Queue::name(stage, task)).await;
    }

    /// Fails for an event that is larger than the server takes, which no retry mends.
    pub fn admit(&self, event: &Sealed) -> Result<()> {
        let (size, most) = (event.json.len() + HEADERS, self.context.client().max_payload());
        let cause =
            || format!("an event of {size} bytes is larger than the {most} that NATS takes");
        (size <= most)
            .then_some(())
            .ok_or_else(|| Error::new(cause(), "raise the server's max_payload"))
    }

    /// Appends the event if its subject is still as the writer saw it. Retrying is safe, since a
    /// place takes one event.
    pub async fn append(&self, event: &Sealed) -> Result<Appended> {
        self.admit(event)?;
        (|| self.try_append(event)).retry(patience()).await
    }

    async fn try_append(&self, event: &Sealed) -> Result<Appended> {
        let at = |sequence| Ok(Appended::At(Head { sequence, digest: event.digest.clone() }));
        let mut after = event.after;
        loop {
            // A cluster before 2.11 lets two writes that are on their way at once both pass the check
            // of the sequence. It does drop the second of one id, so the id names the place.
            let message = PublishMessage::build()
                .payload(event.json.clone().into())
                .message_id(format!("{}@{}", event.subject, after.0))
                .expected_last_subject_sequence(after.0);
            let sent = self.context.send_publish(event.subject.to_string(), message).await;
            let doubt = match sent.map_err(Error::nats("append to the log"))?.await {
                Ok(ack) if !ack.duplicate => return at(Sequence(ack.sequence)),
                Ok(_) => {
                    "the server has taken an event for the place, and does not have it yet".into()
                }
                // A cluster has another code for a conflict.
                Err(error)
                    if matches!(
                        error.kind(),
                        PublishErrorKind::WrongLastSequence | PublishErrorKind::Other
                    ) =>
                {
                    error.to_string()
                }
                Err(error) => return Err(Error::nats("append to the log")(error)),
            };
            // What is there may be this very event, from an earlier try, or a stranger's message.
            let tried = after;
            while let Some(entry) = self.next(&event.subject, after).await? {
                match entry.record() {
                    Ok(record) if record.envelope.id == event.id => return at(entry.sequence),
                    Ok(_) => return Ok(Appended::Conflict),
                    Err(_) => after = entry.sequence,
                }
            }
            if after == tried {
                return Err(Error::nats("append to the log")(doubt));
            }
        }
    }

    /// Writes entries at their own sequences, which must be the next ones.
    pub async fn restore(&self, entries: &[Entry]) -> Result<()> {
        let mut acks = Vec::new();
        for Entry { sequence, subject, json } in entries {
            // An export may be anyone's, and must not reach the server's own API.
            if !subject.starts_with("abaci.")
                || subject.contains(|c: char| c.is_whitespace() || "*>".contains(c))
            {
                return Err(Error::new(
                    format!("event {} is on no subject of the log", sequence.0),
                    "use the output of `abaci export`, unchanged",
                ));
            }
            let message = PublishMessage::build()
                .payload(json.clone())
                .expected_last_sequence(sequence.0 - 1);
            let sent = self.context.send_publish(subject.clone(), message).await;
            acks.push((sent.map_err(Error::nats("import the log"))?, sequence));
        }
        for (ack, sequence) in acks {
            if ack.await.map_err(Error::nats("import the log"))?.sequence != sequence.0 {
                return Err(Error::new(
                    "something else has written to the log",
                    "import into an empty server, before any worker starts",
                ));
            }
        }
        Ok(())
    }

    async fn next(&self, subject: &Subject, after: Sequence) -> Result<Option<Entry>> {
        found(self.stream.get_first_raw_message_by_subject(subject.as_str(), after.0 + 1).await)
    }

    /// The subject's last event.
    pub async fn last(&self, subject: &Subject) -> Result<Option<Record>> {
        (|| self.try_last(subject)).retry(patience()).await
    }

    async fn try_last(&self, subject: &Subject) -> Result<Option<Record>> {
        let last = found(self.stream.get_last_raw_message_by_subject(subject.as_str()).await)?;
        if let Ok(last) = last.map(|it| it.record()).transpose() {
            return Ok(last);
        }
        let (mut last, mut after) = (None, Sequence(0));
        while let Some(entry) = self.next(subject, after).await? {
            (last, after) = (entry.record().ok().or(last), entry.sequence);
        }
        Ok(last)
    }

    /// The entry at a sequence that the log has reached.
    pub async fn entry(&self, sequence: Sequence) -> Result<Entry> {
        let entry = (|| self.try_entry(sequence)).retry(patience()).await?;
        entry
            .ok_or_else(|| Error::nats("read the log")(format!("it has no message {}", sequence.0)))
    }

    pub(crate) async fn try_entry(&self, sequence: Sequence) -> Result<Option<Entry>> {
        found(self.stream.get_raw_message(sequence.0).await)
    }

    /// The sequence of the last event so far.
    pub async fn end(&self) -> Result<Sequence> {
        (|| self.try_end()).retry(patience()).await
    }

    /// The same, with no second try.
    pub async fn try_end(&self) -> Result<Sequence> {
        let info = self.stream.get_info().await.map_err(Error::nats("read the log"))?;
        Ok(Sequence(info.state.last_sequence))
    }
}

fn found(answer: std::result::Result<StreamMessage, RawMessageError>) -> Result<Option<Entry>> {
    match answer {
        Ok(message) => Ok(Some(Entry::of(message))),
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(Error::nats("read the log")(error)),
    }
}
