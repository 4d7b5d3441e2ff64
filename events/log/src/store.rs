//! The two JetStream streams that hold all state: the events, and the artifacts.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use abaci_events::{Sequence, Subject};
use async_nats::jetstream::{
    self, Context,
    message::StreamMessage,
    object_store::{self, ObjectStore},
    stream::{self, RawMessageError, RawMessageErrorKind, Stream},
};
use backon::Retryable;
use tokio::sync::{Mutex, watch};

use crate::{Error, Result, Server, error::Operation, retries, sync::SyncState};

pub(crate) const EVENT_STREAM: &str = "ABACI";
pub(crate) const BUCKET: &str = "abaci-artifacts";
/// The stream in which NATS keeps [`BUCKET`].
pub(crate) const ARTIFACT_STREAM: &str = "OBJ_abaci-artifacts";
/// A request times out after this long, so that one lost in a leader change can be retried.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The state that the [`Log`](crate::Log) and [`Artifacts`](crate::Artifacts) of one connection
/// share.
pub(crate) struct Store {
    pub(crate) context: Context,
    pub(crate) events: TrackedStream,
    pub(crate) artifacts: TrackedStream,
    pub(crate) bucket: ObjectStore,
    /// The directory of the private server's files. `None` for an external server, whose disk ABACI
    /// does not manage.
    pub(crate) directory: Option<PathBuf>,
    /// The first damage that this process has found. Nothing is written after that.
    pub(crate) damage: watch::Sender<Option<Error>>,
    pub(crate) sync: Mutex<SyncState>,
    /// The total size of the artifacts that this process is currently writing.
    pub(crate) bytes_in_flight: AtomicU64,
}

/// A stream, with the highest sequence that this process has seen in it.
pub(crate) struct TrackedStream {
    pub(crate) stream: Stream,
    highest: AtomicU64,
}

impl TrackedStream {
    fn new(stream: Stream) -> Self {
        Self { stream, highest: AtomicU64::new(0) }
    }

    pub(crate) fn highest(&self) -> u64 {
        self.highest.load(Ordering::Relaxed)
    }

    pub(crate) fn note_sequence(&self, sequence: u64) {
        self.highest.fetch_max(sequence, Ordering::Relaxed);
    }

    /// The stream's current state on the server, with no check for damage.
    pub(crate) async fn state(&self) -> Result<stream::State> {
        let state = self.stream.get_info().await.map_err(Error::nats(Operation::ReadLog))?.state;
        self.note_sequence(state.last_sequence);
        Ok(state)
    }

    pub(crate) async fn message(&self, sequence: u64) -> Result<Option<StreamMessage>> {
        found(self.stream.get_raw_message(sequence).await)
    }

    pub(crate) async fn last_on(&self, subject: &str) -> Result<Option<StreamMessage>> {
        found(self.stream.get_last_raw_message_by_subject(subject).await)
    }

    pub(crate) async fn next_on(&self, subject: &str, after: u64) -> Result<Option<StreamMessage>> {
        found(self.stream.get_first_raw_message_by_subject(subject, after + 1).await)
    }
}

fn found(
    answer: std::result::Result<StreamMessage, RawMessageError>,
) -> Result<Option<StreamMessage>> {
    match answer {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(Error::nats(Operation::ReadLog)(error)),
    }
}

impl Store {
    /// Connects, and creates the streams if they are new.
    pub(crate) async fn open(server: &Server) -> Result<Self> {
        let client = server.connect().await?;
        let is_clustered = client.server_info().cluster.is_some();
        let replicas = server.access.replicas.unwrap_or(if is_clustered { 3 } else { 1 });
        let mut context = jetstream::new(client);
        context.set_timeout(REQUEST_TIMEOUT);
        let config = stream::Config {
            name: EVENT_STREAM.into(),
            subjects: vec![Subject::ALL.into()],
            storage: stream::StorageType::File,
            discard: stream::DiscardPolicy::New,
            deny_delete: true,
            deny_purge: true,
            num_replicas: replicas,
            ..Default::default()
        };
        let open = || async {
            let events = context.get_or_create_stream(config.clone()).await;
            let events = events.map_err(Error::nats(Operation::OpenLog))?;
            let operation = Operation::OpenArtifacts;
            let bucket = match context.get_object_store(BUCKET).await {
                Ok(bucket) => bucket,
                Err(_) => context
                    .create_object_store(object_store::Config {
                        bucket: BUCKET.into(),
                        num_replicas: replicas,
                        ..Default::default()
                    })
                    .await
                    .map_err(Error::nats(operation))?,
            };
            let artifacts =
                context.get_stream(ARTIFACT_STREAM).await.map_err(Error::nats(operation))?;
            Ok((events, artifacts, bucket))
        };
        let is_restarted = is_clustered || server.directory.is_some();
        let tries = if is_restarted { retries() } else { retries().with_max_times(2) };
        let (events, artifacts, bucket) = open.retry(tries).await?;
        Ok(Self {
            context,
            events: TrackedStream::new(events),
            artifacts: TrackedStream::new(artifacts),
            bucket,
            directory: server.directory.clone(),
            damage: watch::Sender::default(),
            sync: Mutex::default(),
            bytes_in_flight: AtomicU64::new(0),
        })
    }

    pub(crate) fn replicas(&self) -> usize {
        self.events.stream.cached_info().config.num_replicas
    }

    /// The sequence of the last event so far.
    pub(crate) async fn end(&self) -> Result<Sequence> {
        Ok(Sequence(self.checked_events().await?.last_sequence))
    }
}
