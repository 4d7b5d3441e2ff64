//! How an event is stored: as a CloudEvent in JSON, with a digest that links it to the previous
//! event on the same subject.

use abaci_messages::{Argument, ToArgument};
use chrono::{DateTime, SubsecRound, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Digest, Event, EventId, IdempotencyKey, Person, Source, Subject, TaskId, UserId};

/// The version of the stored format that this release writes. Format 1 stored English sentences
/// where format 2 stores message codes. Format 1 is still read, without conversion.
pub const FORMAT_VERSION: u32 = 2;

/// The metadata that every event has. The JSON names are CloudEvents attributes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Envelope {
    pub id: EventId,
    pub time: DateTime<Utc>,
    pub source: Source,
    pub subject: Subject,
    pub task: TaskId,
    pub owner: UserId,
    /// The event that led to this one. A person's action has no cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<EventId>,
    /// For a decision, the sequence of the last event that the rules had read. Replaying the log up
    /// to that event must give the same decision. It is stored as a string, because CloudEvents
    /// integers have only 32 bits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Sequence>,
    #[serde(rename = "formatversion")]
    pub format_version: u32,
    #[serde(rename = "rulesversion")]
    pub rules_version: u32,
    /// The digest of the subject's previous event.
    #[serde(default, rename = "prevdigest", skip_serializing_if = "Option::is_none")]
    pub previous: Option<Digest>,
    /// Set if the person's request had an idempotency key, which identifies repeats of the request.
    #[serde(default, rename = "idempotencykey", skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<IdempotencyKey>,
}

/// A position in the log. The first event is at 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
pub struct Sequence(pub u64);

impl ToArgument for Sequence {
    fn to_argument(&self) -> Argument {
        self.0.to_argument()
    }
}

impl From<Sequence> for String {
    fn from(sequence: Sequence) -> Self {
        sequence.0.to_string()
    }
}

impl TryFrom<String> for Sequence {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

/// The last event on a subject. The next write to that subject must refer to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub sequence: Sequence,
    pub digest: Digest,
}

/// Who writes an event, for whom and why.
#[derive(Clone, Debug)]
pub struct Origin {
    pub source: Source,
    pub task: TaskId,
    pub owner: UserId,
    pub cause: Option<EventId>,
    pub basis: Option<Sequence>,
    pub rules_version: u32,
}

/// An event with its id, time and digest, ready to be appended.
#[derive(Clone, Debug)]
pub struct Sealed {
    pub id: EventId,
    pub task: TaskId,
    pub subject: Subject,
    /// The sequence of the subject's last event, or zero if this is to be its first.
    pub after: Sequence,
    pub digest: Digest,
    pub idempotency_key: Option<IdempotencyKey>,
    pub json: Vec<u8>,
}

impl Sealed {
    pub fn new(origin: Origin, subject: Subject, head: Option<&Head>, event: &Event) -> Self {
        Self::by_person(None, origin, subject, head, event)
    }

    /// Like [`Sealed::new`], but also records which person caused the event.
    pub fn by_person(
        person: Option<&Person>,
        origin: Origin,
        subject: Subject,
        head: Option<&Head>,
        event: &Event,
    ) -> Self {
        Self::with_id_and_time(
            (EventId::generate(), Utc::now()),
            person,
            origin,
            subject,
            head,
            event,
        )
    }

    /// Like [`Sealed::by_person`], but uses the given id and time.
    pub fn with_id_and_time(
        (id, time): (EventId, DateTime<Utc>),
        person: Option<&Person>,
        origin: Origin,
        subject: Subject,
        head: Option<&Head>,
        event: &Event,
    ) -> Self {
        let envelope = Envelope {
            id,
            time: time.trunc_subsecs(3),
            source: origin.source,
            subject,
            task: origin.task,
            owner: origin.owner,
            cause: origin.cause,
            basis: origin.basis,
            format_version: FORMAT_VERSION,
            rules_version: origin.rules_version,
            previous: head.map(|head| head.digest.clone()),
            idempotency_key: person.and_then(|it| it.idempotency_key.clone()),
        };
        Self::seal(envelope, person, head, event)
    }

    /// A line that an export adds to the log's events. Such lines keep format 1, so that every
    /// release gives the same export of a log, with the same digest.
    pub fn export_line(id: EventId, time: DateTime<Utc>, event: &Event) -> Self {
        let envelope = Envelope {
            id,
            time,
            source: Source::Cli,
            subject: Subject::from("abaci.export".to_owned()),
            task: TaskId::NONE,
            owner: UserId(String::new()),
            cause: None,
            basis: None,
            format_version: 1,
            rules_version: 0,
            previous: None,
            idempotency_key: None,
        };
        Self::seal(envelope, None, None, event)
    }

    fn seal(
        envelope: Envelope,
        person: Option<&Person>,
        head: Option<&Head>,
        event: &Event,
    ) -> Self {
        let constants = json!({"specversion": "1.0", "datacontenttype": "application/json"});
        let mut fields = Map::new();
        for part in [constants, json!(envelope), json!(person), json!(event)] {
            if let Value::Object(part) = part {
                fields.extend(part);
            }
        }
        let digest = digest_of(fields.clone());
        fields.insert("digest".into(), json!(digest));
        Self {
            id: envelope.id,
            task: envelope.task,
            subject: envelope.subject,
            after: head.map(|head| head.sequence).unwrap_or_default(),
            digest,
            idempotency_key: envelope.idempotency_key,
            json: canonical(fields).into_bytes(),
        }
    }
}

/// SHA-256 of the compact JSON with sorted keys, without `digest` and `sequence`, which are added
/// afterwards.
pub(crate) fn digest_of(mut fields: Map<String, Value>) -> Digest {
    fields.remove("digest");
    fields.remove("sequence");
    Digest::of(canonical(fields).as_bytes())
}

pub(crate) fn canonical(fields: Map<String, Value>) -> String {
    let mut value = Value::Object(fields);
    value.sort_all_objects();
    value.to_string()
}
