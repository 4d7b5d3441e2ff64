//! An index of the log, by which events are picked and linked without being read again.

use std::{collections::BTreeMap, sync::Arc};

use abaci_events::{Event, EventId, Record, Sequence, TaskId, Thing};
use serde::{Deserialize, Serialize};

/// Past this many, every other sample of a task is dropped.
const MOST_SAMPLES: usize = 400;

/// The attribute of a stored event that a [`Record`] does not keep.
#[derive(Deserialize)]
pub struct Header {
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Moment {
    pub sequence: Sequence,
    pub id: EventId,
    /// The event's type.
    pub kind: Arc<str>,
    pub task: TaskId,
    /// The bug that it concerns, or the thing that is discussed.
    pub about: Option<Thing>,
    /// Whether it is a comment or an invitation.
    pub(crate) is_talk: bool,
}

/// How far fuzzing had got.
#[derive(Clone, Copy, Debug, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Sample {
    pub elapsed_ms: u64,
    pub edges: u64,
    pub crashes: u64,
}

#[derive(Default)]
pub struct Timeline {
    moments: Vec<Moment>,
    sequences: BTreeMap<EventId, Sequence>,
    kinds: BTreeMap<String, Arc<str>>,
    samples: BTreeMap<TaskId, Vec<Sample>>,
}

impl Timeline {
    /// Oldest first.
    pub fn after(&self, sequence: Sequence) -> &[Moment] {
        &self.moments[self.moments.partition_point(|it| it.sequence <= sequence)..]
    }

    pub fn at(&self, sequence: Sequence) -> Option<&Moment> {
        Some(&self.moments[self.moments.binary_search_by_key(&sequence, |it| it.sequence).ok()?])
    }

    pub fn of(&self, event: EventId) -> Option<&Moment> {
        self.at(*self.sequences.get(&event)?)
    }

    pub fn samples(&self, task: TaskId) -> &[Sample] {
        self.samples.get(&task).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn add(&mut self, record: &Record, Header { kind }: Header) -> &Moment {
        let talk = match &record.event {
            Some(Event::CommentAdded { on: thing, .. })
            | Some(Event::InvitationMade { to: thing, .. })
            | Some(Event::InvitationWithdrawn { to: thing, .. }) => Some(*thing),
            _ => None,
        };
        let bug = match &record.event {
            Some(Event::CardIssued { card }) => card.bug,
            _ => record.envelope.subject.as_bug(),
        };
        let kind = self.kinds.entry(kind).or_insert_with_key(|kind| kind.as_str().into()).clone();
        let (sequence, task) = (record.sequence, record.envelope.task);
        self.sequences.insert(record.envelope.id, sequence);
        let about = talk.or(bug.map(Thing::Bug));
        self.moments.push_mut(Moment {
            sequence,
            id: record.envelope.id,
            kind,
            task,
            about,
            is_talk: talk.is_some(),
        })
    }

    pub(crate) fn sample(&mut self, task: TaskId, sample: Sample) {
        let samples = self.samples.entry(task).or_default();
        // A slice that is done again starts where the last whole one ended.
        samples.truncate(samples.partition_point(|it| it.elapsed_ms < sample.elapsed_ms));
        if samples.len() >= MOST_SAMPLES {
            // Keeping them evenly spaced in time leaves the start of a long campaign in view.
            let (step, mut next) = (2 * sample.elapsed_ms / MOST_SAMPLES as u64, 0);
            samples.retain(|it| {
                let is_kept = it.elapsed_ms >= next;
                next = if is_kept { it.elapsed_ms + step } else { next };
                is_kept
            });
        }
        samples.push(sample);
    }
}
