//! A case's findings as messages, which cards, pages and commands share.

use abaci_events::{FixVia, OverlayKind, PatchKind, Verdict};
use abaci_messages::{Text, message};

use crate::state::case::Case;

impl Case {
    /// Which upstream commits to merge, and why.
    pub fn advice(&self) -> Option<Text> {
        let fix = self.fix()?;
        if let Some(narrowing) = self.narrowing(PatchKind::Backport, &fix.commit.commit) {
            let is_taken = self.patch.as_ref().is_some_and(|it| it.kind == PatchKind::Backport);
            let advice = match is_taken {
                true => message!(advice_take_part, fix = fix.commit),
                false => message!(advice_merge, fix = fix.commit),
            };
            return Some(Text::clauses([advice, narrowing.text()]));
        }
        let mut advice = match &fix.prerequisites[..] {
            [] => message!(advice_merge, fix = fix.commit),
            prerequisites => message!(advice_merge_after, fix = fix.commit, prerequisites),
        };
        if let Some(review) = self.review(&fix.commit.commit).filter(|it| !it.follow_ups.is_empty())
        {
            advice = message!(advice_then_follow_ups, advice, follow_ups = review.follow_ups);
        }
        let mut tagged = self.tagged.iter().flatten();
        let follows = tagged.find(|it| it.commit == fix.commit).and_then(|it| it.follows.as_ref());
        let overlay = self.fix_bisection.as_ref().and_then(|it| it.overlay.as_ref());
        let why = match (fix.via, follows, overlay.map(|it| it.kind)) {
            (FixVia::FixesTag, None, _) => message!(advice_names_cause),
            (FixVia::FixesTag, Some(first), _) => {
                message!(advice_completes_fix, commit = first.short())
            }
            (_, _, Some(OverlayKind::Merge | OverlayKind::Pick)) => {
                message!(advice_missing_commit)
            }
            _ => message!(advice_found_by_bisection),
        };
        Some(Text::clauses([advice, why]))
    }

    /// Who made the patch, and how far it is to be trusted.
    pub fn patch_summary(&self) -> Option<Text> {
        let patch = self.patch.as_ref()?;
        let is_by_model = self.tried.last().is_some_and(|it| it.is_by_model);
        let what = match patch.kind {
            PatchKind::Revert => return Some(message!(advice_patch_revert)),
            PatchKind::Backport if is_by_model => message!(advice_patch_adapted),
            PatchKind::Backport => message!(advice_patch_backport),
            PatchKind::Written => message!(advice_patch_written),
            PatchKind::Given => message!(advice_patch_given),
        };
        Some(match &patch.unproven {
            None => message!(advice_patch_verified, patch = what),
            Some(doubt) => message!(advice_patch_unverified, patch = what, doubt),
        })
    }

    /// A warning for each commit that stops the crash but only masks the defect.
    pub fn warnings(&self) -> impl Iterator<Item = Text> {
        self.maskings().filter_map(|review| {
            let reason = &review.masking.as_ref()?.reason;
            Some(message!(advice_only_masks, commit = review.commit, reason))
        })
    }

    /// The result of reverting the cause on the kernel under test, or only a part of it if it is big.
    pub fn revert_result(&self) -> Option<Text> {
        let narrowing = self.narrowing(PatchKind::Revert, &self.cause_commit()?.commit);
        if let Some(narrowing) = narrowing.filter(|it| it.found.is_some()) {
            return Some(narrowing.text());
        }
        Some(match self.cause.as_ref()?.revert? {
            Verdict::Clean => message!(advice_revert_stops_crash),
            Verdict::Crashes => {
                message!(advice_revert_still_crashes)
            }
            Verdict::Untestable => message!(advice_revert_untestable),
        })
    }
}
