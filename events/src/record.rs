//! Decodes stored events and checks their digests.
//!
//! An event's digest covers its canonical JSON, which is compact and has sorted keys. There are two
//! decoders. The strict one parses any JSON into a tree, writes the canonical form again and hashes
//! that. The fast one, `FastDecoder`, assumes that the bytes are canonical already and hashes them
//! in place. Whenever the fast decoder fails, the strict one runs and gives the result or the
//! error.

use abaci_messages::{Text, message};
use chrono::{DateTime, Utc};
use serde::{Deserialize, de::value::MapDeserializer};
use serde_json::{Map, Value, json, value::RawValue};

use crate::{
    Digest, Envelope, Event, EventId, FORMAT_VERSION, Head, IdempotencyKey, Person, Sequence,
    Source, Subject, TaskId, UserId,
    envelope::{canonical, digest_of},
    unique_keys::UniqueKeys,
};

/// Why stored bytes are not an event.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.text())]
pub enum Unreadable {
    Malformed(#[from] serde_json::Error),
    Altered,
    DuplicateKey(serde_json::Error),
    NewerFormat(u32),
    /// The event is stored on a subject other than its own, or may appear only in an export.
    WrongSubject,
}

impl Unreadable {
    pub fn text(&self) -> Text {
        match self {
            Self::Malformed(error) => message!(event_malformed, error),
            Self::Altered => message!(event_digest_mismatch),
            Self::DuplicateKey(error) => message!(event_duplicate_key, error),
            Self::NewerFormat(format) => {
                message!(event_newer_format, format, newest = FORMAT_VERSION)
            }
            Self::WrongSubject => message!(event_wrong_subject),
        }
    }
}

/// An event as read from the log.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub sequence: Sequence,
    pub envelope: Envelope,
    pub digest: Digest,
    /// `None` if only a later release understands the event.
    pub event: Option<Event>,
}

impl Record {
    /// Reads stored bytes and checks their digest.
    pub fn decode(sequence: Sequence, json: &[u8]) -> Result<Self, Unreadable> {
        let fast = str::from_utf8(json).ok().and_then(|it| FastDecoder::read(it, Some(sequence)));
        fast.map_or_else(|| Self::decode_strictly(Some(sequence), json), Ok)
    }

    /// Reads a line written by [`Record::line`].
    pub fn from_line(line: &str) -> Result<Self, Unreadable> {
        FastDecoder::read(line, None).map_or_else(|| Self::from_line_strictly(line), Ok)
    }

    /// Like [`Record::from_line`], but for a line that may be forged. It always uses the slower,
    /// strict decoder, which rejects duplicate keys and digests made from non-canonical JSON.
    pub fn from_line_strictly(line: &str) -> Result<Self, Unreadable> {
        Self::decode_strictly(None, line.as_bytes())
    }

    /// The strict decoder. If `sequence` is `None`, the JSON must have a `sequence` field.
    fn decode_strictly(sequence: Option<Sequence>, json: &[u8]) -> Result<Self, Unreadable> {
        let fields: Map<String, Value> = serde_json::from_slice(json)?;
        let own = || Sequence::deserialize(fields.get("sequence").unwrap_or(&Value::Null));
        let record = Self::from_fields(sequence.map_or_else(own, Ok)?, fields)?;
        serde_json::from_slice::<UniqueKeys>(json).map_err(Unreadable::DuplicateKey)?;
        Ok(record)
    }

    /// Formats a stored event as one line of JSON, with its position in the log added as
    /// `sequence`.
    pub fn line(sequence: Sequence, json: &[u8]) -> Result<String, Unreadable> {
        let mut fields: Map<String, Value> = serde_json::from_slice(json)?;
        fields.insert("sequence".into(), json!(sequence));
        Ok(canonical(fields))
    }

    /// Recovers the stored bytes from a line. This is the inverse of [`Record::line`].
    pub fn stored(line: &str) -> Result<Vec<u8>, Unreadable> {
        let mut fields: Map<String, Value> = serde_json::from_str(line)?;
        fields.remove("sequence");
        Ok(canonical(fields).into_bytes())
    }

    /// Reads the `type` of a stored event, even if this release does not know that type.
    pub fn kind(json: &[u8]) -> String {
        #[derive(Deserialize)]
        struct Typed {
            r#type: String,
        }
        let last = json.strip_suffix(b"\"}").and_then(|it| {
            let (before, kind) = it.split_at(it.iter().rposition(|byte| *byte == b'"')? + 1);
            str::from_utf8(kind).ok().filter(|_| before.ends_with(b",\"type\":\""))
        });
        let parsed = || serde_json::from_slice(json).map_or(String::new(), |it: Typed| it.r#type);
        last.map_or_else(parsed, String::from)
    }

    /// The person who wrote this event, whose stored form is `json`. A command that is run where the
    /// log is may name nobody, and then it acts for the task's owner.
    pub fn person(&self, json: &[u8]) -> Option<UserId> {
        (self.envelope.source == Source::Cli).then(|| {
            serde_json::from_slice(json).map_or(self.envelope.owner.clone(), |it: Person| it.user)
        })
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

/// The fast decoder. It checks the digest of canonical JSON without building a tree of values.
#[derive(Deserialize)]
struct FastDecoder<'a> {
    #[serde(borrow)]
    data: &'a RawValue,
    r#type: &'a RawValue,
    digest: &'a RawValue,
    sequence: Option<&'a RawValue>,
    id: EventId,
    time: DateTime<Utc>,
    source: Source,
    subject: Subject,
    task: TaskId,
    owner: UserId,
    cause: Option<EventId>,
    basis: Option<Sequence>,
    formatversion: u32,
    rulesversion: u32,
    prevdigest: Option<Digest>,
    idempotencykey: Option<IdempotencyKey>,
}

impl FastDecoder<'_> {
    /// Returns `None` if the bytes do not hash to the digest as they are, or if anything else is
    /// wrong.
    fn read(text: &str, sequence: Option<Sequence>) -> Option<Record> {
        let fast: FastDecoder<'_> = serde_json::from_str(text).ok()?;
        // The digest excludes two fields. For one such field, this returns the bytes from `from` up
        // to the field's name, and the offset of the next field.
        let skip_field = |name: &str, value: &RawValue, from: usize| {
            let at = value.get().as_ptr().addr() - text.as_ptr().addr();
            let before = text.get(from..at)?.strip_suffix(name)?.as_bytes();
            let end = at + value.get().len();
            text[end..].starts_with(',').then_some((before, end + 1))
        };
        let (first, from) = skip_field("\"digest\":", fast.digest, 0)?;
        let (second, from) = match fast.sequence {
            Some(sequence) => skip_field("\"sequence\":", sequence, from)?,
            None => (&[][..], from),
        };
        let digest = Digest::of_parts(&[first, second, &text.as_bytes()[from..]]);
        if fast.digest.get().trim_matches('"') != digest.as_str()
            || fast.formatversion > FORMAT_VERSION
        {
            return None;
        }
        // Giving serde `type` before `data` lets it decode `data` without buffering.
        let parts = [("type", fast.r#type), ("data", fast.data)].into_iter();
        Some(Record {
            sequence: sequence.or_else(|| Sequence::deserialize(fast.sequence?).ok())?,
            event: Some(
                Event::deserialize(MapDeserializer::<_, serde_json::Error>::new(parts)).ok()?,
            ),
            digest,
            envelope: Envelope {
                id: fast.id,
                time: fast.time,
                source: fast.source,
                subject: fast.subject,
                task: fast.task,
                owner: fast.owner,
                cause: fast.cause,
                basis: fast.basis,
                format_version: fast.formatversion,
                rules_version: fast.rulesversion,
                previous: fast.prevdigest,
                idempotency_key: fast.idempotencykey,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Origin, Sealed};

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
    fn the_fast_decoder_takes_only_canonical_json_and_agrees_with_the_strict_one() {
        let stored = sealed(None).json;
        let line = Record::line(Sequence(7), &stored).unwrap();
        let spaced = format!("{:#}", serde_json::from_str::<Value>(&line).unwrap());
        assert!(FastDecoder::read(&spaced, None).is_none());
        assert_eq!(FastDecoder::read(&line, None), Some(Record::from_line(&spaced).unwrap()));
        assert_eq!(Record::stored(&spaced).unwrap(), stored);
        assert_eq!([&stored, spaced.as_bytes()].map(Record::kind), ["abaci.task.finished"; 2]);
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
    fn an_unknown_type_source_or_field_is_tolerated() {
        let mut fields: Map<String, Value> = serde_json::from_slice(&sealed(None).json).unwrap();
        fields.insert("type".into(), json!("abaci.bug.adopted"));
        fields.insert("source".into(), json!("/abaci/api"));
        fields.insert("traceparent".into(), json!("00"));
        fields.insert("digest".into(), json!(digest_of(fields.clone())));
        let record = Record::from_fields(Sequence(1), fields).unwrap();
        assert_eq!((record.envelope.source, record.event), (Source::Unknown, None));
    }
}
