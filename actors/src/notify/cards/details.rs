//! The card of a task or a bug: summary, scope of impact, log, conclusion and suggested fix.

use abaci_events::{Finding, Message, OnBase, PatchKind, Provenance, Publishing, TaskOrBug, Tree};
use abaci_messages::{Text, message};
use abaci_replay::{Bug, BugStatus, Task, TaskStatus};
use abaci_rules::{TaskState, triage::priority::Rule};
use abaci_team::View;

use super::labels::{is_untried, task_status_label, task_title};

const MAX_PATHS: usize = 5;

struct Card {
    summary: Text,
    scope: Vec<Text>,
    log_name: Text,
    log_link: String,
    conclusion: Text,
    fix: Text,
}

impl Card {
    fn into_message(self, heading: Text, about: TaskOrBug) -> Message {
        Message::new(heading)
            .fact(message!(notify_label_summary), self.summary)
            .fact(message!(notify_label_scope), Text::clauses(self.scope))
            .fact(message!(notify_label_log), self.log_name)
            .link_to(self.log_link)
            .fact(message!(notify_label_conclusion), self.conclusion)
            .fact(message!(notify_label_fix), self.fix)
            .fact(message!(notify_label_details), Text::verbatim(about))
            .link_to(about.path())
    }
}

fn tree_name(task: &TaskState) -> Option<Text> {
    let Tree { tip, names, .. } = task.tree()?;
    let directory = tip.repo.trim_end_matches('/').rsplit('/').next();
    let name = names.tree.as_deref().or(directory).unwrap_or_default();
    let tree = Text::verbatim(format!("{name} {} ({})", tip.revision, tip.commit.short()));
    Some(match &names.version {
        Some(version) => message!(show_tree_with_version, tree, version),
        None => tree,
    })
}

pub fn task_card(view: &View<'_>, task: &Task, heading: Text) -> Message {
    let state = view.task_state(task.id);
    let mut scope = Vec::from_iter(state.and_then(tree_name));
    scope.extend(task.paths.iter().take(MAX_PATHS).map(Text::verbatim));
    if task.paths.len() > MAX_PATHS {
        scope.push(Text::verbatim(format!("+{}", task.paths.len() - MAX_PATHS)));
    }
    scope.extend(task.campaign.arch.map(|arch| Text::verbatim(arch.name())));
    if scope.is_empty() {
        scope.push(message!(notify_no_kernel));
    }
    Card {
        summary: task_title(task),
        scope,
        log_name: message!(notify_task_events),
        log_link: format!("/events?task={}", task.id),
        conclusion: task_conclusion(task, state),
        fix: task_advice(task),
    }
    .into_message(heading, TaskOrBug::Task(task.id))
}

fn task_conclusion(task: &Task, state: Option<&TaskState>) -> Text {
    let seconds = task
        .following
        .map(|it| it.round_secs)
        .or(state.and_then(|it| it.plan.as_ref()?.duration_secs));
    let (programs, edges) = (task.fuzzing.executions, task.fuzzing.edges);
    let mut clauses = Vec::new();
    if let Some(verdict) = &task.verdict {
        let defects = verdict.defects.iter().take(MAX_PATHS).map(|it| it.text());
        return Text::clauses([verdict.text()].into_iter().chain(defects));
    }
    match (&task.failure, seconds) {
        (Some(failure), _) => clauses.push(message!(notify_task_failure, failure)),
        (_, Some(seconds)) if programs == 0 && task.status == TaskStatus::Open => {
            clauses.push(message!(notify_not_fuzzed_yet, seconds))
        }
        _ => {
            let (status, bugs) = (task_status_label(task), task.bugs.len());
            clauses.push(message!(notify_status_and_bugs, status, bugs));
            clauses
                .extend((programs > 0).then(|| message!(notify_fuzzing_totals, programs, edges)));
        }
    }
    if let Some(reach) = &task.campaign.reach {
        let files = reach.unreached_list();
        clauses.push(message!(notify_blocks_run, percent = reach.percent()));
        clauses.extend((!files.is_empty()).then(|| message!(notify_least_reached, files)));
    }
    Text::clauses(clauses)
}

fn task_advice(task: &Task) -> Text {
    match (&task.question, &task.failure) {
        (Some(question), _) if question.candidates.is_empty() => message!(notify_ask_with_target),
        (Some(question), _) => {
            let candidates = Text::clauses(question.candidates.iter().map(|it| it.text()));
            message!(notify_ask_with_path, candidates)
        }
        (_, Some(failure)) => failure.cure.clone(),
        _ if !task.bugs.is_empty() => message!(notify_see_each_bug),
        _ => match task.campaign.obstacles.first() {
            Some(obstacle) => obstacle.text(),
            None => message!(notify_no_fix_needed),
        },
    }
}

pub fn bug_card(view: &View<'_>, bug: &Bug, heading: Text) -> Message {
    let (details, task) = (&bug.details, view.case(bug.id).map(|it| it.0));
    let mut scope = vec![details.damage.label()];
    scope.extend(details.guilty.subsystem.as_ref().map(Text::verbatim));
    scope
        .extend(details.guilty.guilty_file.as_ref().or(details.frames.first()).map(Text::verbatim));
    scope.extend(task.and_then(tree_name));
    if details.priority_reasons.iter().any(|it| it.rule == Rule::OwnCode) {
        scope.push(message!(notify_own_code));
    }
    scope.extend(details.needs_corrupted_image.then(|| message!(notify_needs_corrupted_image)));
    let (priority, crashes) = (bug.priority.label(), bug.crashes);
    scope.push(message!(notify_priority_and_crashes, priority, crashes));
    let name = details.log.as_ref().and_then(|log| log.path.file_name()).unwrap_or_default();
    let may_approve = task.and_then(|it| it.plan.as_ref()).map(|it| it.repair.publishing)
        == Some(Publishing::OnApproval);
    Card {
        summary: Text::verbatim(&bug.title),
        scope,
        log_name: message!(notify_console_output),
        log_link: format!("/api/v1/files/{}/{}", bug.id, name.display()),
        conclusion: bug_conclusion(bug),
        fix: suggested_fix(bug, may_approve),
    }
    .into_message(heading, TaskOrBug::Bug(bug.id))
}

/// What is known so far about the cause of a bug.
pub fn bug_conclusion(bug: &Bug) -> Text {
    let details = &bug.details;
    let finding = details.cause_bisection.as_ref().map(|it| &it.finding);
    if let Some(Finding::Commit { commit, confidence_ppm }) = finding {
        let percent = (f64::from(confidence_ppm / 1000) / 10.0).to_string();
        return match details.cause_provenance {
            Some(Provenance::Own) => message!(notify_caused_by_own_commit, commit, percent),
            Some(Provenance::Backport) => message!(notify_caused_by_backport, commit, percent),
            _ => message!(notify_caused_by_commit, commit, percent),
        };
    }
    match (details.reproducer_runs, finding) {
        _ if details.on_base == Some(OnBase::Crashes) => OnBase::Crashes.text(),
        (Some(tally), None) => {
            message!(notify_reproduced, crashes = tally.crashes, runs = tally.runs)
        }
        (_, Some(_)) => message!(notify_no_single_cause),
        _ if is_untried(bug) => message!(notify_reproduction_not_tried),
        _ if bug.status == BugStatus::Unreproduced => message!(notify_not_reproduced),
        _ => message!(notify_cause_unknown),
    }
}

/// With `may_approve`, the text for a verified patch also says how to approve a pull request.
pub fn suggested_fix(bug: &Bug, may_approve: bool) -> Text {
    let mut clauses = Vec::new();
    if let Some(fix) = &bug.fix {
        let (commit, subject) = (fix.commit.short(), &fix.subject);
        clauses.push(message!(notify_merge_upstream, commit, subject));
        let count = fix.prerequisites.len() + fix.follow_ups.len();
        clauses.extend((count > 0).then(|| message!(notify_related_commits, count)));
    }
    clauses.extend(bug.patch_kind.map(|kind| match (kind, bug.verified) {
        (PatchKind::Revert, _) => message!(notify_revert_as_stopgap),
        (_, Some(true)) => message!(notify_patch_verified, patch = kind.label()),
        _ => message!(notify_patch_not_verified, patch = kind.label()),
    }));
    match &bug.details.repair.pull_request {
        Some(url) => clauses.push(message!(notify_pull_request_url, url)),
        None if may_approve && bug.verified == Some(true) => {
            clauses.push(message!(notify_how_to_approve, bug = bug.id))
        }
        None => {}
    }
    if clauses.is_empty() { message!(notify_no_fix_known) } else { Text::clauses(clauses) }
}
