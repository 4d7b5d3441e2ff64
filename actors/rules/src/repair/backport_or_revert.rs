//! Makes a patch from an existing commit with git: a backport of a fix, or a revert of the cause.

use abaci_events::{
    BuildSpec, Commit, Event, Fix, FixVia, Narrowing, Patch, PatchKind, PinnedRevision, Rejection,
    UnusableStep,
    job::{MakePatch, PatchMade, Prerequisites},
};
use abaci_messages::{Text, message};

use super::{
    model_patches, narrowing,
    verification::{self, CandidatePatch},
};
use crate::{Decisions, state::case::Case};

/// How often a backport that does not compile is made again, with the prerequisite commits that the
/// compiler errors point to.
const MAX_REBUILDS: usize = 3;

enum GitPatch {
    Passed(Box<Patch>),
    /// The commit does not apply, or the result does not compile.
    Unusable(Text),
    Rejected {
        reason: Text,
        still_crashes: bool,
    },
}

pub(super) fn backport(out: &mut Decisions<'_>, case: &Case, fix: &Fix) -> Option<Event> {
    let (upstream, of) = (out.task.tree()?.upstream.as_ref()?, &fix.commit);
    let min_hunks = match fix.via {
        FixVia::FixesTag => narrowing::BIG_TAGGED_COMMIT,
        FixVia::Bisect => narrowing::BIG_COMMIT,
    };
    if let Some(it) = narrowing::narrow(out, case, PatchKind::Backport, (of, upstream), min_hunks)?
    {
        return Some(event(case, PatchKind::Backport, of, part(out, case, it)?));
    }
    let known = fix.prerequisites.iter().map(|it| it.commit.clone()).collect();
    let excluded = case.maskings().map(|it| it.commit.commit.clone()).collect();
    let prerequisites = Prerequisites { known, failed_build: None, excluded };
    let picked = match pick(out, case, PatchKind::Backport, of, upstream, prerequisites)? {
        GitPatch::Unusable(git_failure) => {
            let fix = PinnedRevision { commit: of.commit.clone(), ..upstream.clone() };
            match model_patches::write(out, case, Some(fix))? {
                Ok(patch) => GitPatch::Passed(Patch { of: of.clone(), ..patch }.into()),
                Err(model_failure) => GitPatch::Unusable(message!(
                    repair_backport_not_adapted,
                    git_failure,
                    model_failure
                )),
            }
        }
        picked => picked,
    };
    Some(event(case, PatchKind::Backport, of, picked))
}

pub(super) fn revert(
    out: &mut Decisions<'_>,
    case: &Case,
    cause: &Commit,
    narrowing: Option<&Narrowing>,
) -> Option<Event> {
    let (kind, tip) = (PatchKind::Revert, &out.task.tree()?.tip);
    let picked = match narrowing.filter(|it| it.found.is_some()) {
        Some(narrowing) => part(out, case, narrowing)?,
        None => pick(out, case, kind, cause, tip, Prerequisites::default())?,
    };
    Some(event(case, kind, cause, picked))
}

/// Verifies the part of a big commit. The patch does not name that commit as its own, because triage
/// would then merge all the bugs that one release fixes.
fn part(out: &mut Decisions<'_>, case: &Case, narrowing: &Narrowing) -> Option<GitPatch> {
    let Some(found) = &narrowing.found else { return Some(GitPatch::Unusable(narrowing.text())) };
    let commit = narrowing.of.commit.short();
    let name = match narrowing.kind {
        PatchKind::Revert => message!(repair_name_revert_part, commit),
        _ => message!(repair_name_backport_part, commit),
    };
    verify(out, case, &narrowing.of, CandidatePatch::new(narrowing.kind, name, found.mail.clone()))
}

fn verify(
    out: &mut Decisions<'_>,
    case: &Case,
    of: &Commit,
    candidate: CandidatePatch,
) -> Option<GitPatch> {
    let candidate =
        CandidatePatch { of: Some(of.commit.clone()), is_made_by_git: true, ..candidate };
    let verdict = verification::verify(out, case, candidate, &[])?;
    Some(match verdict.patch {
        Some(patch) => GitPatch::Passed(patch.into()),
        None => GitPatch::Rejected {
            reason: verdict.attempt.failures().next()?.summary.clone(),
            still_crashes: verdict.still_crashes,
        },
    })
}

fn event(case: &Case, kind: PatchKind, of: &Commit, picked: GitPatch) -> Event {
    let (reason, still_crashes) = match picked {
        GitPatch::Passed(patch) => return Event::PatchProposed { bug: case.bug, patch: *patch },
        GitPatch::Unusable(reason) => (reason, false),
        GitPatch::Rejected { reason, still_crashes } => (reason, still_crashes),
    };
    let rejection = Rejection { kind, of: of.clone(), still_crashes, reason };
    Event::PatchRejected { bug: case.bug, rejection }
}

fn pick(
    out: &mut Decisions<'_>,
    case: &Case,
    kind: PatchKind,
    of: &Commit,
    from: &PinnedRevision,
    prerequisites: Prerequisites,
) -> Option<GitPatch> {
    let tree = out.task.tree()?;
    let (repo, onto, title) = (from.repo.clone(), tree.tip.clone(), case.title.clone());
    let (mut wanted, mut rebuilds) =
        (MakePatch { kind, of: of.commit.clone(), repo, onto, title, prerequisites }, 0);
    let (mail, prerequisites) = loop {
        let (mail, prerequisites) = match out.ask(wanted.clone())? {
            PatchMade::Mail { mail, prerequisites } => (mail.clone(), prerequisites.clone()),
            PatchMade::DoesNotApply { reason } => return Some(GitPatch::Unusable(reason.clone())),
        };
        match out.build(BuildSpec { patch: Some(mail.clone()), ..tree.tip_build() })? {
            Ok(_) => break (mail, prerequisites),
            Err(it)
                if kind == PatchKind::Backport
                    && it.step == UnusableStep::Compile
                    && rebuilds < MAX_REBUILDS =>
            {
                wanted.prerequisites.known =
                    prerequisites.into_iter().map(|it| it.commit).collect();
                (wanted.prerequisites.failed_build, rebuilds) = (it.log.clone(), rebuilds + 1);
            }
            Err(unusable) => return Some(GitPatch::Unusable(unusable.reason.clone())),
        }
    };
    let name = match kind {
        PatchKind::Revert => message!(repair_name_revert, commit = of.commit.short()),
        _ => message!(repair_name_backport, commit = of.commit.short()),
    };
    Some(match verify(out, case, of, CandidatePatch::new(kind, name, mail))? {
        GitPatch::Passed(patch) => {
            GitPatch::Passed(Patch { of: of.clone(), prerequisites, ..*patch }.into())
        }
        failed => failed,
    })
}
