//! TriageActor: files each crash under a bug, finds it in the source, gets a reproducer for it, and
//! puts its own grouping to the test once there is a fix.

mod experiments;
mod filing;
mod ledger;
mod locating;
mod rechecking;
mod reproducing;

use abaci_events::{Record, Source};
use serde::{Deserialize, Serialize};

use crate::{Case, Decisions, Registry, Rules, Scope, TaskState};
pub(crate) use locating::location;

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

/// Whether the case is open, or triage has yet to do something for it.
pub(crate) fn has_work(task: &TaskState, case: &Case) -> bool {
    !case.is_closed() || locating::is_due(task, case) || experiments::are_due(task, case)
}

fn scope(task: &TaskState) -> Scope {
    let planned = || task.tree().map(|tree| tree.tip.repo.clone());
    (task.owner.clone(), task.request.options.resolved_repo.clone().or_else(planned))
}
