//! Builds a batch's kernel, runs the reproducer on it, and puts each crash to triage's test.

use abaci_events::{
    Artifact, Batch, BatchEnd, BuildSpec, Crash, Event, Kernel, Likeness, Observation, OverlayKind,
    PatchKind, Report, Specimen,
    job::{Judge, MakePatch, Needs, PatchMade, Probe, Trial, TrialResult},
};

use crate::{
    Decisions,
    evidence::{blindness, odds},
    identity,
    state::case::Case,
};

/// How the reason starts when a specimen's overlay cannot be laid on its commit.
pub(super) const DOES_NOT_APPLY: &str = "the patch does not apply";

pub(super) fn carry_out<'a>(out: &mut Decisions<'a>, case: &'a Case, batch: &Batch) -> Option<()> {
    let (passed, end) = match kernel(out, case, &batch.specimen)? {
        Ok(kernel) => run(out, case, batch, kernel)?,
        Err(reason) => (0, BatchEnd::Unusable { reason }),
    };
    let observation = Observation { batch: batch.number, passed, end };
    out.on_bug(case.bug, Event::ExperimentFinished { bug: case.bug, observation });
    Some(())
}

fn kernel<'a>(
    out: &mut Decisions<'a>,
    case: &Case,
    specimen: &Specimen,
) -> Option<Result<&'a Kernel, String>> {
    let (tree, seeing) = (out.task.tree()?, out.tip_kernel()?);
    let Specimen { repo, commit, overlay } = specimen.clone();
    let mut spec = BuildSpec { repo, commit, overlay, ..tree.tip_build() };
    // As Repair would make it, so that the two share the kernel.
    let is_at_tip = spec.commit == tree.tip.commit;
    if let Some(revert) = spec.overlay.take_if(|it| is_at_tip && it.kind == OverlayKind::Revert) {
        let (kind, onto, title) = (PatchKind::Revert, tree.tip.clone(), case.title.clone());
        let (of, repo, needs) = (revert.commit, revert.repo, Needs::default());
        match out.ask(MakePatch { kind, of, repo, onto, title, needs })? {
            PatchMade::Mail { mail, .. } => spec.patch = Some(mail.clone()),
            PatchMade::DoesNotApply { reason } => {
                return Some(Err(format!("{DOES_NOT_APPLY}: {reason}")));
            }
        }
    }
    Some(match out.build(spec)? {
        Ok(kernel) => blindness::lost(case, seeing, kernel).map_or(Ok(kernel), Err),
        Err(unusable) => Err(unusable.reason.clone()),
    })
}

fn run(
    out: &mut Decisions<'_>,
    case: &Case,
    batch: &Batch,
    kernel: &Kernel,
) -> Option<(u32, BatchEnd)> {
    let trial = odds::trial(case.bug, kernel, case.reproducer.as_ref()?);
    Some(match &out.ask(Probe(Trial { runs: batch.runs, batch: batch.number, ..trial }))?.0 {
        TrialResult::Clean { runs } => (*runs, BatchEnd::Passed),
        TrialResult::Hung { runs, .. } => (runs.saturating_sub(1), BatchEnd::Hung),
        TrialResult::Unusable(it) => (0, BatchEnd::Unusable { reason: it.reason.clone() }),
        TrialResult::Crashed { runs, report, log } => {
            let end = judge(out, case, report, log)?;
            let is_new = matches!(end, BatchEnd::Unrelated { .. })
                && case.notebook.ends().all(|earlier| *earlier != end)
                && out.task.crashes.iter().rev().all(|it| it.crash.log != *log);
            if is_new {
                // The reproducer was measured on the kernel under test, so it is no trigger there.
                let met_on = Some(batch.specimen.commit.clone());
                let crash = Crash { met_on, ..Crash::new(log.clone(), None) };
                out.on_task(Event::CrashObserved { crash });
                return None;
            }
            (runs.saturating_sub(1), end)
        }
    })
}

fn judge(
    out: &mut Decisions<'_>,
    case: &Case,
    report: &Report,
    log: &Artifact,
) -> Option<BatchEnd> {
    let (reproducer, tree) = (case.reproducer.as_ref()?, out.task.tree()?);
    let (judgement, title) = (identity::compare(&reproducer.report, report), report.title.clone());
    if judgement.verdict == Likeness::Same {
        return Some(BatchEnd::Crashed { title });
    }
    if !identity::same_reproduction(&reproducer.report, report) {
        return Some(BatchEnd::Unrelated { title });
    }
    // The model is asked once about each title.
    let earlier = case.notebook.ends().find(|end| {
        matches!(end, BatchEnd::Resembled { title: it } | BatchEnd::Unrelated { title: it } if *it == title)
    });
    if let Some(end) = earlier {
        return Some(end.clone());
    }
    let (logs, doubt) = ([reproducer.log.clone(), log.clone()], judgement.reason);
    let judged =
        out.ask(Judge { logs, doubt, tip: Some(tree.tip.clone()), arch: tree.recipe.arch })?;
    Some(match judged.judgement.as_ref().map(|it| it.verdict) {
        Some(Likeness::Different) => BatchEnd::Unrelated { title },
        _ => BatchEnd::Resembled { title },
    })
}
