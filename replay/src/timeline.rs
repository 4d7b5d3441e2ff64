//! An index of the log. With it a server filters events and follows their causes without reading
//! them again.

use std::{collections::BTreeMap, sync::Arc};

use abaci_events::{Event, EventId, Record, Sequence, Source, TaskId, TaskOrBug, UserId};
use serde::{Deserialize, Serialize};

/// When a task has more samples than this, about every second one is dropped.
const MAX_SAMPLES: usize = 400;
/// The bytes in one row of the index: an event's id, and then the number of its [`Class`].
const ROW_BYTES: usize = 20;
/// The class number of a log message that is not an event.
const NONE: u32 = u32::MAX;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexedEvent {
    pub sequence: Sequence,
    pub id: EventId,
    /// The event's type.
    pub kind: Arc<str>,
    pub task: TaskId,
    /// The bug that the event concerns, or the task or bug that it discusses.
    pub about: Option<TaskOrBug>,
    /// Whether the event is a comment or an invitation.
    pub is_discussion: bool,
    pub source: Source,
    /// The person who wrote the event, if no actor did.
    pub person: Option<Arc<UserId>>,
}

/// One point of a task's progress plot.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Sample {
    pub elapsed_ms: u64,
    pub edges: u64,
    pub crashes: u64,
}

/// The fields that many events share, stored once. They are those of [`IndexedEvent`], with a number
/// in place of the type.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Class(TaskId, Option<TaskOrBug>, u16, bool, Source, Option<Arc<UserId>>);

#[derive(Default, Serialize, Deserialize)]
pub struct Timeline {
    /// One row for each sequence of the log.
    #[serde(with = "serde_bytes")]
    rows: Vec<u8>,
    classes: Vec<Class>,
    /// A cache of class numbers. A snapshot or the end of a task empties it, so one class may get
    /// two numbers.
    #[serde(skip)]
    numbers: BTreeMap<TaskId, BTreeMap<Class, u32>>,
    kinds: Vec<Arc<str>>,
    plots: BTreeMap<TaskId, Plot>,
}

#[derive(Default, Serialize, Deserialize)]
struct Plot {
    samples: Vec<Sample>,
    /// The round that is fuzzing now, and the totals of the rounds before it.
    round: Option<(TaskId, Sample)>,
}

impl Timeline {
    /// The events after `sequence`, oldest first.
    pub fn after(&self, sequence: Sequence) -> impl Iterator<Item = IndexedEvent> {
        (sequence.0..(self.rows.len() / ROW_BYTES) as u64)
            .filter_map(|before| self.at(Sequence(before + 1)))
    }

    /// The events before `sequence`, newest first.
    pub fn before(&self, sequence: Sequence) -> impl Iterator<Item = IndexedEvent> {
        let end = sequence.0.min((self.rows.len() / ROW_BYTES) as u64 + 1);
        (1..end).rev().filter_map(|it| self.at(Sequence(it)))
    }

    pub fn at(&self, sequence: Sequence) -> Option<IndexedEvent> {
        let row = self
            .rows
            .as_chunks::<ROW_BYTES>()
            .0
            .get(usize::try_from(sequence.0.checked_sub(1)?).ok()?)?;
        let (id, class) =
            (EventId::from_bytes(*row.first_chunk()?), u32::from_le_bytes(*row.last_chunk()?));
        let Class(task, about, kind, is_discussion, source, person) =
            self.classes.get(class as usize)?.clone();
        Some(IndexedEvent {
            sequence,
            id,
            kind: self.kinds.get(usize::from(kind))?.clone(),
            task,
            about,
            is_discussion,
            source,
            person,
        })
    }

    /// Finds an event by its id. The search runs backwards from `before`, since a cause is usually
    /// close to its effect.
    pub fn of(&self, event: EventId, before: Option<Sequence>) -> Option<IndexedEvent> {
        let (rows, id) = (self.rows.as_chunks::<ROW_BYTES>().0, event.to_bytes());
        let rows = before.and_then(|it| rows.get(..it.0 as usize)).unwrap_or(rows);
        self.at(Sequence(rows.iter().rposition(|row| row.first_chunk() == Some(&id))? as u64 + 1))
    }

    pub fn samples(&self, task: TaskId) -> &[Sample] {
        self.plots.get(&task).map_or(&[], |plot| &plot.samples)
    }

    /// `json` is the event as it is stored.
    pub fn add(&mut self, record: &Record, json: &[u8]) -> IndexedEvent {
        let (kind, source, person) =
            (&*Record::kind(json), record.envelope.source, record.person(json).map(Arc::new));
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
        let (sequence, id, task) = (record.sequence, record.envelope.id, record.envelope.task);
        let number = self.kinds.iter().position(|it| **it == *kind).unwrap_or_else(|| {
            self.kinds.push(kind.into());
            self.kinds.len() - 1
        });
        let (about, is_discussion) = (talk.or(bug.map(TaskOrBug::Bug)), talk.is_some());
        let class = Class(
            task,
            about,
            number.try_into().unwrap_or(u16::MAX),
            is_discussion,
            source,
            person.clone(),
        );
        let class =
            *self.numbers.entry(task).or_default().entry(class).or_insert_with_key(|class| {
                self.classes.push(class.clone());
                self.classes.len() as u32 - 1
            });
        if let Some(Event::TaskFinished {} | Event::TaskFailed { .. } | Event::TaskCancelled {}) =
            record.event
        {
            self.numbers.remove(&task);
        }
        while ((self.rows.len() / ROW_BYTES) as u64) < sequence.0 - 1 {
            self.rows.extend([0; 16].into_iter().chain(NONE.to_le_bytes()));
        }
        self.rows.extend(id.to_bytes().into_iter().chain(class.to_le_bytes()));
        IndexedEvent {
            sequence,
            id,
            kind: self.kinds[number].clone(),
            task,
            about,
            is_discussion,
            source,
            person,
        }
    }

    /// Adds a point to the plot of `task`. `round` is the round that was measured, or `task` itself
    /// if it has no rounds.
    pub fn sample(&mut self, task: TaskId, round: TaskId, mut sample: Sample) {
        let Plot { samples, round: current } = self.plots.entry(task).or_default();
        current.take_if(|it| it.0 != round);
        let (_, before) =
            current.get_or_insert((round, samples.last().copied().unwrap_or_default()));
        (sample.elapsed_ms, sample.crashes) =
            (sample.elapsed_ms + before.elapsed_ms, sample.crashes + before.crashes);
        // A slice that is run again starts where the last finished slice ended, so later samples
        // are dropped.
        samples.truncate(samples.partition_point(|it| it.elapsed_ms < sample.elapsed_ms));
        if samples.len() >= MAX_SAMPLES {
            // The kept samples are evenly spaced in time, so the start of a long campaign stays
            // visible.
            let (step, mut next) = (2 * sample.elapsed_ms / MAX_SAMPLES as u64, 0);
            samples.retain(|it| {
                let is_kept = it.elapsed_ms >= next;
                next = if is_kept { it.elapsed_ms + step } else { next };
                is_kept
            });
        }
        samples.push(sample);
    }
}
