//! The steps that the cause search and the fix search share: list a range of commits, request runs,
//! and report the result.

use abaci_events::{
    Artifact, Batch, Bisection, CommitId, Event, Finding, KernelSource, Overlay, OverlayKind,
    PinnedRevision, Reproducer, Tree, Verdict,
    job::{
        ChooseStep, Costs, CrashLeads, Direction, HistoryListed, KeepSymbols, ListHistory, LookUp,
        Obstacle, Revision, SearchEnd, SearchState, StepChosen, Tried,
    },
};
use abaci_messages::{Text, message};

use crate::{
    Decisions,
    bisect::search::runs_to_clear,
    state::{
        case::Case,
        experiments::{CrashMatching, KernelRuns, TestResult},
    },
};

/// Reading the hints of a longer range than this costs more than the builds that would shorten it.
/// Two years of mainline are about 160,000 commits.
pub(super) const LONG_RANGE: u32 = 200_000;
/// The longest range that is searched, if it cannot be shortened.
pub const LONGEST_RANGE: u32 = 2_000_000;
/// How many frames of the faulting stack mark commits as likely suspects.
const FAULT_FRAMES: usize = 3;
/// How many frames of the allocation stack and of the free stack mark commits as likely suspects.
const OBJECT_FRAMES: usize = 2;

pub(super) struct Bisector<'o, 'a> {
    pub(super) out: &'o mut Decisions<'a>,
    pub(super) case: &'a Case,
    pub(super) tree: &'a Tree,
    pub(super) matching: CrashMatching,
    /// See [`SearchState::expects_revert`]. It applies only to a search for the cause.
    pub(super) expects_revert: bool,
    reproducer: &'a Reproducer,
    leads: CrashLeads,
    /// The tested kernels that the result is based on.
    consulted: Vec<&'a KernelRuns>,
}

/// The commits that one search covers.
pub(super) struct CommitRange<'a> {
    pub(super) repo: &'a PinnedRevision,
    pub(super) start: &'a CommitId,
    pub(super) listing: &'a Artifact,
    pub(super) overlay: Option<Overlay>,
}

pub(super) enum RangeResult {
    Inside(Finding),
    /// Every commit that could be tested has the defect. `furthest_crash` is the oldest commit
    /// that crashed, or the newest in a fix search. It is `None` if only the known end did.
    Outside {
        furthest_crash: Option<CommitId>,
    },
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
    /// What a kernel is to the search of this range. It is nothing if it has another overlay.
    fn revision(&self, source: &KernelSource, direction: Direction) -> Option<Revision> {
        let merged_with = match &source.overlay {
            overlay if *overlay == self.overlay => None,
            Some(it) if it.kind == OverlayKind::Merge && direction == Direction::Cause => {
                Some(it.commit.clone())
            }
            _ => return None,
        };
        Some(Revision { commit: source.commit.clone(), merged_with })
    }

    fn kernel_source(&self, revision: &Revision) -> KernelSource {
        let merge =
            |commit| Overlay { kind: OverlayKind::Merge, repo: self.repo.repo.clone(), commit };
        let overlay = revision.merged_with.clone().map(merge).or(self.overlay.clone());
        kernel_source(self.repo, &revision.commit, overlay.as_ref())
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
        Some(Self { out, case, tree, matching, expects_revert: true, reproducer, leads, consulted })
    }

    /// Lists the commits that `newest` has and `without` lacks. The inner error says that there are
    /// more than `limit`, and the inner `None` that there are none.
    pub(super) fn list(
        &mut self,
        [without, newest]: [&CommitId; 2],
        descending_from: Option<&CommitId>,
        limit: u32,
    ) -> Option<Result<Option<&'a Artifact>, Text>> {
        let listed = self.out.ask(ListHistory {
            repos: [&self.tree.tip].into_iter().chain(&self.tree.upstream).cloned().collect(),
            newest: newest.clone(),
            without: without.clone(),
            descending_from: descending_from.cloned(),
            paths: self.tree.paths.clone(),
            leads: self.leads.clone(),
            limit: Some(limit),
        })?;
        Some(match listed {
            HistoryListed::Listed { commits, listing } => {
                Ok(listing.as_ref().filter(|_| *commits > 0))
            }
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
        let enough = runs_to_clear(self.reproducer.tally, miss);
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

    /// Takes the next step of a search in `range`. `outside_ppm` is the prior probability that every
    /// commit in the range has the defect.
    pub(super) fn search(
        &mut self,
        range: &CommitRange<'_>,
        direction: Direction,
        outside_ppm: u32,
    ) -> Option<RangeResult> {
        let (runs, cause) = (&self.case.bisection_runs, &self.case.cause);
        // A fix search leaves out the kernels of the cause search, which are not in its range.
        let is_relevant = |it: &&KernelRuns| {
            let KernelSource { commit, overlay, .. } = &it.kernel_source;
            let mut earlier = cause.iter().flat_map(|it| &it.experiments);
            commit == range.start
                || !earlier.any(|it| (&it.commit, &it.overlay) == (commit, overlay))
        };
        let tried = runs.kernels.iter().filter(is_relevant).filter_map(|it| {
            let revision = range.revision(&it.kernel_source, direction)?;
            Some(Tried { revision, tally: it.tried(self.matching).tally() })
        });
        let tried = Vec::from_iter(tried);
        let pending =
            runs.pending.values().filter_map(|it| range.revision(&it.kernel_source, direction));
        let search = SearchState {
            direction,
            measured: self.reproducer.tally,
            costs: self.costs(),
            outside_ppm,
            expects_revert: self.expects_revert && direction == Direction::Cause,
            is_command: false,
            tried: tried.clone(),
            pending: pending.collect(),
        };
        let (repo, listing) = (range.repo.repo.clone(), range.listing.clone());
        let (end, places) =
            match self.out.ask(ChooseStep { repo: repo.clone(), listing, search })? {
                StepChosen::Wait => return None,
                StepChosen::Run { revision, runs, .. } => {
                    return self.run(range.kernel_source(revision), *runs);
                }
                StepChosen::End { end, places } => (end, places),
            };
        let mut crashing = Vec::new();
        for Tried { revision, tally } in tried {
            let place = places.get(&revision.commit);
            if place.is_some() || revision.commit == *range.start {
                self.result_so_far(&range.kernel_source(&revision));
                crashing
                    .extend(tally.filter(|it| it.crashes > 0).map(|_| (place, revision.commit)));
            }
        }
        Some(RangeResult::Inside(match end {
            SearchEnd::Found { commit, confidence_ppm, .. } => {
                let commit = self.out.ask(LookUp { repo, commit: commit.clone() })?.0.clone();
                Finding::Commit { commit, confidence_ppm: *confidence_ppm }
            }
            SearchEnd::Remaining { count, suspects, may_be_outside, obstacle }
                if !may_be_outside || *obstacle == Obstacle::Limit =>
            {
                let reason = match obstacle {
                    Obstacle::Untestable => message!(bisect_suspects_untestable, count),
                    Obstacle::BrokenStretch => message!(bisect_broken_stretch, count),
                    Obstacle::Limit => message!(bisect_out_of_runs, count),
                };
                Finding::Unknown { reason, suspects: suspects.clone() }
            }
            _ => {
                let furthest = match direction {
                    Direction::Cause => crashing.into_iter().min(),
                    Direction::Fix => crashing.into_iter().max(),
                };
                return Some(RangeResult::Outside { furthest_crash: furthest.map(|it| it.1) });
            }
        }))
    }

    /// The costs in units of one run, assuming 3 minutes for a build and 6 seconds for a boot.
    fn costs(&self) -> Costs {
        let run_ms = 300 + 2 * self.reproducer.slowest_ms;
        Costs { build: (180_000 / run_ms).max(2) as u32, start: (6_000 / run_ms).min(4) as u32 }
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
