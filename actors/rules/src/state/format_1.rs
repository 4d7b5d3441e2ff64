//! Lets a task that an earlier release started continue without repeating any work.
//!
//! Events of format 1 hold English sentences where these rules write messages. A job or a patch
//! attempt with such a sentence is therefore no longer equal to the one that the rules would make
//! now. The functions here match the two by everything except those texts.

use abaci_events::{
    Attempt, JobId, PatchKind, Proposal, Record, TaskId,
    job::{Baseline, Judge, OpenPullRequest, ReadPatch, Regress, Work},
};
use abaci_messages::Text;

use crate::state::{case::Case, jobs};

pub(super) fn is_old(record: &Record) -> bool {
    record.envelope.format_version == 1
}

/// The id that a job would have without the text that the rules wrote into it. `None` for a job
/// that has no such text.
///
/// `WritePatch` and `Deliver` have texts too, but those are copied from recorded events, so the ids
/// of these jobs do not change.
pub(super) fn id_without_text(task: TaskId, work: &Work) -> Option<JobId> {
    let blank = Text::default();
    let work: Work = match work {
        Work::Judge(it) => Judge { doubt: blank, ..*it.clone() }.into(),
        Work::ReadPatch(it) => ReadPatch { name: blank, ..*it.clone() }.into(),
        Work::Regress(it) if matches!(it.baseline, Baseline::Nothing { .. }) => {
            Regress { baseline: Baseline::Nothing { reason: blank }, ..*it.clone() }.into()
        }
        Work::OpenPullRequest(it) => {
            OpenPullRequest(Proposal { body: blank, ..it.0.clone() }).into()
        }
        _ => return None,
    };
    Some(jobs::id_of(task, &work))
}

/// The same attempt as an event of format 1 recorded it.
///
/// Two attempts of the model may differ only in their names, so its `earlier` attempts are skipped.
pub(crate) fn recorded_attempt<'a>(
    case: &'a Case,
    attempt: &Attempt,
    earlier: &[Attempt],
) -> Option<&'a Attempt> {
    let mut old = case.tried[..case.format_1_attempts].iter();
    old.find(|it| !earlier.contains(it) && without_text(it) == without_text(attempt))
}

fn without_text(attempt: &Attempt) -> Attempt {
    let mut attempt = attempt.clone();
    // The name of a given patch is its file name, which is the same in both formats.
    if attempt.kind != PatchKind::Given {
        attempt.name = Text::default();
    }
    attempt.checks.iter_mut().for_each(|check| check.summary = Text::default());
    attempt.unproven = attempt.unproven.map(|_| Text::default());
    attempt
}
