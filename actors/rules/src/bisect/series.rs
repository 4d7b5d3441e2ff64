//! Finds out whether a crash is new in a patch series, and which patch brings it.

use abaci_events::{Event, OnBase, Series, Verdict, job::Direction};
use abaci_messages::{Text, message};

use super::bisector::{Bisector, CommitRange, LONG_RANGE, RangeResult, kernel_source, unknown};
use crate::state::experiments::CrashMatching;

/// The accepted chance that the base has the defect but passes all its runs. The series would then
/// be blamed for it.
const MISS_AT_THE_BASE: f64 = 0.001;
/// The prior probability that the base has the defect after all, in parts per million.
const OLDER_THAN_BASE: u32 = 1_000;

pub(super) fn next_step(mut bisector: Bisector<'_, '_>, series: &Series) -> Option<Event> {
    let (bug, tip, base) = (bisector.case.bug, &bisector.tree.tip, &series.base.commit);
    if bisector.case.on_base.is_none() {
        return Some(Event::BugTriedOnBase { bug, on_base: try_base(&mut bisector, series)? });
    }
    bisector.expects_revert = false;
    let finding = match bisector.list([base, &tip.commit], None, LONG_RANGE)? {
        Err(too_long) => unknown(too_long),
        Ok(None) => unknown(message!(bisect_empty_range)),
        Ok(Some(listing)) => {
            let range = CommitRange { repo: tip, start: base, listing, overlay: None };
            match bisector.search(&range, Direction::Cause, OLDER_THAN_BASE)? {
                RangeResult::Inside(finding) => finding,
                RangeResult::Outside { .. } => {
                    let on_base = OnBase::Unknown { reason: message!(series_base_crashed_later) };
                    return Some(Event::BugTriedOnBase { bug, on_base });
                }
            }
        }
    };
    Some(Event::CauseBisected { bug, bisection: bisector.conclude(finding)? })
}

/// A crash of the base excuses the series only if it is surely the same defect.
fn try_base(bisector: &mut Bisector<'_, '_>, series: &Series) -> Option<OnBase> {
    let base = kernel_source(&bisector.tree.tip, &series.base.commit, None);
    bisector.matching = CrashMatching::Strict;
    let verdict = bisector.test(base.clone(), MISS_AT_THE_BASE)?;
    let runs = bisector.case.bisection_runs.of_kernel(&base)?;
    let experiment = runs.experiment(CrashMatching::Strict, &bisector.case.title);
    Some(match verdict {
        Verdict::Crashes => OnBase::Crashes,
        Verdict::Clean => OnBase::Clean { runs: experiment.tally.runs },
        Verdict::Untestable => OnBase::Unknown { reason: Text::clauses(experiment.notes) },
    })
}
