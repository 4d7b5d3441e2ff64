//! For a task that follows a branch, decides when the next round starts and when the task ends.

use abaci_events::{Event, Plan, Round, RoundSchedule, Subject, TaskId};
use chrono::DateTime;

use crate::{
    Decisions,
    state::{
        pending,
        rounds::{MIN_REST_MS, Step, ms, total_duration_secs},
    },
};

pub(crate) fn decide(out: &mut Decisions<'_>, following: RoundSchedule) -> Option<()> {
    let (task, plan) = (out.task, out.task.plan.as_ref()?);
    let (rounds, number) = (&task.rounds, task.rounds.next());
    out.because(rounds.latest?);
    let end_ms =
        total_duration_secs(plan).map_or(i64::MAX, |life| rounds.began_ms.saturating_add(ms(life)));
    let fits = |at_ms: i64| {
        number == 1 || end_ms.saturating_sub(at_ms) >= ms(RoundSchedule::MIN_ROUND_SECS)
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
            out.publish(Subject::task(TaskId::requested_by(due)), Event::TaskRequested { request });
            return Some(());
        }
        Step::Due(_) => rounds.due_ms,
        Step::Resting { since_ms } => {
            let rest_ms = if rounds.failure.is_some() {
                ms(following.round_secs).max(MIN_REST_MS)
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
        && pending::is_announced(task)
    {
        // If no round ever managed to fuzz, the task fails instead of reporting success.
        out.on_task(match rounds.failure.clone().filter(|_| !rounds.has_fuzzed) {
            Some(failure) => Event::TaskFailed { failure },
            None => Event::TaskFinished {},
        });
    }
    Some(())
}
