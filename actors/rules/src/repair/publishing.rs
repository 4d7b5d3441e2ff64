//! Pull requests: what they say, and when they are opened.

use abaci_events::{
    Event, Failure, Goal, PatchKind, Proposal, PullRequest, Stage,
    job::{OpenPullRequest, Published},
};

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
        // A later task makes another mail of the same fix.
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

/// The pull request for the case's patch. It leaves out the reproducer.
pub fn proposal(task: &TaskState, case: &Case) -> Option<Proposal> {
    let (tree, patch) = (task.tree()?, case.patch.as_ref()?);
    let mut lines = vec![
        format!("Crash: {}", case.title),
        format!("Bug: {}", case.bug),
        format!("Tested on: {} ({})", tree.tip.commit, tree.recipe.arch.name()),
    ];
    lines.extend(case.cause_commit().map(|cause| format!("Cause: {cause}")));
    lines.extend(case.revert_shows().map(|shows| format!("       {shows}")));
    lines.extend(case.advice().map(|advice| format!("Fix: {advice}")));
    lines.push(format!("Patch: {}", case.patch_summary()?));
    for stage in 1..=3 {
        lines.push(format!("\nStage {stage}"));
        let checks = patch.checks.iter().filter(|check| check.kind.stage() == stage);
        lines.extend(checks.map(|check| format!("  {check}")));
    }
    if !patch.recipients.is_empty() {
        lines.push(format!("\nRecipients: {}", patch.recipients.join(", ")));
    }
    // Titles and subjects are anybody's text. In a code block they mention and command nothing.
    let evidence = lines.join("\n");
    let longest = evidence.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    let body = format!(
        "ABACI tested this patch. It has added no sign-off: that is for the person who reviews \
         it.\n\n{fence}text\n{evidence}\n{fence}\n"
    );
    let title = match patch.kind {
        PatchKind::Revert => format!("Revert \"{}\"", patch.of.subject),
        _ => patch.of.subject.clone(),
    };
    let title = title.chars().take(190).collect();
    Some(Proposal { bug: case.bug, onto: tree.tip.clone(), mail: patch.mail.clone(), title, body })
}
