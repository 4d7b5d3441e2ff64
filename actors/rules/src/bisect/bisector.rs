//! The steps that the cause search and the fix search share: list a range of commits, request runs,
//! and report the result.

use std::collections::BTreeMap;

use abaci_events::{
    Batch, Bisection, CommitId, Event, Finding, KernelSource, Overlay, PinnedRevision, Reproducer,
    Tree, Verdict,
    job::{CrashLeads, HistoryCommit, HistoryListed, KeepSymbols, ListHistory, LookUp},
};
use abaci_messages::{Text, message};

use crate::{
    Decisions,
    bisect::search::{Costs, Direction, Position, Search, Step},
    state::{
        case::Case,
        experiments::{CrashMatching, KernelRuns, TestResult},
    },
};

const MAX_SUSPECTS: usize = 64;
/// The accepted chance that the fork point of a merged branch has the defect but passes all its
/// runs.
const MISS_AT_A_FORK: f64 = 0.05;
/// How many frames of the faulting stack mark commits as likely suspects.
const FAULT_FRAMES: usize = 3;
/// How many frames of the allocation stack and of the free stack mark commits as likely suspects.
const OBJECT_FRAMES: usize = 2;

pub(super) struct Bisector<'o, 'a> {
    pub(super) out: &'o mut Decisions<'a>,
    pub(super) case: &'a Case,
    pub(super) tree: &'a Tree,
    pub(super) matching: CrashMatching,
    /// See [`Search::trusts_hints`]. Only a cause search trusts hints, because a revert can confirm
    /// its result.
    pub(super) trusts_hints: bool,
    reproducer: &'a Reproducer,
    leads: CrashLeads,
    /// The tested kernels that the result is based on.
    consulted: Vec<&'a KernelRuns>,
}

/// The commits that one search covers.
pub(super) struct CommitRange<'a> {
    pub(super) repo: &'a PinnedRevision,
    pub(super) start: &'a CommitId,
    pub(super) history: &'a [HistoryCommit],
    pub(super) overlay: Option<Overlay>,
}

pub(super) enum RangeResult {
    Inside(Finding),
    /// Every commit that could be tested has the defect.
    Outside,
}

pub(super) fn unknown(reason: Text) -> Finding {
    Finding::Unknown { reason, suspects: Vec::new() }
}

pub(super) fn kernel_source(
    repo: &PinnedRevision,
    commit: &CommitId,
    overlay: Option<&Overlay>,
) -> KernelSource {
    KernelSource { repo: repo.repo.clone(), commit: commit.clone(), overlay: overlay.cloned() }
}

impl CommitRange<'_> {
    fn commit(&self, at: Position) -> &CommitId {
        at.checked_sub(1).map_or(self.start, |at| &self.history[at].commit)
    }

    fn positions<'s>(
        &self,
        kernel_sources: impl Iterator<Item = &'s KernelSource>,
    ) -> BTreeMap<&'s CommitId, Position> {
        let own = kernel_sources.filter(|it| it.overlay == self.overlay);
        let mut found = BTreeMap::from_iter(own.map(|it| (&it.commit, None)));
        for at in 0..=self.history.len() {
            if let Some(position) = found.get_mut(self.commit(at)) {
                *position = Some(at);
            }
        }
        found.into_iter().filter_map(|(commit, at)| Some((commit, at?))).collect()
    }
}

impl<'o, 'a> Bisector<'o, 'a> {
    /// Returns `None` until triage has located the reproducer's crash in the source.
    pub(super) fn open(out: &'o mut Decisions<'a>, case: &'a Case) -> Option<Self> {
        let (tree, reproducer) = (out.task.tree()?, case.reproducer.as_ref()?);
        let location =
            case.location.as_ref().filter(|it| out.task.fuzzes() || it.log == reproducer.log)?;
        let (spec, kernel) = (tree.tip_build(), out.tip_kernel()?.clone());
        let sources = out.ask(KeepSymbols { spec, kernel })?.sources.clone();

        let report = &reproducer.report;
        let is_own = |file: &String| Some(file) == location.guilty.guilty_file.as_ref();
        let placed = location.stack.iter().filter(|it| it.file.as_ref().is_some_and(is_own));
        let functions = (report.frames.iter().take(FAULT_FRAMES))
            .chain(placed.filter_map(|it| it.function.as_ref()).take(FAULT_FRAMES))
            .chain(
                [&report.freed, &report.allocated]
                    .into_iter()
                    .flat_map(|it| it.iter().take(OBJECT_FRAMES)),
            );
        let mut functions = Vec::from_iter(functions.cloned());
        let leading = location
            .stack
            .iter()
            .filter(|it| it.function.as_ref().is_some_and(|it| functions.contains(it)));
        let files =
            leading.filter_map(|it| it.file.clone()).chain(location.guilty.guilty_file.clone());
        let mut files = Vec::from_iter(files);
        for names in [&mut functions, &mut files] {
            names.sort();
            names.dedup();
        }
        let (leads, matching) = (CrashLeads { functions, files, sources }, CrashMatching::Normal);
        let consulted = Vec::new();
        Some(Self { out, case, tree, matching, trusts_hints: true, reproducer, leads, consulted })
    }

    /// Lists the commits that `newest` has and `without` lacks. The inner error says that there are
    /// too many.
    pub(super) fn list(
        &mut self,
        newest: &CommitId,
        without: &CommitId,
        descending_from: Option<&CommitId>,
    ) -> Option<Result<&'a [HistoryCommit], Text>> {
        let (listed, job) = self.out.ask_with_state(ListHistory {
            repos: [&self.tree.tip].into_iter().chain(&self.tree.upstream).cloned().collect(),
            newest: newest.clone(),
            without: without.clone(),
            descending_from: descending_from.cloned(),
            paths: self.tree.paths.clone(),
            leads: self.leads.clone(),
        })?;
        Some(match listed {
            HistoryListed::Listed { .. } => Ok(&job.history),
            HistoryListed::TooLong { commits, limit } => {
                Err(message!(bisect_range_too_long, commits, limit))
            }
        })
    }

    /// The result of the runs so far on a kernel. No new run is requested.
    pub(super) fn result_so_far(&mut self, kernel_source: &KernelSource) -> Option<TestResult> {
        let runs = self.case.bisection_runs.of_kernel(kernel_source)?;
        if !self.consulted.iter().any(|known| std::ptr::eq(*known, runs)) {
            self.consulted.push(runs);
        }
        Some(runs.tried(self.matching))
    }

    /// Runs the reproducer until it crashes, or until the chance of having missed the defect is at
    /// most `miss`.
    pub(super) fn test(&mut self, kernel_source: KernelSource, miss: f64) -> Option<Verdict> {
        let enough = Search::runs_to_clear(self.reproducer.tally, miss);
        let passed = match self.result_so_far(&kernel_source) {
            Some(TestResult::Untestable) => return Some(Verdict::Untestable),
            Some(TestResult::Ran(tally)) if tally.crashes > 0 => return Some(Verdict::Crashes),
            Some(TestResult::Ran(tally)) if tally.runs >= enough => return Some(Verdict::Clean),
            Some(TestResult::Ran(tally)) => tally.runs,
            None => 0,
        };
        self.case
            .bisection_runs
            .pending
            .is_empty()
            .then(|| self.run(kernel_source, enough - passed))?
    }

    fn run<T>(&mut self, kernel_source: KernelSource, runs: u32) -> Option<T> {
        let (bug, number) = (self.case.bug, self.case.bisection_runs.batches + 1);
        self.out.because(self.case.latest);
        self.out.on_bug(
            bug,
            Event::ExperimentChosen { bug, batch: Batch { number, kernel_source, runs } },
        );
        None
    }

    /// Takes the next step of a search in `range`. `outside` is the prior probability that every
    /// commit in the range has the defect.
    pub(super) fn search(
        &mut self,
        range: &CommitRange<'_>,
        direction: Direction,
        outside: f64,
    ) -> Option<RangeResult> {
        let bisection_runs = &self.case.bisection_runs;
        let pending = bisection_runs.pending.values().map(|batch| &batch.kernel_source);
        let pending = range.positions(pending).into_values().collect();
        let positions =
            range.positions(bisection_runs.kernels.iter().map(|runs| &runs.kernel_source));
        let kernels = bisection_runs
            .kernels
            .iter()
            .filter(|runs| runs.kernel_source.overlay == range.overlay);
        let tried = kernels
            .filter_map(|it| {
                Some((
                    *positions.get(&it.kernel_source.commit)?,
                    self.result_so_far(&it.kernel_source)?,
                ))
            })
            .collect();
        let (history, measured, costs) = (range.history, self.reproducer.tally, self.costs());
        let trusts_hints = self.trusts_hints && direction == Direction::Cause;
        let search =
            Search { history, direction, measured, tried, pending, costs, outside, trusts_hints };
        let (reason, suspects) = match search.step() {
            Step::Wait => return None,
            Step::Run { at, runs } => {
                return self.run(
                    kernel_source(range.repo, range.commit(at), range.overlay.as_ref()),
                    runs,
                );
            }
            Step::Found { at: 0, .. } => return Some(RangeResult::Outside),
            Step::Hidden(suspects) if suspects.contains(&0) => return Some(RangeResult::Outside),
            Step::Found { at, confidence } => {
                if let (Direction::Cause, Some(parent)) = (direction, &history[at - 1].forks_from)
                    && self.test(kernel_source(range.repo, parent, None), MISS_AT_A_FORK)?
                        == Verdict::Crashes
                {
                    let (start, fork) = (range.start.short(), parent.short());
                    let reason = message!(bisect_returned_with_branch, start, fork);
                    return Some(RangeResult::Inside(unknown(reason)));
                }
                let wanted =
                    LookUp { repo: range.repo.repo.clone(), commit: range.commit(at).clone() };
                let commit = self.out.ask(wanted)?.0.clone();
                let confidence_ppm = ((confidence * 1e6) as u32).min(999_999);
                return Some(RangeResult::Inside(Finding::Commit { commit, confidence_ppm }));
            }
            Step::Hidden(suspects) => {
                (message!(bisect_suspects_untestable, count = suspects.len()), suspects)
            }
            Step::Unsettled(suspects) => {
                (message!(bisect_out_of_runs, count = suspects.len()), suspects)
            }
        };

        let suspects = suspects.iter().take(MAX_SUSPECTS).map(|at| range.commit(*at).clone());
        Some(RangeResult::Inside(Finding::Unknown { reason, suspects: suspects.collect() }))
    }

    /// The costs in units of one run, assuming 3 minutes for a build and 6 seconds for a boot.
    fn costs(&self) -> Costs {
        let run_ms = 300 + 2 * self.reproducer.slowest_ms;
        Costs { build: (180_000 / run_ms).max(2) as u32, start: (6_000 / run_ms).min(4) as u32 }
    }

    /// The oldest commit in the range that crashed, or the newest in a fix search. If none crashed,
    /// it is the end of the range that is known to fail.
    pub(super) fn furthest_crash(&self, range: &CommitRange<'_>, direction: Direction) -> CommitId {
        let crashes = |runs: &&KernelRuns| matches!(runs.tried(self.matching), TestResult::Ran(it) if it.crashes > 0);
        let crashing =
            self.case.bisection_runs.kernels.iter().filter(crashes).map(|runs| &runs.kernel_source);
        let positions = range.positions(crashing).into_values();
        let at = match direction {
            Direction::Cause => positions.min().unwrap_or(range.history.len()),
            Direction::Fix => positions.max().unwrap_or(0),
        };
        range.commit(at).clone()
    }

    /// Reports the finding with its experiments. Returns `None` while batches are still running, so
    /// that the list of experiments is complete.
    pub(super) fn conclude(&self, finding: Finding) -> Option<Bisection> {
        let experiment =
            |runs: &&KernelRuns| runs.experiment(self.matching, &self.reproducer.report.title);
        let experiments = self.consulted.iter().map(experiment).collect();
        let bisection =
            Bisection { finding, experiments, overlay: None, revert: None, older_than: None };
        self.case.bisection_runs.pending.is_empty().then_some(bisection)
    }
}
