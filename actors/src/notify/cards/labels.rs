//! The names that people see for the status of a task or a bug, and the title of a task.

use abaci_messages::{Text, message};
use abaci_replay::{Bug, BugStatus, Purpose, Task, TaskStatus};

/// Whether the bug has no reproducer because nothing was run, and not because the runs failed.
pub(super) fn is_untried(bug: &Bug) -> bool {
    bug.status == BugStatus::Unreproduced && !bug.details.reproduction_tried
}

pub fn bug_status_label(bug: &Bug) -> Text {
    if is_untried(bug) { message!(notify_bug_status_not_tried) } else { status_label(bug.status) }
}

pub fn status_label(status: BugStatus) -> Text {
    match status {
        BugStatus::New => message!(notify_bug_status_new),
        BugStatus::Unreproduced => message!(notify_bug_status_unreproduced),
        BugStatus::Reproduced => message!(notify_bug_status_reproduced),
        BugStatus::CauseFound => message!(notify_bug_status_cause_found),
        BugStatus::Stopgap => message!(notify_bug_status_stopgap),
        BugStatus::Patched => message!(notify_bug_status_patched),
        BugStatus::FixFound => message!(notify_bug_status_fix_found),
        BugStatus::FixVerified => message!(notify_bug_status_fix_verified),
        BugStatus::Fixed => message!(notify_bug_status_fixed),
    }
}

pub fn task_status_label(task: &Task) -> Text {
    match task.status {
        _ if task.proposed_plan.is_some() => message!(notify_task_status_to_confirm),
        _ if task.answered_by.is_some() => message!(notify_task_status_answered),
        _ if task.question.is_some() => message!(notify_task_status_question),
        TaskStatus::Open if task.is_stuck() => message!(notify_task_status_stuck),
        TaskStatus::Open if !task.parked.is_empty() => message!(notify_task_status_parked),
        TaskStatus::Open => message!(notify_task_status_running),
        TaskStatus::Finished => message!(notify_task_status_finished),
        TaskStatus::Cancelled => message!(notify_task_status_cancelled),
        TaskStatus::Failed => message!(notify_task_status_failed),
    }
}

/// The sentence that requested the task. A task without one is named after its purpose.
pub fn task_title(task: &Task) -> Text {
    if let Some(sentence) = &task.sentence {
        return Text::verbatim(sentence);
    }
    match task.purpose {
        Purpose::Repair => message!(notify_purpose_repair),
        Purpose::TestPatch => message!(notify_purpose_test_patch),
        Purpose::Publish => message!(notify_purpose_publish),
        Purpose::Fuzz | Purpose::Analyse => message!(notify_purpose_analyse),
    }
}
