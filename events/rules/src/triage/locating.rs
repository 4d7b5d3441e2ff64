//! Where in the tree a bug lies, and whose code that is.

use abaci_events::{
    Artifact, Event, Location,
    job::{KeepSymbols, Locate, Trace},
};

use crate::{Case, Decisions, TaskState};

/// The log that the case is yet to be located by. A submitted one is from someone else's build, so
/// it gives way to that of the reproducer.
fn unlocated<'a>(task: &'a TaskState, case: &'a Case) -> Option<&'a Artifact> {
    task.tree().filter(|_| !case.is_idle())?;
    let own = case.reproducer.as_ref().filter(|_| !task.fuzzes()).map(|it| &it.log);
    let log = own.or_else(|| Some(&task.crashes_of(case.bug).next()?.crash.log))?;
    case.location.as_ref().is_none_or(|location| location.log != *log).then_some(log)
}

fn untraced(task: &TaskState, case: &Case) -> Option<Trace> {
    let (tree, cause) = (task.tree()?, case.cause_commit().filter(|_| case.provenance.is_none())?);
    Some(Trace {
        commit: cause.commit.clone(),
        tip: tree.tip.clone(),
        upstream: tree.upstream.clone()?,
    })
}

pub(super) fn is_due(task: &TaskState, case: &Case) -> bool {
    unlocated(task, case).is_some() || untraced(task, case).is_some()
}

pub(super) fn locate<'a>(out: &mut Decisions<'a>, case: &'a Case) -> Option<()> {
    let location = location(out, case, unlocated(out.task, case)?)?.clone();
    out.on_bug(case.bug, Event::BugLocated { bug: case.bug, location });
    Some(())
}

/// Where the crash in one of the case's logs lies.
pub(crate) fn location<'a>(
    out: &mut Decisions<'a>,
    case: &Case,
    log: &Artifact,
) -> Option<&'a Location> {
    let (log, tree) = (log.clone(), out.task.tree()?);
    let mut symbols = Vec::new();
    // No kernel is built for its symbols alone.
    if out.task.fuzzes() || case.reproducer.is_some() {
        let kernel = out.tip_kernel()?.clone();
        symbols.clone_from(&out.ask(KeepSymbols { spec: tree.tip_build(), kernel })?.files);
    }
    let (tip, upstream, arch) = (tree.tip.clone(), tree.upstream.clone(), tree.recipe.arch);
    Some(&out.ask(Locate { log, tip, upstream, arch, symbols })?.0)
}

pub(super) fn trace_cause(out: &mut Decisions<'_>, case: &Case) -> Option<()> {
    let provenance = out.ask(untraced(out.task, case)?)?.0;
    out.on_bug(case.bug, Event::CauseTraced { bug: case.bug, provenance });
    Some(())
}
