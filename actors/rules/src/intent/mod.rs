//! The intent actor turns a request into a plan, and ends the task when nothing is left to do.
//!
//! `sentence/` parses the user's sentence, and `request.rs` combines it with flags and defaults.
//! `scheduling.rs` starts the rounds of a task that follows a branch.

pub(crate) mod request;
pub(crate) mod scheduling;
pub mod sentence;

use abaci_events::{
    Crash, Event, Failure, Goal, SeriesVerdict, Source, Stage, Subject, Trigger,
    job::{MakePlan, PostVerdict, Provoke, TrialResult},
};
use abaci_messages::message;
use serde::{Deserialize, Serialize};

use crate::{
    Decisions, Rules,
    decide::Decision,
    state::{jobs::Progress, pending, task::TaskState, verdict},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Intent;

impl Rules for Intent {
    const ACTOR: Source = Source::Intent;

    fn decide(&self, out: &mut Decisions<'_>) {
        next_step(out);
    }

    fn timer(task: &TaskState) -> Option<(i64, Decision)> {
        let (at_ms, number, cause) = task.next_round_timer()?;
        let (subject, event) = (Subject::task(task.id), Event::RoundDue { number });
        Some((at_ms, Decision { subject, cause, event }))
    }
}

fn next_step(out: &mut Decisions<'_>) -> Option<()> {
    let task = out.task;
    if let Some(verdict) = &task.verdict {
        return end_with(out, verdict);
    } else if let Some(job) = task.failed_job.map(|id| &task.jobs[&id])
        && let Progress::Failed(failure) = &job.progress
    {
        out.because(job.latest);
        fail(out, failure.clone());
        return None;
    }
    if let Some(end) = task.parent_ended {
        out.because(end);
        out.on_task(Event::TaskCancelled {});
    } else if let Some(following) = task.request.options.following.filter(|_| task.plan.is_some()) {
        scheduling::decide(out, following)?;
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
        match &planned.question {
            None => out.on_task(Event::TaskPlanned { plan: planned.plan.clone() }),
            Some(question) => {
                let (cause, cure) = (question.text.clone(), question.cure());
                fail(out, Failure { stage: Stage::Plan, cause, cure, log: None });
            }
        }
    } else if let Some(crash) = unobserved_crash(task) {
        out.on_task(Event::CrashObserved { crash });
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
        && pending::is_announced(task)
    {
        out.because(task.jobs[&task.last_job?].latest);
        out.on_task(match task.series() {
            Some(_) => Event::SeriesJudged { verdict: verdict::of(task, None) },
            None => Event::TaskFinished {},
        });
    }
    Some(())
}

/// Ends a task that has its verdict, after putting that on the pull request if there is one.
fn end_with(out: &mut Decisions<'_>, verdict: &SeriesVerdict) -> Option<()> {
    let task = out.task;
    out.because(task.judged?);
    let repo = task.tree().map(|it| &it.tip.repo).or(task.request.options.resolved_repo.as_ref());
    if let (Some(repo), Some(pull_request)) =
        (repo.cloned(), task.request.options.series.as_ref()?.pull_request)
    {
        let tip = task.series().and_then(|it| it.patches.last().cloned());
        out.ask_unless_stuck(PostVerdict { repo, pull_request, verdict: verdict.clone(), tip })?;
    }
    out.on_task(match verdict.failure.clone() {
        Some(failure) => Event::TaskFailed { failure },
        None => Event::TaskFinished {},
    });
    Some(())
}

/// The crash that came with the request, if no event has recorded it yet.
fn unobserved_crash(task: &TaskState) -> Option<Crash> {
    let Goal::Analyse { log, reproducer, language } = &task.request.goal else { return None };
    let trigger = reproducer.clone().map(|text| Trigger::of(*language, text));
    (task.lacks_the_requests_crash() && !task.collects_crashes)
        .then(|| Crash::new(log.clone(), trigger))
}

/// Fails the task, but first records any crash that a server has accepted, so that it is still
/// filed.
///
/// A task that collects crashes fails only after it is closed. Otherwise each further crash would
/// start a new task.
fn fail(out: &mut Decisions<'_>, failure: Failure) {
    let task = out.task;
    match unobserved_crash(task).filter(|_| task.request.options.resolved_repo.is_some()) {
        Some(crash) => out.on_task(Event::CrashObserved { crash }),
        None if task.collects_crashes => {}
        None => out.fail_with(failure),
    }
}

fn provoked(out: &mut Decisions<'_>, work: Provoke) -> Option<Event> {
    let trigger = Some(Trigger::of(work.language, work.source.clone()));
    let (cause, log) = match &out.ask(work)?.0 {
        TrialResult::Crashed { log, .. } => {
            let crash = Crash::new(log.clone(), trigger);
            return Some(Event::CrashObserved { crash });
        }
        TrialResult::Unusable(unusable) => return out.fail(Stage::Reproduce, unusable),
        TrialResult::Clean { runs } => (message!(intent_program_gave_no_crash, runs), None),
        TrialResult::Hung { log, .. } => (message!(intent_guest_hung), Some(log.clone())),
    };
    let cure = message!(intent_cure_no_crash);
    Some(Event::TaskFailed { failure: Failure { stage: Stage::Reproduce, cause, cure, log } })
}
