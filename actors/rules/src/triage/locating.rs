//! Finds where a bug is in the source, and whether its cause came from upstream.

use abaci_events::Event;

use crate::{
    Decisions,
    shared_steps::location,
    state::{
        case::Case,
        pending::{unlocated, untraced},
    },
};

pub(super) fn locate<'a>(out: &mut Decisions<'a>, case: &'a Case) -> Option<()> {
    let location = location(out, case, unlocated(out.task, case)?)?.clone();
    out.on_bug(case.bug, Event::BugLocated { bug: case.bug, location });
    Some(())
}

pub(super) fn trace_cause(out: &mut Decisions<'_>, case: &Case) -> Option<()> {
    let provenance = out.ask(untraced(out.task, case)?)?.0;
    out.on_bug(case.bug, Event::CauseTraced { bug: case.bug, provenance });
    Some(())
}
