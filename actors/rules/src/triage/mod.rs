//! The triage actor files each crash under a bug, locates it in the source, and gets a reproducer.
//!
//! - `filing.rs` decides which bug a crash belongs to, using
//!   [`identity::compare`](crate::identity::compare).
//! - `regrouping.rs` merges and splits bugs by experiment, once there is a fix.
//! - `rechecking.rs` closes bugs that are gone from a followed branch.
//! - `priority.rs` ranks bugs.
//! - `registry.rs` and `round_history.rs` hold what the actor remembers between tasks.

mod filing;
mod locating;
pub mod priority;
mod rechecking;
pub(crate) mod registry;
mod regrouping;
mod reproducing;
mod round_history;

use abaci_events::{Record, Source};
use serde::{Deserialize, Serialize};

use crate::{
    Decisions, Rules,
    state::task::TaskState,
    triage::registry::{Registry, Scope},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Triage {
    registry: Registry,
    round_history: round_history::RoundHistory,
}

impl Rules for Triage {
    const ACTOR: Source = Source::Triage;

    fn evolve(&mut self, record: &Record) {
        self.registry.evolve(record);
        self.round_history.evolve(record);
    }

    fn decide(&self, out: &mut Decisions<'_>) {
        filing::file_next(self, out);
        for case in out.task.busy_cases() {
            out.because(case.latest);
            locating::locate(out, case);
            out.because(case.latest);
            locating::trace_cause(out, case);
            out.because(case.latest);
            reproducing::reproduce(&self.registry, out, case);
            out.because(case.latest);
            regrouping::check_grouping(&self.registry, out, case);
        }
        rechecking::recheck(self, out);
    }

    fn wind_down(&self, out: &mut Decisions<'_>) {
        filing::file_next(self, out);
    }
}

fn scope(task: &TaskState) -> Scope {
    let planned = || task.tree().map(|tree| tree.tip.repo.clone());
    (task.owner.clone(), task.request.options.resolved_repo.clone().or_else(planned))
}
