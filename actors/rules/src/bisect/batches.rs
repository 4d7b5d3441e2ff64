//! Builds a batch's kernel, runs the reproducer on it, and checks whether a crash is the bug's.

use abaci_events::{
    Artifact, Batch, BatchEnd, BuildSpec, Crash, Event, Kernel, KernelSource, Likeness,
    Observation, OverlayKind, PatchKind, Report, Unusable, UnusableStep,
    job::{Judge, MakePatch, PatchMade, Prerequisites, Probe, Trial, TrialResult},
};
use abaci_messages::message;

use crate::{
    Decisions,
    evidence::{detectors, run_counts},
    identity,
    state::case::Case,
};

pub(super) fn run_batch<'a>(out: &mut Decisions<'a>, case: &'a Case, batch: &Batch) -> Option<()> {
    let (passed, end) = match kernel(out, case, &batch.kernel_source)? {
        Ok(kernel) => run(out, case, batch, kernel)?,
        Err(end) => (0, end),
    };
    let observation = Observation { batch: batch.number, passed, end };
    out.on_bug(case.bug, Event::ExperimentFinished { bug: case.bug, observation });
    Some(())
}

/// Builds the kernel. The inner error says why it cannot be tested.
fn kernel<'a>(
    out: &mut Decisions<'a>,
    case: &Case,
    kernel_source: &KernelSource,
) -> Option<Result<&'a Kernel, BatchEnd>> {
    let (tree, original) = (out.task.tree()?, out.tip_kernel()?);
    let KernelSource { repo, commit, overlay } = kernel_source.clone();
    let mut spec = BuildSpec { repo, commit, overlay, ..tree.tip_build() };
    // A revert at the tip is made with the same job as the repair actor uses, so that the two
    // actors share one kernel build.
    let is_at_tip = spec.commit == tree.tip.commit;
    if let Some(revert) = spec.overlay.take_if(|it| is_at_tip && it.kind == OverlayKind::Revert) {
        let (kind, onto, title) = (PatchKind::Revert, tree.tip.clone(), case.title.clone());
        let (of, repo, prerequisites) = (revert.commit, revert.repo, Prerequisites::default());
        match out.ask(MakePatch { kind, of, repo, onto, title, prerequisites })? {
            PatchMade::Mail { mail, .. } => spec.patch = Some(mail.clone()),
            PatchMade::DoesNotApply { reason } => {
                let reason = message!(bisect_patch_does_not_apply, reason);
                return Some(Err(BatchEnd::Unusable { reason, is_conflict: true }));
            }
        }
    }
    Some(match out.build(spec)? {
        Ok(kernel) => match detectors::lost(case, original, kernel) {
            Some(reason) => Err(BatchEnd::Unusable { reason, is_conflict: false }),
            None => Ok(kernel),
        },
        Err(it) => Err(unusable(it)),
    })
}

fn unusable(Unusable { step, reason, .. }: &Unusable) -> BatchEnd {
    BatchEnd::Unusable { reason: reason.clone(), is_conflict: *step == UnusableStep::Patch }
}

fn run(
    out: &mut Decisions<'_>,
    case: &Case,
    batch: &Batch,
    kernel: &Kernel,
) -> Option<(u32, BatchEnd)> {
    let trial = run_counts::trial(case.bug, kernel, case.reproducer.as_ref()?);
    Some(match &out.ask(Probe(Trial { runs: batch.runs, batch: batch.number, ..trial }))?.0 {
        TrialResult::Clean { runs } => (*runs, BatchEnd::Passed),
        TrialResult::Hung { runs, .. } => (runs.saturating_sub(1), BatchEnd::Hung),
        TrialResult::Unusable(it) => (0, unusable(it)),
        TrialResult::Crashed { runs, report, log } => {
            let end = judge(out, case, report, log)?;
            let is_new = matches!(end, BatchEnd::Unrelated { .. })
                && case.bisection_runs.ends().all(|earlier| *earlier != end)
                && out.task.crashes.iter().rev().all(|it| it.crash.log != *log);
            if is_new {
                // The crash gets no trigger: the reproducer is known to give another crash on the
                // kernel under test.
                let seen_on = Some(batch.kernel_source.commit.clone());
                let crash = Crash { seen_on, ..Crash::new(log.clone(), None) };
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
    // The model is asked only once about each crash title.
    let earlier = case.bisection_runs.ends().find(|end| {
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
