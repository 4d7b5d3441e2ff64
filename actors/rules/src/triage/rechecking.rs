//! In a round on a new commit, reruns the reproducers of the branch's open bugs, and closes the
//! bugs that are gone.

use abaci_events::{
    CommitId, Event, OpenBug, RecheckResult, Tally, Tree,
    job::{FindFix, Recheck, SearchFixes, Trial, TrialResult},
};
use abaci_messages::message;

use super::{Triage, round_history::RoundHistory};
use crate::{
    Decisions,
    evidence::{detectors, run_counts},
    triage::registry::Registry,
};

/// How many bugs one round rechecks. The bugs that have waited longest go first, so each gets its
/// turn.
const MAX_BUGS: usize = 32;

pub(super) fn recheck(
    Triage { registry, round_history }: &Triage,
    out: &mut Decisions<'_>,
) -> Option<()> {
    let (task, tree) = (out.task, out.task.round().and(out.task.tree())?);
    out.because(task.planned?);
    let Some(listed) = &task.rechecks else {
        let mut due = Vec::from_iter(round_history.reproduced(&task.owner, tree));
        due.retain(|it| it.tried.1 != tree.tip.commit && !registry.is_fixed(it.open.bug));
        due.sort_by_key(|it| it.tried.0);
        out.on_task(Event::RechecksListed {
            bugs: due.iter().take(MAX_BUGS).map(|it| it.open.clone()).collect(),
        });
        return Some(());
    };
    for open @ &OpenBug { bug, .. } in listed {
        let result = check(round_history, out, tree, open)?;
        if is_clean(&result)
            && !registry.is_fixed(bug)
            && !round_history.is_open_elsewhere(&task.owner, tree, bug)
        {
            // Wait for fuzzing to end, since one crash of this bug on this commit outweighs any
            // number of clean runs.
            if !task.crashes_are_settled() {
                continue;
            } else if !registry
                .family(bug)
                .iter()
                .any(|entry| entry.tips.contains(&tree.tip.commit))
            {
                let commit = Some(fix(registry, out, tree, open)?);
                out.on_bug(bug, Event::BugFixed { bug, commit });
            }
        }
        out.on_bug(bug, Event::BugRechecked { bug, result });
    }
    Some(())
}

pub(super) fn is_clean(result: &RecheckResult) -> bool {
    result.doubt.is_none() && result.tally.crashes == 0
}

fn check(
    round_history: &RoundHistory,
    out: &mut Decisions<'_>,
    tree: &Tree,
    open: &OpenBug,
) -> Option<RecheckResult> {
    let (kernel, commit) = (out.tip_kernel()?, tree.tip.commit.clone());
    let OpenBug { bug, source, language, tally, slowest_ms, blind_spots } = open.clone();
    let report =
        &round_history.reproduced(&out.task.owner, tree).find(|it| it.open.bug == bug)?.report;
    let (kernel, runs) = (kernel.clone(), run_counts::runs_to_verify(tally));
    let ran = |runs: &u32, crashes| Tally { runs: *runs, crashes };
    let (tally, doubt) = match detectors::lost_since(
        &blind_spots,
        report,
        round_history.guilty_file(bug),
        &kernel,
    ) {
        Some(loss) => (Tally::default(), Some(loss)),
        None => match out
            .try_ask(Recheck(Trial { bug, kernel, source, runs, slowest_ms, language, batch: 0 }))?
            .map(|it| &it.0)
        {
            Ok(TrialResult::Clean { runs }) => (ran(runs, 0), None),
            Ok(TrialResult::Crashed { runs, .. }) => (ran(runs, 1), None),
            Ok(TrialResult::Hung { runs, .. }) => (ran(runs, 0), Some(message!(triage_guest_hung))),
            Ok(TrialResult::Unusable(unusable)) => {
                (Tally::default(), Some(unusable.reason.clone()))
            }
            Err(failure) => (Tally::default(), Some(failure.text())),
        },
    };
    Some(RecheckResult { commit, tally, doubt })
}

/// The commit to record as the bug's fix: a verified fix that is in the tree, else the commit whose
/// `Fixes:` tag names the cause, else the tip.
fn fix(
    registry: &Registry,
    out: &mut Decisions<'_>,
    tree: &Tree,
    open: &OpenBug,
) -> Option<CommitId> {
    let tip = &tree.tip;
    for fix in registry.fix_status(open.bug).fixes {
        let search =
            FindFix { tip: tip.clone(), repo: fix.repo.clone(), fix: fix.commit.commit.clone() };
        if let Some(commit) = &out.ask(search)?.commit {
            return Some(commit.clone());
        }
    }
    let Some(cause) = registry.cause(open.bug) else { return Some(tip.commit.clone()) };
    let found = out.ask(SearchFixes {
        tip: tip.clone(),
        upstream: tip.clone(),
        cause: Some(cause.commit.clone()),
    })?;
    // If several commits name the cause, it may have introduced several defects, and the tags do
    // not say which commit fixes this one.
    Some(match &found.chain[..] {
        [only] if only.applied => only.commit.commit.clone(),
        _ => tip.commit.clone(),
    })
}
