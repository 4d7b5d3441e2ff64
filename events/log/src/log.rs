//! Appends events to the log, and reads single entries.

use std::{path::PathBuf, sync::Arc, time::Duration};

use abaci_events::{Event, Head, Record, Sealed, Sequence, Stage, Subject, TaskId, Unreadable};
use abaci_messages::{Text, message};
use async_nats::jetstream::{
    context::PublishErrorKind,
    message::{PublishMessage, StreamMessage},
};
use backon::Retryable;
use bytes::Bytes;

use crate::{
    Artifacts, Error, ErrorKind, Queue, Result, Server, ServerVersion, error::Operation,
    queue::DEFAULT_LEASE, retries, space::Write, store::Store,
};

/// The bytes to allow for the headers of a NATS message.
const HEADER_BYTES: usize = 256;

/// The result of an append.
#[derive(Debug, PartialEq, Eq)]
pub enum Appended {
    At(Head),
    /// Someone else wrote to the subject first.
    Conflict,
}

/// A stored NATS message. It is an event, unless another program published it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub sequence: Sequence,
    pub subject: async_nats::Subject,
    pub json: Bytes,
}

impl Entry {
    pub fn record(&self) -> std::result::Result<Record, Unreadable> {
        let record = Record::decode(self.sequence, &self.json)?;
        let is_export_only = matches!(
            record.event,
            Some(Event::ExportSealed { .. } | Event::ExportUnreadable { .. })
        );
        if is_export_only || record.envelope.subject.as_str() != self.subject.as_str() {
            return Err(Unreadable::WrongSubject);
        }
        Ok(record)
    }

    /// Whether this is the placeholder that a salvage wrote for a lost event.
    pub fn is_loss_marker(&self) -> bool {
        self.json.is_empty() && self.subject.as_str() == Subject::log().as_str()
    }

    fn from_message(message: StreamMessage) -> Self {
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
        match verify.retry(retries()).when(Error::is_retryable).await {
            Err(error) if error.kind != ErrorKind::Damaged => return Err(error),
            _ => {}
        }
        let artifacts = Artifacts { store: store.clone(), cache: artifact_cache };
        Ok(Self { store, artifacts, lease: DEFAULT_LEASE, snapshots: None })
    }

    /// Sets the lease of the queues that this log creates: how long a worker may be silent before
    /// its job goes to another worker.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Enables snapshots in `directory`, which may be deleted at any time.
    pub fn with_snapshots(self, directory: PathBuf) -> Self {
        Self { snapshots: Some(directory), ..self }
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// The version of the connected NATS server.
    pub fn server_version(&self) -> ServerVersion {
        ServerVersion::parse(&self.store.context.client().server_info().version)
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

    /// Removes the queues of a task that has ended. This deletes no events.
    pub async fn close_queues(&self, task: TaskId) {
        for &stage in Stage::ALL {
            self.close_queue(stage, task).await;
        }
    }

    pub async fn close_queue(&self, stage: Stage, task: TaskId) {
        // A queue that is left behind expires by itself.
        let _ = self.store.events.stream.delete_consumer(&Queue::name(stage, task)).await;
    }

    /// Fails if the event is larger than the server accepts. Retrying cannot fix that.
    pub fn check_size(&self, event: &Sealed) -> Result<()> {
        let size = event.json.len() + HEADER_BYTES;
        let limit = self.store.context.client().max_payload();
        if size > limit {
            return Err(Error::new(
                message!(store_event_too_large, size, limit),
                message!(store_event_too_large_cure),
            ));
        }
        Ok(())
    }

    /// Appends the event, unless its subject has changed since the writer read it. Retrying is
    /// safe, because each position on a subject accepts only one event.
    pub async fn append(&self, event: &Sealed) -> Result<Appended> {
        self.check_size(event)?;
        (|| self.try_append(event)).retry(retries()).when(Error::is_retryable).await
    }

    async fn try_append(&self, event: &Sealed) -> Result<Appended> {
        self.store.check_room(Write::Event, event.json.len() as u64)?;
        let at = |sequence: Sequence| {
            self.store.events.note_sequence(sequence.0);
            Ok(Appended::At(Head { sequence, digest: event.digest.clone() }))
        };
        let mut after = event.after;
        loop {
            // In a cluster before NATS 2.11, two concurrent writes can both pass the sequence
            // check. The cluster does drop a second message with the same id, so the id names the
            // position on the subject. Nothing competes for the first position of a new task, but
            // two ABACI servers may receive the same request, so there the id is the idempotency
            // key.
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
            let reason = match sent.map_err(Error::nats(Operation::Append))?.await {
                Ok(ack) if !ack.duplicate => return at(Sequence(ack.sequence)),
                Ok(ack) if self.is_on_another_subject(ack.sequence, event).await? => {
                    return Ok(Appended::Conflict);
                }
                Ok(_) => {
                    message!(store_append_not_visible)
                }
                // A cluster reports a conflict with a different error code.
                Err(error)
                    if matches!(
                        error.kind(),
                        PublishErrorKind::WrongLastSequence | PublishErrorKind::Other
                    ) =>
                {
                    Text::verbatim(error)
                }
                Err(error) => return Err(Error::nats(Operation::Append)(error)),
            };
            // The message that holds the position may be this same event from an earlier try, or a
            // message that is not an event.
            let tried = after;
            while let Some(entry) = self.next(&event.subject, after).await? {
                match entry.record() {
                    Ok(record) if record.envelope.id == event.id => return at(entry.sequence),
                    Ok(_) => return Ok(Appended::Conflict),
                    Err(_) => after = entry.sequence,
                }
            }
            if after == tried {
                return Err(Operation::Append.failed(reason));
            }
        }
    }

    async fn is_on_another_subject(&self, sequence: u64, event: &Sealed) -> Result<bool> {
        let entry = self.try_entry(Sequence(sequence)).await?;
        Ok(entry.is_some_and(|it| it.subject.as_str() != event.subject.as_str()))
    }

    /// Writes imported entries at their original sequences, which must be the next free ones.
    pub async fn restore(&self, entries: &[Entry]) -> Result<()> {
        self.store.check_room(Write::Event, entries.iter().map(|it| it.json.len() as u64).sum())?;
        let mut acks = Vec::new();
        for Entry { sequence, subject, json } in entries {
            // An export is untrusted, and must not publish to the NATS server's own API subjects.
            if !subject.starts_with("abaci.")
                || subject.contains(|c: char| c.is_whitespace() || "*>".contains(c))
            {
                return Err(Error::new(
                    message!(store_import_bad_subject, sequence),
                    message!(store_import_bad_subject_cure),
                ));
            }
            let message = PublishMessage::build()
                .payload(json.clone())
                .expected_last_sequence(sequence.0 - 1);
            let sent = self.store.context.send_publish(subject.clone(), message).await;
            acks.push((sent.map_err(Error::nats(Operation::Import))?, sequence));
        }
        for (ack, sequence) in acks {
            if ack.await.map_err(Error::nats(Operation::Import))?.sequence != sequence.0 {
                return Err(Error::new(
                    message!(store_import_conflict),
                    message!(store_import_conflict_cure),
                ));
            }
        }
        Ok(())
    }

    async fn next(&self, subject: &Subject, after: Sequence) -> Result<Option<Entry>> {
        Ok(self.store.events.next_on(subject.as_str(), after.0).await?.map(Entry::from_message))
    }

    /// The subject's last event.
    pub async fn last(&self, subject: &Subject) -> Result<Option<Record>> {
        (|| self.try_last(subject)).retry(retries()).await
    }

    async fn try_last(&self, subject: &Subject) -> Result<Option<Record>> {
        let last = self.store.events.last_on(subject.as_str()).await?.map(Entry::from_message);
        if let Ok(last) = last.map(|it| it.record()).transpose() {
            return Ok(last);
        }
        let (mut last, mut after) = (None, Sequence(0));
        while let Some(entry) = self.next(subject, after).await? {
            (last, after) = (entry.record().ok().or(last), entry.sequence);
        }
        Ok(last)
    }

    /// The entry at `sequence`. The log must have reached it, so a missing entry counts as damage.
    pub async fn entry(&self, sequence: Sequence) -> Result<Entry> {
        let entry = (|| self.try_entry(sequence)).retry(retries()).await?;
        entry.ok_or_else(|| self.store.record_damage(message!(store_event_lost, sequence)))
    }

    pub(crate) async fn try_entry(&self, sequence: Sequence) -> Result<Option<Entry>> {
        Ok(self.store.events.message(sequence.0).await?.map(Entry::from_message))
    }

    /// The sequence of the last event so far.
    pub async fn end(&self) -> Result<Sequence> {
        (|| self.try_end()).retry(retries()).when(Error::is_retryable).await
    }

    /// Like [`Log::end`], but without retries.
    pub async fn try_end(&self) -> Result<Sequence> {
        self.store.end().await
    }
}
