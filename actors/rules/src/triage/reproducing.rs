//! Gets a reproducer for each bug, within a budget and without starving the fuzzers.

use abaci_events::{
    CrashInstance, Event, OnBase, Report, Stage, Trigger,
    job::{Job, ReadReport, Reproduce, Reproduced, TryOnBase},
};
use abaci_messages::{Text, message};

use crate::{
    Decisions,
    state::{
        case::{Case, MAX_REPRODUCTION_CANDIDATES},
        jobs::JobState,
    },
    triage::registry::Registry,
};

/// Once reproducing a bug has taken this long, no further crash of that bug is tried.
const BUDGET_PER_BUG_MS: u64 = 15 * 60_000;
/// While a task is fuzzing, reproduction may take this long, plus the fuzzing time divided by
/// `FUZZING_TIME_DIVISOR`.
const HEAD_START_MS: u64 = 60_000;
const FUZZING_TIME_DIVISOR: u64 = 2;

/// Like [`Decisions::ask`], but while the task is fuzzing, a new job waits until no other
/// reproduction is running and the time budget allows it.
pub(super) fn ask_in_turn<'a, J: Job>(
    out: &mut Decisions<'a>,
    job: J,
) -> Option<(&'a J::Output, &'a JobState)> {
    let task = out.task;
    let is_fuzzing = task.fuzzes() && !task.fuzzing_finished;
    let is_affordable =
        task.reproducing_ms <= HEAD_START_MS + task.stats.elapsed_ms / FUZZING_TIME_DIVISOR;
    let may_start = !is_fuzzing || is_affordable && !out.is_waiting_on(Stage::Reproduce);
    out.ask_if(may_start, job)
}

pub(super) fn reproduce(registry: &Registry, out: &mut Decisions<'_>, case: &Case) -> Option<()> {
    if case.is_closed() || case.reproducer.is_some() {
        return None;
    }
    let (task, bug) = (out.task, case.bug);
    let give_up = |out: &mut Decisions<'_>, reason: Text| {
        out.on_bug(bug, Event::BugUnreproduced { bug, reason });
        Some(())
    };
    if task.request.options.no_analysis {
        return give_up(out, message!(triage_analysis_off));
    }
    // A user who submits a crash is waiting for that bug only, so other crashes found on the way
    // are not analysed.
    if task.has_met_in_passing(case) {
        return give_up(out, message!(triage_seen_in_patch_test));
    }
    let (mut reason, mut spent_ms) = (message!(triage_came_without_program), 0);
    for crash in case.reproduction_candidates.iter().map(|at| &task.crashes[*at]) {
        if let Some(commit) = &crash.crash.seen_on {
            reason = message!(triage_seen_in_bisection, commit = commit.short());
        }
        let Some(trigger) = crash.crash.trigger.clone() else { continue };
        if task.tree().is_none() {
            reason = message!(triage_came_without_repository);
            continue;
        } else if spent_ms > BUDGET_PER_BUG_MS {
            let minutes = BUDGET_PER_BUG_MS / 60_000;
            return give_up(out, message!(triage_time_budget_used, reason, minutes));
        }
        let kernel = out.tip_kernel()?.clone();
        let report = out.ask(ReadReport { log: crash.crash.log.clone() })?.report.clone()?;
        if is_on_base(registry, out, case, &trigger, &report)? {
            out.on_bug(bug, Event::BugTriedOnBase { bug, on_base: OnBase::Crashes });
            return Some(());
        }
        let (outcome, job) = ask_in_turn(out, Reproduce { bug, kernel, trigger, report })?;
        match outcome {
            Reproduced::Confirmed { reproducer } => {
                let from = crash.variant.map(|variant| CrashInstance { crash: crash.id, variant });
                out.on_bug(bug, Event::BugReproduced { bug, reproducer: reproducer.clone(), from });
                return Some(());
            }
            Reproduced::No { reason: why } => reason.clone_from(why),
            Reproduced::Unusable(unusable) => return out.fail(Stage::Reproduce, unusable),
        }
        spent_ms += job.elapsed_ms;
    }
    let may_come = task.tree().is_some_and(|tree| tree.recipe.syzkaller);
    if case.reproduction_candidates.len() >= MAX_REPRODUCTION_CANDIDATES && !may_come
        || task.crashes_are_settled()
    {
        return give_up(out, reason);
    }
    Some(())
}

/// Whether the base of the task's series is seen to give the crash. That is much quicker to find out
/// than a reproducer, which an old bug then does not need.
fn is_on_base(
    registry: &Registry,
    out: &mut Decisions<'_>,
    case: &Case,
    trigger: &Trigger,
    report: &Report,
) -> Option<bool> {
    let (Some(series), tree) = (out.task.series(), out.task.tree()?) else { return Some(false) };
    if registry.family(case.bug).iter().any(|it| it.fuzzed_tips.contains(&series.base.commit)) {
        return Some(true);
    }
    let Trigger::Programs { programs } = trigger.clone() else { return Some(false) };
    // Locating takes the symbols from the build tree, which the base is about to replace.
    case.location.as_ref()?;
    let Ok(kernel) = out.build(tree.build_of(&tree.tip, &series.base.commit))?.cloned() else {
        return Some(false);
    };
    let work = TryOnBase { bug: case.bug, kernel, programs, report: report.clone() };
    Some(ask_in_turn(out, work)?.0.log.is_some())
}
