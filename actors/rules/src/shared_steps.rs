//! Jobs that more than one actor asks for. They ask in the same words, and so share one job.

use abaci_events::{
    Artifact, Location,
    job::{Describe, Described, KeepSymbols, Locate},
};

use crate::{Decisions, state::case::Case};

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

/// The target's descriptions, from the kernel under test.
pub(crate) fn described<'a>(out: &mut Decisions<'a>) -> Option<&'a Described> {
    let (plan, tree) = (out.task.plan.as_ref()?, out.task.tree()?);
    out.ask(Describe {
        spec: tree.tip_build(),
        paths: tree.paths.clone(),
        syscalls: plan.campaign.iter().flat_map(|it| it.syscalls.clone()).collect(),
        given: out.task.request.options.syzlang.clone(),
    })
}
