//! RepairActor: tries each fix that FixMatch offers, then the model's patches, and at last a revert
//! of the cause. A person's own patches take the place of all these.

mod memory;
mod picking;
mod publishing;
mod stages;
mod writing;

use abaci_events::{
    Event, GivenPatch, PatchKind, Record, Source, Workspace,
    job::{Build, Built},
};
use stages::Draft;

use crate::{Decisions, Rules, evidence::odds, state::case::Case};
pub use memory::{Lesson, Repair};
pub use publishing::proposal;

impl Rules for Repair {
    const ACTOR: Source = Source::Repair;

    fn evolve(&mut self, record: &Record) {
        self.remember(record);
    }

    fn decide(&self, out: &mut Decisions<'_>) {
        out.for_open_cases(|out, case| {
            let event = next_step(out, case)?;
            out.on_bug(case.bug, event);
            Some(())
        });
        publishing::publish(self, out);
    }
}

fn next_step(out: &mut Decisions<'_>, case: &Case) -> Option<Event> {
    let (bug, given) = (case.bug, out.task.given_patches());
    if given.is_empty() && case.untried_fix().is_none() && case.exhausted.is_none() {
        return None;
    } else if case.workspace.is_none() {
        return Some(Event::RepairStarted { bug, workspace: workspace(out, case)? });
    } else if !given.is_empty() {
        return test(out, case, given);
    } else if let Some(fix) = case.untried_fix() {
        return picking::backport(out, case, fix);
    }
    let Some(unwritten) = &case.unwritten else {
        return Some(match writing::write(out, case, None)? {
            Ok(patch) => Event::PatchProposed { bug, patch },
            Err(reason) => Event::PatchUnwritten { bug, reason },
        });
    };
    let no_fix = case.exhausted.as_ref()?;
    let no_revert = match case.cause_commit() {
        None => "there is no known cause to revert".into(),
        Some(cause) => match case.rejection(PatchKind::Revert, &cause.commit) {
            None => return picking::revert(out, case, cause),
            Some(tried) => format!("a revert failed: {}", tried.reason),
        },
    };
    Some(Event::RepairAbandoned { bug, reason: format!("{no_fix}, {unwritten}, and {no_revert}") })
}

/// It is fixed once, since the task's corpus may go on growing.
fn workspace(out: &mut Decisions<'_>, case: &Case) -> Option<Workspace> {
    let (task, tally) = (out.task, case.reproducer.as_ref()?.tally);
    let tree = task.tree()?;
    let Built::Kernel { kernel, toolchain, .. } = out.ask(Build { spec: tree.tip_build() })? else {
        return None;
    };
    out.because(case.latest);
    Some(Workspace {
        commit: tree.tip.commit.clone(),
        config: kernel.config.clone(),
        toolchain: toolchain.clone(),
        tally,
        runs: odds::runs_to_verify(tally),
        programs: task.programs().cloned(),
    })
}

/// Every patch is tried, side by side, and the first of the best is proposed.
fn test(out: &mut Decisions<'_>, case: &Case, given: &[GivenPatch]) -> Option<Event> {
    let tried = given.iter().map(|GivenPatch { name, text }| {
        out.because(case.latest);
        let draft = Draft::new(PatchKind::Given, name.clone(), text.clone());
        stages::verify(out, case, draft).map(|verdict| verdict.patch)
    });
    let passed: Vec<_> = Vec::from_iter(tried).into_iter().collect::<Option<_>>()?;
    let bug = case.bug;
    Some(match passed.into_iter().flatten().min_by_key(|patch| !patch.is_verified()) {
        Some(patch) => Event::PatchProposed { bug, patch },
        None => Event::RepairAbandoned { bug, reason: "no given patch passed".into() },
    })
}
