//! An index of the log, by which events are picked and linked without being read again.

use std::{collections::BTreeMap, sync::Arc};

use abaci_events::{Event, EventId, Record, Sequence, TaskId, Thing};
use serde::{Deserialize, Serialize};

/// Past this many, every other sample of a task is dropped.
const MOST_SAMPLES: usize = 400;
/// An event's id, and then the number of its [`Class`].
const ROW: usize = 20;
/// The class of a message that is no event.
const NONE: u32 = u32::MAX;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    pub sequence: Sequence,
    pub id: EventId,
    /// The event's type.
    pub kind: Arc<str>,
    pub task: TaskId,
    /// The bug that it concerns, or the thing that is discussed.
    pub about: Option<Thing>,
    /// Whether it is a comment or an invitation.
    pub is_talk: bool,
}

/// How far fuzzing had got.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Sample {
    pub elapsed_ms: u64,
    pub edges: u64,
    pub crashes: u64,
}

/// What many events have in common: their task, what they are about, the number of their type, and
/// whether they are talk.
type Class = (TaskId, Option<Thing>, u16, bool);

#[derive(Default, Serialize, Deserialize)]
pub struct Timeline {
    /// One for each sequence.
    #[serde(with = "serde_bytes")]
    rows: Vec<u8>,
    classes: Vec<Class>,
    /// The numbers of those that have been met since a snapshot or a task's end. One may have two.
    #[serde(skip)]
    numbers: BTreeMap<TaskId, BTreeMap<Class, u32>>,
    kinds: Vec<Arc<str>>,
    plots: BTreeMap<TaskId, Plot>,
}

#[derive(Default, Serialize, Deserialize)]
struct Plot {
    samples: Vec<Sample>,
    /// The round that is fuzzing, and how far those before it had got.
    round: Option<(TaskId, Sample)>,
}

impl Timeline {
    /// Oldest first.
    pub fn after(&self, sequence: Sequence) -> impl Iterator<Item = Moment> {
        (sequence.0..(self.rows.len() / ROW) as u64)
            .filter_map(|before| self.at(Sequence(before + 1)))
    }

    pub fn at(&self, sequence: Sequence) -> Option<Moment> {
        let row = self
            .rows
            .as_chunks::<ROW>()
            .0
            .get(usize::try_from(sequence.0.checked_sub(1)?).ok()?)?;
        let (id, class) =
            (EventId::from_bytes(*row.first_chunk()?), u32::from_le_bytes(*row.last_chunk()?));
        let (task, about, kind, is_talk) = *self.classes.get(class as usize)?;
        Some(Moment {
            sequence,
            id,
            kind: self.kinds.get(usize::from(kind))?.clone(),
            task,
            about,
            is_talk,
        })
    }

    /// It is sought backwards, since a cause is seldom far from what it led to.
    pub fn of(&self, event: EventId, before: Option<Sequence>) -> Option<Moment> {
        let (rows, id) = (self.rows.as_chunks::<ROW>().0, event.to_bytes());
        let rows = before.and_then(|it| rows.get(..it.0 as usize)).unwrap_or(rows);
        self.at(Sequence(rows.iter().rposition(|row| row.first_chunk() == Some(&id))? as u64 + 1))
    }

    pub fn samples(&self, task: TaskId) -> &[Sample] {
        self.plots.get(&task).map_or(&[], |plot| &plot.samples)
    }

    pub fn add(&mut self, record: &Record, kind: &str) -> Moment {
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
        let (about, is_talk) = (talk.or(bug.map(Thing::Bug)), talk.is_some());
        let class = (task, about, number.try_into().unwrap_or(u16::MAX), is_talk);
        let class = *self.numbers.entry(task).or_default().entry(class).or_insert_with(|| {
            self.classes.push(class);
            self.classes.len() as u32 - 1
        });
        if let Some(Event::TaskFinished {} | Event::TaskFailed { .. } | Event::TaskCancelled {}) =
            record.event
        {
            self.numbers.remove(&task);
        }
        while ((self.rows.len() / ROW) as u64) < sequence.0 - 1 {
            self.rows.extend([0; 16].into_iter().chain(NONE.to_le_bytes()));
        }
        self.rows.extend(id.to_bytes().into_iter().chain(class.to_le_bytes()));
        Moment { sequence, id, kind: self.kinds[number].clone(), task, about, is_talk }
    }

    /// `sample` is of `round`, which is the task itself unless that follows a branch.
    pub fn sample(&mut self, task: TaskId, round: TaskId, mut sample: Sample) {
        let Plot { samples, round: current } = self.plots.entry(task).or_default();
        current.take_if(|it| it.0 != round);
        let (_, before) =
            current.get_or_insert((round, samples.last().copied().unwrap_or_default()));
        (sample.elapsed_ms, sample.crashes) =
            (sample.elapsed_ms + before.elapsed_ms, sample.crashes + before.crashes);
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
