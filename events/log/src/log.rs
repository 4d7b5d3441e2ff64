//! Appending to the stream, and getting single entries of it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use abaci_events::{Event, Head, Record, Sealed, Sequence, Stage, Subject, TaskId, Unreadable};
use async_nats::jetstream::{
    context::PublishErrorKind,
    message::{PublishMessage, StreamMessage},
};
use backon::Retryable;
use bytes::Bytes;

use crate::{
    Artifacts, Error, ErrorKind, Queue, Release, Result, Server, patience, queue::USUAL_LEASE,
    space::Write, store::Store,
};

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

    /// Whether a salvage has put this in the place of an event that was lost.
    pub fn marks_a_loss(&self) -> bool {
        self.json.is_empty() && self.subject.as_str() == Subject::log().as_str()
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
    pub(crate) store: Arc<Store>,
    artifacts: Artifacts,
    lease: Duration,
    pub(crate) snapshots: Option<PathBuf>,
}

impl Log {
    /// Connects, and creates the stream if it is new. Artifacts are cached in `artifact_cache`.
    /// A damaged log opens too; see [`Log::check_undamaged`].
    pub async fn open(server: &Server, artifact_cache: PathBuf) -> Result<Self> {
        let store = Arc::new(Store::open(server).await?);
        let verify = || async { store.verify_once(&mut *store.sync.lock().await).await };
        match verify.retry(patience()).when(Error::may_pass).await {
            Err(error) if error.kind != ErrorKind::Damaged => return Err(error),
            _ => {}
        }
        let artifacts = Artifacts { store: store.clone(), cache: artifact_cache };
        Ok(Self { store, artifacts, lease: USUAL_LEASE, snapshots: None })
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
        Release::read(&self.store.context.client().server_info().version)
    }

    pub fn replicas(&self) -> usize {
        self.store.replicas()
    }

    pub fn artifacts(&self) -> &Artifacts {
        &self.artifacts
    }

    pub async fn queue(&self, stage: Stage, task: TaskId) -> Result<Queue> {
        Queue::open(&self.store.events.stream, stage, task, self.lease).await
    }

    /// Removes the queues of a task that has ended. They hold no events.
    pub async fn close_queues(&self, task: TaskId) {
        for &stage in Stage::ALL {
            self.close_queue(stage, task).await;
        }
    }

    pub async fn close_queue(&self, stage: Stage, task: TaskId) {
        // A queue that is left behind expires by itself.
        let _ = self.store.events.stream.delete_consumer(&Queue::name(stage, task)).await;
    }

    /// Fails for an event that is larger than the server takes, which no retry mends.
    pub fn admit(&self, event: &Sealed) -> Result<()> {
        let (size, most) = (event.json.len() + HEADERS, self.store.context.client().max_payload());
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
        (|| self.try_append(event)).retry(patience()).when(Error::may_pass).await
    }

    async fn try_append(&self, event: &Sealed) -> Result<Appended> {
        self.store.check_room(Write::Event, event.json.len() as u64)?;
        let at = |sequence: Sequence| {
            self.store.events.has_reached(sequence.0);
            Ok(Appended::At(Head { sequence, digest: event.digest.clone() }))
        };
        let mut after = event.after;
        loop {
            // A cluster before 2.11 lets two writes that are on their way at once both pass the check
            // of the sequence. It does drop the second of one id, so the id names the place.
            // A new subject has no rival for its place, but two servers may be given one request.
            let id = match event
                .idempotency_key
                .as_ref()
                .filter(|_| after.0 == 0 && event.subject.as_task().is_some())
            {
                Some(key) => key.to_string(),
                None => format!("{}@{}", event.subject, after.0),
            };
            let message = PublishMessage::build()
                .payload(event.json.clone().into())
                .message_id(id)
                .expected_last_subject_sequence(after.0);
            let sent = self.store.context.send_publish(event.subject.to_string(), message).await;
            let doubt = match sent.map_err(Error::nats("append to the log"))?.await {
                Ok(ack) if !ack.duplicate => return at(Sequence(ack.sequence)),
                Ok(ack) if self.is_on_another_subject(ack.sequence, event).await? => {
                    return Ok(Appended::Conflict);
                }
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

    async fn is_on_another_subject(&self, sequence: u64, event: &Sealed) -> Result<bool> {
        let entry = self.try_entry(Sequence(sequence)).await?;
        Ok(entry.is_some_and(|it| it.subject.as_str() != event.subject.as_str()))
    }

    /// Writes entries at their own sequences, which must be the next ones.
    pub async fn restore(&self, entries: &[Entry]) -> Result<()> {
        self.store.check_room(Write::Event, entries.iter().map(|it| it.json.len() as u64).sum())?;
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
            let sent = self.store.context.send_publish(subject.clone(), message).await;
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
        Ok(self.store.events.next_on(subject.as_str(), after.0).await?.map(Entry::of))
    }

    /// The subject's last event.
    pub async fn last(&self, subject: &Subject) -> Result<Option<Record>> {
        (|| self.try_last(subject)).retry(patience()).await
    }

    async fn try_last(&self, subject: &Subject) -> Result<Option<Record>> {
        let last = self.store.events.last_on(subject.as_str()).await?.map(Entry::of);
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
        entry.ok_or_else(|| self.store.record_damage(&format!("event {} is lost", sequence.0)))
    }

    pub(crate) async fn try_entry(&self, sequence: Sequence) -> Result<Option<Entry>> {
        Ok(self.store.events.message(sequence.0).await?.map(Entry::of))
    }

    /// The sequence of the last event so far.
    pub async fn end(&self) -> Result<Sequence> {
        (|| self.try_end()).retry(patience()).when(Error::may_pass).await
    }

    /// The same, with no second try.
    pub async fn try_end(&self) -> Result<Sequence> {
        self.store.end().await
    }
}
