//! Reading a stored event, and checking its digest.

use chrono::{DateTime, Utc};
use serde::{Deserialize, de::value::MapDeserializer};
use serde_json::{Map, Value, json, value::RawValue};

use crate::{
    Digest, Envelope, Event, EventId, FORMAT_VERSION, Head, IdempotencyKey, Sequence, Source,
    Subject, TaskId, UserId,
    envelope::{canonical, digest_of},
    unique_keys::UniqueKeys,
};

/// Why stored bytes are not an event.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not an ABACI event ({0})")]
    Malformed(#[from] serde_json::Error),
    #[error("its content does not match its digest")]
    Altered,
    #[error("{0}")]
    DuplicateKey(serde_json::Error),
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
        let plain = str::from_utf8(json).ok().and_then(|it| Plain::read(it, Some(sequence)));
        plain.map_or_else(|| Self::from_json(Some(sequence), json), Ok)
    }

    /// Reads a line that [`Record::line`] made.
    pub fn from_line(line: &str) -> Result<Self, Unreadable> {
        Plain::read(line, None).map_or_else(|| Self::from_line_strictly(line), Ok)
    }

    /// The same for a line that may be forged. It does not trust that the digest was made from JSON in
    /// the one form that ABACI writes, and so it is slower.
    pub fn from_line_strictly(line: &str) -> Result<Self, Unreadable> {
        Self::from_json(None, line.as_bytes())
    }

    /// With no sequence given, the JSON must have one.
    fn from_json(sequence: Option<Sequence>, json: &[u8]) -> Result<Self, Unreadable> {
        let fields: Map<String, Value> = serde_json::from_slice(json)?;
        let own = || Sequence::deserialize(fields.get("sequence").unwrap_or(&Value::Null));
        let record = Self::from_fields(sequence.map_or_else(own, Ok)?, fields)?;
        serde_json::from_slice::<UniqueKeys>(json).map_err(Unreadable::DuplicateKey)?;
        Ok(record)
    }

    /// Stored bytes as one line of JSON that also gives their place in the log.
    pub fn line(sequence: Sequence, json: &[u8]) -> Result<String, Unreadable> {
        let mut fields: Map<String, Value> = serde_json::from_slice(json)?;
        fields.insert("sequence".into(), json!(sequence));
        Ok(canonical(fields))
    }

    /// The bytes that a line was made of.
    pub fn stored(line: &str) -> Result<Vec<u8>, Unreadable> {
        let mut fields: Map<String, Value> = serde_json::from_str(line)?;
        fields.remove("sequence");
        Ok(canonical(fields).into_bytes())
    }

    /// The `type` of a stored event, which a later release may have added.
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

/// An event in the very form that its digest was made from, which is checked with no tree of values.
#[derive(Deserialize)]
struct Plain<'a> {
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

impl Plain<'_> {
    /// `None` for any other form, and for whatever is wrong.
    fn read(text: &str, sequence: Option<Sequence>) -> Option<Record> {
        let plain: Plain<'_> = serde_json::from_str(text).ok()?;
        // What comes before a field, and where the next one starts.
        let around = |name: &str, value: &RawValue, from: usize| {
            let at = value.get().as_ptr().addr() - text.as_ptr().addr();
            let before = text.get(from..at)?.strip_suffix(name)?.as_bytes();
            let end = at + value.get().len();
            text[end..].starts_with(',').then_some((before, end + 1))
        };
        let (first, from) = around("\"digest\":", plain.digest, 0)?;
        let (second, from) = match plain.sequence {
            Some(sequence) => around("\"sequence\":", sequence, from)?,
            None => (&[][..], from),
        };
        let digest = Digest::of_parts(&[first, second, &text.as_bytes()[from..]]);
        if plain.digest.get().trim_matches('"') != digest.as_str()
            || plain.formatversion > FORMAT_VERSION
        {
            return None;
        }
        // With the type first, the data needs no buffer.
        let parts = [("type", plain.r#type), ("data", plain.data)].into_iter();
        Some(Record {
            sequence: sequence.or_else(|| Sequence::deserialize(plain.sequence?).ok())?,
            event: Some(
                Event::deserialize(MapDeserializer::<_, serde_json::Error>::new(parts)).ok()?,
            ),
            digest,
            envelope: Envelope {
                id: plain.id,
                time: plain.time,
                source: plain.source,
                subject: plain.subject,
                task: plain.task,
                owner: plain.owner,
                cause: plain.cause,
                basis: plain.basis,
                format_version: plain.formatversion,
                rules_version: plain.rulesversion,
                previous: plain.prevdigest,
                idempotency_key: plain.idempotencykey,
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
    fn the_quick_way_takes_the_stored_form_and_agrees_with_the_slow_one() {
        let stored = sealed(None).json;
        let line = Record::line(Sequence(7), &stored).unwrap();
        let spaced = format!("{:#}", serde_json::from_str::<Value>(&line).unwrap());
        assert!(Plain::read(&spaced, None).is_none());
        assert_eq!(Plain::read(&line, None), Some(Record::from_line(&spaced).unwrap()));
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
    fn a_later_releases_type_writer_and_field_are_tolerated() {
        let mut fields: Map<String, Value> = serde_json::from_slice(&sealed(None).json).unwrap();
        fields.insert("type".into(), json!("abaci.bug.adopted"));
        fields.insert("source".into(), json!("/abaci/api"));
        fields.insert("traceparent".into(), json!("00"));
        fields.insert("digest".into(), json!(digest_of(fields.clone())));
        let record = Record::from_fields(Sequence(1), fields).unwrap();
        assert_eq!((record.envelope.source, record.event), (Source::Unknown, None));
    }
}
