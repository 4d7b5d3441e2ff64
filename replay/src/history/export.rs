//! Turns log messages into the lines of an export, and those lines back into messages.

use abaci_events::{Digest, Event, EventId, Record, Sealed, Sequence, Subject, Unreadable};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};

use super::Line;

/// One digest for a whole history. Each event's digest goes into it, in order.
#[derive(Clone, Debug)]
pub(super) struct RunningDigest {
    pub(super) count: u64,
    pub(super) digest: Digest,
    time: DateTime<Utc>,
}

impl Default for RunningDigest {
    fn default() -> Self {
        Self { count: 0, digest: Digest::of(b""), time: DateTime::UNIX_EPOCH }
    }
}

impl RunningDigest {
    pub(super) fn add(&mut self, record: &Record) {
        self.digest =
            Digest::of_parts(&[&self.digest, &record.digest].map(|it| it.as_str().as_bytes()));
        (self.count, self.time) = (self.count + 1, record.envelope.time);
    }

    /// Makes a seal or a placeholder. It depends only on the earlier lines, so the same log always
    /// gives the same export.
    fn export_line(&self, event: &Event) -> Sealed {
        Sealed::export_line(EventId::derive(&[self.digest.as_str()]), self.time, event)
    }

    pub(super) fn seal(&self) -> Sealed {
        self.export_line(&Event::ExportSealed { count: self.count, digest: self.digest.clone() })
    }
}

#[derive(Default)]
pub struct Exporter(RunningDigest);

impl Exporter {
    /// The lines for the log's next message. `record` is `None` if that message is not an event.
    pub fn lines(
        &mut self,
        sequence: Sequence,
        subject: &str,
        json: &[u8],
        record: Option<&Record>,
    ) -> Result<Vec<String>, Unreadable> {
        let mut lines = self.lost_through(Sequence(sequence.0 - 1))?;
        lines.push(match record {
            Some(record) => Record::line(sequence, json).inspect(|_| self.0.add(record))?,
            None => self.unreadable(subject, json)?,
        });
        Ok(lines)
    }

    /// Placeholders for the messages up to `last` that have no line yet, because the store has lost
    /// them.
    pub fn lost_through(&mut self, last: Sequence) -> Result<Vec<String>, Unreadable> {
        (self.0.count..last.0).map(|_| self.unreadable(Subject::log().as_str(), b"")).collect()
    }

    fn unreadable(&mut self, subject: &str, bytes: &[u8]) -> Result<String, Unreadable> {
        let event = Event::ExportUnreadable {
            subject: subject.to_owned().into(),
            base64: BASE64_STANDARD.encode(bytes),
        };
        let (sequence, json) = (Sequence(self.0.count + 1), self.0.export_line(&event).json);
        self.0.add(&Record::decode(sequence, &json)?);
        Record::line(sequence, &json)
    }

    /// Returns the seal, which is the last line, with the count and the digest that it holds.
    pub fn seal(self) -> Result<(String, u64, Digest), Unreadable> {
        let line = Record::line(Sequence(self.0.count + 1), &self.0.seal().json)?;
        Ok((line, self.0.count, self.0.digest))
    }
}

/// Whether the line is the placeholder of a lost message.
pub fn was_lost(line: &Line<'_>) -> bool {
    restored(line).is_some_and(|(subject, bytes)| subject == Subject::log() && bytes.is_empty())
}

/// The subject and the bytes that a line had in the log, or `None` for the seal.
pub fn restored(line: &Line<'_>) -> Option<(Subject, Vec<u8>)> {
    let record = line.record.as_ref().ok()?;
    match &record.event {
        Some(Event::ExportSealed { .. }) => None,
        Some(Event::ExportUnreadable { subject, base64 }) => {
            Some((subject.clone(), BASE64_STANDARD.decode(base64).ok()?))
        }
        _ => Some((record.envelope.subject.clone(), Record::stored(&line.text).ok()?)),
    }
}
