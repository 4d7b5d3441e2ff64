//! Patches that git makes of a commit: backports and reverts.

use abaci_events::{
    BuildSpec, Commit, Event, Fix, Patch, PatchKind, Pinned, Rejection, UnusableStep,
    job::{MakePatch, Needs, PatchMade},
};

use super::{
    stages::{self, Draft},
    writing,
};
use crate::{Decisions, state::case::Case};

/// How often a backport that does not compile is made again, with the commits that the errors name.
const MOST_REBUILDS: usize = 3;

enum Picked {
    Passed(Box<Patch>),
    /// Git gives nothing that compiles.
    Unfit(String),
    Rejected {
        reason: String,
        still_crashes: bool,
    },
}

pub(super) fn backport(out: &mut Decisions<'_>, case: &Case, fix: &Fix) -> Option<Event> {
    let (upstream, of) = (out.task.tree()?.upstream.as_ref()?, &fix.commit);
    let known = fix.prerequisites.iter().map(|it| it.commit.clone()).collect();
    let shunned = case.maskings().map(|it| it.commit.commit.clone()).collect();
    let needs = Needs { known, failed_build: None, shunned };
    let picked = match pick(out, case, PatchKind::Backport, of, upstream, needs)? {
        Picked::Unfit(why) => {
            let fix = Pinned { commit: of.commit.clone(), ..upstream.clone() };
            match writing::write(out, case, Some(fix))? {
                Ok(patch) => Picked::Passed(Patch { of: of.clone(), ..patch }.into()),
                Err(unwritten) => Picked::Unfit(format!("{why}, and {unwritten}")),
            }
        }
        picked => picked,
    };
    Some(event(case, PatchKind::Backport, of, picked))
}

pub(super) fn revert(out: &mut Decisions<'_>, case: &Case, cause: &Commit) -> Option<Event> {
    let (kind, tip) = (PatchKind::Revert, &out.task.tree()?.tip);
    Some(event(case, kind, cause, pick(out, case, kind, cause, tip, Needs::default())?))
}

fn event(case: &Case, kind: PatchKind, of: &Commit, picked: Picked) -> Event {
    let (reason, still_crashes) = match picked {
        Picked::Passed(patch) => return Event::PatchProposed { bug: case.bug, patch: *patch },
        Picked::Unfit(reason) => (reason, false),
        Picked::Rejected { reason, still_crashes } => (reason, still_crashes),
    };
    let rejection = Rejection { kind, of: of.clone(), still_crashes, reason };
    Event::PatchRejected { bug: case.bug, rejection }
}

fn pick(
    out: &mut Decisions<'_>,
    case: &Case,
    kind: PatchKind,
    of: &Commit,
    from: &Pinned,
    needs: Needs,
) -> Option<Picked> {
    let tree = out.task.tree()?;
    let (repo, onto, title) = (from.repo.clone(), tree.tip.clone(), case.title.clone());
    let (mut wanted, mut rebuilds) =
        (MakePatch { kind, of: of.commit.clone(), repo, onto, title, needs }, 0);
    let (mail, prerequisites) = loop {
        let (mail, prerequisites) = match out.ask(wanted.clone())? {
            PatchMade::Mail { mail, prerequisites } => (mail.clone(), prerequisites.clone()),
            PatchMade::DoesNotApply { reason } => return Some(Picked::Unfit(reason.clone())),
        };
        match out.build(BuildSpec { patch: Some(mail.clone()), ..tree.tip_build() })? {
            Ok(_) => break (mail, prerequisites),
            Err(it)
                if kind == PatchKind::Backport
                    && it.step == UnusableStep::Compile
                    && rebuilds < MOST_REBUILDS =>
            {
                wanted.needs.known = prerequisites.into_iter().map(|it| it.commit).collect();
                (wanted.needs.failed_build, rebuilds) = (it.log.clone(), rebuilds + 1);
            }
            Err(unusable) => return Some(Picked::Unfit(unusable.reason.clone())),
        }
    };
    let what = if kind == PatchKind::Revert { "revert" } else { "backport" };
    let draft = Draft::new(kind, format!("{what} of {}", of.commit.short()), mail);
    let draft = Draft { of: Some(of.commit.clone()), is_gits: true, ..draft };
    let verdict = stages::verify(out, case, draft)?;
    Some(match verdict.patch {
        Some(patch) => Picked::Passed(Patch { of: of.clone(), prerequisites, ..patch }.into()),
        None => Picked::Rejected {
            reason: verdict.attempt.failures().next()?.summary.clone(),
            still_crashes: verdict.still_crashes,
        },
    })
}
