//! What a job found, in one line, for timelines and for the answer to "why".

use abaci_messages::{Text, message};

use super::*;
use crate::{Check, FuzzStats, Grade, Location, Provenance, Reproducer, Review};

impl TrialResult {
    pub fn text(&self) -> Text {
        match self {
            Self::Clean { runs } => message!(outcome_no_crash, runs),
            Self::Crashed { runs, report, .. } => {
                message!(outcome_run_crashed, runs, title = report.title)
            }
            Self::Hung { runs, .. } => message!(outcome_run_hung, runs),
            Self::Unusable(unusable) => unusable.reason.clone(),
        }
    }
}

impl Reproducer {
    pub fn text(&self) -> Text {
        let (crashes, runs) = (self.tally.crashes, self.tally.runs);
        message!(outcome_runs_crashed, crashes, runs, title = self.report.title)
    }
}

impl Reproduced {
    pub fn text(&self) -> Text {
        match self {
            Self::Confirmed { reproducer } => reproducer.text(),
            Self::No { reason } | Self::Unusable(Unusable { reason, .. }) => reason.clone(),
        }
    }
}

impl FuzzStats {
    pub fn text(&self) -> Text {
        let Self { executions, edges, crashes, .. } = self;
        message!(outcome_fuzzed, seconds = self.elapsed_ms / 1000, executions, edges, crashes)
    }
}

impl Provenance {
    pub fn text(self) -> Text {
        match self {
            Self::Upstream => message!(outcome_commit_of_upstream),
            Self::Backport => message!(outcome_commit_is_backport),
            Self::Own => message!(outcome_commit_of_tree),
        }
    }
}

impl Review {
    pub fn text(&self) -> Text {
        let masking = self.masking.as_ref().map(|it| &it.reason);
        match masking.or(self.opinion.as_ref().map(|it| &it.reason)) {
            Some(value) => message!(show_labelled, label = self.commit, value),
            None => message!(outcome_not_masking, commit = self.commit),
        }
    }
}

impl Location {
    pub fn text(&self) -> Text {
        match (&self.guilty.guilty_file, self.guilty.guilty_line) {
            (Some(file), Some(line)) => Text::verbatim(format!("{file}:{line}")),
            (Some(file), None) => Text::verbatim(file),
            (None, _) => message!(outcome_no_guilty_file),
        }
    }
}

/// The checks that failed, or else how many there were.
pub fn checks_text(checks: &[Check]) -> Text {
    let mut failed = checks.iter().filter(|it| it.grade == Grade::Failed).peekable();
    match failed.peek() {
        Some(_) => Text::clauses(failed.map(Check::text)),
        None => message!(outcome_checks_pass, count = checks.len()),
    }
}

impl Outcome {
    pub fn text(&self) -> Text {
        match self {
            Self::MakePlan(it) => match (&it.question, &it.plan.tree) {
                (Some(question), _) => question.text.clone(),
                (_, Some(tree)) => message!(outcome_planned, commit = tree.tip.commit.short()),
                _ => message!(outcome_planned_without_tree),
            },
            Self::Build(it) => match &**it {
                Built::Kernel { reused: true, .. } => message!(outcome_built_before),
                Built::Kernel { .. } => message!(outcome_built),
                Built::Unusable(it) => it.reason.clone(),
            },
            Self::Describe(it) => match &**it {
                Described::Syzlang { calls, .. } => message!(outcome_described, calls),
                Described::Unusable(it) => it.reason.clone(),
            },
            Self::KeepSymbols(it) => message!(outcome_symbols_kept, count = it.files.len()),
            Self::Survey(it) => match &**it {
                Surveyed::Ready(it) => message!(outcome_booted, milliseconds = it.boot_ms),
                Surveyed::Unusable(it) => it.reason.clone(),
            },
            Self::Refine(it) => match &**it {
                Refined::Kept { before, after, .. } => {
                    message!(note_model_descriptions_used, before, after)
                }
                Refined::Rejected { reason } => message!(note_derived_descriptions_kept, reason),
            },
            Self::FuzzSlice(it) => fuzzed(it),
            Self::SyzkallerSlice(it) => fuzzed(&it.0),
            Self::MeasureChange(it) => it.0.text(),
            Self::ReadReport(it) => it
                .report
                .as_ref()
                .map_or(message!(outcome_no_report), |it| Text::verbatim(&it.title)),
            Self::Judge(it) => {
                it.judgement.as_ref().map_or(message!(outcome_no_opinion), |it| it.reason.clone())
            }
            Self::FindFix(it) => match &it.commit {
                Some(commit) => message!(outcome_tree_has_fix, commit = commit.short()),
                None => message!(outcome_tree_lacks_fix),
            },
            Self::Locate(it) => it.0.text(),
            Self::Trace(it) => it.0.text(),
            Self::Reproduce(it) => it.text(),
            Self::Retest(it) => it.0.text(),
            Self::TryOnBase(it) if it.log.is_some() => message!(series_base_crashes),
            Self::TryOnBase(_) => message!(outcome_base_survived),
            Self::Provoke(it) => it.0.text(),
            Self::CrossCheck(it) => it.0.text(),
            Self::Recheck(it) => it.0.text(),
            Self::Probe(it) => it.0.text(),
            Self::Verify(it) => it.0.text(),
            Self::ListLandmarks(it) => message!(outcome_commits_listed, count = it.commits.len()),
            Self::ListHistory(it) => match **it {
                HistoryListed::Listed { commits, .. } => {
                    message!(outcome_commits_listed, count = commits)
                }
                HistoryListed::TooLong { commits, limit } => {
                    message!(outcome_range_too_long, commits, limit)
                }
            },
            Self::ChooseStep(it) => step(it),
            Self::LookUp(it) => Text::verbatim(&it.0),
            Self::SearchFixes(it) => message!(outcome_tagged_fixes, count = it.tagged.len()),
            Self::ReviewFix(it) => it.0.text(),
            Self::MakePatch(it) => match &**it {
                PatchMade::Mail { .. } => message!(outcome_patch_made),
                PatchMade::DoesNotApply { reason } => reason.clone(),
            },
            Self::ChoosePart(it) => match **it {
                PartChosen::SmallCommit => message!(outcome_small_commit),
                PartChosen::Try { .. } => message!(outcome_patch_made),
                PartChosen::End { hunks, .. } => message!(outcome_hunks_searched, hunks),
            },
            Self::Gather(it) => message!(outcome_functions_gathered, count = it.functions.len()),
            Self::Retrieve(it) => message!(outcome_similar_fixes, count = it.fixes.len()),
            Self::WritePatch(it) => match &it.reply {
                ModelReply::Mail { .. } => message!(outcome_patch_made),
                ModelReply::Unusable { reason } | ModelReply::Unanswered { reason } => {
                    reason.clone()
                }
            },
            Self::TakeTurn(it) => match &it.turn {
                Turn::Called { calls, .. } => message!(outcome_tools_called, count = calls.len()),
                Turn::Idle { reason, .. } | Turn::Unanswered { reason } => reason.clone(),
            },
            Self::UseTool(it) => match &**it {
                ToolUsed::Output { text } => message!(outcome_output, bytes = text.size),
                ToolUsed::Patch { .. } => message!(outcome_patch_made),
                ToolUsed::Refused { reason } => reason.clone(),
            },
            Self::Observe(it) => message!(outcome_output, bytes = it.text.size),
            Self::ReadPatch(it) => match &**it {
                PatchRead::Applies(it) => message!(outcome_patch_applies, commit = it.commit),
                PatchRead::DoesNotApply { reason } => reason.clone(),
            },
            Self::Inspect(it) => checks_text(&it.checks),
            Self::ReviewPatch(it) => checks_text(&it.checks),
            Self::Regress(it) => checks_text(&it.checks),
            Self::RecordBaseline(it) => match &**it {
                Baseline::Recorded { .. } => message!(outcome_baseline_recorded),
                Baseline::Nothing { reason } => reason.clone(),
            },
            Self::FindKunit(it) => message!(outcome_kunit_found, count = it.options.len()),
            Self::RunKunit(it) => match &**it {
                KunitRan::Results { passed, failed, .. } => {
                    message!(outcome_kunit_ran, passed, failed = failed.len())
                }
                KunitRan::Unusable(it) => it.reason.clone(),
            },
            Self::OpenPullRequest(it) => match &**it {
                Published::Opened(it) => Text::verbatim(&it.url),
                Published::Refused { cause, .. } => cause.clone(),
            },
            Self::PostVerdict(it) => match &**it {
                VerdictPosted::Posted => message!(series_posted),
                VerdictPosted::Refused { cause, cure } => message!(series_not_posted, cause, cure),
            },
            Self::Deliver(it) => match &**it {
                Delivered::Queued { target, .. } => message!(outcome_card_queued, target),
                Delivered::Accepted { .. } => message!(show_delivery_delivered),
                Delivered::Refused { reason } => message!(show_delivery_refused, reason),
                Delivered::NoWebhook => message!(outcome_no_webhook),
            },
        }
    }
}

fn fuzzed(fuzzed: &Fuzzed) -> Text {
    match fuzzed {
        Fuzzed::Slice { stats, .. } => stats.text(),
        Fuzzed::Unusable(it) => it.reason.clone(),
    }
}

fn step(step: &StepChosen) -> Text {
    match step {
        StepChosen::Run { revision, runs, .. } => {
            message!(outcome_step_runs, commit = revision.commit.short(), runs)
        }
        StepChosen::Wait => message!(outcome_step_waits),
        StepChosen::End { end: SearchEnd::Found { commit, .. }, .. } => {
            message!(outcome_search_found, commit = commit.short())
        }
        StepChosen::End { end: SearchEnd::Outside, .. } => message!(outcome_search_outside),
        StepChosen::End { end: SearchEnd::Remaining { count, .. }, .. } => {
            message!(outcome_search_remaining, count)
        }
    }
}
