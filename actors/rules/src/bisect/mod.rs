//! BisectActor: finds the commit that brought a crash, and the upstream commit that ends it.
//!
//! Each batch of runs is an event when it is chosen and another when it ends, and the case's
//! notebook is their fold. A search reads the whole notebook at each step, so no verdict is final.

mod batches;
mod cause;
mod fix;
mod lab;
pub mod search;

use abaci_events::{Event, Source};
use lab::Lab;
use serde::{Deserialize, Serialize};

use crate::{Decisions, Rules, bisect::search::MOST_PENDING, state::case::Case};

#[derive(Default, Serialize, Deserialize)]
pub struct Bisect;

impl Rules for Bisect {
    const ACTOR: Source = Source::Bisect;

    fn decide(&self, out: &mut Decisions<'_>) {
        let pending = out.task.busy_cases().map(|case| case.notebook.pending.len()).sum::<usize>();
        let has_idle_worker = pending < out.task.sites.len().min(MOST_PENDING);
        out.for_open_cases(|out, case| {
            for batch in case.notebook.pending.values() {
                out.because(case.latest);
                batches::carry_out(out, case, batch);
            }
            let is_free = has_idle_worker || case.notebook.pending.is_empty();
            if is_free && !out.has_event_on(case.bug) { search(out, case) } else { None }
        });
    }
}

fn search<'a>(out: &mut Decisions<'a>, case: &'a Case) -> Option<()> {
    let bug = case.bug;
    let known = out.task.errand().and_then(|errand| errand.cause.as_ref());
    let event = match (&case.cause, &case.fix_search, &case.fix_bisection) {
        (None, ..) if known.is_some() => {
            case.reproducer.as_ref()?;
            Event::CauseBisected { bug, bisection: known?.clone() }
        }
        _ if !out.task.given_patches().is_empty() => return None,
        (None, ..) => Event::CauseBisected { bug, bisection: cause::find(Lab::open(out, case)?)? },
        (_, Some(search), None) => {
            Event::FixBisected { bug, bisection: fix::find(Lab::open(out, case)?, search)? }
        }
        _ => return None,
    };
    out.because(case.latest);
    out.on_bug(bug, event);
    Some(())
}
