//! Corrects the grouping by experiment. Crashes that one fix removes are one bug, and a crash that
//! survives its bug's fix is another bug.
//!
//! The patched kernel was already built to verify the fix, so these experiments cost no builds.

use abaci_events::{
    BugId, BuildSpec, DecidedBy, Event, Judgement, Kernel, Likeness, Patch, Split, Tally,
    VariantId,
    job::{CrossCheck, ReadReport, Reproduce, Reproduced, Retest, TrialResult},
};
use abaci_messages::{Text, message};

use super::{reproducing::ask_in_turn, scope};
use crate::{
    Decisions,
    evidence::run_counts,
    identity::same_reproduction,
    state::{
        case::Case,
        pending::{needs_retest, untried},
        task::TaskState,
    },
    triage::registry::Registry,
};

pub(super) fn check_grouping<'a>(
    registry: &Registry,
    out: &mut Decisions<'a>,
    case: &'a Case,
) -> Option<()> {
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

fn by_experiment(verdict: Likeness, reason: Text) -> Judgement {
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
            (Likeness::Same, message!(triage_already_merged))
        } else {
            (Likeness::Different, message!(triage_already_split))
        };
        return compared(Judgement { verdict, reason, decided_by: DecidedBy::Person });
    }
    let trial = run_counts::trial(bug, patched(out, patch)?, reproducer);
    match &ask_in_turn(out, CrossCheck(trial))?.0.0 {
        TrialResult::Clean { runs } => {
            let reason = message!(triage_fix_removes_both, fix = patch.of, runs);
            Some(Event::BugMerged {
                bug,
                into: with,
                judgement: by_experiment(Likeness::Same, reason),
            })
        }
        TrialResult::Crashed { report, .. } if same_reproduction(report, &reproducer.report) => {
            compared(by_experiment(
                Likeness::Different,
                message!(triage_crashes_with_fix, fix = patch.of),
            ))
        }
        _ => compared(by_experiment(
            Likeness::Unsure,
            message!(triage_fails_otherwise_with_fix, fix = patch.of),
        )),
    }
}

/// Compares a verified fix with earlier fixes from this task and other tasks, and merges or splits
/// bugs accordingly. This needs no runs.
fn against_earlier_fixes(
    registry: &Registry,
    task: &TaskState,
    case: &Case,
    patch: &Patch,
) -> Option<Event> {
    let bug = case.bug;
    // Commits are compared by subject, because one change has different hashes on different
    // branches.
    if let Some(earlier) = registry.entry(bug)?.fixes.first()
        && earlier.commit.subject != patch.of.subject
        && earlier
            .cause
            .as_ref()
            .zip(case.cause_commit())
            .is_some_and(|(a, b)| a.subject != b.subject)
        && let Some((own, other)) = case.reproduced_from.map(|it| it.variant).zip(earlier.variant)
        && own != other
    {
        let reason = message!(triage_other_cause_and_fix, fix = patch.of, other = earlier.commit);
        return split(registry, task, bug, own, reason);
    }
    let into = registry
        .fixed_by(&scope(task), &patch.of.commit)
        .filter(|it| may_merge(registry, bug, *it))?;
    let is_regression = registry.family(bug).iter().any(|entry| entry.regression_of.is_some());
    let judgement =
        by_experiment(Likeness::Same, message!(triage_same_verified_fix, fix = patch.of));
    (!is_regression).then_some(Event::BugMerged { bug, into, judgement })
}

fn retest(
    registry: &Registry,
    out: &mut Decisions<'_>,
    case: &Case,
    patch: &Patch,
) -> Option<Event> {
    let (task, bug) = (out.task, case.bug);
    let is_done = |variant: &VariantId| {
        case.reproduced_from.is_none_or(|it| it.variant == *variant)
            || case.retested.as_ref().is_some_and(|it| it.contains(variant))
    };
    for &(variant, at) in case.variants.iter().filter(|it| !is_done(&it.0)) {
        let crash = &task.crashes[at].crash;
        let Some(trigger) = crash.trigger.clone() else { continue };
        let report = out.ask(ReadReport { log: crash.log.clone() })?.report.clone()?;
        let kernel = patched(out, patch)?.clone();
        let (outcome, _) = ask_in_turn(out, Retest(Reproduce { bug, kernel, trigger, report }))?;
        if let Reproduced::Confirmed { reproducer } = &outcome.0 {
            let Tally { runs, crashes } = reproducer.tally;
            let reason = message!(triage_variant_survives_fix, fix = patch.of, crashes, runs);
            if let Some(split) = split(registry, task, bug, variant, reason) {
                return Some(split);
            }
        }
    }
    Some(Event::BugRetested { bug, variants: case.variants.iter().map(|it| it.0).collect() })
}

fn split(
    registry: &Registry,
    task: &TaskState,
    bug: BugId,
    variant: VariantId,
    reason: Text,
) -> Option<Event> {
    let title = registry
        .variant(bug, variant)
        .filter(|_| registry.entry(bug).is_some_and(|it| it.variants.len() > 1))?
        .report
        .title
        .clone();
    let (into, judgement) =
        (registry.next_id(&scope(task), &title), by_experiment(Likeness::Different, reason));
    Some(Event::BugSplit {
        bug,
        split: Split { into, title, variants: vec![variant], crashes: Vec::new(), judgement },
    })
}
