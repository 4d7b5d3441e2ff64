//! TriageActor: files each crash under a bug, and gets a reproducer for each bug.

use std::collections::BTreeMap;

use abaci_events::{
    BugId, Event, Record, Report, Source, Stage, Trigger, UserId,
    job::{ReadReport, Reproduce, Reproduced},
};

use crate::{Case, CrashState, Decisions, Rules, identity::same_defect};

/// How many of a bug's crashes are tried before it is called unreproduced.
const ATTEMPTS: usize = 4;

/// Crashes are grouped within one owner's work on one repository, and never across owners.
#[derive(Default)]
pub struct Triage {
    bugs: BTreeMap<Scope, Vec<(BugId, Report)>>,
}

/// An owner and a repository.
type Scope = (UserId, Option<String>);

impl Rules for Triage {
    const ACTOR: Source = Source::Triage;

    fn evolve(&mut self, record: &Record) {
        if let Some(Event::BugOpened { bug, repo, report }) = &record.event {
            let scope = (record.envelope.owner.clone(), repo.clone());
            self.bugs.entry(scope).or_default().push((*bug, report.clone()));
        }
    }

    fn decide(&self, out: &mut Decisions<'_>) {
        // Crashes are filed in order, since the bug that one opens may be the next one's too.
        let mut is_next = true;
        for crash in out.task.crashes.iter().filter(|crash| !crash.triaged) {
            out.because(crash.id);
            if let Some(read) = out.ask(ReadReport { log: crash.crash.log.clone() })
                && is_next
            {
                self.file(out, crash, read.report.as_ref());
            }
            is_next = false;
        }
        out.for_open_cases(reproduce);
    }
}

impl Triage {
    fn file(&self, out: &mut Decisions<'_>, crash: &CrashState, report: Option<&Report>) {
        let Some(report) = report else {
            return out.on_task(Event::CrashDismissed { crash: crash.id });
        };
        let scope = (out.task.owner.clone(), out.task.tree().map(|tree| tree.tip.repo.clone()));
        let mut known = self.bugs.get(&scope).into_iter().flatten();
        if let Some((bug, first)) = known.find(|(_, first)| same_defect(first, report)) {
            let title = first.title.clone();
            out.on_bug(*bug, Event::CrashFiled { bug: *bug, crash: crash.id, title });
        } else {
            let (owner, repo) = scope;
            let bug = BugId::derive(&[&owner.0, repo.as_deref().unwrap_or(""), &report.title]);
            out.on_bug(bug, Event::BugOpened { bug, repo, report: report.clone() });
        }
    }
}

fn reproduce(out: &mut Decisions<'_>, case: &Case) -> Option<()> {
    if case.reproducer.is_some() {
        return None;
    }
    let (task, bug) = (out.task, case.bug);
    if task.request.options.no_analysis {
        out.on_bug(bug, Event::BugUnreproduced { bug, reason: "the task only fuzzes".into() });
        return Some(());
    }
    let mut reason = "the crash came with no reproducer and repository".to_owned();
    let mut attempts = 0;
    // A reproducer of syzkaller's may come long after the first crashes, and is always tried.
    let is_due = |(at, it): &(usize, &CrashState)| {
        *at < ATTEMPTS || it.crash.trigger.as_ref().is_some_and(Trigger::is_reproducer)
    };
    let may_come = task.tree().is_some_and(|tree| tree.recipe.syzkaller);
    for (_, crash) in task.crashes_of(bug).enumerate().filter(is_due) {
        attempts += 1;
        let (Some(trigger), Some(_)) = (crash.crash.trigger.clone(), task.tree()) else { continue };
        let kernel = out.tip_kernel()?.clone();
        let report = out.ask(ReadReport { log: crash.crash.log.clone() })?.report.clone()?;
        match out.ask(Reproduce { bug, kernel, trigger, report })? {
            Reproduced::Confirmed { reproducer } => {
                out.on_bug(bug, Event::BugReproduced { bug, reproducer: reproducer.clone() });
                return Some(());
            }
            Reproduced::No { reason: why } => reason.clone_from(why),
            Reproduced::Unusable(unusable) => return out.fail(Stage::Reproduce, unusable),
        }
    }
    if attempts >= ATTEMPTS && !may_come || task.crashes_are_settled() {
        out.on_bug(bug, Event::BugUnreproduced { bug, reason });
    }
    Some(())
}
