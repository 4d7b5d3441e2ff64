//! Pull requests: what they say, and when they are opened.

use abaci_events::{
    Event, Failure, Goal, PatchKind, Proposal, PullRequest, Stage,
    job::{OpenPullRequest, Published},
};
use abaci_messages::{Text, message};

use super::Repair;
use crate::{
    Decisions,
    state::{case::Case, pending::is_pull_request_due, task::TaskState},
};

pub(super) fn publish(memory: &Repair, out: &mut Decisions<'_>) {
    let task = out.task;
    if let Goal::Publish { proposal } = &task.request.goal
        && task.published.is_empty()
    {
        open(out, proposal.clone());
    }
    for case in task.busy_cases().filter(|case| is_pull_request_due(task, case)) {
        out.because(case.latest);
        // Reuse the bug's earlier pull request. A later task's mail differs even when the fix is
        // the same.
        if let Some(earlier) = memory.pull_request(case.bug) {
            let pull_request = PullRequest { was_open: true, ..earlier.clone() };
            out.on_bug(case.bug, Event::PullRequestOpened { bug: case.bug, pull_request });
        } else if let Some(proposal) = proposal(task, case) {
            open(out, proposal);
        }
    }
}

fn open(out: &mut Decisions<'_>, proposal: Proposal) -> Option<()> {
    let bug = proposal.bug;
    let event = match out.ask(OpenPullRequest(proposal))?.clone() {
        Published::Opened(pull_request) => Event::PullRequestOpened { bug, pull_request },
        Published::Refused { cause, cure } => {
            let failure = Failure { stage: Stage::Repair, cause, cure, log: None };
            Event::PullRequestFailed { bug, failure }
        }
    };
    out.on_bug(bug, event);
    Some(())
}

/// The pull request for the case's patch. Its body has only the lines of evidence, and leaves out
/// the reproducer.
pub fn proposal(task: &TaskState, case: &Case) -> Option<Proposal> {
    let (tree, patch) = (task.tree()?, case.patch.as_ref()?);
    let mut lines = vec![
        message!(repair_evidence_crash, title = case.title),
        message!(repair_evidence_bug, bug = case.bug),
        message!(
            repair_evidence_tested_on,
            commit = tree.tip.commit,
            arch = tree.recipe.arch.name()
        ),
    ];
    lines.extend(case.cause_commit().map(|commit| message!(repair_evidence_cause, commit)));
    lines.extend(case.revert_result().map(|result| message!(repair_evidence_revert, result)));
    lines.extend(case.advice().map(|advice| message!(repair_evidence_fix, advice)));
    lines.push(message!(repair_evidence_patch, summary = case.patch_summary()?));
    let blank_line = Text::default;
    for stage in 1..=3 {
        lines.extend([blank_line(), message!(repair_evidence_stage, stage)]);
        let checks = patch.checks.iter().filter(|check| check.kind.stage() == stage);
        lines.extend(checks.map(|check| message!(repair_evidence_check, check)));
    }
    if !patch.recipients.is_empty() {
        let recipients = message!(repair_evidence_recipients, recipients = patch.recipients);
        lines.extend([blank_line(), recipients]);
    }
    let body = message!(repair_evidence_lines, lines);
    // The title is a commit subject, so it is in git's own English.
    let title = match patch.kind {
        PatchKind::Revert => format!("Revert \"{}\"", patch.of.subject),
        _ => patch.of.subject.clone(),
    };
    let title = title.chars().take(190).collect();
    Some(Proposal { bug: case.bug, onto: tree.tip.clone(), mail: patch.mail.clone(), title, body })
}
