//! The facts that all actors need, folded from the log: tasks, their jobs, crashes and cases.

use std::collections::BTreeMap;

use abaci_events::{
    Bisection, BugId, CommitId, Crash, Engine, Event, EventId, Failure, Fix, FuzzStats, Head,
    JobId, Patch, PatchKind, Plan, Record, Rejection, Reproducer, Request, Sequence, Subject,
    TaskId, Tree, UserId, Verdict,
    job::{HistoryCommit, Outcome, Work},
};

#[derive(Clone, Debug, Default)]
pub struct Board {
    /// The last sequence that was folded.
    pub position: Sequence,
    tasks: BTreeMap<TaskId, TaskState>,
    heads: BTreeMap<Subject, Head>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskState {
    pub id: TaskId,
    pub owner: UserId,
    pub request: Request,
    pub requested: EventId,
    pub plan: Option<Plan>,
    pub planned: Option<EventId>,
    pub ending: Option<Ending>,
    /// Of all its engines together, and of each.
    pub stats: FuzzStats,
    pub engines: BTreeMap<Engine, FuzzStats>,
    /// What its exchanges with a model have used.
    pub tokens: u64,
    pub fuzzing_finished: bool,
    pub jobs: BTreeMap<JobId, JobState>,
    /// In the order in which they were observed.
    pub crashes: Vec<CrashState>,
    /// In the order in which they were opened.
    pub cases: Vec<Case>,
    pub cards: Vec<abaci_events::Card>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Finished,
    Cancelled,
    Failed(Failure),
}

#[derive(Clone, Debug)]
pub struct JobState {
    pub work: Work,
    pub progress: Progress,
    pub history: Vec<HistoryCommit>,
    /// The job's latest event.
    pub latest: EventId,
    pub position: Sequence,
}

#[derive(Clone, Debug)]
pub enum Progress {
    Queued,
    Running,
    Finished(Outcome),
    Failed(Failure),
    Abandoned,
}

impl Progress {
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }
}

#[derive(Clone, Debug)]
pub struct CrashState {
    pub id: EventId,
    pub crash: Crash,
    /// Whether triage has filed or dismissed it.
    pub triaged: bool,
    pub bug: Option<BugId>,
}

/// One task's analysis of one bug. A bug that two tasks meet has two cases, since their trees,
/// upstreams and configurations may differ.
#[derive(Clone, Debug)]
pub struct Case {
    pub bug: BugId,
    pub title: String,
    /// The case's latest step.
    pub latest: EventId,
    pub reproducer: Option<Reproducer>,
    pub unreproduced: Option<String>,
    pub cause: Option<Bisection>,
    pub fix_search_since: Option<CommitId>,
    pub fix_bisection: Option<Bisection>,
    pub fixes: Vec<Fix>,
    pub exhausted: Option<String>,
    pub rejections: Vec<Rejection>,
    pub patch: Option<Patch>,
    pub abandoned: Option<String>,
}

impl Board {
    pub fn task(&self, task: TaskId) -> Option<&TaskState> {
        self.tasks.get(&task)
    }

    /// Oldest first.
    pub fn tasks(&self) -> impl DoubleEndedIterator<Item = &TaskState> {
        self.tasks.values()
    }

    pub fn head(&self, subject: &Subject) -> Option<&Head> {
        self.heads.get(subject)
    }

    pub fn evolve(&mut self, record: &Record) {
        let envelope = &record.envelope;
        self.position = record.sequence;
        self.heads.insert(envelope.subject.clone(), record.head());
        let Some(event) = &record.event else { return };
        if let Event::TaskRequested { request } = event {
            self.tasks.entry(envelope.task).or_insert_with(|| TaskState {
                id: envelope.task,
                owner: envelope.owner.clone(),
                request: request.clone(),
                requested: envelope.id,
                plan: None,
                planned: None,
                ending: None,
                stats: FuzzStats::default(),
                engines: BTreeMap::new(),
                tokens: 0,
                fuzzing_finished: false,
                jobs: BTreeMap::new(),
                crashes: Vec::new(),
                cases: Vec::new(),
                cards: Vec::new(),
            });
        } else if let Some(task) = self.tasks.get_mut(&envelope.task) {
            task.evolve(envelope.id, event);
            task.evolve_job(record, event);
            task.evolve_case(envelope.id, event);
        }
    }
}

impl TaskState {
    pub fn tree(&self) -> Option<&Tree> {
        self.plan.as_ref()?.tree.as_ref()
    }

    pub fn case(&self, bug: BugId) -> Option<&Case> {
        self.cases.iter().find(|case| case.bug == bug)
    }

    pub fn crashes_of(&self, bug: BugId) -> impl Iterator<Item = &CrashState> {
        self.crashes.iter().filter(move |crash| crash.bug == Some(bug))
    }

    /// Whether every crash that the task will ever have is observed and triaged.
    pub fn crashes_are_settled(&self) -> bool {
        let all_observed = match &self.plan {
            None => false,
            Some(Plan { duration_secs: Some(_), .. }) => self.fuzzing_finished,
            Some(_) => !self.crashes.is_empty(),
        };
        all_observed && self.crashes.iter().all(|crash| crash.triaged)
    }

    fn evolve(&mut self, id: EventId, event: &Event) {
        match event {
            Event::TaskPlanned { plan } => {
                self.plan = Some(plan.clone());
                self.planned = Some(id);
            }
            Event::TaskFinished {} => self.end(Ending::Finished),
            Event::TaskCancelled {} => self.end(Ending::Cancelled),
            Event::TaskFailed { failure } => self.end(Ending::Failed(failure.clone())),
            Event::FuzzProgressed { stats, engine } => {
                self.engines.insert(*engine, *stats);
                self.stats =
                    self.engines.values().copied().fold(FuzzStats::default(), FuzzStats::beside);
            }
            Event::ModelExchanged { exchange, .. } => {
                self.tokens = self.tokens.saturating_add(exchange.tokens)
            }
            Event::FuzzFinished { stats } => {
                self.stats = *stats;
                self.fuzzing_finished = true;
            }
            Event::CrashObserved { crash } => {
                self.crashes.push(CrashState {
                    id,
                    crash: crash.clone(),
                    triaged: false,
                    bug: None,
                });
            }
            Event::CrashDismissed { crash } => self.triage(*crash, None),
            Event::CrashFiled { bug, crash, title } => {
                self.triage(*crash, Some(*bug));
                if self.case(*bug).is_none() {
                    self.cases.push(Case::new(*bug, title.clone(), id));
                }
            }
            Event::CardIssued { card } => self.cards.push(card.clone()),
            _ => {}
        }
    }

    fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
    }

    fn triage(&mut self, crash: EventId, bug: Option<BugId>) {
        if let Some(crash) = self.crashes.iter_mut().rfind(|state| state.id == crash) {
            crash.triaged = true;
            crash.bug = crash.bug.or(bug);
        }
    }

    fn evolve_job(&mut self, record: &Record, event: &Event) {
        let (latest, position) = (record.envelope.id, record.sequence);
        let (job, progress) = match event {
            Event::JobRequested { job, work } => {
                let (work, progress, history) = (work.clone(), Progress::Queued, Vec::new());
                self.jobs.entry(*job).or_insert(JobState {
                    work,
                    progress,
                    history,
                    latest,
                    position,
                });
                return;
            }
            Event::JobStarted { job, .. } | Event::HistoryListed { job, .. } => {
                (job, Progress::Running)
            }
            Event::JobFinished { job, outcome } => (job, Progress::Finished(outcome.clone())),
            Event::JobFailed { job, failure } => (job, Progress::Failed(failure.clone())),
            Event::JobAbandoned { job } => (job, Progress::Abandoned),
            _ => return,
        };
        let Some(job) = self.jobs.get_mut(job).filter(|job| job.progress.is_open()) else { return };
        match event {
            // A second worker lists the history from its start.
            Event::JobStarted { .. } => job.history.clear(),
            Event::HistoryListed { commits, .. } => job.history.extend_from_slice(commits),
            _ => {}
        }
        (job.progress, job.latest, job.position) = (progress, latest, position);
    }

    fn evolve_case(&mut self, id: EventId, event: &Event) {
        let mut update = |bug: &BugId, change: &dyn Fn(&mut Case)| {
            if let Some(case) = self.cases.iter_mut().find(|case| case.bug == *bug) {
                case.latest = id;
                change(case);
            }
        };
        match event {
            Event::BugReproduced { bug, reproducer } => {
                update(bug, &|case| case.reproducer = Some(reproducer.clone()));
            }
            Event::BugUnreproduced { bug, reason } => {
                update(bug, &|case| case.unreproduced = Some(reason.clone()));
            }
            Event::CauseBisected { bug, bisection } => {
                update(bug, &|case| case.cause = Some(bisection.clone()));
            }
            Event::FixBisectionRequested { bug, since } => {
                update(bug, &|case| case.fix_search_since = Some(since.clone()));
            }
            Event::FixBisected { bug, bisection } => {
                update(bug, &|case| case.fix_bisection = Some(bisection.clone()));
            }
            Event::FixFound { bug, fix } => update(bug, &|case| case.fixes.push(fix.clone())),
            Event::FixesExhausted { bug, reason } => {
                update(bug, &|case| case.exhausted = Some(reason.clone()));
            }
            Event::PatchRejected { bug, rejection } => {
                update(bug, &|case| case.rejections.push(rejection.clone()));
            }
            Event::PatchProposed { bug, patch } => {
                update(bug, &|case| case.patch = Some(patch.clone()));
            }
            Event::RepairAbandoned { bug, reason } => {
                update(bug, &|case| case.abandoned = Some(reason.clone()));
            }
            _ => {}
        }
    }
}

impl Case {
    fn new(bug: BugId, title: String, latest: EventId) -> Self {
        Self {
            bug,
            title,
            latest,
            reproducer: None,
            unreproduced: None,
            cause: None,
            fix_search_since: None,
            fix_bisection: None,
            fixes: Vec::new(),
            exhausted: None,
            rejections: Vec::new(),
            patch: None,
            abandoned: None,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.unreproduced.is_some() || self.patch.is_some() || self.abandoned.is_some()
    }

    pub fn cause_commit(&self) -> Option<&abaci_events::Commit> {
        self.cause.as_ref()?.commit()
    }

    pub fn rejection(&self, kind: PatchKind, of: &CommitId) -> Option<&Rejection> {
        self.rejections.iter().find(|tried| tried.kind == kind && tried.of.commit == *of)
    }

    /// The fix that waits for Repair's verdict.
    pub fn untried_fix(&self) -> Option<&Fix> {
        self.fixes
            .iter()
            .find(|fix| self.rejection(PatchKind::Backport, &fix.commit.commit).is_none())
    }

    /// The best fix known: the latest that no experiment has refuted. One that bisection found
    /// stands even if its backport fails, since upstream was seen to stop crashing there.
    pub fn fix(&self) -> Option<Fix> {
        if let Some(commit) = self.fix_bisection.as_ref().and_then(Bisection::commit) {
            let found = self.fixes.iter().find(|fix| fix.commit == *commit);
            return found.cloned();
        }
        // The search for a fix starts at upstream's tip. If that crashes, no commit of it is one.
        let tip = self.fix_bisection.as_ref().and_then(|search| search.experiments.first());
        if tip.is_some_and(|tip| tip.verdict == Verdict::Crashes) {
            return None;
        }
        let refuted = |fix: &&Fix| {
            let rejection = self.rejection(PatchKind::Backport, &fix.commit.commit);
            rejection.is_some_and(|rejection| rejection.still_crashes)
        };
        self.fixes.iter().rfind(|fix| !refuted(fix)).cloned()
    }
}
