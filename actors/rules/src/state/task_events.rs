//! Applies a task's own events to its state.

use abaci_events::{
    BugId, Card, Event, EventClass, EventId, Filing, FuzzStats, Programs, Record, Stage,
    job::{Deliver, Fuzzed, Outcome, Work},
};

use crate::state::{
    case::Case,
    crash::CrashState,
    format_1,
    jobs::{self, JobState, Progress},
    pending,
    task::{Ending, TaskState},
};

impl TaskState {
    pub(crate) fn evolve(&mut self, record: &Record, event: &Event) {
        let id = record.envelope.id;
        match event {
            Event::TaskPlanned { plan } => {
                (self.plan, self.planned) = (Some(plan.clone()), Some(id));
                // Crashes that were filed before the plan can now be located in the source.
                (0..self.cases.len()).for_each(|at| self.refresh_case(at));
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
            Event::SeriesJudged { verdict } => {
                (self.verdict, self.judged) = (Some(verdict.clone()), Some(id))
            }
            Event::TaskClosed {} => self.collects_crashes = false,
            Event::TaskFinished {} => self.end(id, Ending::Finished),
            Event::TaskCancelled {} => self.end(id, Ending::Cancelled),
            Event::TaskFailed { failure } => self.end(id, Ending::Failed(failure.clone())),
            Event::FuzzProgressed { stats, engine } => {
                self.engines.insert(*engine, *stats);
                self.stats = self
                    .engines
                    .values()
                    .copied()
                    .fold(FuzzStats::default(), FuzzStats::combined_with);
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
                    variant: None,
                });
            }
            Event::CrashDismissed { crash } => drop(self.mark_triaged(*crash)),
            Event::CrashFiled { bug, crash, title, filing } => {
                self.file(id, *bug, *crash, title, filing.as_ref())
            }
            Event::WorkerJoined { site, .. } => drop(self.sites.insert(*site)),
            Event::WorkerLeft { site } => drop(self.sites.remove(site)),
            Event::CardIssued { card } => self.issue(card),
            Event::PullRequestOpened { bug, pull_request } => {
                self.published.insert(*bug, Ok(pull_request.clone()));
                self.update_case(Some(*bug), |_| {});
            }
            Event::PullRequestFailed { bug, failure } => {
                self.published.insert(*bug, Err(failure.clone()));
                self.update_case(Some(*bug), |_| {});
            }
            Event::JobRequested { job, work } if !self.jobs.contains_key(job) => {
                self.jobs.insert(*job, JobState::requested(record, work));
                self.open_jobs.insert(*job);
                if format_1::is_old(record)
                    && let Some(key) = format_1::id_without_text(self.id, work)
                {
                    self.format_1_jobs.entry(key).or_insert(*job);
                }
                if let Work::Deliver(deliver) = work {
                    self.update_case(deliver.card.bug, |_| {});
                }
            }
            _ => {
                self.evolve_job(record, event);
                if let EventClass::AnalysisStep(bug) = event.class() {
                    self.update_case(Some(bug), |case| case.evolve(record, event));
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
        if let Progress::Finished(Outcome::MeasureChange(measured)) = &job.progress {
            self.change_coverage = Some(measured.0.clone());
        }
        if !job.progress.is_open() {
            self.open_jobs.remove(&id);
            self.last_job = Some(id);
            // A failed recheck does not fail the round, or else one broken reproducer would stop
            // every later round.
            let is_fatal = matches!(job.progress, Progress::Failed(_))
                && !matches!(job.work, Work::Recheck(_));
            self.failed_job = self.failed_job.or(is_fatal.then_some(id));
            self.reproducing_ms +=
                if job.work.stage() == Stage::Reproduce { job.elapsed_ms } else { 0 };
        }
    }

    fn mark_triaged(&mut self, crash: EventId) -> Option<usize> {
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
        let Some(at) = self.mark_triaged(crash) else { return };
        self.crashes[at].variant = filing.map(|filing| filing.variant);
        if self.case(bug).is_none() {
            let mut case = Case::new(bug, title.into(), id);
            case.analysed_as = filing.and_then(|filing| filing.analysed_as);
            case.prior_status = filing.map(|filing| filing.prior_status).unwrap_or_default();
            case.fixed_in = filing.and_then(|filing| filing.fixed_in.clone());
            self.cases.push(case);
            self.positions.insert(bug, self.cases.len() - 1);
        }
        self.add_crashes(self.positions[&bug], &[at]);
    }

    pub(super) fn add_crashes(&mut self, case: usize, crashes: &[usize]) {
        for &at in crashes {
            self.crashes[at].bug = Some(self.cases[case].bug);
            self.cases[case].add(at, &self.crashes[at]);
        }
        self.refresh_case(case);
    }

    fn issue(&mut self, card: &Card) {
        let issued = (card.clone(), jobs::id_of(self.id, &Deliver { card: card.clone() }.into()));
        self.cards.push(card.clone());
        match card.bug {
            None => self.announcement = Some(issued),
            bug => self.update_case(bug, |case| case.cards.push(issued)),
        }
    }

    pub(super) fn update_case(&mut self, bug: Option<BugId>, change: impl FnOnce(&mut Case)) {
        if let Some(&at) = bug.and_then(|bug| self.positions.get(&bug)) {
            change(&mut self.cases[at]);
            self.refresh_case(at);
        }
    }

    /// Updates the sets of busy cases and of fixed cases after a case has changed.
    pub(super) fn refresh_case(&mut self, at: usize) {
        // A new fix must be tried on every other case, so all cases are refreshed.
        let is_new_fix = self.cases[at].verified_fix().is_some() && self.fixed.insert(at);
        for at in if is_new_fix { 0..self.cases.len() } else { at..at + 1 } {
            let case = &self.cases[at];
            match pending::has_work(self, case) {
                true => self.busy.insert(at),
                false => self.busy.remove(&at),
            };
        }
    }
}
