//! The rounds of a task that follows a branch. Each round is a task of its own, and the task that
//! follows the branch is its parent.
//!
//! The rules have no clock. They schedule the next round, and a worker appends an event when that
//! time comes.

use std::collections::BTreeSet;

use abaci_events::{Event, EventId, Failure, Plan, PlanPart, Record, TaskId};
use serde::{Deserialize, Serialize};

use crate::state::task::{Ending, TaskState};

/// After a round fails, the next round waits at least this long.
pub(crate) const MIN_REST_MS: i64 = 60_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rounds {
    /// All rounds, oldest first.
    pub all: Vec<TaskId>,
    /// The rounds that are not over. One round may still be analysing while the next one fuzzes.
    pub open: BTreeSet<TaskId>,
    pub(crate) step: Step,
    pub(crate) began_ms: i64,
    /// When the latest round was due, in milliseconds since 1970.
    pub(crate) due_ms: i64,
    /// The event that last changed `step` or ended a round.
    pub(crate) latest: Option<EventId>,
    /// The failure of the last round that stopped fuzzing, if it failed.
    pub failure: Option<Failure>,
    /// Whether any round has stopped fuzzing without a failure.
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
    /// When the next round is due, in milliseconds since 1970, with the round's number and the
    /// event that scheduled it.
    pub fn next_round_timer(&self) -> Option<(i64, u32, EventId)> {
        let Step::Scheduled { at_ms } = self.step else { return None };
        Some((at_ms, self.next(), self.latest?))
    }

    pub(crate) fn next(&self) -> u32 {
        self.all.len() as u32 + 1
    }

    /// Applies an event of the parent task.
    pub(crate) fn evolve(&mut self, record: &Record, event: &Event) {
        let (id, now_ms) = (record.envelope.id, record.envelope.time.timestamp_millis());
        match (event, self.step) {
            (Event::TaskPlanned { .. }, _) => self.began_ms = now_ms,
            (Event::RoundScheduled { at, .. }, _) => {
                self.step = Step::Scheduled { at_ms: at.timestamp_millis() }
            }
            (Event::RoundDue { .. }, Step::Scheduled { at_ms }) => {
                // Keep to the scheduled times, unless no worker was running at this one. In that
                // case, count from now.
                let is_late = now_ms.saturating_sub(at_ms) > MIN_REST_MS;
                (self.step, self.due_ms) = (Step::Due(id), if is_late { now_ms } else { at_ms });
            }
            _ => return,
        }
        self.latest = Some(id);
    }

    /// Applies an event of one of the rounds. `round` is that round's state after the event.
    pub(crate) fn follow(&mut self, record: &Record, round: &RoundSummary) {
        if matches!(self.step, Step::Due(event) if TaskId::requested_by(event) == round.id) {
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

/// What the parent task needs to know about a round.
pub(crate) struct RoundSummary {
    id: TaskId,
    has_fuzzed: bool,
    failure: Option<Failure>,
    is_over: bool,
}

impl RoundSummary {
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

/// How long a task follows its branch. `None` means until it is cancelled.
pub(crate) fn total_duration_secs(plan: &Plan) -> Option<u64> {
    plan.duration_secs
        .filter(|_| !plan.campaign.iter().any(|it| it.defaulted.contains(&PlanPart::Duration)))
}
