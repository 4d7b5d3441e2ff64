//! FixMatchActor: offers upstream's fixes one at a time, tagged ones first, until Repair accepts
//! one or none is left.

use abaci_events::{Event, Finding, Fix, FixVia, Source, job::SearchFixes};

use crate::{Case, Decisions, Rules};

#[derive(Default)]
pub struct FixMatch;

impl Rules for FixMatch {
    const ACTOR: Source = Source::FixMatch;

    fn decide(&self, out: &mut Decisions<'_>) {
        out.for_open_cases(|out, case| {
            if case.cause.is_some() && case.exhausted.is_none() && case.untried_fix().is_none() {
                let event = next_offer(out, case)?;
                out.on_bug(case.bug, event);
            }
            Some(())
        });
    }
}

fn next_offer(out: &mut Decisions<'_>, case: &Case) -> Option<Event> {
    let (tree, bug) = (out.task.tree()?, case.bug);
    let exhausted = |reason: &str| Some(Event::FixesExhausted { bug, reason: reason.into() });
    let is_new = |commit: &_| case.fixes.iter().all(|fix| fix.commit != *commit);

    let Some(upstream) = tree.upstream.clone() else { return exhausted("no upstream was named") };
    let cause = case.cause_commit().map(|cause| cause.commit.clone());
    let found = out.ask(SearchFixes { tip: tree.tip.clone(), upstream, cause: cause.clone() })?;
    if !case.fixes.is_empty() || case.fix_bisection.is_some() {
        out.because(case.latest);
    }

    if let Some(commit) = found.tagged.iter().find(|commit| is_new(commit)) {
        let fix = Fix { commit: commit.clone(), via: FixVia::FixesTag };
        return Some(Event::FixFound { bug, fix });
    }
    match case.fix_bisection.as_ref().map(|bisection| &bisection.finding) {
        Some(Finding::Commit { commit, .. }) if is_new(commit) => {
            Some(Event::FixFound { bug, fix: Fix { commit: commit.clone(), via: FixVia::Bisect } })
        }
        Some(Finding::Commit { .. }) => exhausted("upstream's fix does not work here by itself"),
        Some(Finding::Unknown { reason, .. }) => exhausted(reason),
        None if case.fix_search_since.is_some() => None,
        None => match (&cause, &found.origin, &found.merge_base) {
            (Some(_), Some(since), _) | (None, _, Some(since)) => {
                Some(Event::FixBisectionRequested { bug, since: since.clone() })
            }
            (Some(_), None, _) => exhausted("the cause is not in upstream"),
            (None, _, None) => exhausted("upstream shares no history with this tree"),
        },
    }
}
