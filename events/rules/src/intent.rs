//! IntentActor: makes the plan, and ends the task when nothing is left to do.

use abaci_events::{
    Crash, Event, Failure, Goal, Source, Stage, Trigger,
    job::{MakePlan, Provoke, TrialResult},
};
use serde::{Deserialize, Serialize};

use crate::{Decisions, Progress, Rules, notify, rounds};

#[derive(Default, Serialize, Deserialize)]
pub struct Intent;

impl Rules for Intent {
    const ACTOR: Source = Source::Intent;

    fn decide(&self, out: &mut Decisions<'_>) {
        next_step(out);
    }
}

fn next_step(out: &mut Decisions<'_>) -> Option<()> {
    let task = out.task;
    if let Some(job) = task.failed_job.map(|id| &task.jobs[&id])
        && let Progress::Failed(failure) = &job.progress
    {
        out.because(job.latest);
        out.on_task(Event::TaskFailed { failure: failure.clone() });
        return None;
    }
    if let Some(end) = task.orphaned {
        out.because(end);
        out.on_task(Event::TaskCancelled {});
    } else if let Some(following) = task.request.options.following.filter(|_| task.plan.is_some()) {
        rounds::decide(out, following)?;
    } else if let Goal::Publish { proposal } = &task.request.goal {
        out.because(task.jobs[&task.last_job?].latest);
        out.on_task(match task.published.get(&proposal.bug)? {
            Ok(_) => Event::TaskFinished {},
            Err(failure) => Event::TaskFailed { failure: failure.clone() },
        });
    } else if task.plan.is_none() {
        let planned = out.ask(MakePlan { request: task.request.clone() })?;
        if task.request.options.confirm && planned.question.is_none() {
            out.because(task.confirmed?);
        }
        out.on_task(match &planned.question {
            None => Event::TaskPlanned { plan: planned.plan.clone() },
            Some(question) => {
                let (cause, cure) = (question.text.clone(), question.cure());
                Event::TaskFailed {
                    failure: Failure { stage: Stage::Plan, cause, cure, log: None },
                }
            }
        });
    } else if let Goal::Analyse { log, reproducer, language } = &task.request.goal
        && task.crashes.is_empty()
        && !task.collects
    {
        let trigger = reproducer.clone().map(|text| Trigger::of(*language, text));
        out.on_task(Event::CrashObserved { crash: Crash::new(log.clone(), trigger) });
    } else if let Goal::Provoke { reproducer, language } = &task.request.goal
        && task.crashes.is_empty()
    {
        let (kernel, source) = (out.tip_kernel()?.clone(), reproducer.clone());
        let event = provoked(out, Provoke { kernel, source, language: *language })?;
        out.on_task(event);
    } else if task.crashes_are_settled()
        && task.busy_cases().next().is_none()
        && task.open_jobs().next().is_none()
        && (task.round().is_none() || task.rechecks.as_ref().is_some_and(Vec::is_empty))
        && notify::is_announced(task)
    {
        out.because(task.jobs[&task.last_job?].latest);
        out.on_task(Event::TaskFinished {});
    }
    Some(())
}

fn provoked(out: &mut Decisions<'_>, work: Provoke) -> Option<Event> {
    let trigger = Some(Trigger::of(work.language, work.source.clone()));
    let (cause, log) = match &out.ask(work)?.0 {
        TrialResult::Crashed { log, .. } => {
            let crash = Crash::new(log.clone(), trigger);
            return Some(Event::CrashObserved { crash });
        }
        TrialResult::Unusable(unusable) => return out.fail(Stage::Reproduce, unusable),
        TrialResult::Clean { runs } => (format!("the program gave no crash in {runs} runs"), None),
        TrialResult::Hung { log, .. } => {
            ("the guest hung with no report".into(), Some(log.clone()))
        }
    };
    let cure = "check that the target is the code that the program uses, and the revision".into();
    Some(Event::TaskFailed { failure: Failure { stage: Stage::Reproduce, cause, cure, log } })
}
