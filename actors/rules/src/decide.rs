//! The shape that every actor's rules have, and the means by which they ask for work.

use abaci_events::{
    BugId, BuildSpec, Event, EventId, Failure, Kernel, Record, Source, Stage, Subject, Unusable,
    UnusableStep,
    job::{Build, Built, Job, Work},
};

use crate::state::{
    case::Case,
    jobs::{self, JobState, Progress},
    task::TaskState,
};

/// One actor's state beyond the [`Board`](crate::state::board::Board), and its decisions.
pub trait Rules: Default {
    const ACTOR: Source;

    fn evolve(&mut self, _record: &Record) {}

    /// Says in `out` what is due for its task.
    fn decide(&self, out: &mut Decisions<'_>);

    /// The same for a task that has ended, and still has crashes to file or cards to send.
    fn wind_down(&self, _out: &mut Decisions<'_>) {}

    /// A time in milliseconds since 1970, and the event that a worker appends once that time has come.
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
    /// The task that its event goes under, if `own` has decided it. A request is a new task's.
    pub fn task(&self, own: abaci_events::TaskId) -> abaci_events::TaskId {
        self.subject.as_task().unwrap_or(own)
    }
}

/// The events that are due from one actor for one task. There is at most one for each subject: the
/// next must name this one's digest, so it is decided once this one has been folded.
pub fn decide<R: Rules>(rules: &R, task: &TaskState) -> Vec<Decision> {
    let cause = task.planned.unwrap_or(task.requested);
    let mut out = Decisions { task, cause, list: Vec::new() };
    if task.ending.is_none() {
        rules.decide(&mut out);
    } else {
        for (id, job) in task.open_jobs().filter(|(_, job)| !task.wants(job)) {
            let stage = job.work.stage();
            // The job's own actor may not be running anywhere.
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

pub struct Decisions<'a> {
    pub task: &'a TaskState,
    cause: EventId,
    list: Vec<Decision>,
}

impl<'a> Decisions<'a> {
    /// Names the event that the next decisions follow from.
    pub(crate) fn because(&mut self, cause: EventId) {
        self.cause = cause;
    }

    /// For an outcome that they also need. An old one, such as the first build's, must not hide
    /// what has happened since. Ids sort by time.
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

    /// The job's outcome, if it has one. Otherwise the job is requested, unless it already is.
    pub fn ask<J: Job>(&mut self, job: J) -> Option<&'a J::Output> {
        self.ask_with_state(job).map(|(output, _)| output)
    }

    pub(crate) fn ask_with_state<J: Job>(
        &mut self,
        job: J,
    ) -> Option<(&'a J::Output, &'a JobState)> {
        self.ask_if(true, job)
    }

    /// For a job whose failure does not fail its task.
    pub(crate) fn try_ask<J: Job + Clone>(
        &mut self,
        job: J,
    ) -> Option<Result<&'a J::Output, &'a Failure>> {
        match self.task.jobs.get(&jobs::id_of(self.task.id, &job.clone().into())) {
            Some(JobState { progress: Progress::Failed(failure), latest, .. }) => {
                self.also_because(*latest);
                Some(Err(failure))
            }
            _ => self.ask(job).map(Ok),
        }
    }

    /// Whether no outcome of the job will come without a person's help: it is parked or has failed, or
    /// the task has ended first.
    pub(crate) fn is_out_of_reach(&self, job: impl Job) -> bool {
        let (task, work): (_, Work) = (self.task, job.into());
        let is_cut_off = task.ending.is_some() && !task.outlasts_the_end(&work);
        match task.jobs.get(&jobs::id_of(task.id, &work)) {
            Some(JobState { progress: Progress::Finished(_), .. }) => false,
            Some(job) => is_cut_off || job.parked.is_some() || !job.progress.is_open(),
            None => is_cut_off,
        }
    }

    /// As [`Self::ask`], for a job that the rules can do without if it is out of reach.
    pub(crate) fn ask_if_in_reach<J: Job + Clone>(
        &mut self,
        job: J,
    ) -> Option<Option<&'a J::Output>> {
        if self.is_out_of_reach(job.clone()) { Some(None) } else { self.ask(job).map(Some) }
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
        let id = jobs::id_of(self.task.id, &work);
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

    /// Ends the task because the kernel under test is of no use.
    pub(crate) fn fail<T>(&mut self, stage: Stage, unusable: &Unusable) -> Option<T> {
        let cure = match unusable.step {
            UnusableStep::Patch | UnusableStep::Compile => {
                "mend the error in the tree, or name a revision that builds"
            }
            UnusableStep::Configure => {
                "use a tree that has these options, or a --config whose settings allow them"
            }
            UnusableStep::Boot => {
                "check that this revision boots in QEMU; with --config, try without it"
            }
            UnusableStep::Engine => {
                "use --engine builtin, or give syzkaller the descriptions that `abaci show` names"
            }
            _ => {
                "name a target that has a device node, a debugfs, proc or sysfs file, a socket or a \
                 system call; if it needs other options, turn them on in a --config, and if it \
                 needs a device, add that to guests.qemu_arguments in the settings"
            }
        };
        let (cause, log) = (unusable.reason.clone(), unusable.log.clone());
        let failure = Failure { stage, cause, cure: cure.into(), log };
        self.on_task(Event::TaskFailed { failure });
        None
    }
}
