//! Appending to the stream and reading it in order.

use std::{path::PathBuf, time::Duration};

use abaci_events::{Head, Record, Sealed, Sequence, Stage, Subject, TaskId, Unreadable};
use async_nats::{
    ConnectOptions, ServerAddr,
    jetstream::{
        self,
        consumer::{DeliverPolicy, pull::OrderedConfig},
        context::PublishErrorKind,
        message::PublishMessage,
        stream::{self, LastRawMessageErrorKind},
    },
};
use backon::Retryable;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};

use crate::{Artifacts, Error, Queue, Result, patience};

const STREAM: &str = "ABACI";

/// Where a server is, and what lets one in.
#[derive(Clone)]
pub struct Server {
    pub(crate) address: ServerAddr,
    pub(crate) token: Option<String>,
}

impl Server {
    /// The server at `nats://[USER:PASSWORD@ | TOKEN@]HOST[:PORT]`.
    pub fn at(url: &str) -> Result<Self> {
        let address = url.parse().map_err(|error| {
            Error::new(
                format!("the NATS URL is not valid: {error}"),
                "write it as nats://HOST:PORT",
            )
        })?;
        Ok(Self { address, token: None })
    }

    pub(crate) async fn connect(&self) -> Result<async_nats::Client> {
        let mut options = ConnectOptions::new().name("abaci");
        options = match (&self.token, self.address.username(), self.address.password()) {
            (Some(token), ..) => options.token(token.clone()),
            (_, Some(user), Some(password)) => {
                options.user_and_password(user.into(), password.into())
            }
            (_, Some(token), None) => options.token(token.into()),
            _ => options,
        };
        options.connect(self.address.clone()).await.map_err(|error| {
            let (host, port) = (self.address.host(), self.address.port());
            Error::new(
                format!("cannot connect to NATS at {host}:{port}: {error}"),
                "check the address and credentials, or leave out --nats to use a private server",
            )
        })
    }
}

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
    pub json: Bytes,
}

impl Entry {
    pub fn record(&self) -> std::result::Result<Record, Unreadable> {
        Record::decode(self.sequence, &self.json)
    }
}

#[derive(Clone)]
pub struct Log {
    context: jetstream::Context,
    stream: stream::Stream,
    artifacts: Artifacts,
}

impl Log {
    /// Connects, and creates the stream if it is new. Artifacts are cached in `artifact_cache`.
    pub async fn open(server: &Server, artifact_cache: PathBuf) -> Result<Self> {
        let mut context = jetstream::new(server.connect().await?);
        context.set_timeout(Duration::from_secs(20));
        let config = stream::Config {
            name: STREAM.into(),
            subjects: vec![Subject::ALL.into()],
            storage: stream::StorageType::File,
            discard: stream::DiscardPolicy::New,
            deny_delete: true,
            deny_purge: true,
            ..Default::default()
        };
        let stream =
            context.get_or_create_stream(config).await.map_err(Error::nats("open the log"))?;
        let artifacts = Artifacts::open(&context, artifact_cache).await?;
        Ok(Self { context, stream, artifacts })
    }

    pub fn artifacts(&self) -> &Artifacts {
        &self.artifacts
    }

    pub async fn queue(&self, stage: Stage, task: TaskId) -> Result<Queue> {
        Queue::open(&self.stream, stage, task).await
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

    /// Appends the event if its subject is still as the writer saw it. Retrying is safe, since the
    /// server knows the event by its id.
    pub async fn append(&self, event: &Sealed) -> Result<Appended> {
        (|| self.try_append(event)).retry(patience()).await
    }

    async fn try_append(&self, event: &Sealed) -> Result<Appended> {
        let message = PublishMessage::build()
            .payload(event.json.clone().into())
            .message_id(event.id.to_string())
            .expected_last_subject_sequence(event.after.0);
        let sent = self.context.send_publish(event.subject.to_string(), message).await;
        match sent.map_err(Error::nats("append to the log"))?.await {
            Ok(ack) => {
                let sequence = Sequence(ack.sequence);
                Ok(Appended::At(Head { sequence, digest: event.digest.clone() }))
            }
            // Newer servers check the sequence before the id, so a retry of a write that landed
            // looks like a conflict.
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => {
                Ok(match self.last(&event.subject).await? {
                    Some(last) if last.envelope.id == event.id => Appended::At(last.head()),
                    _ => Appended::Conflict,
                })
            }
            Err(error) => Err(Error::nats("append to the log")(error)),
        }
    }

    /// The subject's last event.
    pub async fn last(&self, subject: &Subject) -> Result<Option<Record>> {
        (|| self.try_last(subject)).retry(patience()).await
    }

    async fn try_last(&self, subject: &Subject) -> Result<Option<Record>> {
        match self.stream.get_last_raw_message_by_subject(subject.as_str()).await {
            Ok(message) => Record::decode(Sequence(message.sequence), &message.payload)
                .map(Some)
                .map_err(|error| {
                    Error::new(
                        format!("the last message on {subject} cannot be read: {error}"),
                        "let nothing but ABACI publish under `abaci.`, and start a new task",
                    )
                }),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(Error::nats("read the log")(error)),
        }
    }

    /// The entry at a sequence that the log has reached.
    pub async fn entry(&self, sequence: Sequence) -> Result<Entry> {
        let message = self.stream.get_raw_message(sequence.0).await;
        Ok(Entry { sequence, json: message.map_err(Error::nats("read the log"))?.payload })
    }

    /// The sequence of the last event so far.
    pub async fn end(&self) -> Result<Sequence> {
        let info = self.stream.get_info().await.map_err(Error::nats("read the log"))?;
        Ok(Sequence(info.state.last_sequence))
    }

    /// Every entry from the first on, in order, waiting for those yet to come.
    pub async fn follow(&self) -> Result<BoxStream<'static, Result<Entry>>> {
        let config = OrderedConfig { deliver_policy: DeliverPolicy::All, ..Default::default() };
        let consumer =
            self.stream.create_consumer(config).await.map_err(Error::nats("read the log"))?;
        let messages = consumer.messages().await.map_err(Error::nats("read the log"))?;
        // After an error an ordered consumer starts again where it was, so nothing is skipped.
        let messages = messages.filter_map(async |message| message.ok());
        let entries = messages.map(|message| {
            let sequence = message.info().map_err(Error::nats("read the log"))?.stream_sequence;
            Ok(Entry { sequence: Sequence(sequence), json: message.message.payload })
        });
        Ok(entries.boxed())
    }

    /// Every entry so far, in order.
    pub async fn read(&self) -> Result<BoxStream<'static, Result<Entry>>> {
        let end = self.end().await?;
        let start = (self.follow().await?, Sequence(0));
        let entries = futures::stream::try_unfold(start, move |(mut entries, at)| async move {
            if at >= end {
                return Ok(None);
            }
            let entry = entries.try_next().await?;
            Ok(entry.map(|entry| {
                let at = entry.sequence;
                (entry, (entries, at))
            }))
        });
        Ok(entries.boxed())
    }
}
