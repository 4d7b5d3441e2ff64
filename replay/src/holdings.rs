//! Which artifacts nothing needs any more.
//!
//! That is those which only the jobs of tasks that are over have named: kernels, symbols, old corpora,
//! and the logs of crashes that were met before, also if they were posted to the server. Whatever else a
//! person gave, a model saw or said, a bug or a task is shown with, or an open bug's repair would take
//! up, is needed for good.

use abaci_events::{Artifact, Digest, Event, Record, Sequence, job::Work};
use abaci_rules::{Progress, Rules, fuzz::Fuzz};
use rustc_hash::FxHashMap;

use crate::{Bug, State, Task};

pub struct Holdings<'a> {
    /// It has folded at least as much of the log as this has.
    state: &'a State,
    fuzz: Fuzz,
    /// Where each was last named, unless it is needed.
    named: FxHashMap<Digest, Option<Sequence>>,
}

impl<'a> Holdings<'a> {
    pub fn new(state: &'a State) -> Self {
        let mut holdings = Self { state, fuzz: Fuzz::default(), named: FxHashMap::default() };
        let (tasks, bugs) = (state.tasks(), state.bugs());
        let files = tasks.iter().flat_map(Task::files).chain(bugs.iter().flat_map(Bug::files));
        holdings.need(files.map(|file| &file.artifact));
        for coverage in tasks.iter().filter_map(|task| task.campaign.coverage.as_ref()) {
            holdings.need(coverage.reached.iter().chain([&coverage.map]));
        }
        for task in state.board.tasks() {
            holdings.need(task.crashes.iter().filter(|it| !it.triaged).map(|it| &it.crash.log));
            let is_open = |case: &abaci_rules::Case| {
                case.reproducer.is_some() && !state.registry.is_fixed(case.bug)
            };
            let programs = task.programs().filter(|_| task.cases.iter().any(is_open));
            holdings.need(programs.into_iter().flat_map(|it| [&it.corpus, &it.syzlang]));
        }
        holdings
    }

    fn need<'b>(&mut self, artifacts: impl Iterator<Item = &'b Artifact>) {
        self.named.extend(artifacts.map(|it| (it.sha256.clone(), None)));
    }

    /// `named` are the artifacts that the record names.
    pub fn evolve(&mut self, record: &Record, named: Vec<Artifact>) {
        self.fuzz.evolve(record);
        let task = self.state.board.task(record.envelope.task);
        let is_over =
            task.is_some_and(|it| it.is_over()) && record.sequence <= self.state.position();
        let is_batch = task.is_some_and(|it| it.request.options.collects);
        let is_needed = match &record.event {
            Some(Event::ArtifactsCollected { .. }) => return,
            None | Some(Event::ModelExchanged { .. }) => true,
            Some(Event::JobRequested { work: Work::Reproduce(work), .. })
                if !self.state.registry.is_fixed(work.bug) =>
            {
                true
            }
            // A bug is shown with its report, and with the first log of each guise.
            Some(
                Event::TaskRequested { .. }
                | Event::CrashObserved { .. }
                | Event::BugLocated { .. },
            ) if is_batch => !is_over,
            _ => !is_over || record.envelope.subject.as_job().is_none(),
        };
        for artifact in named {
            let last = self.named.entry(artifact.sha256).or_insert(Some(record.sequence));
            *last = last.and(Some(record.sequence)).filter(|_| !is_needed);
        }
    }

    /// Where the log stood when the oldest job that is running was started. A job may name at its end
    /// any artifact that it has claimed since.
    pub fn oldest_start(&self) -> Option<Sequence> {
        let jobs = self.state.board.tasks().flat_map(|task| task.open_jobs());
        jobs.filter(|(_, job)| matches!(job.progress, Progress::Running))
            .map(|(_, job)| job.started)
            .min()
    }

    /// Where an artifact that can go was last named; 0 if no event names it.
    pub fn spare(&self, artifact: &Artifact) -> Option<Sequence> {
        let last = self.named.get(&artifact.sha256).copied().unwrap_or(Some(Sequence(0)));
        last.filter(|_| self.fuzz.heirlooms().all(|it| it != artifact))
    }
}
