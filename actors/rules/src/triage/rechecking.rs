//! A round on a new commit runs the reproducers of the branch's open bugs, and closes those that are gone.

use abaci_events::{
    Checkup, CommitId, Event, OpenBug, Tally, Tree,
    job::{FindFix, Recheck, SearchFixes, Trial, TrialResult},
};

use super::{Triage, ledger::Ledger};
use crate::{
    Decisions,
    evidence::{blindness, odds},
    triage::registry::Registry,
};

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
    for open @ &OpenBug { bug, .. } in listed {
        let checkup = check(ledger, out, tree, open)?;
        if is_clean(&checkup)
            && !registry.is_fixed(bug)
            && !ledger.is_open_elsewhere(&task.owner, tree, bug)
        {
            // A crash that fuzzing meets on this very commit outweighs any number of clean runs.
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
        out.on_bug(bug, Event::BugRechecked { bug, checkup });
    }
    Some(())
}

pub(super) fn is_clean(checkup: &Checkup) -> bool {
    checkup.doubt.is_none() && checkup.tally.crashes == 0
}

fn check(ledger: &Ledger, out: &mut Decisions<'_>, tree: &Tree, open: &OpenBug) -> Option<Checkup> {
    let (kernel, commit) = (out.tip_kernel()?, tree.tip.commit.clone());
    let OpenBug { bug, source, language, tally, slowest_ms, blind_spots } = open.clone();
    let report = &ledger.reproduced(&out.task.owner, tree).find(|it| it.open.bug == bug)?.report;
    let (kernel, runs) = (kernel.clone(), odds::runs_to_verify(tally));
    let ran = |runs: &u32, crashes| Tally { runs: *runs, crashes };
    let (tally, doubt) =
        match blindness::lost_since(&blind_spots, report, ledger.guilty_file(bug), &kernel) {
            Some(loss) => (Tally::default(), Some(loss)),
            None => match out
                .try_ask(Recheck(Trial {
                    bug,
                    kernel,
                    source,
                    runs,
                    slowest_ms,
                    language,
                    batch: 0,
                }))?
                .map(|it| &it.0)
            {
                Ok(TrialResult::Clean { runs }) => (ran(runs, 0), None),
                Ok(TrialResult::Crashed { runs, .. }) => (ran(runs, 1), None),
                Ok(TrialResult::Hung { runs, .. }) => (ran(runs, 0), Some("the guest hung".into())),
                Ok(TrialResult::Unusable(unusable)) => {
                    (Tally::default(), Some(unusable.reason.clone()))
                }
                Err(failure) => (Tally::default(), Some(failure.to_string())),
            },
        };
    Some(Checkup { commit, tally, doubt })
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
