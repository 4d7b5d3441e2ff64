//! Crashes that one fix removes are one bug, and a crash that outlasts its bug's fix is another.
//!
//! The patched kernel was built to verify the fix, so these experiments cost no builds.

use abaci_events::{
    BugId, BuildSpec, DecidedBy, Event, Judgement, Kernel, Likeness, Patch, Split, VariantId,
    job::{CrossCheck, ReadReport, Reproduce, Reproduced, Retest, TrialResult},
};

use super::{reproducing::ask_in_turn, scope};
use crate::{
    Decisions,
    evidence::odds,
    identity::same_reproduction,
    state::{
        case::Case,
        pending::{needs_retest, untried},
        task::TaskState,
    },
    triage::registry::Registry,
};

pub(super) fn test<'a>(registry: &Registry, out: &mut Decisions<'a>, case: &'a Case) -> Option<()> {
    let event = match case.verified_fix() {
        Some(patch) if needs_retest(case) => {
            match against_earlier_fixes(registry, out.task, case, patch) {
                Some(event) => event,
                None => retest(registry, out, case, patch)?,
            }
        }
        _ => cross_check(registry, out, case, untried(out.task, case).next()?)?,
    };
    out.on_bug(case.bug, event);
    Some(())
}

fn shown(verdict: Likeness, reason: String) -> Judgement {
    Judgement { verdict, reason, decided_by: DecidedBy::Experiment }
}

fn patched<'a>(out: &mut Decisions<'a>, patch: &Patch) -> Option<&'a Kernel> {
    out.build(BuildSpec { patch: Some(patch.mail.clone()), ..out.task.tree()?.tip_build() })?.ok()
}

fn may_merge(registry: &Registry, a: BugId, b: BugId) -> bool {
    registry.root(a) != registry.root(b) && !registry.are_kept_apart(a, b)
}

fn cross_check(
    registry: &Registry,
    out: &mut Decisions<'_>,
    case: &Case,
    fixed: &Case,
) -> Option<Event> {
    let (bug, with, reproducer, patch) =
        (case.bug, fixed.bug, case.reproducer.as_ref()?, fixed.verified_fix()?);
    let compared = |judgement| Some(Event::BugCompared { bug, with, judgement });
    if !may_merge(registry, bug, with) {
        let is_merged = registry.root(bug) == registry.root(with);
        let (verdict, reason) = if is_merged {
            (Likeness::Same, "they are merged")
        } else {
            (Likeness::Different, "they were split")
        };
        return compared(Judgement {
            verdict,
            reason: reason.into(),
            decided_by: DecidedBy::Person,
        });
    }
    let trial = odds::trial(bug, patched(out, patch)?, reproducer);
    match &ask_in_turn(out, CrossCheck(trial))?.0.0 {
        TrialResult::Clean { runs } => {
            let reason = format!("{} removes both: no crash in {runs} runs", patch.of);
            Some(Event::BugMerged { bug, into: with, judgement: shown(Likeness::Same, reason) })
        }
        TrialResult::Crashed { report, .. } if same_reproduction(report, &reproducer.report) => {
            compared(shown(Likeness::Different, format!("it still crashes with {}", patch.of)))
        }
        _ => {
            compared(shown(Likeness::Unsure, format!("with {} it fails in another way", patch.of)))
        }
    }
}

/// Holds a verified fix against those of this task and of earlier ones. It needs no runs.
fn against_earlier_fixes(
    registry: &Registry,
    task: &TaskState,
    case: &Case,
    patch: &Patch,
) -> Option<Event> {
    let bug = case.bug;
    // Hashes differ between a tree's branches, and subjects do not.
    if let Some(earlier) = registry.entry(bug)?.fixes.first()
        && earlier.commit.subject != patch.of.subject
        && earlier
            .cause
            .as_ref()
            .zip(case.cause_commit())
            .is_some_and(|(a, b)| a.subject != b.subject)
        && let Some((own, other)) = case.reproduced_from.map(|it| it.guise).zip(earlier.guise)
        && own != other
    {
        let reason =
            format!("its cause is another, and its fix is {} and not {}", patch.of, earlier.commit);
        return split(registry, task, bug, own, reason);
    }
    let into = registry
        .fixed_by(&scope(task), &patch.of.commit)
        .filter(|it| may_merge(registry, bug, *it))?;
    let is_regression = registry.family(bug).iter().any(|entry| entry.regression_of.is_some());
    let judgement = shown(Likeness::Same, format!("{} is the verified fix of both", patch.of));
    (!is_regression).then_some(Event::BugMerged { bug, into, judgement })
}

fn retest(
    registry: &Registry,
    out: &mut Decisions<'_>,
    case: &Case,
    patch: &Patch,
) -> Option<Event> {
    let (task, bug) = (out.task, case.bug);
    let is_done = |guise: &VariantId| {
        case.reproduced_from.is_none_or(|it| it.guise == *guise)
            || case.retested.as_ref().is_some_and(|it| it.contains(guise))
    };
    for &(guise, at) in case.guises.iter().filter(|it| !is_done(&it.0)) {
        let crash = &task.crashes[at].crash;
        let Some(trigger) = crash.trigger.clone() else { continue };
        let report = out.ask(ReadReport { log: crash.log.clone() })?.report.clone()?;
        let kernel = patched(out, patch)?.clone();
        let (outcome, _) = ask_in_turn(out, Retest(Reproduce { bug, kernel, trigger, report }))?;
        if let Reproduced::Confirmed { reproducer } = &outcome.0 {
            let tally = reproducer.tally;
            let reason = format!(
                "with {} it still crashes, in {} of {} runs",
                patch.of, tally.crashes, tally.runs
            );
            if let Some(split) = split(registry, task, bug, guise, reason) {
                return Some(split);
            }
        }
    }
    Some(Event::BugRetested { bug, guises: case.guises.iter().map(|it| it.0).collect() })
}

fn split(
    registry: &Registry,
    task: &TaskState,
    bug: BugId,
    guise: VariantId,
    reason: String,
) -> Option<Event> {
    let title = registry
        .guise(bug, guise)
        .filter(|_| registry.entry(bug).is_some_and(|it| it.guises.len() > 1))?
        .report
        .title
        .clone();
    let (into, judgement) =
        (registry.next_id(&scope(task), &title), shown(Likeness::Different, reason));
    Some(Event::BugSplit {
        bug,
        split: Split { into, title, guises: vec![guise], crashes: Vec::new(), judgement },
    })
}
