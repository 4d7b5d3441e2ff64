//! Bisects upstream for the commit that fixes a crash.

use abaci_events::{
    Bisection, CommitId, Finding, FixSearch, Overlay, OverlayKind, PinnedRevision, Verdict,
    job::Direction,
};
use abaci_messages::{Text, message};

use super::bisector::{Bisector, CommitRange, LONGEST_RANGE, RangeResult, kernel_source, unknown};

/// The accepted chance that the newest commit has the defect but passes all its runs. It can be
/// high, because the search retests that commit if it passed by luck.
const MISS_AT_THE_NEWEST: f64 = 0.05;
/// The accepted chance that the oldest commit has the defect but passes all its runs. It is low,
/// because that commit is never retested.
const MISS_AT_THE_OLDEST: f64 = 0.005;
/// The prior probability that no commit in the range fixes the defect, in parts per million.
const NEVER_FIXED: u32 = 500_000;

pub(super) fn find(mut bisector: Bisector<'_, '_>, search: &FixSearch) -> Option<Bisection> {
    let (upstream, since) = (bisector.tree.upstream.as_ref()?, &search.since);
    if search.is_own {
        return missing_commit(bisector, upstream, search, message!(bisect_upstream_never_had));
    }
    let unmask = || Overlay {
        kind: OverlayKind::Revert,
        repo: upstream.repo.clone(),
        commit: since.clone(),
    };
    let overlay = search.unmasking.then(unmask);
    let at = |commit| kernel_source(upstream, commit, overlay.as_ref());
    let finding = match (bisector.test(at(&upstream.commit), MISS_AT_THE_NEWEST)?, &overlay) {
        (Verdict::Crashes, None) => unknown(message!(bisect_upstream_unfixed)),
        (Verdict::Crashes, Some(overlay)) => {
            unknown(message!(bisect_upstream_crashes_with, overlay))
        }
        (Verdict::Untestable, Some(overlay)) => {
            unknown(message!(bisect_upstream_untestable_with, overlay))
        }
        // Check that upstream had the defect at all. Otherwise a defect that needs the downstream
        // tree would seem fixed by the first upstream commit tested.
        (_, None) if bisector.test(at(since), MISS_AT_THE_OLDEST)? == Verdict::Clean => {
            return missing_commit(bisector, upstream, search, message!(bisect_upstream_never_had));
        }
        _ => between(
            &mut bisector,
            upstream,
            [since, &upstream.commit],
            Some(since),
            overlay.clone(),
        )?,
    };
    let bisection = Bisection { overlay, ..bisector.conclude(finding)? };
    // If `since` is untestable, a later commit must crash to show that upstream had the defect.
    if !search.unmasking && bisection.experiments.iter().all(|it| it.verdict != Verdict::Crashes) {
        return missing_commit(bisector, upstream, search, message!(bisect_upstream_not_seen));
    }
    Some(bisection)
}

/// Searches for an upstream commit that the cause depends on and that this tree lacks. It is used
/// when upstream never had the defect.
///
/// Each upstream commit is tested with the whole tree merged into it. If that conflicts, only the
/// cause is cherry-picked onto it.
fn missing_commit(
    mut bisector: Bisector<'_, '_>,
    upstream: &PinnedRevision,
    search: &FixSearch,
    premise: Text,
) -> Option<Bisection> {
    let (tip, cause) = (&bisector.tree.tip, bisector.case.cause_commit());
    let Some(base) = search.merge_base.as_ref().filter(|base| **base != upstream.commit) else {
        return bisector.conclude(unknown(message!(bisect_no_missing_commit, premise)));
    };
    let overlay =
        |kind, commit: &CommitId| Overlay { kind, repo: tip.repo.clone(), commit: commit.clone() };
    let overlays = [
        Some(overlay(OverlayKind::Merge, &tip.commit)),
        cause.map(|it| overlay(OverlayKind::Pick, &it.commit)),
    ];
    // If the cause is a backport, the missing commit is older than its upstream original. Ending
    // the range there gives fewer conflicts than ending it at upstream's tip.
    let original = Some(&search.since).filter(|since| *since != base && !search.is_own);
    let mut reason = message!(bisect_cannot_combine, premise);
    for overlay in overlays.into_iter().flatten() {
        for newest in original.into_iter().chain([&upstream.commit]) {
            let at = |commit| kernel_source(upstream, commit, Some(&overlay));
            match bisector.test(at(newest), MISS_AT_THE_NEWEST)? {
                Verdict::Untestable => {}
                Verdict::Crashes if *newest == upstream.commit => {
                    let reason = message!(bisect_no_commit_helps, premise);
                    return bisector.conclude(unknown(reason));
                }
                Verdict::Crashes => {}
                // After a merge, the old end needs no test: the merge base plus the tree is the
                // kernel under test.
                Verdict::Clean
                    if overlay.kind == OverlayKind::Merge
                        || bisector.test(at(base), MISS_AT_THE_OLDEST)? == Verdict::Crashes =>
                {
                    let finding = between(
                        &mut bisector,
                        upstream,
                        [base, newest],
                        None,
                        Some(overlay.clone()),
                    )?;
                    return Some(Bisection {
                        overlay: Some(overlay),
                        ..bisector.conclude(finding)?
                    });
                }
                Verdict::Clean => reason = message!(bisect_cause_alone_harmless, premise),
            }
        }
    }
    bisector.conclude(unknown(reason))
}

fn between(
    bisector: &mut Bisector<'_, '_>,
    repo: &PinnedRevision,
    [start, newest]: [&CommitId; 2],
    descending_from: Option<&CommitId>,
    overlay: Option<Overlay>,
) -> Option<Finding> {
    let range =
        match bisector.list([&bisector.tree.tip.commit, newest], descending_from, LONGEST_RANGE)? {
            Ok(None) => return Some(unknown(message!(bisect_no_later_commit))),
            Ok(Some(listing)) => CommitRange { repo, start, listing, overlay },
            Err(too_long) => return Some(unknown(too_long)),
        };
    Some(match bisector.search(&range, Direction::Fix, NEVER_FIXED)? {
        RangeResult::Inside(finding) => finding,
        RangeResult::Outside { furthest_crash } => match furthest_crash.unwrap_or(start.clone()) {
            crashing if crashing == *newest => unknown(message!(bisect_upstream_unfixed)),
            crashing => unknown(message!(bisect_upstream_unfixed_at, commit = crashing.short())),
        },
    })
}
