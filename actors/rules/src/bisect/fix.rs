//! The search for the upstream commit that ends a crash.

use abaci_events::{
    Bisection, CommitId, Finding, FixSearch, Overlay, OverlayKind, Pinned, Verdict,
};

use super::lab::{Answer, Lab, Range, specimen, unknown};
use crate::bisect::search::Direction;

/// The search comes back to a newest commit that passed by luck. It cannot come back to the oldest.
const MISS_AT_THE_NEWEST: f64 = 0.05;
const MISS_AT_THE_OLDEST: f64 = 0.005;
const NEVER_FIXED: f64 = 0.5;
const NEVER_HAD: &str = "upstream never had the defect";

pub(super) fn find(mut lab: Lab<'_, '_>, search: &FixSearch) -> Option<Bisection> {
    let (upstream, since) = (lab.tree.upstream.as_ref()?, &search.since);
    if search.is_own {
        return missing_commit(lab, upstream, search, NEVER_HAD);
    }
    let unmask = || Overlay {
        kind: OverlayKind::Revert,
        repo: upstream.repo.clone(),
        commit: since.clone(),
    };
    let overlay = search.unmasking.then(unmask);
    let at = |commit| specimen(upstream, commit, overlay.as_ref());
    let finding = match (lab.test(at(&upstream.commit), MISS_AT_THE_NEWEST)?, &overlay) {
        (Verdict::Crashes, None) => unknown("upstream still has the defect"),
        (Verdict::Crashes, Some(overlay)) => unknown(format!("upstream still crashes {overlay}")),
        (Verdict::Untestable, Some(overlay)) => {
            unknown(format!("upstream cannot be tested {overlay}"))
        }
        // Without this check, a defect that needs the downstream tree would be "fixed" by the first
        // upstream commit tested.
        (_, None) if lab.test(at(since), MISS_AT_THE_OLDEST)? == Verdict::Clean => {
            return missing_commit(lab, upstream, search, NEVER_HAD);
        }
        _ => between(&mut lab, upstream, [since, &upstream.commit], Some(since), overlay.clone())?,
    };
    let bisection = Bisection { overlay, ..lab.conclude(finding)? };
    // Where `since` cannot be tested, some later commit must show that upstream had the defect.
    if !search.unmasking && bisection.experiments.iter().all(|it| it.verdict != Verdict::Crashes) {
        return missing_commit(lab, upstream, search, "upstream was not seen to have the defect");
    }
    Some(bisection)
}

/// Upstream never had the defect, but may have a commit that the cause needs. Each commit is tried
/// with the whole tree merged into it or, where that conflicts, with the cause alone.
fn missing_commit(
    mut lab: Lab<'_, '_>,
    upstream: &Pinned,
    search: &FixSearch,
    never_had: &str,
) -> Option<Bisection> {
    let (tip, cause) = (&lab.tree.tip, lab.case.cause_commit());
    let Some(base) = search.merge_base.as_ref().filter(|base| **base != upstream.commit) else {
        return lab
            .conclude(unknown(format!("{never_had}, and has no commit that this tree lacks")));
    };
    let overlay =
        |kind, commit: &CommitId| Overlay { kind, repo: tip.repo.clone(), commit: commit.clone() };
    let overlays = [
        Some(overlay(OverlayKind::Merge, &tip.commit)),
        cause.map(|it| overlay(OverlayKind::Pick, &it.commit)),
    ];
    // What a backport needs is older than its original, where less has come to conflict.
    let original = Some(&search.since).filter(|since| *since != base && !search.is_own);
    let mut reason = format!("{never_had}, and cannot be tested together with this tree's commits");
    for overlay in overlays.into_iter().flatten() {
        for newest in original.into_iter().chain([&upstream.commit]) {
            let at = |commit| specimen(upstream, commit, Some(&overlay));
            match lab.test(at(newest), MISS_AT_THE_NEWEST)? {
                Verdict::Untestable => {}
                Verdict::Crashes if *newest == upstream.commit => {
                    let reason = format!("{never_had}, and has no commit that mends it here");
                    return lab.conclude(unknown(reason));
                }
                Verdict::Crashes => {}
                // The merge base with the tree merged is the kernel under test.
                Verdict::Clean
                    if overlay.kind == OverlayKind::Merge
                        || lab.test(at(base), MISS_AT_THE_OLDEST)? == Verdict::Crashes =>
                {
                    let finding =
                        between(&mut lab, upstream, [base, newest], None, Some(overlay.clone()))?;
                    return Some(Bisection { overlay: Some(overlay), ..lab.conclude(finding)? });
                }
                Verdict::Clean => {
                    reason = format!("{never_had}, and the cause alone does not bring it there")
                }
            }
        }
    }
    lab.conclude(unknown(reason))
}

fn between(
    lab: &mut Lab<'_, '_>,
    repo: &Pinned,
    [start, newest]: [&CommitId; 2],
    descending_from: Option<&CommitId>,
    overlay: Option<Overlay>,
) -> Option<Finding> {
    let range = match lab.list(newest, &lab.tree.tip.commit, descending_from)? {
        Ok([]) => return Some(unknown("upstream has no later commit that this tree lacks")),
        Ok(history) => Range { repo, start, history, overlay },
        Err(too_long) => return Some(unknown(too_long)),
    };
    Some(match lab.search(&range, Direction::Fix, NEVER_FIXED)? {
        Answer::Inside(finding) => finding,
        Answer::Outside => match lab.furthest_crash(&range, Direction::Fix) {
            crashing if crashing == *newest => unknown("upstream still has the defect"),
            crashing => unknown(format!(
                "upstream still has the defect at {}, the newest kernel that builds and can be tested",
                crashing.short()
            )),
        },
    })
}
