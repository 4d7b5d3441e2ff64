//! Checks that no line of a history was changed, moved, added or removed.

use abaci_events::{Digest, Event, EventId, Record, Sequence, Unreadable};
use abaci_messages::{Text, message};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Line, export::RunningDigest, restored};

/// The first place where a history is not what it should be.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Divergence {
    pub line: u64,
    pub sequence: Option<u64>,
    pub event: Option<EventId>,
    pub reason: Text,
}

impl Divergence {
    pub(super) fn at(line: &Line<'_>, reason: Text) -> Self {
        #[derive(serde::Deserialize)]
        struct Names {
            id: Option<EventId>,
            sequence: Option<Sequence>,
        }
        let (event, sequence) =
            serde_json::from_str(&line.text).map_or((None, None), |it: Names| (it.id, it.sequence));
        Self { line: line.number, sequence: sequence.map(|it| it.0), event, reason }
    }

    pub fn text(&self) -> Text {
        let Self { line, reason, .. } = self;
        match self.sequence.zip(self.event) {
            Some((sequence, id)) => message!(audit_at_event, line, sequence, id, reason),
            None => message!(audit_at_line, line, reason),
        }
    }
}

#[derive(Default)]
pub struct Chain {
    running: RunningDigest,
    is_sealed: bool,
    lines: u64,
}

impl Chain {
    pub fn count(&self) -> u64 {
        self.running.count
    }

    /// The digest of the lines that have been added so far.
    pub fn digest(&self) -> &Digest {
        &self.running.digest
    }

    /// Checks the next line, and returns its event. A seal or a placeholder that the export added
    /// gives `None`.
    pub fn add<'a>(&mut self, line: &'a Line<'_>) -> Result<Option<&'a Record>, Divergence> {
        let wrong = |reason| Err(Divergence::at(line, reason));
        self.lines = line.number;
        let record = match &line.record {
            _ if self.is_sealed => return wrong(message!(audit_after_seal)),
            Ok(record) => record,
            Err(why) => return wrong(message!(audit_line_changed, why = why.text())),
        };
        let due = self.running.count + 1;
        if record.sequence.0 != due {
            return wrong(message!(audit_wrong_sequence, due));
        }
        match &record.event {
            Some(Event::ExportSealed { .. }) if record.digest == self.running.seal().digest => {
                self.is_sealed = true;
                Ok(None)
            }
            Some(Event::ExportSealed { .. }) => wrong(message!(audit_wrong_seal)),
            Some(Event::ExportUnreadable { .. }) => {
                self.running.add(record);
                restored(line).map_or(wrong(message!(audit_not_base64)), |_| Ok(None))
            }
            _ => {
                self.running.add(record);
                Ok(Some(record))
            }
        }
    }

    pub fn finish(&self) -> Result<(), Divergence> {
        let reason = message!(audit_no_seal);
        self.is_sealed.then_some(()).ok_or(Divergence {
            line: self.lines + 1,
            sequence: None,
            event: None,
            reason,
        })
    }
}

/// Whether an unreadable log message looks like an event whose bytes were changed.
pub(super) fn was_altered(line: &Line<'_>) -> bool {
    restored(line).is_some_and(|(_, bytes)| {
        matches!(
            Record::decode(Sequence(0), &bytes),
            Err(Unreadable::Altered | Unreadable::DuplicateKey(_))
        )
    })
}
