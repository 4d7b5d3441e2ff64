//! A task that follows a branch: when each of its rounds starts, and when it has had its time.
//!
//! It has no clock. It says when the next round is to start, and a worker says when that time has come.

use std::collections::BTreeSet;

use abaci_events::{
    Event, EventId, Failure, Following, Part, Plan, Record, Round, Subject, TaskId,
};
use chrono::DateTime;
use serde::{Deserialize, Serialize};

use crate::{Decisions, Ending, TaskState};

/// After a round that failed, the next waits for at least this long.
const SHORTEST_REST_MS: i64 = 60_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rounds {
    /// Oldest first.
    pub all: Vec<TaskId>,
    /// Those that are not over. One may still analyse while the next fuzzes.
    pub open: BTreeSet<TaskId>,
    step: Step,
    began_ms: i64,
    /// When the latest was due.
    due_ms: i64,
    /// The latest step, or the end of a round.
    latest: Option<EventId>,
    /// Why the last that stopped fuzzing failed, if it did.
    pub failure: Option<Failure>,
    /// Whether any has not.
    has_fuzzed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Step {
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

fn ms(seconds: u64) -> i64 {
    i64::try_from(seconds).unwrap_or(i64::MAX).saturating_mul(1000)
}

impl Rounds {
    /// When the next round is due, in milliseconds since 1970, with its number and the event that set that.
    pub fn alarm(&self) -> Option<(i64, u32, EventId)> {
        let Step::Scheduled { at_ms } = self.step else { return None };
        Some((at_ms, self.next(), self.latest?))
    }

    fn next(&self) -> u32 {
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

pub(crate) fn decide(out: &mut Decisions<'_>, following: Following) -> Option<()> {
    let (task, plan) = (out.task, out.task.plan.as_ref()?);
    let (rounds, number) = (&task.rounds, task.rounds.next());
    out.because(rounds.latest?);
    let end_ms = life_secs(plan).map_or(i64::MAX, |life| rounds.began_ms.saturating_add(ms(life)));
    let fits = |at_ms: i64| {
        number == 1 || end_ms.saturating_sub(at_ms) >= ms(Following::SHORTEST_ROUND_SECS)
    };
    let at_ms = match rounds.step {
        Step::Scheduled { .. } | Step::Fuzzing => return None,
        Step::Unstarted => rounds.began_ms,
        Step::Due(due) if fits(rounds.due_ms) => {
            let left_secs = (end_ms.saturating_sub(rounds.due_ms) / 1000).max(1).unsigned_abs();
            let plan =
                Plan { duration_secs: Some(following.round_secs.min(left_secs)), ..plan.clone() };
            let mut request = task.request.clone();
            let options = &mut request.options;
            (options.following, options.confirm, options.conversation) = (None, false, None);
            options.round = Some(Round { of: task.id, number, plan }.into());
            if number > 1 {
                options.syzkaller_corpus = None;
            }
            out.publish(Subject::task(TaskId::asked_by(due)), Event::TaskRequested { request });
            return Some(());
        }
        Step::Due(_) => rounds.due_ms,
        Step::Resting { since_ms } => {
            let rest_ms = if rounds.failure.is_some() {
                ms(following.round_secs).max(SHORTEST_REST_MS)
            } else {
                0
            };
            let next_ms = rounds.due_ms.saturating_add(ms(following.every_secs.unwrap_or(0)));
            since_ms.saturating_add(rest_ms).max(next_ms)
        }
    };
    if fits(at_ms) {
        out.on_task(Event::RoundScheduled { number, at: DateTime::from_timestamp_millis(at_ms)? });
    } else if rounds.open.is_empty()
        && task.open_jobs().next().is_none()
        && crate::notify::is_announced(task)
    {
        // A campaign that never got to fuzz has not passed its branch.
        out.on_task(match rounds.failure.clone().filter(|_| !rounds.has_fuzzed) {
            Some(failure) => Event::TaskFailed { failure },
            None => Event::TaskFinished {},
        });
    }
    Some(())
}
