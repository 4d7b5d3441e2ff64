//! RepairActor: tries each fix that FixMatch offers, and at last a revert of the cause.

use abaci_events::{
    BuildSpec, Commit, Event, Patch, PatchKind, Rejection, Source, Tally,
    job::{MakePatch, PatchMade, TrialResult, Verify},
};

use crate::{Case, Decisions, Rules, identity::same_reproduction, odds};

#[derive(Default)]
pub struct Repair;

impl Rules for Repair {
    const ACTOR: Source = Source::Repair;

    fn decide(&self, out: &mut Decisions<'_>) {
        out.for_open_cases(repair);
    }
}

fn repair(out: &mut Decisions<'_>, case: &Case) -> Option<()> {
    let abandon = |reason| Event::RepairAbandoned { bug: case.bug, reason };
    let event = if let Some(fix) = case.untried_fix() {
        attempt(out, case, PatchKind::Backport, &fix.commit)?
    } else {
        let no_fix = case.exhausted.as_ref()?;
        match case.cause_commit() {
            None => abandon(format!("{no_fix}, and there is no known cause to revert")),
            Some(cause) => match case.rejection(PatchKind::Revert, &cause.commit) {
                None => attempt(out, case, PatchKind::Revert, cause)?,
                Some(tried) => abandon(format!("{no_fix}, and a revert failed: {}", tried.reason)),
            },
        }
    };
    out.on_bug(case.bug, event);
    Some(())
}

fn attempt(out: &mut Decisions<'_>, case: &Case, kind: PatchKind, of: &Commit) -> Option<Event> {
    let (bug, tree, reproducer) = (case.bug, out.task.tree()?, case.reproducer.as_ref()?);
    let reject = |still_crashes, reason: &str| {
        let rejection = Rejection { kind, of: of.clone(), still_crashes, reason: reason.into() };
        Some(Event::PatchRejected { bug, rejection })
    };
    let source = match kind {
        PatchKind::Backport => tree.upstream.as_ref()?,
        PatchKind::Revert => &tree.tip,
    };
    let wanted = MakePatch {
        kind,
        of: of.commit.clone(),
        repo: source.repo.clone(),
        onto: tree.tip.clone(),
        title: case.title.clone(),
    };
    let mail = match out.ask(wanted)? {
        PatchMade::Mail { mail } => mail.clone(),
        PatchMade::DoesNotApply { reason } => return reject(false, reason),
    };
    let kernel = match out.build(BuildSpec { patch: Some(mail.clone()), ..tree.tip_build() })? {
        Ok(kernel) => kernel,
        Err(unusable) => return reject(false, &unusable.reason),
    };
    match &out.ask(Verify(odds::trial(bug, kernel, reproducer)))?.0 {
        TrialResult::Clean { runs } => {
            let tally = Tally { runs: *runs, crashes: 0 };
            Some(Event::PatchProposed { bug, patch: Patch { kind, of: of.clone(), mail, tally } })
        }
        TrialResult::Crashed { report, .. } => reject(
            same_reproduction(report, &reproducer.report),
            &format!("the patched kernel crashes: {}", report.title),
        ),
        TrialResult::Hung { .. } => reject(false, "the patched kernel hangs"),
        TrialResult::Unusable(unusable) => reject(false, &unusable.reason),
    }
}
