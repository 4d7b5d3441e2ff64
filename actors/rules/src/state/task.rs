//! One task's jobs, crashes and cases.
//!
//! It keeps what is unfinished apart, so that deciding costs no more as a task's crashes mount.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use abaci_events::{
    BugId, Card, Digest, Engine, Event, EventClass, EventId, Failure, Filing, FuzzStats,
    GivenPatch, JobId, OpenBug, Plan, Programs, PullRequest, Record, RepairInputs, Request, Round,
    Sequence, SiteId, Split, Stage, TaskId, Tree, UserId, VariantId,
    job::{Deliver, Fuzzed, Outcome, Work},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::state::{
    case::Case,
    crash::CrashState,
    jobs::{self, JobState, Progress},
    pending,
    rounds::Rounds,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskState {
    pub id: TaskId,
    pub owner: UserId,
    pub request: Request,
    pub requested: EventId,
    pub(crate) position: Sequence,
    /// Whether it is over, and its jobs have been dropped.
    is_retired: bool,
    pub plan: Option<Plan>,
    pub planned: Option<EventId>,
    pub confirmed: Option<EventId>,
    /// Whether it still takes submitted crashes.
    pub collects: bool,
    pub ending: Option<Ending>,
    pub(crate) ended: Option<EventId>,
    /// Of a task that follows a branch.
    pub rounds: Rounds,
    /// For a round, the end of the task that it is a round of.
    pub(crate) orphaned: Option<EventId>,
    /// For a round, the open bugs that it has yet to try, once they are listed.
    pub(crate) rechecks: Option<Vec<OpenBug>>,
    /// Of all its engines together, and of each.
    pub stats: FuzzStats,
    pub engines: BTreeMap<Engine, FuzzStats>,
    /// What its exchanges with a model have used.
    pub tokens: u64,
    /// The time that its jobs of the reproduce stage have taken.
    pub reproducing_ms: u64,
    pub fuzzing_finished: bool,
    /// What the built-in engine's last slice left.
    programs: Option<Programs>,
    /// What came of each pull request that it was to open.
    pub published: BTreeMap<BugId, Result<PullRequest, Failure>>,
    /// Those whose workers build for it.
    pub sites: BTreeSet<SiteId>,
    pub jobs: BTreeMap<JobId, JobState>,
    open_jobs: BTreeSet<JobId>,
    /// The first that failed, and the last that ended.
    pub(crate) failed_job: Option<JobId>,
    pub(crate) last_job: Option<JobId>,
    /// In the order in which they were observed.
    pub crashes: Vec<CrashState>,
    untriaged: VecDeque<usize>,
    /// The logs whose reading has failed for good. Their crashes stay unfiled, and nothing waits for them.
    unreadable_logs: BTreeSet<Digest>,
    /// In the order in which they were opened.
    pub cases: Vec<Case>,
    positions: FxHashMap<BugId, usize>,
    /// The cases that some actor still has work on, and those that have a verified fix.
    busy: BTreeSet<usize>,
    fixed: BTreeSet<usize>,
    pub cards: Vec<Card>,
    /// The card of its start, with the job that delivers it.
    pub(crate) announcement: Option<(Card, JobId)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Finished,
    Cancelled,
    Failed(Failure),
}

impl TaskState {
    pub(crate) fn new(record: &Record, request: &Request) -> Self {
        Self {
            id: record.envelope.task,
            owner: record.envelope.owner.clone(),
            request: request.clone(),
            requested: record.envelope.id,
            position: record.sequence,
            is_retired: false,
            plan: None,
            planned: None,
            confirmed: None,
            collects: request.options.collects,
            ending: None,
            ended: None,
            rounds: Rounds::default(),
            orphaned: None,
            rechecks: None,
            stats: FuzzStats::default(),
            engines: BTreeMap::new(),
            tokens: 0,
            reproducing_ms: 0,
            fuzzing_finished: false,
            programs: None,
            published: BTreeMap::new(),
            sites: BTreeSet::new(),
            jobs: BTreeMap::new(),
            open_jobs: BTreeSet::new(),
            failed_job: None,
            last_job: None,
            crashes: Vec::new(),
            untriaged: VecDeque::new(),
            unreadable_logs: BTreeSet::new(),
            cases: Vec::new(),
            positions: FxHashMap::default(),
            busy: BTreeSet::new(),
            fixed: BTreeSet::new(),
            cards: Vec::new(),
            announcement: None,
        }
    }

    pub fn tree(&self) -> Option<&Tree> {
        self.plan.as_ref()?.tree.as_ref()
    }

    /// The plan that waits for a person to confirm it.
    pub fn proposed_plan(&self) -> Option<&Plan> {
        let waits =
            self.request.options.confirm && self.confirmed.is_none() && self.ending.is_none();
        match &self.jobs[&self.last_job.filter(|_| waits)?].progress {
            Progress::Finished(Outcome::MakePlan(it)) if it.question.is_none() => Some(&it.plan),
            _ => None,
        }
    }

    /// [`Rounds::alarm`], unless the task has ended.
    pub fn alarm(&self) -> Option<(i64, u32, EventId)> {
        self.rounds.alarm().filter(|_| self.ending.is_none())
    }

    /// Whether it has ended, and so has each of its jobs and rounds, and it has nothing left to file.
    pub fn is_over(&self) -> bool {
        self.ending.is_some()
            && self.open_jobs.is_empty()
            && self.rounds.open.is_empty()
            && !self.has_crashes_or_cards_left()
    }

    pub(crate) fn has_crashes_or_cards_left(&self) -> bool {
        let has_cards = || {
            self.planned.is_some() && !pending::is_announced(self)
                || self.busy_cases().any(|case| pending::has_unsent_cards(self, case))
        };
        !self.is_retired && (!self.untriaged.is_empty() || has_cards())
    }

    /// Whether one of its open jobs is still to be done. Any other is about to be abandoned.
    pub fn wants(&self, job: &JobState) -> bool {
        self.ending.is_none() || self.outlasts_the_end(&job.work) && job.parked.is_none()
    }

    pub fn outlasts_the_end(&self, work: &Work) -> bool {
        matches!(work, Work::ReadReport(_) | Work::Deliver(_))
    }

    /// Whether it has no plan yet, and one may come without a person's help.
    pub fn awaits_plan(&self) -> bool {
        self.plan.is_none()
            && self.ending.is_none()
            && self.failed_job.is_none()
            && self
                .open_jobs()
                .all(|(_, job)| job.work.stage() != Stage::Plan || job.parked.is_none())
    }

    /// Whether it has jobs, and each of them waits for a person to have it retried.
    pub fn is_parked(&self) -> bool {
        self.ending.is_none()
            && !self.open_jobs.is_empty()
            && self.parked().count() == self.open_jobs.len()
    }

    pub fn round(&self) -> Option<&Round> {
        self.request.options.round.as_deref()
    }

    /// The task that people know it by: itself, or the one that it is a round of.
    pub fn leader(&self) -> TaskId {
        self.round().map_or(self.id, |round| round.of)
    }

    pub fn parked(&self) -> impl Iterator<Item = (JobId, &Failure)> {
        self.open_jobs().filter_map(|(id, job)| Some((id, job.parked.as_ref()?)))
    }

    pub(crate) fn drop_jobs(&mut self) -> BTreeMap<JobId, JobState> {
        self.is_retired = true;
        (self.failed_job, self.last_job, self.announcement, self.cards) = Default::default();
        self.cases.iter_mut().for_each(|case| case.cards = Vec::new());
        self.cases.shrink_to_fit();
        self.crashes.shrink_to_fit();
        if let Some(round) = &mut self.request.options.round {
            round.plan = Plan::default();
        }
        std::mem::take(&mut self.jobs)
    }

    pub(crate) fn drop_findings(&mut self) {
        (self.crashes, self.untriaged, self.cases, self.positions, self.busy, self.fixed) =
            Default::default();
        (self.plan, self.programs, self.engines, self.sites, self.rechecks) = Default::default();
    }

    pub fn errand(&self) -> Option<&RepairInputs> {
        self.request.options.errand.as_deref()
    }

    pub fn given_patches(&self) -> &[GivenPatch] {
        self.errand().map_or(&[], |errand| &errand.patches)
    }

    /// Its own corpus, or the one that it was handed.
    pub fn programs(&self) -> Option<&Programs> {
        self.programs.as_ref().or_else(|| self.errand()?.programs.as_ref())
    }

    /// Whether it finds its own crashes.
    pub fn fuzzes(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.duration_secs.is_some())
    }

    pub fn case(&self, bug: BugId) -> Option<&Case> {
        Some(&self.cases[*self.positions.get(&bug)?])
    }

    /// The place of a bug's case among `cases`.
    pub fn rank(&self, bug: BugId) -> Option<usize> {
        self.positions.get(&bug).copied()
    }

    pub fn crashes_of(&self, bug: BugId) -> impl Iterator<Item = &CrashState> {
        self.case(bug).into_iter().flat_map(|case| &case.crashes).map(|at| &self.crashes[*at])
    }

    pub fn open_jobs(&self) -> impl Iterator<Item = (JobId, &JobState)> {
        self.open_jobs.iter().map(|id| (*id, &self.jobs[id]))
    }

    pub(crate) fn untriaged(&self) -> impl Iterator<Item = &CrashState> {
        self.untriaged.iter().map(|at| &self.crashes[*at])
    }

    pub(crate) fn busy_cases(&self) -> impl Iterator<Item = &Case> {
        self.busy.iter().map(|at| &self.cases[*at])
    }

    pub(crate) fn fixed_cases(&self) -> impl Iterator<Item = &Case> {
        self.fixed.iter().map(|at| &self.cases[*at])
    }

    /// Whether every crash that the task will ever have is observed and triaged.
    pub fn crashes_are_settled(&self) -> bool {
        let all_observed =
            if self.fuzzes() { self.fuzzing_finished } else { !self.lacks_the_requests_crash() };
        all_observed && !self.collects && self.untriaged.is_empty()
    }

    /// A task that collects crashes is given each as an event. If its server was killed before the
    /// first one, that was never acknowledged, and its sender will send it again.
    pub(crate) fn lacks_the_requests_crash(&self) -> bool {
        self.crashes.is_empty() && !self.request.options.collects
    }

    pub(crate) fn evolve(&mut self, record: &Record, event: &Event) {
        let id = record.envelope.id;
        match event {
            Event::TaskPlanned { plan } => {
                (self.plan, self.planned) = (Some(plan.clone()), Some(id));
                // A crash that was filed before the plan can now be found in the source.
                (0..self.cases.len()).for_each(|at| self.review(at));
                self.rounds.evolve(record, event);
            }
            Event::RoundScheduled { .. } | Event::RoundDue { .. } => {
                self.rounds.evolve(record, event)
            }
            Event::RechecksListed { bugs } => self.rechecks = Some(bugs.clone()),
            Event::BugRechecked { bug, .. } => {
                self.rechecks.iter_mut().for_each(|open| open.retain(|it| it.bug != *bug))
            }
            Event::TaskConfirmed {} => self.confirmed = Some(id),
            Event::TaskClosed {} => self.collects = false,
            Event::TaskFinished {} => self.end(id, Ending::Finished),
            Event::TaskCancelled {} => self.end(id, Ending::Cancelled),
            Event::TaskFailed { failure } => self.end(id, Ending::Failed(failure.clone())),
            Event::FuzzProgressed { stats, engine } => {
                self.engines.insert(*engine, *stats);
                self.stats =
                    self.engines.values().copied().fold(FuzzStats::default(), FuzzStats::beside);
            }
            Event::ModelExchanged { exchange, .. } => {
                self.tokens = self.tokens.saturating_add(exchange.tokens)
            }
            Event::FuzzFinished { stats } => (self.stats, self.fuzzing_finished) = (*stats, true),
            Event::CrashObserved { crash } => {
                if !self.unreadable_logs.contains(&crash.log.sha256) {
                    self.untriaged.push_back(self.crashes.len());
                }
                self.crashes.push(CrashState {
                    id,
                    crash: crash.clone(),
                    triaged: false,
                    bug: None,
                    guise: None,
                });
            }
            Event::CrashDismissed { crash } => drop(self.triage(*crash)),
            Event::CrashFiled { bug, crash, title, filing } => {
                self.file(id, *bug, *crash, title, filing.as_ref())
            }
            Event::WorkerJoined { site, .. } => drop(self.sites.insert(*site)),
            Event::WorkerLeft { site } => drop(self.sites.remove(site)),
            Event::CardIssued { card } => self.issue(card),
            Event::PullRequestOpened { bug, pull_request } => {
                self.published.insert(*bug, Ok(pull_request.clone()));
                self.update(Some(*bug), |_| {});
            }
            Event::PullRequestFailed { bug, failure } => {
                self.published.insert(*bug, Err(failure.clone()));
                self.update(Some(*bug), |_| {});
            }
            Event::JobRequested { job, work } if !self.jobs.contains_key(job) => {
                self.jobs.insert(*job, JobState::requested(record, work));
                self.open_jobs.insert(*job);
                if let Work::Deliver(deliver) = work {
                    self.update(deliver.card.bug, |_| {});
                }
            }
            _ => {
                self.evolve_job(record, event);
                if let EventClass::AnalysisStep(bug) = event.class() {
                    self.update(Some(bug), |case| case.evolve(id, event));
                }
            }
        }
    }

    fn end(&mut self, id: EventId, ending: Ending) {
        self.ended.get_or_insert(id);
        self.ending.get_or_insert(ending);
    }

    fn evolve_job(&mut self, record: &Record, event: &Event) {
        let Some((id, progress)) = JobState::step(event) else { return };
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.progress.is_open()) else { return };
        job.evolve(record, progress);
        if let (Work::ReadReport(read), Progress::Failed(_) | Progress::Abandoned) =
            (&job.work, &job.progress)
        {
            self.untriaged.retain(|at| self.crashes[*at].crash.log != read.log);
            self.unreadable_logs.insert(read.log.sha256.clone());
        }
        if let (Work::FuzzSlice(work), Progress::Finished(Outcome::FuzzSlice(fuzzed))) =
            (&job.work, &job.progress)
            && let Fuzzed::Slice { corpus, .. } = &**fuzzed
        {
            self.programs =
                Some(Programs { syzlang: work.syzlang.clone(), corpus: corpus.clone() });
        }
        if !job.progress.is_open() {
            self.open_jobs.remove(&id);
            self.last_job = Some(id);
            // An old reproducer that cannot be run must not stop every round that follows.
            let is_fatal = matches!(job.progress, Progress::Failed(_))
                && !matches!(job.work, Work::Recheck(_));
            self.failed_job = self.failed_job.or(is_fatal.then_some(id));
            self.reproducing_ms +=
                if job.work.stage() == Stage::Reproduce { job.elapsed_ms } else { 0 };
        }
    }

    fn triage(&mut self, crash: EventId) -> Option<usize> {
        let waiting = self.untriaged.iter().position(|at| self.crashes[*at].id == crash)?;
        let at = self.untriaged.remove(waiting)?;
        self.crashes[at].triaged = true;
        Some(at)
    }

    fn file(
        &mut self,
        id: EventId,
        bug: BugId,
        crash: EventId,
        title: &str,
        filing: Option<&Filing>,
    ) {
        let Some(at) = self.triage(crash) else { return };
        self.crashes[at].guise = filing.map(|filing| filing.guise);
        if self.case(bug).is_none() {
            let mut case = Case::new(bug, title.into(), id);
            case.analysed_as = filing.and_then(|filing| filing.analysed_as);
            case.familiarity = filing.map(|filing| filing.familiarity).unwrap_or_default();
            case.fixed_in = filing.and_then(|filing| filing.fixed_in.clone());
            self.cases.push(case);
            self.positions.insert(bug, self.cases.len() - 1);
        }
        self.add(self.positions[&bug], &[at]);
    }

    fn add(&mut self, case: usize, crashes: &[usize]) {
        for &at in crashes {
            self.crashes[at].bug = Some(self.cases[case].bug);
            self.cases[case].add(at, &self.crashes[at]);
        }
        self.review(case);
    }

    fn issue(&mut self, card: &Card) {
        let issued = (card.clone(), jobs::id_of(self.id, &Deliver { card: card.clone() }.into()));
        self.cards.push(card.clone());
        match card.bug {
            None => self.announcement = Some(issued),
            bug => self.update(bug, |case| case.cards.push(issued)),
        }
    }

    fn update(&mut self, bug: Option<BugId>, change: impl FnOnce(&mut Case)) {
        if let Some(&at) = bug.and_then(|bug| self.positions.get(&bug)) {
            change(&mut self.cases[at]);
            self.review(at);
        }
    }

    fn review(&mut self, at: usize) {
        // A new fix is to be tried on every other case.
        let is_new_fix = self.cases[at].verified_fix().is_some() && self.fixed.insert(at);
        for at in if is_new_fix { 0..self.cases.len() } else { at..at + 1 } {
            let case = &self.cases[at];
            match pending::has_work(self, case) {
                true => self.busy.insert(at),
                false => self.busy.remove(&at),
            };
        }
    }

    /// Follows a merge, a split or a mute, which any task or a person may have made.
    pub(crate) fn regroup(&mut self, id: EventId, event: &Event) {
        match event {
            // The case that has got further does the work.
            Event::BugMerged { bug, into, .. } => {
                let working =
                    |bug: &BugId| self.case(*bug).filter(|case| case.analysed_as.is_none());
                let Some((own, other)) = working(bug).zip(working(into)) else { return };
                let rank = |it: &Case| {
                    (
                        it.verified_fix().is_some(),
                        it.reproducer.is_some(),
                        it.unreproduced.is_none(),
                    )
                };
                let (idle, by) =
                    if rank(own) > rank(other) { (*into, *bug) } else { (*bug, *into) };
                self.update(Some(idle), |case| (case.analysed_as, case.latest) = (Some(by), id));
            }
            Event::BugUnmerged { bug, .. } => {
                let parted =
                    self.cases.iter().filter(|it| it.bug == *bug || it.analysed_as == Some(*bug));
                for bug in Vec::from_iter(parted.map(|case| case.bug)) {
                    self.update(Some(bug), |case| case.analysed_as = None);
                }
            }
            Event::BugSplit { bug, split } => self.split(id, *bug, split),
            Event::BugMuted { bug, .. } | Event::BugUnmuted { bug } => {
                let working = self.case(*bug).map(|case| case.analysed_as.unwrap_or(*bug));
                self.update(working, |case| {
                    case.is_muted = matches!(event, Event::BugMuted { .. })
                });
            }
            _ => {}
        }
    }

    /// What is known of a bug follows the crash that it was learnt from.
    fn split(&mut self, id: EventId, bug: BugId, split: &Split) {
        let Some(&at) = self.positions.get(&bug).filter(|_| self.case(split.into).is_none()) else {
            return;
        };
        let leaves = |crash: EventId, guise: Option<VariantId>| match split.crashes.is_empty() {
            true => guise.is_some_and(|guise| split.guises.contains(&guise)),
            false => split.crashes.contains(&crash),
        };
        let (case, crashes) = (&mut self.cases[at], &self.crashes);
        let (leaving, staying): (Vec<usize>, Vec<usize>) =
            case.crashes.iter().partition(|at| leaves(crashes[**at].id, crashes[**at].guise));
        if leaving.is_empty() {
            return;
        }
        let mut other = Case::new(split.into, split.title.clone(), id);
        let (mut own, mut others) = (staying, leaving);
        if own.is_empty() || case.reproduced_from.is_some_and(|it| leaves(it.crash, Some(it.guise)))
        {
            std::mem::swap(&mut case.bug, &mut other.bug);
            std::mem::swap(&mut case.title, &mut other.title);
            std::mem::swap(&mut own, &mut others);
            (case.cards, case.analysed_as) = (Vec::new(), None);
        }
        if own.first() != case.crashes.first() {
            case.location = None;
        }
        (case.crashes, case.attempts, case.guises) = Default::default();
        self.positions.remove(&bug);
        self.positions.insert(self.cases[at].bug, at);
        self.add(at, &own);
        if !others.is_empty() {
            self.positions.insert(other.bug, self.cases.len());
            self.cases.push(other);
            self.add(self.cases.len() - 1, &others);
        }
        // The other cases have now been compared with a bug of another name.
        (0..self.cases.len()).for_each(|at| self.review(at));
    }
}
