//! The search for the commit that brought a crash.

use abaci_events::{
    BatchEnd, Bisection, Commit, CommitId, Finding, Overlay, OverlayKind, Verdict,
    job::ListLandmarks,
};

use super::{
    batches::DOES_NOT_APPLY,
    lab::{Answer, Lab, Range, specimen, unknown},
};
use crate::{
    bisect::search::Direction,
    state::experiments::{Reading, Tried},
};

/// The search comes back to a landmark that passed by luck, so few runs will do for one.
const MISS_AT_A_LANDMARK: f64 = 0.05;
const MISS_AT_A_REVERT: f64 = 0.002;
/// The chance that a defect is older than the oldest landmark, before any run.
const AS_OLD_AS_HISTORY: f64 = 0.05;
const MOST_UNTESTABLE_LANDMARKS: usize = 8;

/// A finding, with the oldest commit that crashes if the cause is older than that.
type Result = (Finding, Option<CommitId>);

/// Where triage's judgement of the other crashes met leaves the answer in doubt, the runs are read
/// another way, and a revert at the tip decides between the readings.
pub(super) fn find(mut lab: Lab<'_, '_>) -> Option<Bisection> {
    let mut usual = search(&mut lab)?;
    let mut revert = revert(&mut lab, &usual.0)?;
    // A hint spares runs on the answer's parent, which is safe only if a revert bears it out.
    if matches!(usual.0, Finding::Commit { .. }) && revert != Some(Verdict::Clean) {
        lab.trusts_hints = false;
        usual = search(&mut lab)?;
        revert = self::revert(&mut lab, &usual.0)?;
    }
    let has = |is: fn(&BatchEnd) -> bool| lab.case.notebook.ends().any(is);
    let mut best = (usual, revert);
    if revert == Some(Verdict::Crashes) && has(|it| matches!(it, BatchEnd::Resembled { .. })) {
        lab.reading = Reading::Strict;
        let strict = search(&mut lab)?;
        let revert = self::revert(&mut lab, &strict.0)?;
        best = (strict, revert);
    } else if is_hidden_by_crashes(&lab, &best.0.0) {
        lab.reading = Reading::Loose;
        let loose = search(&mut lab)?;
        match self::revert(&mut lab, &loose.0)? {
            Some(Verdict::Clean) => best = (loose, Some(Verdict::Clean)),
            _ => lab.reading = Reading::Usual,
        }
    }
    let ((finding, older_than), revert) = best;
    // No earlier search has written in the notebook, so every page is this one's.
    let pages = &lab.case.notebook.pages;
    let mut bisection = lab.conclude(finding)?;
    let title = &lab.case.reproducer.as_ref()?.report.title;
    bisection.experiments = pages.iter().map(|page| page.experiment(lab.reading, title)).collect();
    Some(Bisection { revert, older_than, ..bisection })
}

fn is_hidden_by_crashes(lab: &Lab<'_, '_>, finding: &Finding) -> bool {
    let Finding::Unknown { suspects, .. } = finding else { return false };
    let mut pages =
        lab.case.notebook.pages.iter().filter(|it| suspects.contains(&it.specimen.commit));
    pages.any(|page| {
        page.tried(Reading::Usual) == Tried::Untestable
            && page.tried(Reading::Loose) != Tried::Untestable
    })
}

/// The inner `None` is for a revert that does not apply, or nothing to revert.
fn revert(lab: &mut Lab<'_, '_>, finding: &Finding) -> Option<Option<Verdict>> {
    let Finding::Commit { commit: Commit { commit, .. }, .. } = finding else { return Some(None) };
    let tip = &lab.tree.tip;
    let overlay =
        Overlay { kind: OverlayKind::Revert, repo: tip.repo.clone(), commit: commit.clone() };
    let reverted = specimen(tip, &tip.commit, Some(&overlay));
    let verdict = lab.test(reverted.clone(), MISS_AT_A_REVERT)?;
    let conflicts = |end: &BatchEnd| matches!(end, BatchEnd::Unusable { reason } if reason.starts_with(DOES_NOT_APPLY));
    Some(Some(verdict).filter(|_| {
        !lab.case.notebook.page(&reverted).is_some_and(|it| it.ends.iter().any(conflicts))
    }))
}

fn search(lab: &mut Lab<'_, '_>) -> Option<Result> {
    let tip = &lab.tree.tip;
    // Kernels from before its fix have a regression's crash too, from the first cause.
    if let Some(fix) = lab.case.fixed_in.as_ref().filter(|fix| **fix != tip.commit)
        && lab.test(specimen(tip, fix, None), MISS_AT_A_LANDMARK)? == Verdict::Clean
        && let Ok(history @ [_, ..]) = lab.list(&tip.commit, fix, Some(fix))?
    {
        return within(lab, &Range { repo: tip, start: fix, history, overlay: None }, 0.5);
    }
    let upstream = lab.tree.upstream.clone();
    let landmarks = &lab.out.ask(ListLandmarks { tip: tip.clone(), upstream })?.commits;
    if landmarks.is_empty() {
        let reason =
            format!("the defect is already in {}, where the history starts", tip.commit.short());
        return Some((unknown(reason), Some(tip.commit.clone())));
    }
    let (mut crashing, mut start) = bracket(lab, landmarks)?;
    // From the tip if that can be listed, so that the landmarks' runs stay open to doubt too.
    let mut newest = &tip.commit;
    loop {
        let too_long = match lab.list(newest, &landmarks[start], None)? {
            Ok([]) => return Some((unknown("the range is empty"), None)),
            Ok(history) => {
                let range = Range { repo: tip, start: &landmarks[start], history, overlay: None };
                let outside = if start + 1 == landmarks.len() { AS_OLD_AS_HISTORY } else { 0.5 };
                return within(lab, &range, outside);
            }
            Err(too_long) => too_long,
        };
        let oldest_crash = crashing.checked_sub(1).map_or(&tip.commit, |at| &landmarks[at]);
        if newest == oldest_crash {
            let is_open = |at: &usize| {
                lab.recall(&specimen(tip, &landmarks[*at], None)) != Some(Tried::Untestable)
            };
            let between = Vec::from_iter((crashing..start).filter(is_open));
            let Some(&middle) = between.get(between.len() / 2) else {
                return Some((
                    unknown(format!("the defect is already in {}, and {too_long}", newest.short())),
                    None,
                ));
            };
            match lab.test(specimen(tip, &landmarks[middle], None), MISS_AT_A_LANDMARK)? {
                Verdict::Crashes => crashing = middle + 1,
                _ => start = middle,
            }
        }
        newest = crashing.checked_sub(1).map_or(&tip.commit, |at| &landmarks[at]);
    }
}

/// How many landmarks are known to be past the cause, and the one to search from.
///
/// Steps double, so that an old defect costs few builds. If the old landmarks cannot be tested, those
/// that were stepped over are next. The very oldest is left to the search, which seldom needs it.
fn bracket(lab: &mut Lab<'_, '_>, landmarks: &[CommitId]) -> Option<(usize, usize)> {
    let (tip, last) = (&lab.tree.tip, landmarks.len() - 1);
    let (first, rest): (Vec<usize>, Vec<usize>) =
        (0..=last).partition(|at| (at + 1).is_power_of_two() || *at == last);
    let (mut crashing, mut untestable) = (0, 0);
    for at in first.into_iter().chain(rest) {
        let landmark = specimen(tip, &landmarks[at], None);
        if at < crashing || untestable >= MOST_UNTESTABLE_LANDMARKS {
            continue;
        } else if at == last && untestable == 0 && lab.recall(&landmark) != Some(Tried::Untestable)
        {
            return Some((crashing, at));
        }
        match lab.test(landmark, MISS_AT_A_LANDMARK)? {
            Verdict::Crashes => crashing = at + 1,
            Verdict::Untestable => untestable += 1,
            Verdict::Clean => return Some((crashing, at)),
        }
    }
    Some((crashing.min(last), crashing.min(last)))
}

fn within(lab: &mut Lab<'_, '_>, range: &Range<'_>, outside: f64) -> Option<Result> {
    Some(match lab.search(range, Direction::Cause, outside)? {
        Answer::Inside(finding) => (finding, None),
        Answer::Outside => {
            let oldest = lab.furthest_crash(range, Direction::Cause);
            let reason = match oldest == *range.start {
                true => {
                    format!("the defect is already in {}, where the history starts", oldest.short())
                }
                false => format!(
                    "the defect is in or older than {}, the oldest kernel that builds and can be tested",
                    oldest.short()
                ),
            };
            (unknown(reason), Some(oldest))
        }
    })
}
