//! A case's findings in the sentences that cards and commands share.

use abaci_events::{Commit, FixVia, OverlayKind, PatchKind, Verdict};

use crate::state::case::Case;

fn list(commits: &[Commit]) -> String {
    Vec::from_iter(commits.iter().map(Commit::to_string)).join(", ")
}

impl Case {
    /// What to merge, and why.
    pub fn advice(&self) -> Option<String> {
        let fix = self.fix()?;
        let mut advice = format!("merge upstream commit {}", fix.commit);
        if !fix.prerequisites.is_empty() {
            advice += &format!(", after {}", list(&fix.prerequisites));
        }
        if let Some(review) = self.review(&fix.commit.commit).filter(|it| !it.follow_ups.is_empty())
        {
            advice += &format!(", and then upstream's fixes of it: {}", list(&review.follow_ups));
        }
        let mut tagged = self.tagged.iter().flatten();
        let follows = tagged.find(|it| it.commit == fix.commit).and_then(|it| it.follows.as_ref());
        let overlay = self.fix_bisection.as_ref().and_then(|it| it.overlay.as_ref());
        let why = match (fix.via, follows, overlay.map(|it| it.kind)) {
            (FixVia::FixesTag, None, _) => "its message names the cause".into(),
            (FixVia::FixesTag, Some(first), _) => {
                format!("it completes the fix in {}", first.short())
            }
            (_, _, Some(OverlayKind::Merge | OverlayKind::Pick)) => {
                "upstream never had the defect, and bisection shows that this tree needs the commit"
                    .into()
            }
            _ => "found by bisection".into(),
        };
        Some(format!("{advice}; {why}"))
    }

    /// Who made the patch, and how far it is to be trusted.
    pub fn patch_summary(&self) -> Option<String> {
        let patch = self.patch.as_ref()?;
        let is_models = self.tried.last().is_some_and(|it| it.is_models);
        let what = match patch.kind {
            PatchKind::Revert => return Some("a revert, which is a stopgap and not a fix".into()),
            PatchKind::Backport if is_models => "a backport that the model adapted",
            PatchKind::Backport => "a backport",
            PatchKind::Written => "written by the model",
            PatchKind::Given => "a person's own",
        };
        Some(match &patch.unproven {
            None => format!("{what}, verified"),
            Some(doubt) => format!("{what}, not verified: {doubt}"),
        })
    }

    /// One for each commit that is not recommended though it stops the crash.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.maskings().filter_map(|review| {
            Some(format!(
                "{} only masks the crash: {}",
                review.commit,
                review.masking.as_ref()?.reason
            ))
        })
    }

    /// What came of reverting the cause on the kernel under test.
    pub fn revert_shows(&self) -> Option<&'static str> {
        self.cause_commit()?;
        Some(match self.cause.as_ref()?.revert? {
            Verdict::Clean => "reverting it stops the crash",
            Verdict::Crashes => {
                "reverting it does not stop the crash, so a later commit brings that too"
            }
            Verdict::Untestable => "the kernel cannot be tested with it reverted",
        })
    }
}
