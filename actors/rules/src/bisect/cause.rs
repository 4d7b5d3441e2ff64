//! Bisects for the commit that introduced a crash.
//!
//! The old end of the range is a landmark: the merge base with upstream, a release tag or the first
//! commit.

use abaci_events::{
    BatchEnd, Bisection, Commit, CommitId, Finding, Overlay, OverlayKind, Verdict,
    job::{Direction, ListLandmarks},
};
use abaci_messages::message;

use super::bisector::{
    Bisector, CommitRange, LONG_RANGE, LONGEST_RANGE, RangeResult, kernel_source, unknown,
};
use crate::state::experiments::{CrashMatching, TestResult};

/// The accepted chance that a landmark has the defect but passes all its runs. It can be high,
/// because the search retests a landmark that passed by luck.
const MISS_AT_A_LANDMARK: f64 = 0.05;
/// The accepted chance that the kernel with the cause reverted has the defect but passes all its
/// runs.
const MISS_AT_A_REVERT: f64 = 0.002;
/// The prior probability that a defect is older than the oldest landmark, in parts per million.
const OLDER_THAN_HISTORY: u32 = 50_000;
/// The same for any other landmark, before it has been run.
const OLDER_THAN_LANDMARK: u32 = 500_000;
const MAX_UNTESTABLE_LANDMARKS: usize = 8;

/// A finding, plus the oldest crashing commit if the cause is older than every testable commit.
type Conclusion = (Finding, Option<CommitId>);

/// Finds the cause, and checks it by reverting it at the tip.
///
/// Some commits give a different crash, which may or may not be the same defect. If that leaves the
/// result in doubt, the search is repeated with stricter or looser crash matching, and the revert
/// decides which result is kept.
pub(super) fn find(mut bisector: Bisector<'_, '_>) -> Option<Bisection> {
    let mut normal = search(&mut bisector)?;
    let mut revert = revert(&mut bisector, &normal.0)?;
    // The first search saves tests, which is safe only if the revert confirms its result.
    if matches!(normal.0, Finding::Commit { .. }) && revert != Some(Verdict::Clean) {
        bisector.expects_revert = false;
        normal = search(&mut bisector)?;
        revert = self::revert(&mut bisector, &normal.0)?;
    }
    let has = |is: fn(&BatchEnd) -> bool| bisector.case.bisection_runs.ends().any(is);
    let mut best = (normal, revert);
    if revert == Some(Verdict::Crashes) && has(|it| matches!(it, BatchEnd::Resembled { .. })) {
        bisector.matching = CrashMatching::Strict;
        let strict = search(&mut bisector)?;
        let revert = self::revert(&mut bisector, &strict.0)?;
        best = (strict, revert);
    } else if is_hidden_by_crashes(&bisector, &best.0.0) {
        bisector.matching = CrashMatching::Loose;
        let loose = search(&mut bisector)?;
        match self::revert(&mut bisector, &loose.0)? {
            Some(Verdict::Clean) => best = (loose, Some(Verdict::Clean)),
            _ => bisector.matching = CrashMatching::Normal,
        }
    }
    let ((finding, older_than), revert) = best;
    // The search for the cause is the case's first search, so every tested kernel belongs to it.
    let kernels = &bisector.case.bisection_runs.kernels;
    let mut bisection = bisector.conclude(finding)?;
    let title = &bisector.case.reproducer.as_ref()?.report.title;
    bisection.experiments =
        kernels.iter().map(|runs| runs.experiment(bisector.matching, title)).collect();
    Some(Bisection { revert, older_than, ..bisection })
}

/// Whether a suspect commit is untestable only because it gives a crash that seems unrelated.
fn is_hidden_by_crashes(bisector: &Bisector<'_, '_>, finding: &Finding) -> bool {
    let Finding::Unknown { suspects, .. } = finding else { return false };
    let mut kernels = bisector
        .case
        .bisection_runs
        .kernels
        .iter()
        .filter(|it| suspects.contains(&it.kernel_source.commit));
    kernels.any(|runs| {
        runs.tried(CrashMatching::Normal) == TestResult::Untestable
            && runs.tried(CrashMatching::Loose) != TestResult::Untestable
    })
}

/// Tests the tip with the found commit reverted. The inner `None` means that no commit was found,
/// or that the revert does not apply.
fn revert(bisector: &mut Bisector<'_, '_>, finding: &Finding) -> Option<Option<Verdict>> {
    let Finding::Commit { commit: Commit { commit, .. }, .. } = finding else { return Some(None) };
    let tip = &bisector.tree.tip;
    let overlay =
        Overlay { kind: OverlayKind::Revert, repo: tip.repo.clone(), commit: commit.clone() };
    let reverted = kernel_source(tip, &tip.commit, Some(&overlay));
    let verdict = bisector.test(reverted.clone(), MISS_AT_A_REVERT)?;
    let conflicts = |end: &BatchEnd| matches!(end, BatchEnd::Unusable { is_conflict: true, .. });
    Some(Some(verdict).filter(|_| {
        !bisector
            .case
            .bisection_runs
            .of_kernel(&reverted)
            .is_some_and(|it| it.ends.iter().any(conflicts))
    }))
}

fn search(bisector: &mut Bisector<'_, '_>) -> Option<Conclusion> {
    let tip = &bisector.tree.tip;
    // For a regression, search only after the earlier fix. Kernels from before that fix crash too,
    // because of the original cause.
    if let Some(fix) = bisector.case.fixed_in.as_ref().filter(|fix| **fix != tip.commit)
        && bisector.test(kernel_source(tip, fix, None), MISS_AT_A_LANDMARK)? == Verdict::Clean
        && let Ok(Some(listing)) = bisector.list([fix, &tip.commit], Some(fix), LONG_RANGE)?
    {
        let range = CommitRange { repo: tip, start: fix, listing, overlay: None };
        return within(bisector, &range, &tip.commit, OLDER_THAN_LANDMARK);
    }
    let upstream = bisector.tree.upstream.clone();
    let landmarks = &bisector.out.ask(ListLandmarks { tip: tip.clone(), upstream })?.commits;
    if landmarks.is_empty() {
        let reason = message!(bisect_in_first_commit, commit = tip.commit.short());
        return Some((unknown(reason), Some(tip.commit.clone())));
    }
    let (mut crashing, mut start) = bracket(bisector, landmarks)?;
    // The range ends at the tip unless that makes it too long to list. The search can then also
    // correct a landmark that crashed by chance.
    let (mut newest, mut limit) = (&tip.commit, LONG_RANGE);
    loop {
        let too_long = match bisector.list([&landmarks[start], newest], None, limit)? {
            Ok(None) => return Some((unknown(message!(bisect_empty_range)), None)),
            Ok(Some(listing)) => {
                let range =
                    CommitRange { repo: tip, start: &landmarks[start], listing, overlay: None };
                let outside = if start + 1 == landmarks.len() {
                    OLDER_THAN_HISTORY
                } else {
                    OLDER_THAN_LANDMARK
                };
                return within(bisector, &range, newest, outside);
            }
            Err(too_long) => too_long,
        };
        let oldest_crash = crashing.checked_sub(1).map_or(&tip.commit, |at| &landmarks[at]);
        if newest == oldest_crash {
            let is_open = |at: &usize| {
                bisector.result_so_far(&kernel_source(tip, &landmarks[*at], None))
                    != Some(TestResult::Untestable)
            };
            let between = Vec::from_iter((crashing..start).filter(is_open));
            let Some(&middle) = between.get(between.len() / 2) else {
                if std::mem::replace(&mut limit, LONGEST_RANGE) < LONGEST_RANGE {
                    continue;
                }
                let reason = message!(
                    bisect_older_range_too_long,
                    commit = newest.short(),
                    reason = too_long
                );
                return Some((unknown(reason), None));
            };
            match bisector.test(kernel_source(tip, &landmarks[middle], None), MISS_AT_A_LANDMARK)? {
                Verdict::Crashes => crashing = middle + 1,
                _ => start = middle,
            }
        }
        newest = crashing.checked_sub(1).map_or(&tip.commit, |at| &landmarks[at]);
    }
}

/// Tests landmarks from new to old. Returns how many are known to contain the cause, and the index
/// of the landmark to start the range at.
///
/// The step size doubles, so an old defect costs few builds. If the old landmarks are untestable,
/// the skipped ones are tried next. The oldest landmark is left to the search, which seldom needs
/// to test it.
fn bracket(bisector: &mut Bisector<'_, '_>, landmarks: &[CommitId]) -> Option<(usize, usize)> {
    let (tip, last) = (&bisector.tree.tip, landmarks.len() - 1);
    let (first, rest): (Vec<usize>, Vec<usize>) =
        (0..=last).partition(|at| (at + 1).is_power_of_two() || *at == last);
    let (mut crashing, mut untestable) = (0, 0);
    for at in first.into_iter().chain(rest) {
        let landmark = kernel_source(tip, &landmarks[at], None);
        if at < crashing || untestable >= MAX_UNTESTABLE_LANDMARKS {
            continue;
        } else if at == last
            && untestable == 0
            && bisector.result_so_far(&landmark) != Some(TestResult::Untestable)
        {
            return Some((crashing, at));
        }
        match bisector.test(landmark, MISS_AT_A_LANDMARK)? {
            Verdict::Crashes => crashing = at + 1,
            Verdict::Untestable => untestable += 1,
            Verdict::Clean => return Some((crashing, at)),
        }
    }
    Some((crashing.min(last), crashing.min(last)))
}

fn within(
    bisector: &mut Bisector<'_, '_>,
    range: &CommitRange<'_>,
    newest: &CommitId,
    outside_ppm: u32,
) -> Option<Conclusion> {
    Some(match bisector.search(range, Direction::Cause, outside_ppm)? {
        RangeResult::Inside(finding) => (finding, None),
        RangeResult::Outside { furthest_crash } => {
            let oldest = furthest_crash.unwrap_or(newest.clone());
            let reason = match oldest == *range.start {
                true => message!(bisect_in_first_commit, commit = oldest.short()),
                false => message!(bisect_older_than_testable, commit = oldest.short()),
            };
            (unknown(reason), Some(oldest))
        }
    })
}
