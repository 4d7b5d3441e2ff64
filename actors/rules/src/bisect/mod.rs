//! The bisect actor finds the commit that introduced a crash, and the upstream commit that fixes
//! it.
//!
//! - `search/next_commit.rs` picks the next commit to test, and how many times to run it.
//! - `cause.rs`, `fix.rs` and `series.rs` choose the range to search, and interpret the result.
//! - `bisector.rs` asks for each step of `search/`, and publishes each chosen batch of runs. A step
//!   is a job, because the commit graph is too large for the log.
//! - `batches.rs` builds the kernel of a chosen batch and runs the reproducer.
//!
//! One event records that a batch was chosen, and another records its result. Each step of a search
//! reads all results so far, so no commit is marked good or bad for ever.

mod batches;
mod bisector;
mod cause;
mod fix;
pub mod search;
mod series;

use abaci_events::{Event, Source};
use bisector::Bisector;
pub use bisector::LONGEST_RANGE;
use serde::{Deserialize, Serialize};

use crate::{Decisions, Rules, bisect::search::MAX_PENDING, state::case::Case};

#[derive(Default, Serialize, Deserialize)]
pub struct Bisect;

impl Rules for Bisect {
    const ACTOR: Source = Source::Bisect;

    fn decide(&self, out: &mut Decisions<'_>) {
        let pending =
            out.task.busy_cases().map(|case| case.bisection_runs.pending.len()).sum::<usize>();
        let has_idle_worker = pending < out.task.sites.len().min(MAX_PENDING);
        out.for_open_cases(|out, case| {
            for batch in case.bisection_runs.pending.values() {
                out.because(case.latest);
                batches::run_batch(out, case, batch);
            }
            let is_free = has_idle_worker || case.bisection_runs.pending.is_empty();
            if is_free && !out.has_event_on(case.bug) { search(out, case) } else { None }
        });
    }
}

fn search<'a>(out: &mut Decisions<'a>, case: &'a Case) -> Option<()> {
    let bug = case.bug;
    let known = out.task.repair_inputs().and_then(|inputs| inputs.cause.as_ref());
    let event = match (&case.cause, &case.fix_search, &case.fix_bisection) {
        (None, ..) if known.is_some() => {
            case.reproducer.as_ref()?;
            Event::CauseBisected { bug, bisection: known?.clone() }
        }
        _ if out.task.has_its_patches() => return None,
        _ if let Some(series) = out.task.series() => {
            series::next_step(Bisector::open(out, case)?, series)?
        }
        (None, ..) => {
            Event::CauseBisected { bug, bisection: cause::find(Bisector::open(out, case)?)? }
        }
        (_, Some(search), None) => {
            Event::FixBisected { bug, bisection: fix::find(Bisector::open(out, case)?, search)? }
        }
        _ => return None,
    };
    out.because(case.latest);
    out.on_bug(bug, event);
    Some(())
}
