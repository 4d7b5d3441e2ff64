//! One task's jobs, crashes and cases, and queries on them. `task_events.rs` keeps them up to date.
//!
//! Unfinished jobs, crashes and cases are indexed separately, so deciding does not get slower as
//! crashes accumulate.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use abaci_events::{
    BugId, Card, ChangeCoverage, Digest, Engine, EventId, Failure, FuzzStats, GivenPatch, JobId,
    OpenBug, Plan, Programs, PullRequest, Record, RepairInputs, Request, Round, Sequence, Series,
    SeriesVerdict, SiteId, Stage, TaskId, Tree, UserId,
    job::{Outcome, Work},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::state::{
    case::Case,
    crash::CrashState,
    format_1,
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
    /// Whether the task is over and its jobs have been dropped.
    is_retired: bool,
    pub plan: Option<Plan>,
    pub planned: Option<EventId>,
    pub confirmed: Option<EventId>,
    /// Whether the task still accepts submitted crashes.
    pub collects_crashes: bool,
    pub ending: Option<Ending>,
    pub(crate) ended: Option<EventId>,
    /// The task's rounds, if it follows a branch.
    pub rounds: Rounds,
    /// For a round, the event that ended its parent task.
    pub(crate) parent_ended: Option<EventId>,
    /// For a round, the open bugs that it still has to recheck. `None` until they are listed.
    pub(crate) rechecks: Option<Vec<OpenBug>>,
    /// The totals of all engines together. `engines` has the totals of each.
    pub stats: FuzzStats,
    pub engines: BTreeMap<Engine, FuzzStats>,
    /// How many model tokens the task has used.
    pub tokens: u64,
    /// The time that the task's jobs in the reproduce stage have taken.
    pub reproducing_ms: u64,
    pub fuzzing_finished: bool,
    /// For a task that tests a series, which of the changed lines have run, and the verdict.
    pub(crate) change_coverage: Option<ChangeCoverage>,
    pub verdict: Option<SeriesVerdict>,
    pub(crate) judged: Option<EventId>,
    /// The corpus and descriptions from the built-in engine's last slice.
    pub(super) programs: Option<Programs>,
    /// The result of each pull request that the task tried to open.
    pub published: BTreeMap<BugId, Result<PullRequest, Failure>>,
    /// The sites whose workers build kernels for this task.
    pub sites: BTreeSet<SiteId>,
    pub jobs: BTreeMap<JobId, JobState>,
    /// The ids of the jobs from events of format 1, by [`format_1::id_without_text`].
    pub(super) format_1_jobs: BTreeMap<JobId, JobId>,
    pub(super) open_jobs: BTreeSet<JobId>,
    /// The first job whose failure fails the task.
    pub(crate) failed_job: Option<JobId>,
    /// The last job that ended.
    pub(crate) last_job: Option<JobId>,
    /// The crashes, in the order in which they were observed.
    pub crashes: Vec<CrashState>,
    pub(super) untriaged: VecDeque<usize>,
    /// The console logs that could not be read and will not be tried again. Their crashes stay
    /// unfiled, and nothing waits for them.
    pub(super) unreadable_logs: BTreeSet<Digest>,
    /// The cases, in the order in which they were opened.
    pub cases: Vec<Case>,
    pub(super) positions: FxHashMap<BugId, usize>,
    /// The indexes of the cases that some actor still has work on.
    pub(super) busy: BTreeSet<usize>,
    /// The indexes of the cases that have a verified fix.
    pub(super) fixed: BTreeSet<usize>,
    pub cards: Vec<Card>,
    /// The "task started" card, with the job that delivers it.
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
            collects_crashes: request.options.collects_crashes,
            ending: None,
            ended: None,
            rounds: Rounds::default(),
            parent_ended: None,
            rechecks: None,
            stats: FuzzStats::default(),
            engines: BTreeMap::new(),
            tokens: 0,
            reproducing_ms: 0,
            fuzzing_finished: false,
            change_coverage: None,
            verdict: None,
            judged: None,
            programs: None,
            published: BTreeMap::new(),
            sites: BTreeSet::new(),
            jobs: BTreeMap::new(),
            format_1_jobs: BTreeMap::new(),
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

    /// The series that the task gives a verdict on. A later repair on the same tree gives none.
    pub fn series(&self) -> Option<&Series> {
        self.request.options.series.as_ref().and(self.tree()?.series.as_deref())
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

    /// [`Rounds::next_round_timer`], unless the task has ended.
    pub fn next_round_timer(&self) -> Option<(i64, u32, EventId)> {
        self.rounds.next_round_timer().filter(|_| self.ending.is_none())
    }

    /// Whether the task and all its jobs and rounds have ended, and no crash is left to file and no
    /// card to send.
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

    /// Whether an open job should still run. If not, the job is about to be abandoned.
    pub fn wants(&self, job: &JobState) -> bool {
        self.ending.is_none() || self.runs_after_task_ends(&job.work) && job.parked.is_none()
    }

    pub fn runs_after_task_ends(&self, work: &Work) -> bool {
        matches!(work, Work::ReadReport(_) | Work::Deliver(_))
    }

    /// Whether the task has no plan yet, and can still get one without a person's help.
    pub fn awaits_plan(&self) -> bool {
        self.plan.is_none()
            && self.ending.is_none()
            && self.failed_job.is_none()
            && self
                .open_jobs()
                .all(|(_, job)| job.work.stage() != Stage::Plan || job.parked.is_none())
    }

    /// Whether the task has open jobs, and all of them are parked until a person retries them.
    pub fn is_parked(&self) -> bool {
        self.ending.is_none()
            && !self.open_jobs.is_empty()
            && self.parked().count() == self.open_jobs.len()
    }

    pub fn round(&self) -> Option<&Round> {
        self.request.options.round.as_deref()
    }

    /// The id that users know the task by: the parent's for a round, and otherwise its own.
    pub fn parent_or_own_id(&self) -> TaskId {
        self.round().map_or(self.id, |round| round.of)
    }

    pub fn parked(&self) -> impl Iterator<Item = (JobId, &Failure)> {
        self.open_jobs().filter_map(|(id, job)| Some((id, job.parked.as_ref()?)))
    }

    pub(crate) fn drop_jobs(&mut self) -> BTreeMap<JobId, JobState> {
        self.is_retired = true;
        self.format_1_jobs.clear();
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

    pub fn repair_inputs(&self) -> Option<&RepairInputs> {
        self.request.options.repair_inputs.as_deref()
    }

    pub fn revision(&self) -> Option<&abaci_events::Revision> {
        self.repair_inputs()?.revision.as_ref()
    }

    /// Whether the task only tests or revises patches, so that it looks for no cause and no fix.
    pub(crate) fn has_its_patches(&self) -> bool {
        !self.given_patches().is_empty() || self.revision().is_some()
    }

    pub fn given_patches(&self) -> &[GivenPatch] {
        self.repair_inputs().map_or(&[], |inputs| &inputs.patches)
    }

    /// The task's own corpus, or else the corpus that came with its request.
    pub fn programs(&self) -> Option<&Programs> {
        self.programs.as_ref().or_else(|| self.repair_inputs()?.programs.as_ref())
    }

    /// Whether the task finds its own crashes by fuzzing.
    pub fn fuzzes(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.duration_secs.is_some())
    }

    pub fn case(&self, bug: BugId) -> Option<&Case> {
        Some(&self.cases[*self.positions.get(&bug)?])
    }

    /// The index of a bug's case in `cases`.
    pub fn rank(&self, bug: BugId) -> Option<usize> {
        self.positions.get(&bug).copied()
    }

    pub fn crashes_of(&self, bug: BugId) -> impl Iterator<Item = &CrashState> {
        self.case(bug).into_iter().flat_map(|case| &case.crashes).map(|at| &self.crashes[*at])
    }

    /// Whether a task that analyses one crash has met the bug while it was testing a patch.
    pub(crate) fn has_met_in_passing(&self, case: &Case) -> bool {
        let is_incidental = |at: &usize| self.crashes[*at].crash.is_incidental;
        !self.fuzzes() && case.reproduction_candidates.first().is_some_and(is_incidental)
    }

    /// Whether the task has a program for the bug, and a reason and a kernel to run it.
    pub fn tries_to_reproduce(&self, case: &Case) -> bool {
        let has_trigger = |at: &usize| self.crashes[*at].crash.trigger.is_some();
        self.tree().is_some()
            && !self.request.options.no_analysis
            && !self.has_met_in_passing(case)
            && case.reproduction_candidates.iter().any(has_trigger)
    }

    /// The id of the job that does this work, whether or not it has been requested.
    pub(crate) fn job_id(&self, work: &Work) -> JobId {
        let id = jobs::id_of(self.id, work);
        if self.format_1_jobs.is_empty() || self.jobs.contains_key(&id) {
            return id;
        }
        let old =
            format_1::id_without_text(self.id, work).and_then(|it| self.format_1_jobs.get(&it));
        old.copied().unwrap_or(id)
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
        all_observed && !self.collects_crashes && self.untriaged.is_empty()
    }

    /// Whether the crash in the request still has to be recorded as an event.
    ///
    /// It never has to for a task that collects crashes, since the server records each of those. If
    /// the server was killed before the first one, the sender got no acknowledgement and will send
    /// it again.
    pub(crate) fn lacks_the_requests_crash(&self) -> bool {
        self.crashes.is_empty() && !self.request.options.collects_crashes
    }
}
