//! TriageActor: files each crash under a bug, finds it in the source, gets a reproducer for it, and
//! puts its own grouping to the test once there is a fix.

mod experiments;
mod filing;
mod ledger;
mod locating;
pub mod priority;
mod rechecking;
pub(crate) mod registry;
mod reproducing;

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
    ledger: ledger::Ledger,
}

impl Rules for Triage {
    const ACTOR: Source = Source::Triage;

    fn evolve(&mut self, record: &Record) {
        self.registry.evolve(record);
        self.ledger.evolve(record);
    }

    fn decide(&self, out: &mut Decisions<'_>) {
        filing::file_next(self, out);
        for case in out.task.busy_cases() {
            out.because(case.latest);
            locating::locate(out, case);
            out.because(case.latest);
            locating::trace_cause(out, case);
            out.because(case.latest);
            reproducing::reproduce(out, case);
            out.because(case.latest);
            experiments::test(&self.registry, out, case);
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
