//! How an event is stored: as a CloudEvent in JSON, with a digest that chains it to its subject.

use chrono::{DateTime, SubsecRound, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Digest, Event, EventId, Person, Source, Subject, TaskId, UserId};

/// The version of the stored format that this release writes.
pub const FORMAT_VERSION: u32 = 1;

/// What every event says of itself. The names are CloudEvents attributes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Envelope {
    pub id: EventId,
    pub time: DateTime<Utc>,
    pub source: Source,
    pub subject: Subject,
    pub task: TaskId,
    pub owner: UserId,
    /// The event that led to this one. What a person does has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<EventId>,
    /// For a decision, the last sequence that its rules had read: folding the log that far and
    /// deciding again must give it. Text, because CloudEvents integers have only 32 bits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Sequence>,
    #[serde(rename = "formatversion")]
    pub format_version: u32,
    #[serde(rename = "rulesversion")]
    pub rules_version: u32,
    /// The digest of the subject's previous event.
    #[serde(default, rename = "prevdigest", skip_serializing_if = "Option::is_none")]
    pub previous: Option<Digest>,
}

/// A place in the log. The first event is at 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
pub struct Sequence(pub u64);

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

/// A subject's last event, which the next write must name.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    pub subject: Subject,
    /// The sequence of the subject's last event, or zero if this is to be its first.
    pub after: Sequence,
    pub digest: Digest,
    pub json: Vec<u8>,
}

impl Sealed {
    pub fn new(origin: Origin, subject: Subject, head: Option<&Head>, event: &Event) -> Self {
        Self::by(None, origin, subject, head, event)
    }

    /// The same, with the attributes that say which person did it.
    pub fn by(
        person: Option<&Person>,
        origin: Origin,
        subject: Subject,
        head: Option<&Head>,
        event: &Event,
    ) -> Self {
        let envelope = Envelope {
            id: EventId::generate(),
            time: Utc::now().trunc_subsecs(3),
            source: origin.source,
            subject,
            task: origin.task,
            owner: origin.owner,
            cause: origin.cause,
            basis: origin.basis,
            format_version: FORMAT_VERSION,
            rules_version: origin.rules_version,
            previous: head.map(|head| head.digest.clone()),
        };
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
            subject: envelope.subject,
            after: head.map(|head| head.sequence).unwrap_or_default(),
            digest,
            json: Value::Object(fields).to_string().into_bytes(),
        }
    }
}

/// SHA-256 of the compact JSON with sorted keys, less the two fields that are added afterwards.
fn digest_of(mut fields: Map<String, Value>) -> Digest {
    fields.remove("digest");
    fields.remove("sequence");
    let mut value = Value::Object(fields);
    value.sort_all_objects();
    Digest::of(value.to_string().as_bytes())
}

/// Why stored bytes are not an event.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not an ABACI event ({0})")]
    Malformed(#[from] serde_json::Error),
    #[error("its content does not match its digest")]
    Altered,
    #[error("it is in format {0}, and this release reads formats up to {FORMAT_VERSION}")]
    NewerFormat(u32),
}

/// An event as read from the log.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub sequence: Sequence,
    pub envelope: Envelope,
    pub digest: Digest,
    /// `None` for an event that only a later release understands.
    pub event: Option<Event>,
}

impl Record {
    /// Reads stored bytes and checks their digest.
    pub fn decode(sequence: Sequence, json: &[u8]) -> Result<Self, Unreadable> {
        Self::from_fields(sequence, serde_json::from_slice(json)?)
    }

    /// Reads a line that [`Record::line`] made.
    pub fn from_line(line: &str) -> Result<Self, Unreadable> {
        let fields: Map<String, Value> = serde_json::from_str(line)?;
        let sequence = Sequence::deserialize(fields.get("sequence").unwrap_or(&Value::Null))?;
        Self::from_fields(sequence, fields)
    }

    /// Stored bytes as one line of JSON that also gives their place in the log.
    pub fn line(sequence: Sequence, json: &[u8]) -> Result<String, Unreadable> {
        let mut fields: Map<String, Value> = serde_json::from_slice(json)?;
        fields.insert("sequence".into(), json!(sequence));
        Ok(Value::Object(fields).to_string())
    }

    fn from_fields(sequence: Sequence, fields: Map<String, Value>) -> Result<Self, Unreadable> {
        let digest = Digest::deserialize(fields.get("digest").unwrap_or(&Value::Null))?;
        let envelope = Envelope::deserialize(&fields)?;
        if envelope.format_version > FORMAT_VERSION {
            return Err(Unreadable::NewerFormat(envelope.format_version));
        }
        let event = Event::deserialize(&fields).ok();
        if digest_of(fields) != digest {
            return Err(Unreadable::Altered);
        }
        Ok(Self { sequence, envelope, digest, event })
    }

    pub fn head(&self) -> Head {
        Head { sequence: self.sequence, digest: self.digest.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed(head: Option<&Head>) -> Sealed {
        let task = TaskId::generate();
        let origin = Origin {
            source: Source::FixMatch,
            task,
            owner: UserId("用户".into()),
            cause: Some(EventId::generate()),
            basis: Some(Sequence(1 << 40)),
            rules_version: 1,
        };
        Sealed::new(origin, Subject::task(task), head, &Event::TaskFinished {})
    }

    #[test]
    fn an_event_is_a_cloud_event_that_reads_back_from_a_line() {
        let line = Record::line(Sequence(7), &sealed(None).json).unwrap();
        let fields: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(fields["specversion"], "1.0");
        assert_eq!(fields["source"], "/abaci/fixmatch");
        assert_eq!(fields["type"], "abaci.task.finished");
        assert_eq!(fields["sequence"], "7");
        let record = Record::from_line(&line).unwrap();
        assert_eq!(record.envelope.basis, Some(Sequence(1 << 40)));
        assert_eq!(record.event, Some(Event::TaskFinished {}));
    }

    #[test]
    fn digests_chain_and_show_a_change() {
        let first = Record::decode(Sequence(3), &sealed(None).json).unwrap();
        let second = sealed(Some(&first.head()));
        assert_eq!(second.after, Sequence(3));
        let read = Record::decode(Sequence(4), &second.json).unwrap();
        assert_eq!(read.envelope.previous, Some(first.digest));

        let changed = String::from_utf8(second.json).unwrap().replace("finished", "cancelled");
        let result = Record::decode(Sequence(4), changed.as_bytes());
        assert!(matches!(result, Err(Unreadable::Altered)));
    }

    #[test]
    fn a_later_releases_type_writer_and_field_are_tolerated() {
        let mut fields: Map<String, Value> = serde_json::from_slice(&sealed(None).json).unwrap();
        fields.insert("type".into(), json!("abaci.bug.muted"));
        fields.insert("source".into(), json!("/abaci/api"));
        fields.insert("traceparent".into(), json!("00"));
        fields.insert("digest".into(), json!(digest_of(fields.clone())));
        let record = Record::from_fields(Sequence(1), fields).unwrap();
        assert_eq!((record.envelope.source, record.event), (Source::Unknown, None));
    }
}
