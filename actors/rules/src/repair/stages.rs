//! The three stages that every patch passes through, whoever made it.

use abaci_events::{
    Artifact, Attempt, BuildSpec, Check, CheckKind, CommitId, Event, Grade, Kernel, Patch,
    PatchKind, Reproducer, Tally, UnusableStep, Workspace,
    job::{
        Baseline, Build, Built, Described, Inspect, PatchRead, ReadPatch, RecordBaseline, Regress,
        ReviewPatch, Trial, TrialResult, Verify,
    },
};

use crate::{
    Decisions,
    evidence::{blindness, odds},
    identity::same_reproduction,
    shared_steps,
    state::case::Case,
};

const UNEXERCISED: &str = "only the reproducer was seen to run the code that it changes";

pub(super) struct Draft {
    pub(super) kind: PatchKind,
    pub(super) name: String,
    pub(super) text: Artifact,
    pub(super) of: Option<CommitId>,
    /// Whether it is a commit, or the revert of one, as git made it.
    pub(super) is_gits: bool,
    pub(super) tokens: u64,
}

pub(super) struct Verdict {
    pub(super) attempt: Attempt,
    /// Absent if it is rejected.
    pub(super) patch: Option<Patch>,
    /// Whether the reproducer gave the bug's own crash.
    pub(super) still_crashes: bool,
}

impl Draft {
    pub(super) fn new(kind: PatchKind, name: String, text: Artifact) -> Self {
        Self { kind, name, text, of: None, is_gits: false, tokens: 0 }
    }
}

/// Waits until the case has the attempt.
pub(super) fn record(out: &mut Decisions<'_>, case: &Case, attempt: Attempt) -> Option<Attempt> {
    if case.tried.contains(&attempt) {
        return Some(attempt);
    }
    out.on_bug(case.bug, Event::PatchTried { bug: case.bug, attempt });
    None
}

pub(super) fn verify(out: &mut Decisions<'_>, case: &Case, draft: Draft) -> Option<Verdict> {
    let Draft { kind, name, text, of, is_gits, tokens } = draft;
    let (mail, checks, is_models) = (Some(text), Vec::new(), !is_gits && kind != PatchKind::Given);
    let mut run = Run {
        case,
        reproducer: case.reproducer.as_ref()?,
        workspace: case.workspace.as_ref()?,
        attempt: Attempt { name, kind, of, is_models, mail, checks, unproven: None, tokens },
        is_gits,
        still_crashes: false,
    };
    let patch = match run.stages(out) {
        Ok(patch) => Some(patch),
        Err(Stop::Rejected) => None,
        Err(Stop::Waiting) => return None,
    };
    Some(Verdict {
        attempt: record(out, case, run.attempt)?,
        patch,
        still_crashes: run.still_crashes,
    })
}

enum Stop {
    Waiting,
    Rejected,
}

fn wait<T>(outcome: Option<T>) -> Result<T, Stop> {
    outcome.ok_or(Stop::Waiting)
}

/// What a failed check does to a patch.
enum Weight {
    Rejects,
    /// It is still proposed, and not as verified.
    Doubts,
    Notes,
}

struct Run<'c> {
    case: &'c Case,
    reproducer: &'c Reproducer,
    workspace: &'c Workspace,
    attempt: Attempt,
    is_gits: bool,
    still_crashes: bool,
}

impl Run<'_> {
    /// Upstream has reviewed its commit, and may have meant to change what the code does.
    fn weight(&self, kind: CheckKind) -> Weight {
        use CheckKind::*;
        match kind {
            Checkpatch if self.attempt.of.is_some() => Weight::Notes,
            _ if !self.is_gits => Weight::Rejects,
            Masking | Reviewer => Weight::Notes,
            Warnings | Sparse | Coccinelle | Variants | Results | Coverage | Leaks | Test => {
                Weight::Doubts
            }
            _ => Weight::Rejects,
        }
    }

    fn add(&mut self, checks: impl IntoIterator<Item = Check>) -> Result<(), Stop> {
        for mut check in checks {
            match self.weight(check.kind) {
                _ if check.grade != Grade::Failed => {}
                Weight::Rejects => {}
                Weight::Notes => check.grade = Grade::Noted,
                Weight::Doubts => {
                    check.grade = Grade::Noted;
                    self.attempt.unproven.get_or_insert(check.summary.clone());
                }
            }
            self.attempt.checks.push(check);
        }
        if self.attempt.failures().next().is_some() { Err(Stop::Rejected) } else { Ok(()) }
    }

    fn reject(&mut self, kind: CheckKind, why: &str, log: Option<&Artifact>) -> Stop {
        self.attempt.checks.push(Check::new(kind, Grade::Failed, why).logged(log.cloned()));
        Stop::Rejected
    }

    /// The check passes unless there is a `finding`.
    fn judge(&mut self, kind: CheckKind, finding: Option<&str>, clean: &str) -> Result<(), Stop> {
        let grade = if finding.is_some() { Grade::Failed } else { Grade::Passed };
        self.add([Check::new(kind, grade, finding.unwrap_or(clean))])
    }

    fn stages(&mut self, out: &mut Decisions<'_>) -> Result<Patch, Stop> {
        let (tree, text) = (wait(out.task.tree())?, wait(self.attempt.mail.clone())?);
        let (tip, report) = (&tree.tip, &self.reproducer.report);
        let (name, frames) = (self.attempt.name.clone(), report.frames.clone());
        let read = ReadPatch { text: text.clone(), name, onto: tip.clone(), frames };
        let reading = match wait(out.ask(read))? {
            PatchRead::Applies(reading) => reading,
            PatchRead::DoesNotApply { reason } => {
                return Err(self.reject(CheckKind::Applies, reason, None));
            }
        };
        let mail = if self.attempt.kind == PatchKind::Given { reading.mail.clone() } else { text };
        self.attempt.mail = Some(mail.clone());
        self.judge(CheckKind::Applies, None, &format!("it applies to {}", tip.commit.short()))?;
        self.judge(CheckKind::Masking, reading.masking.as_deref(), "no rule finds a mask")?;

        let spec = BuildSpec { patch: Some(mail.clone()), ..tree.tip_build() };
        let (unpatched, kernel) = (wait(out.tip_kernel())?, self.build(out, spec.clone())?);
        let lost = match self.is_gits {
            true => blindness::lost(self.case, unpatched, kernel),
            false => blindness::any_lost(unpatched, kernel),
        };
        self.judge(CheckKind::Detectors, lost.as_deref(), "its build keeps the detectors")?;
        let (onto, log) = (tip.clone(), self.reproducer.log.clone());
        let (inspected, reviewed) =
            (out.ask(Inspect { spec }), out.ask(ReviewPatch { mail: mail.clone(), onto, log }));
        let (inspected, reviewed) = (wait(inspected)?, wait(reviewed)?);
        self.attempt.tokens = self.attempt.tokens.saturating_add(reviewed.tokens);
        self.add(inspected.checks.iter().chain(&reviewed.checks).cloned())?;

        let runs = self.workspace.runs;
        let trial = Trial { runs, ..odds::trial(self.case.bug, kernel, self.reproducer) };
        let baseline = self.baseline(out, unpatched);
        self.reproduce(wait(out.ask(Verify(trial.clone())))?.0.clone())?;

        let regressed = wait(out.ask(Regress {
            trial,
            report: report.clone(),
            unpatched: unpatched.clone(),
            tip: tip.clone(),
            baseline: wait(baseline)?,
            changes: reading.changes.clone(),
            is_exact: self.is_gits,
        }))?;
        self.add(regressed.checks.iter().cloned())?;
        if !regressed.is_exercised && !self.is_gits {
            self.attempt.unproven = Some(UNEXERCISED.into());
        }
        self.attempt.unproven = regressed.doubt.clone().or(self.attempt.unproven.take());
        Ok(Patch {
            kind: self.attempt.kind,
            of: reading.commit.clone(),
            mail,
            tally: Tally { runs, crashes: 0 },
            prerequisites: Vec::new(),
            checks: self.attempt.checks.clone(),
            unproven: self.attempt.unproven.clone(),
            recipients: inspected.recipients.clone(),
        })
    }

    fn build<'a>(&mut self, out: &mut Decisions<'a>, spec: BuildSpec) -> Result<&'a Kernel, Stop> {
        match wait(out.ask(Build { spec }))? {
            Built::Kernel { kernel, toolchain, .. } => {
                let (grade, how) = match *toolchain == self.workspace.toolchain {
                    true => (Grade::Passed, "it builds with the recorded toolchain".into()),
                    false => {
                        (Grade::Noted, format!("it builds, with another toolchain: {toolchain}"))
                    }
                };
                self.add([Check::new(CheckKind::Compiles, grade, how)]).map(|()| kernel)
            }
            Built::Unusable(it) if it.step == UnusableStep::Patch => {
                Err(self.reject(CheckKind::Applies, &it.reason, it.log.as_ref()))
            }
            Built::Unusable(it) => {
                Err(self.reject(CheckKind::Compiles, &it.reason, it.log.as_ref()))
            }
        }
    }

    fn reproduce(&mut self, result: TrialResult) -> Result<(), Stop> {
        let (why, log) = match result {
            TrialResult::Clean { runs } => {
                let Tally { runs: before, crashes } = self.workspace.tally;
                let said =
                    format!("no crash in {runs} runs; unpatched, {crashes} of {before} crashed");
                return self.judge(CheckKind::Reproducer, None, &said);
            }
            TrialResult::Crashed { report, log, .. } => {
                self.still_crashes = same_reproduction(&report, &self.reproducer.report);
                (format!("the patched kernel crashes: {}", report.title), Some(log))
            }
            TrialResult::Hung { log, .. } => ("the patched kernel hangs".into(), Some(log)),
            TrialResult::Unusable(unusable) => (unusable.reason, unusable.log),
        };
        Err(self.reject(CheckKind::Reproducer, &why, log.as_ref()))
    }

    fn baseline(&self, out: &mut Decisions<'_>, kernel: &Kernel) -> Option<Baseline> {
        let nothing = |reason: &str| Some(Baseline::Nothing { reason: reason.into() });
        let (derived, target) = match shared_steps::described(out)? {
            Described::Syzlang { syzlang, target, .. } => (syzlang, target),
            Described::Unusable(unusable) => return nothing(&unusable.reason),
        };
        let Some(blocks) = target.blocks.clone() else { return nothing("the target has no map") };
        let (syzlang, corpus) = match self.workspace.programs.clone() {
            Some(programs) => (programs.syzlang, Some(programs.corpus)),
            None => (derived.clone(), None),
        };
        out.ask(RecordBaseline { kernel: kernel.clone(), syzlang, blocks, corpus }).cloned()
    }
}
