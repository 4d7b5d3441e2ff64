//! A task that follows a branch: when each of its rounds starts, and when it has had its time.
//!
//! It has no clock. It says when the next round is to start, and a worker says when that time has come.

use std::collections::BTreeSet;

use abaci_events::{Event, EventId, Failure, Part, Plan, Record, TaskId};
use serde::{Deserialize, Serialize};

use crate::state::task::{Ending, TaskState};

/// After a round that failed, the next waits for at least this long.
pub(crate) const SHORTEST_REST_MS: i64 = 60_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rounds {
    /// Oldest first.
    pub all: Vec<TaskId>,
    /// Those that are not over. One may still analyse while the next fuzzes.
    pub open: BTreeSet<TaskId>,
    pub(crate) step: Step,
    pub(crate) began_ms: i64,
    /// When the latest was due.
    pub(crate) due_ms: i64,
    /// The latest step, or the end of a round.
    pub(crate) latest: Option<EventId>,
    /// Why the last that stopped fuzzing failed, if it did.
    pub failure: Option<Failure>,
    /// Whether any has not.
    pub(crate) has_fuzzed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    #[default]
    Unstarted,
    Scheduled {
        at_ms: i64,
    },
    Due(EventId),
    Fuzzing,
    /// The latest round has stopped fuzzing.
    Resting {
        since_ms: i64,
    },
}

pub(crate) fn ms(seconds: u64) -> i64 {
    i64::try_from(seconds).unwrap_or(i64::MAX).saturating_mul(1000)
}

impl Rounds {
    /// When the next round is due, in milliseconds since 1970, with its number and the event that set that.
    pub fn alarm(&self) -> Option<(i64, u32, EventId)> {
        let Step::Scheduled { at_ms } = self.step else { return None };
        Some((at_ms, self.next(), self.latest?))
    }

    pub(crate) fn next(&self) -> u32 {
        self.all.len() as u32 + 1
    }

    /// Takes in an event of the task that follows.
    pub(crate) fn evolve(&mut self, record: &Record, event: &Event) {
        let (id, now_ms) = (record.envelope.id, record.envelope.time.timestamp_millis());
        match (event, self.step) {
            (Event::TaskPlanned { .. }, _) => self.began_ms = now_ms,
            (Event::RoundScheduled { at, .. }, _) => {
                self.step = Step::Scheduled { at_ms: at.timestamp_millis() }
            }
            (Event::RoundDue { .. }, Step::Scheduled { at_ms }) => {
                // A schedule keeps its times, unless nobody was there for one of them.
                let is_late = now_ms.saturating_sub(at_ms) > SHORTEST_REST_MS;
                (self.step, self.due_ms) = (Step::Due(id), if is_late { now_ms } else { at_ms });
            }
            _ => return,
        }
        self.latest = Some(id);
    }

    /// Takes in an event of one of its rounds, which `round` has folded.
    pub(crate) fn follow(&mut self, record: &Record, round: &Summary) {
        if matches!(self.step, Step::Due(event) if TaskId::asked_by(event) == round.id) {
            self.all.push(round.id);
            self.step = Step::Fuzzing;
        }
        if self.step == Step::Fuzzing && self.all.last() == Some(&round.id) && round.has_fuzzed {
            let since_ms = record.envelope.time.timestamp_millis();
            (self.step, self.latest) = (Step::Resting { since_ms }, Some(record.envelope.id));
            self.has_fuzzed |= round.failure.is_none();
            self.failure.clone_from(&round.failure);
        }
        if !round.is_over {
            self.open.insert(round.id);
        } else if self.open.remove(&round.id) && matches!(self.step, Step::Resting { .. }) {
            self.latest = Some(record.envelope.id);
        }
    }
}

/// What the task that follows needs to know of a round.
pub(crate) struct Summary {
    id: TaskId,
    has_fuzzed: bool,
    failure: Option<Failure>,
    is_over: bool,
}

impl Summary {
    pub(crate) fn of(round: &TaskState) -> Self {
        Self {
            id: round.id,
            has_fuzzed: round.fuzzing_finished || round.ending.is_some(),
            failure: if let Some(Ending::Failed(failure)) = &round.ending {
                Some(failure.clone())
            } else {
                None
            },
            is_over: round.is_over(),
        }
    }
}

/// How long a task is to follow its branch, unless it is for ever.
pub(crate) fn life_secs(plan: &Plan) -> Option<u64> {
    plan.duration_secs
        .filter(|_| !plan.campaign.iter().any(|it| it.defaulted.contains(&Part::Duration)))
}
