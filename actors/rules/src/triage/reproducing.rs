//! Gets a reproducer for each bug, within a budget and without starving the fuzzers.

use abaci_events::{
    Event, Instance, Stage,
    job::{Job, ReadReport, Reproduce, Reproduced},
};

use crate::{
    Decisions,
    state::{
        case::{ATTEMPTS, Case},
        jobs::JobState,
    },
};

/// No further crash of a bug is tried once its attempts have taken this long.
const BUDGET_OF_A_BUG_MS: u64 = 15 * 60_000;
/// While a task fuzzes, it may reproduce for this long, and for one part in `SHARE` of its fuzzing.
const HEAD_START_MS: u64 = 60_000;
const SHARE: u64 = 2;

/// As [`Decisions::ask`], but a new job waits until it is its turn and the task can afford it.
pub(super) fn ask_in_turn<'a, J: Job>(
    out: &mut Decisions<'a>,
    job: J,
) -> Option<(&'a J::Output, &'a JobState)> {
    let task = out.task;
    let is_fuzzing = task.fuzzes() && !task.fuzzing_finished;
    let is_affordable = task.reproducing_ms <= HEAD_START_MS + task.stats.elapsed_ms / SHARE;
    let may_start = !is_fuzzing || is_affordable && !out.is_waiting_on(Stage::Reproduce);
    out.ask_if(may_start, job)
}

pub(super) fn reproduce(out: &mut Decisions<'_>, case: &Case) -> Option<()> {
    if case.is_closed() || case.reproducer.is_some() {
        return None;
    }
    let (task, bug) = (out.task, case.bug);
    let give_up = |out: &mut Decisions<'_>, reason: String| {
        out.on_bug(bug, Event::BugUnreproduced { bug, reason });
        Some(())
    };
    if task.request.options.no_analysis {
        return give_up(out, "the task only fuzzes".into());
    }
    // Whoever hands in a bug waits for that one alone.
    let is_incidental = |at: &usize| task.crashes[*at].crash.is_incidental;
    if !task.fuzzes() && case.attempts.first().is_some_and(is_incidental) {
        let reason = "it was met while a patch for another bug was checked; fuzz its target to have it analysed";
        return give_up(out, reason.into());
    }
    let (mut reason, mut spent_ms) =
        ("the crash came with no reproducer and repository".to_owned(), 0);
    for crash in case.attempts.iter().map(|at| &task.crashes[*at]) {
        if let Some(commit) = &crash.crash.met_on {
            reason = format!("it was met on {} while another bug was bisected", commit.short());
        }
        let (Some(trigger), Some(_)) = (crash.crash.trigger.clone(), task.tree()) else { continue };
        if spent_ms > BUDGET_OF_A_BUG_MS {
            return give_up(
                out,
                format!(
                    "{reason}, and its budget of {} minutes is used",
                    BUDGET_OF_A_BUG_MS / 60_000
                ),
            );
        }
        let kernel = out.tip_kernel()?.clone();
        let report = out.ask(ReadReport { log: crash.crash.log.clone() })?.report.clone()?;
        let (outcome, job) = ask_in_turn(out, Reproduce { bug, kernel, trigger, report })?;
        match outcome {
            Reproduced::Confirmed { reproducer } => {
                let from = crash.guise.map(|guise| Instance { crash: crash.id, guise });
                out.on_bug(bug, Event::BugReproduced { bug, reproducer: reproducer.clone(), from });
                return Some(());
            }
            Reproduced::No { reason: why } => reason.clone_from(why),
            Reproduced::Unusable(unusable) => return out.fail(Stage::Reproduce, unusable),
        }
        spent_ms += job.elapsed_ms;
    }
    let may_come = task.tree().is_some_and(|tree| tree.recipe.syzkaller);
    if case.attempts.len() >= ATTEMPTS && !may_come || task.crashes_are_settled() {
        return give_up(out, reason);
    }
    Some(())
}
