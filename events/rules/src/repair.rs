//! RepairActor: tries each fix that FixMatch offers, and at last a revert of the cause.

use abaci_events::{
    BuildSpec, Commit, Event, Patch, PatchKind, Rejection, Source, Tally, UnusableStep,
    job::{MakePatch, Needs, PatchMade, TrialResult, Verify},
};

use crate::{Case, Decisions, Rules, blindness, identity::same_reproduction, odds};

/// How often a backport that does not compile is made again, with the commits that the errors name.
const MOST_REBUILDS: usize = 3;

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
        let known = fix.prerequisites.iter().map(|it| it.commit.clone()).collect();
        let shunned = case.maskings().map(|it| it.commit.commit.clone()).collect();
        attempt(
            out,
            case,
            PatchKind::Backport,
            &fix.commit,
            Needs { known, failed_build: None, shunned },
        )?
    } else {
        let no_fix = case.exhausted.as_ref()?;
        match case.cause_commit() {
            None => abandon(format!("{no_fix}, and there is no known cause to revert")),
            Some(cause) => match case.rejection(PatchKind::Revert, &cause.commit) {
                None => attempt(out, case, PatchKind::Revert, cause, Needs::default())?,
                Some(tried) => abandon(format!("{no_fix}, and a revert failed: {}", tried.reason)),
            },
        }
    };
    out.on_bug(case.bug, event);
    Some(())
}

fn attempt(
    out: &mut Decisions<'_>,
    case: &Case,
    kind: PatchKind,
    of: &Commit,
    needs: Needs,
) -> Option<Event> {
    let (bug, tree, reproducer) = (case.bug, out.task.tree()?, case.reproducer.as_ref()?);
    let reject = |still_crashes, reason: &str| {
        let rejection = Rejection { kind, of: of.clone(), still_crashes, reason: reason.into() };
        Some(Event::PatchRejected { bug, rejection })
    };
    let source = match kind {
        PatchKind::Backport => tree.upstream.as_ref()?,
        PatchKind::Revert => &tree.tip,
    };
    let (repo, onto, title) = (source.repo.clone(), tree.tip.clone(), case.title.clone());
    let (mut wanted, mut rebuilds) =
        (MakePatch { kind, of: of.commit.clone(), repo, onto, title, needs }, 0);
    let (mail, prerequisites, kernel) = loop {
        let (mail, prerequisites) = match out.ask(wanted.clone())? {
            PatchMade::Mail { mail, prerequisites } => (mail.clone(), prerequisites.clone()),
            PatchMade::DoesNotApply { reason } => return reject(false, reason),
        };
        match out.build(BuildSpec { patch: Some(mail.clone()), ..tree.tip_build() })? {
            Ok(kernel) => break (mail, prerequisites, kernel),
            Err(it)
                if kind == PatchKind::Backport
                    && it.step == UnusableStep::Compile
                    && rebuilds < MOST_REBUILDS =>
            {
                wanted.needs.known = prerequisites.into_iter().map(|it| it.commit).collect();
                (wanted.needs.failed_build, rebuilds) = (it.log.clone(), rebuilds + 1);
            }
            Err(unusable) => return reject(false, &unusable.reason),
        }
    };
    if let Some(lost) = blindness::lost(case, out.tip_kernel()?, kernel) {
        return reject(false, &lost);
    }
    match &out.ask(Verify(odds::trial(bug, kernel, reproducer)))?.0 {
        TrialResult::Clean { runs } => {
            let tally = Tally { runs: *runs, crashes: 0 };
            Some(Event::PatchProposed {
                bug,
                patch: Patch { kind, of: of.clone(), mail, tally, prerequisites },
            })
        }
        TrialResult::Crashed { report, .. } => reject(
            same_reproduction(report, &reproducer.report),
            &format!("the patched kernel crashes: {}", report.title),
        ),
        TrialResult::Hung { .. } => reject(false, "the patched kernel hangs"),
        TrialResult::Unusable(unusable) => reject(false, &unusable.reason),
    }
}
