//! The verdict on a patch series, from what its task has found.

use abaci_events::{
    Failure, NewDefect, OnBase, PriorStatus, Series, SeriesResult, SeriesVerdict, SourceLine,
};
use abaci_messages::{Text, message};

use crate::state::{case::Case, task::TaskState};

/// Each list of a verdict is cut to this length, so that the event stays small.
const MAX_LISTED: usize = 200;

/// A series is clean only if its changed code has run, and each crash was shown to be older.
pub(crate) fn of(task: &TaskState, failure: Option<Failure>) -> SeriesVerdict {
    let (mut defects, mut old_bugs, mut undecided) = (Vec::new(), Vec::new(), Vec::new());
    for case in task.cases.iter().filter(|it| it.analysed_as.is_none()) {
        // Bisection may meet other crashes on the way, which the whole series has not given.
        let is_of_series = task.crashes_of(case.bug).any(|it| it.crash.seen_on.is_none());
        match &case.on_base {
            _ if case.prior_status == PriorStatus::Muted => old_bugs.push(case.bug),
            Some(OnBase::Crashes) => old_bugs.push(case.bug),
            Some(OnBase::Clean { .. }) => defects.extend(task.series().map(|it| defect(it, case))),
            _ if is_of_series => undecided.push(case.bug),
            _ => {}
        }
    }
    let doubt = || failure.as_ref().map(Failure::text).or_else(|| doubt(task, undecided.len()));
    let (result, reason) = match defects.is_empty().then(doubt) {
        None => (SeriesResult::NewDefects, None),
        Some(None) => (SeriesResult::Clean, None),
        Some(reason) => (SeriesResult::NotTestable, reason),
    };
    defects.truncate(MAX_LISTED);
    old_bugs.truncate(MAX_LISTED);
    undecided.truncate(MAX_LISTED);
    let coverage = task.change_coverage.clone();
    SeriesVerdict { result, reason, defects, old_bugs, undecided, coverage, failure }
}

fn defect(series: &Series, case: &Case) -> NewDefect {
    let guilty = case.location.as_ref().map(|it| &it.guilty);
    let place = guilty.and_then(|it| it.guilty_file.clone().zip(it.guilty_line));
    NewDefect {
        bug: case.bug,
        title: case.title.clone(),
        patch: case.cause_commit().and_then(|it| series.patch(&it.commit)),
        place: place.map(|(file, line)| SourceLine { file, line, column: None }),
    }
}

/// Why a task that has found no new defect still does not show that the series is clean.
fn doubt(task: &TaskState, undecided: usize) -> Option<Text> {
    let unread = task.crashes.iter().filter(|it| !it.triaged).count();
    match (&task.change_coverage, undecided + unread) {
        (_, count @ 1..) => Some(message!(series_undecided, count)),
        (None, _) => Some(message!(series_not_measured)),
        (Some(coverage), _) if coverage.lines == 0 => Some(message!(series_changes_no_statement)),
        (Some(coverage), _) if coverage.ran == 0 => Some(message!(series_nothing_ran)),
        _ => None,
    }
}
