//! Finds the artifacts that can be removed from the store.
//!
//! An artifact can go if only the jobs of ended tasks name it. Those are kernels, symbols, old
//! corpora, and the logs of repeated crashes, even posted ones. These are kept for good: other
//! input from people, model transcripts, the files shown with a bug or a task, and what the repair
//! of an open bug would use.

use abaci_events::{Artifact, Digest, Event, Record, Sequence, job::Work};
use abaci_rules::{Progress, Rules, fuzz::Fuzz};
use rustc_hash::FxHashMap;

use crate::{Bug, State, Task};

pub struct ArtifactUsage<'a> {
    /// This state must have folded at least as much of the log as `evolve` has been given.
    state: &'a State,
    fuzz: Fuzz,
    /// For each artifact, the last event that names it, or `None` if it must be kept.
    named: FxHashMap<Digest, Option<Sequence>>,
}

impl<'a> ArtifactUsage<'a> {
    pub fn new(state: &'a State) -> Self {
        let mut usage = Self { state, fuzz: Fuzz::default(), named: FxHashMap::default() };
        let (tasks, bugs) = (state.tasks(), state.bugs());
        let files = tasks.iter().flat_map(Task::files).chain(bugs.iter().flat_map(Bug::files));
        usage.need(files.map(|file| &file.artifact));
        for coverage in tasks.iter().filter_map(|task| task.campaign.coverage.as_ref()) {
            usage.need(coverage.reached.iter().chain([&coverage.map]));
        }
        for task in state.shared_state.tasks() {
            usage.need(task.crashes.iter().filter(|it| !it.triaged).map(|it| &it.crash.log));
            let is_open = |case: &abaci_rules::Case| {
                case.reproducer.is_some() && !state.registry.is_fixed(case.bug)
            };
            let programs = task.programs().filter(|_| task.cases.iter().any(is_open));
            usage.need(programs.into_iter().flat_map(|it| [&it.corpus, &it.syzlang]));
        }
        usage
    }

    fn need<'b>(&mut self, artifacts: impl Iterator<Item = &'b Artifact>) {
        self.named.extend(artifacts.map(|it| (it.sha256.clone(), None)));
    }

    /// `named` are the artifacts that the record names.
    pub fn evolve(&mut self, record: &Record, named: Vec<Artifact>) {
        self.fuzz.evolve(record);
        let task = self.state.shared_state.task(record.envelope.task);
        let is_over =
            task.is_some_and(|it| it.is_over()) && record.sequence <= self.state.position();
        let is_batch = task.is_some_and(|it| it.request.options.collects_crashes);
        let is_needed = match &record.event {
            Some(Event::ArtifactsCollected { .. }) => return,
            None | Some(Event::ModelExchanged { .. }) => true,
            Some(Event::JobRequested { work: Work::Reproduce(work), .. })
                if !self.state.registry.is_fixed(work.bug) =>
            {
                true
            }
            // In a batch of posted crashes, only the report and the first log of each variant must
            // stay. `new` has marked those.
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

    /// The sequence at which the oldest running job started. When it ends, that job may name any
    /// artifact that it has claimed since then.
    pub fn oldest_start(&self) -> Option<Sequence> {
        let jobs = self.state.shared_state.tasks().flat_map(|task| task.open_jobs());
        jobs.filter(|(_, job)| matches!(job.progress, Progress::Running))
            .map(|(_, job)| job.started)
            .min()
    }

    /// If the artifact can be removed, the last event that names it, or 0 if none does.
    pub fn last_use_if_removable(&self, artifact: &Artifact) -> Option<Sequence> {
        let last = self.named.get(&artifact.sha256).copied().unwrap_or(Some(Sequence(0)));
        last.filter(|_| self.fuzz.inherited_artifacts().all(|it| it != artifact))
    }
}
