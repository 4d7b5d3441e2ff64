//! A round on a new commit runs the reproducers of the branch's open bugs, and closes those that are gone.

use abaci_events::{
    Checkup, CommitId, Event, OpenBug, Tally, Tree,
    job::{FindFix, Recheck, SearchFixes, Trial, TrialResult},
};

use super::Triage;
use crate::{Decisions, Registry, blindness, odds};

/// In one round. Those that have waited longest go first, so each has its turn.
const MOST_BUGS: usize = 32;

pub(super) fn recheck(Triage { registry, ledger }: &Triage, out: &mut Decisions<'_>) -> Option<()> {
    let (task, tree) = (out.task, out.task.round().and(out.task.tree())?);
    out.because(task.planned?);
    let Some(listed) = &task.rechecks else {
        let mut due = Vec::from_iter(ledger.reproduced(&task.owner, tree));
        due.retain(|it| it.tried.1 != tree.tip.commit && !registry.is_fixed(it.open.bug));
        due.sort_by_key(|it| it.tried.0);
        out.on_task(Event::RechecksListed {
            bugs: due.iter().take(MOST_BUGS).map(|it| it.open.clone()).collect(),
        });
        return Some(());
    };
    let open @ &OpenBug { bug, .. } = listed.first()?;
    let (checkup, is_gone) = check(out, tree, open)?;
    // A crash that was met on this very commit outweighs any number of clean runs.
    let is_met = registry.family(bug).iter().any(|entry| entry.tips.contains(&tree.tip.commit));
    if is_gone && !is_met && !registry.is_fixed(bug) {
        let commit = Some(fix(registry, out, tree, open)?);
        out.on_bug(bug, Event::BugFixed { bug, commit });
    }
    out.on_bug(bug, Event::BugRechecked { bug, checkup });
    Some(())
}

/// With whether the bug is gone.
fn check(out: &mut Decisions<'_>, tree: &Tree, open: &OpenBug) -> Option<(Checkup, bool)> {
    let (kernel, commit) = (out.tip_kernel()?, tree.tip.commit.clone());
    let (tally, doubt) = match blindness::lost_since(&open.blind_spots, kernel) {
        Some(loss) => (Tally::default(), Some(loss)),
        None => {
            let OpenBug { bug, source, language, tally, slowest_ms, .. } = open.clone();
            let runs = odds::runs_to_verify(tally);
            match &out
                .ask(Recheck(Trial {
                    bug,
                    kernel: kernel.clone(),
                    source,
                    runs,
                    slowest_ms,
                    language,
                    batch: 0,
                }))?
                .0
            {
                TrialResult::Clean { runs } => (Tally { runs: *runs, crashes: 0 }, None),
                TrialResult::Crashed { runs, .. } => (Tally { runs: *runs, crashes: 1 }, None),
                TrialResult::Hung { runs, .. } => {
                    (Tally { runs: *runs, crashes: 0 }, Some("the guest hung".into()))
                }
                TrialResult::Unusable(unusable) => {
                    (Tally::default(), Some(unusable.reason.clone()))
                }
            }
        }
    };
    let is_gone = doubt.is_none() && tally.crashes == 0;
    Some((Checkup { commit, tally, doubt }, is_gone))
}

/// The fix that was verified here, or a commit whose tag names the cause, or failing both the tip.
fn fix(
    registry: &Registry,
    out: &mut Decisions<'_>,
    tree: &Tree,
    open: &OpenBug,
) -> Option<CommitId> {
    let tip = &tree.tip;
    for fix in registry.standing(open.bug).fixes {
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
    // Where one commit brought several defects, a tag does not say which it mends.
    Some(match &found.chain[..] {
        [only] if only.applied => only.commit.commit.clone(),
        _ => tip.commit.clone(),
    })
}
