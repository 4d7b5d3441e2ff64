//! Searches inside a big cause or a big fix for the few hunks that matter to the crash.
//!
//! Every set of hunks is tested on the kernel under test, so that the builds are incremental and the
//! last one can be verified as it is.

use abaci_events::{
    Artifact, BuildSpec, Commit, Event, Narrowing, PatchKind, PinnedRevision, UnusableStep,
    job::{ChoosePart, CrashLeads, KeepSymbols, PartChosen, PartTried, Probe, TrialResult},
};

use crate::{
    Decisions,
    evidence::{detectors, run_counts},
    state::case::Case,
};

/// A commit that bisection found is big if it changes existing files in this many hunks.
pub(super) const BIG_COMMIT: u32 = 12;
/// A commit that says that it fixes the cause is taken whole, unless it has this many hunks.
pub(super) const BIG_TAGGED_COMMIT: u32 = 100;
const MAX_BUILDS: usize = 25;
/// How many frames of each stack point to likely hunks.
const FRAMES: usize = 8;

/// Searches `of`, and records the result. The inner `None` means that the commit is not big.
pub(super) fn narrow<'c>(
    out: &mut Decisions<'_>,
    case: &'c Case,
    kind: PatchKind,
    (of, from): (&Commit, &PinnedRevision),
    min_hunks: u32,
) -> Option<Option<&'c Narrowing>> {
    if let Some(done) = case.narrowing(kind, &of.commit) {
        return Some(Some(done));
    }
    let tree = out.task.tree()?;
    let mut wanted = ChoosePart {
        kind,
        of: of.commit.clone(),
        repo: from.repo.clone(),
        onto: tree.tip.clone(),
        min_hunks,
        title: case.title.clone(),
        leads: leads(out, case)?,
        paths: tree.paths.clone(),
        tried: Vec::new(),
        may_build: true,
    };
    loop {
        match out.ask(wanted.clone())? {
            PartChosen::SmallCommit => return Some(None),
            PartChosen::Try { mail } => wanted.tried.push(test(out, case, mail)?),
            PartChosen::End { hunks, found } => {
                let (of, builds, found) = (of.clone(), wanted.tried.len() as u32, found.clone());
                let narrowing = Narrowing { kind, of, hunks: *hunks, builds, found };
                out.on_bug(case.bug, Event::CommitNarrowed { bug: case.bug, narrowing });
                return None;
            }
        }
        wanted.may_build = wanted.tried.len() < MAX_BUILDS;
    }
}

fn leads(out: &mut Decisions<'_>, case: &Case) -> Option<CrashLeads> {
    let (report, location) = (&case.reproducer.as_ref()?.report, case.location.as_ref()?);
    let (spec, kernel) = (out.task.tree()?.tip_build(), out.tip_kernel()?.clone());
    let sources = out.ask(KeepSymbols { spec, kernel })?.sources.clone();
    let guilty = &location.guilty.guilty_file;
    let inlined =
        location.stack.iter().filter(|it| it.file == *guilty).filter_map(|it| it.function.as_ref());
    let stacks = [&report.frames, &report.freed, &report.allocated];
    let functions = inlined.chain(stacks.into_iter().flat_map(|it| it.iter().take(FRAMES)));
    let files = guilty.iter().chain(location.stack.iter().filter_map(|it| it.file.as_ref()));
    Some(CrashLeads { functions: distinct(functions), files: distinct(files), sources })
}

fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    names.filter(|name| seen.insert(*name)).cloned().collect()
}

fn test(out: &mut Decisions<'_>, case: &Case, mail: &Artifact) -> Option<PartTried> {
    let spec = BuildSpec { patch: Some(mail.clone()), ..out.task.tree()?.tip_build() };
    let (is_clean, failed_build) = match out.build(spec)? {
        Err(it) => (false, it.log.clone().filter(|_| it.step == UnusableStep::Compile)),
        Ok(kernel) if detectors::lost(case, out.tip_kernel()?, kernel).is_some() => (false, None),
        Ok(kernel) => {
            let trial = run_counts::trial(case.bug, kernel, case.reproducer.as_ref()?);
            (matches!(out.ask(Probe(trial))?.0, TrialResult::Clean { .. }), None)
        }
    };
    Some(PartTried { mail: mail.clone(), is_clean, failed_build })
}
