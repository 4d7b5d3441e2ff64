//! Jobs that more than one actor requests. The actors build identical requests here, so they share
//! one job.

use abaci_events::{
    Artifact, Location,
    job::{Describe, Described, KeepSymbols, Locate},
};

use crate::{Decisions, state::case::Case};

/// Finds the source location of the crash in `log`, which is one of the case's console logs.
pub(crate) fn location<'a>(
    out: &mut Decisions<'a>,
    case: &Case,
    log: &Artifact,
) -> Option<&'a Location> {
    let (log, tree) = (log.clone(), out.task.tree()?);
    let mut symbols = Vec::new();
    // Symbols are used only if the kernel is built anyway. No kernel is built just for its symbols.
    if out.task.fuzzes() || case.reproducer.is_some() {
        let kernel = out.tip_kernel()?.clone();
        symbols.clone_from(&out.ask(KeepSymbols { spec: tree.tip_build(), kernel })?.files);
    }
    let (tip, upstream, arch) = (tree.tip.clone(), tree.upstream.clone(), tree.recipe.arch);
    Some(&out.ask(Locate { log, tip, upstream, arch, symbols })?.0)
}

/// The syzlang descriptions of the target, derived from the kernel under test.
pub(crate) fn described<'a>(out: &mut Decisions<'a>) -> Option<&'a Described> {
    let (plan, tree) = (out.task.plan.as_ref()?, out.task.tree()?);
    out.ask(Describe {
        spec: tree.tip_build(),
        paths: tree.paths.clone(),
        syscalls: plan.campaign.iter().flat_map(|it| it.syscalls.clone()).collect(),
        given: out.task.request.options.syzlang.clone(),
        base: out.task.series().map(|it| it.base.commit.clone()),
    })
}
