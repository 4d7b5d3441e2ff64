//! The trait that every actor's rules implement, and how rules request jobs and publish events.

use abaci_events::{
    BugId, BuildSpec, Event, EventId, Failure, Kernel, Record, Source, Stage, Subject, Unusable,
    UnusableStep,
    job::{Build, Built, Job, Work},
};
use abaci_messages::message;

use crate::state::{
    case::Case,
    jobs::{JobState, Progress},
    task::TaskState,
    verdict,
};

/// One actor's decisions, and the state that it keeps in addition to the
/// [`SharedState`](crate::SharedState).
pub trait Rules: Default {
    const ACTOR: Source;

    fn evolve(&mut self, _record: &Record) {}

    /// Adds to `out` the events that are due for the open task `out.task`.
    fn decide(&self, out: &mut Decisions<'_>);

    /// Called instead of `decide` for a task that has ended but still has crashes to file or cards
    /// to send.
    fn wind_down(&self, _out: &mut Decisions<'_>) {}

    /// The task's next timer: a time in milliseconds since 1970, and the event that a worker
    /// appends at that time.
    fn timer(_task: &TaskState) -> Option<(i64, Decision)> {
        None
    }
}

/// An event that the rules want appended.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub subject: Subject,
    pub cause: EventId,
    pub event: Event,
}

impl Decision {
    /// The task that the event belongs to, given that it was decided for task `own`. The two differ
    /// only when the event requests a new task.
    pub fn task(&self, own: abaci_events::TaskId) -> abaci_events::TaskId {
        self.subject.as_task().unwrap_or(own)
    }
}

/// The events that are due from one actor for one task. There is at most one per subject, because
/// the next event on a subject must carry this one's digest. The next event is decided after this
/// one has been folded.
pub fn decide<R: Rules>(rules: &R, task: &TaskState) -> Vec<Decision> {
    let cause = task.planned.unwrap_or(task.requested);
    let mut out = Decisions { task, cause, list: Vec::new() };
    if task.ending.is_none() {
        rules.decide(&mut out);
    } else {
        for (id, job) in task.open_jobs().filter(|(_, job)| !task.wants(job)) {
            let stage = job.work.stage();
            // The intent actor abandons jobs too, because the job's own actor may not be running
            // anywhere.
            if [stage.actor(), Source::Intent].contains(&R::ACTOR) {
                out.because(job.latest);
                out.publish(Subject::job(stage, task.id, id), Event::JobAbandoned { job: id });
            }
        }
        if task.has_crashes_or_cards_left() {
            rules.wind_down(&mut out);
        }
    }
    out.list
}

/// Collects the decisions that one actor makes for one task.
pub struct Decisions<'a> {
    pub task: &'a TaskState,
    cause: EventId,
    list: Vec<Decision>,
}

impl<'a> Decisions<'a> {
    /// Sets the event that the following decisions record as their cause.
    pub(crate) fn because(&mut self, cause: EventId) {
        self.cause = cause;
    }

    /// Makes a job's outcome the cause of the following decisions, unless the current cause is
    /// newer. An old outcome, such as the first build's, must not hide later events. Event ids sort
    /// by time.
    fn also_because(&mut self, cause: EventId) {
        self.cause = self.cause.max(cause);
    }

    pub(crate) fn publish(&mut self, subject: Subject, event: Event) {
        if self.list.iter().all(|decision| decision.subject != subject) {
            self.list.push(Decision { subject, cause: self.cause, event });
        }
    }

    pub(crate) fn on_task(&mut self, event: Event) {
        self.publish(Subject::task(self.task.id), event);
    }

    pub(crate) fn on_bug(&mut self, bug: BugId, event: Event) {
        self.publish(Subject::bug(bug), event);
    }

    pub(crate) fn has_event_on(&self, bug: BugId) -> bool {
        let subject = Subject::bug(bug);
        self.list.iter().any(|decision| decision.subject == subject)
    }

    /// Runs `step` for each case that is not closed.
    pub(crate) fn for_open_cases(&mut self, step: impl Fn(&mut Self, &'a Case) -> Option<()>) {
        for case in self.task.busy_cases().filter(|case| !case.is_closed()) {
            self.because(case.latest);
            step(self, case);
        }
    }

    /// Returns the job's outcome if the job has finished. Otherwise requests the job, unless it has
    /// been requested already.
    pub fn ask<J: Job>(&mut self, job: J) -> Option<&'a J::Output> {
        self.ask_with_state(job).map(|(output, _)| output)
    }

    pub(crate) fn ask_with_state<J: Job>(
        &mut self,
        job: J,
    ) -> Option<(&'a J::Output, &'a JobState)> {
        self.ask_if(true, job)
    }

    /// Like [`Self::ask`], but also returns the job's failure. Use it for a job whose failure does
    /// not fail the task.
    pub(crate) fn try_ask<J: Job + Clone>(
        &mut self,
        job: J,
    ) -> Option<Result<&'a J::Output, &'a Failure>> {
        match self.task.jobs.get(&self.task.job_id(&job.clone().into())) {
            Some(JobState { progress: Progress::Failed(failure), latest, .. }) => {
                self.also_because(*latest);
                Some(Err(failure))
            }
            _ => self.ask(job).map(Ok),
        }
    }

    /// Whether the job cannot finish without a person's help: it is parked, it has failed, or its
    /// task has ended.
    pub(crate) fn is_stuck(&self, job: impl Job) -> bool {
        let (task, work): (_, Work) = (self.task, job.into());
        let is_cut_off = task.ending.is_some() && !task.runs_after_task_ends(&work);
        match task.jobs.get(&task.job_id(&work)) {
            Some(JobState { progress: Progress::Finished(_), .. }) => false,
            Some(job) => is_cut_off || job.parked.is_some() || !job.progress.is_open(),
            None => is_cut_off,
        }
    }

    /// Like [`Self::ask`], for a job that the rules can do without. Returns `Some(None)` if the job
    /// is stuck.
    pub(crate) fn ask_unless_stuck<J: Job + Clone>(
        &mut self,
        job: J,
    ) -> Option<Option<&'a J::Output>> {
        if self.is_stuck(job.clone()) { Some(None) } else { self.ask(job).map(Some) }
    }

    /// Whether a job of the stage is open, or is about to be requested.
    pub(crate) fn is_waiting_on(&self, stage: Stage) -> bool {
        let mut requests = self.list.iter().map(|decision| &decision.event);
        self.task.open_jobs().any(|(_, job)| job.work.stage() == stage)
            || requests
                .any(|it| matches!(it, Event::JobRequested { work, .. } if work.stage() == stage))
    }

    pub(crate) fn ask_if<J: Job>(
        &mut self,
        may_request: bool,
        job: J,
    ) -> Option<(&'a J::Output, &'a JobState)> {
        let work: Work = job.into();
        let id = self.task.job_id(&work);
        let Some(state) = self.task.jobs.get(&id) else {
            if may_request {
                let subject = Subject::job(work.stage(), self.task.id, id);
                self.publish(subject, Event::JobRequested { job: id, work });
            }
            return None;
        };
        let Progress::Finished(outcome) = &state.progress else { return None };
        self.also_because(state.latest);
        Some((J::output(outcome)?, state))
    }

    pub(crate) fn build(&mut self, spec: BuildSpec) -> Option<Result<&'a Kernel, &'a Unusable>> {
        Some(match self.ask(Build { spec })? {
            Built::Kernel { kernel, .. } => Ok(kernel),
            Built::Unusable(unusable) => Err(unusable),
        })
    }

    /// The kernel under test. If it cannot be built, the task fails.
    pub(crate) fn tip_kernel(&mut self) -> Option<&'a Kernel> {
        match self.build(self.task.tree()?.tip_build())? {
            Ok(kernel) => Some(kernel),
            Err(unusable) => self.fail(Stage::Build, unusable),
        }
    }

    /// Fails the task because the kernel under test cannot be built, booted or fuzzed.
    pub(crate) fn fail<T>(&mut self, stage: Stage, unusable: &Unusable) -> Option<T> {
        let cure = match unusable.step {
            UnusableStep::Patch | UnusableStep::Compile => message!(intent_cure_build),
            UnusableStep::Configure => message!(intent_cure_configure),
            UnusableStep::Boot => message!(intent_cure_boot),
            UnusableStep::Engine => message!(intent_cure_engine),
            UnusableStep::Target => message!(intent_cure_target),
        };
        let (cause, log) = (unusable.reason.clone(), unusable.log.clone());
        self.fail_with(Failure { stage, cause, cure, log });
        None
    }

    /// A task that tests a series gets its verdict first. The intent actor then ends it.
    pub(crate) fn fail_with(&mut self, failure: Failure) {
        if self.task.request.options.series.is_none() {
            self.on_task(Event::TaskFailed { failure });
        } else if self.task.verdict.is_none() {
            self.on_task(Event::SeriesJudged { verdict: verdict::of(self.task, Some(failure)) });
        }
    }
}
