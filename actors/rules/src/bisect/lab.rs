//! What both searches do: list a range, ask for runs, and write up what they have read.

use std::collections::BTreeMap;

use abaci_events::{
    Batch, Bisection, CommitId, Event, Finding, Overlay, Pinned, Reproducer, Specimen, Tree,
    Verdict,
    job::{HistoryCommit, HistoryListed, KeepSymbols, Leads, ListHistory, LookUp},
};

use crate::{
    Decisions,
    bisect::search::{Costs, Direction, Position, Search, Step},
    state::{
        case::Case,
        experiments::{Page, Reading, Tried},
    },
};

const MOST_SUSPECTS: usize = 64;
const MISS_AT_A_FORK: f64 = 0.05;
/// How far down the fault's stack, and the object's, functions are taken as leads.
const LEADS_OF_FAULT: usize = 3;
const LEADS_OF_OBJECT: usize = 2;

pub(super) struct Lab<'o, 'a> {
    pub(super) out: &'o mut Decisions<'a>,
    pub(super) case: &'a Case,
    pub(super) tree: &'a Tree,
    pub(super) reading: Reading,
    /// Of a cause, which a revert can bear out.
    pub(super) trusts_hints: bool,
    reproducer: &'a Reproducer,
    leads: Leads,
    /// The pages that the answer rests on.
    consulted: Vec<&'a Page>,
}

/// The commits of a search.
pub(super) struct Range<'a> {
    pub(super) repo: &'a Pinned,
    pub(super) start: &'a CommitId,
    pub(super) history: &'a [HistoryCommit],
    pub(super) overlay: Option<Overlay>,
}

pub(super) enum Answer {
    Inside(Finding),
    /// Every commit that could be tested has the defect.
    Outside,
}

pub(super) fn unknown(reason: impl Into<String>) -> Finding {
    Finding::Unknown { reason: reason.into(), suspects: Vec::new() }
}

pub(super) fn specimen(repo: &Pinned, commit: &CommitId, overlay: Option<&Overlay>) -> Specimen {
    Specimen { repo: repo.repo.clone(), commit: commit.clone(), overlay: overlay.cloned() }
}

impl Range<'_> {
    fn commit(&self, at: Position) -> &CommitId {
        at.checked_sub(1).map_or(self.start, |at| &self.history[at].commit)
    }

    fn positions<'s>(
        &self,
        specimens: impl Iterator<Item = &'s Specimen>,
    ) -> BTreeMap<&'s CommitId, Position> {
        let own = specimens.filter(|it| it.overlay == self.overlay);
        let mut found = BTreeMap::from_iter(own.map(|it| (&it.commit, None)));
        for at in 0..=self.history.len() {
            if let Some(position) = found.get_mut(self.commit(at)) {
                *position = Some(at);
            }
        }
        found.into_iter().filter_map(|(commit, at)| Some((commit, at?))).collect()
    }
}

impl<'o, 'a> Lab<'o, 'a> {
    /// Waits for triage to find the reproducer's crash in the source.
    pub(super) fn open(out: &'o mut Decisions<'a>, case: &'a Case) -> Option<Self> {
        let (tree, reproducer) = (out.task.tree()?, case.reproducer.as_ref()?);
        let location =
            case.location.as_ref().filter(|it| out.task.fuzzes() || it.log == reproducer.log)?;
        let (spec, kernel) = (tree.tip_build(), out.tip_kernel()?.clone());
        let sources = out.ask(KeepSymbols { spec, kernel })?.sources.clone();

        let report = &reproducer.report;
        let is_own = |file: &String| Some(file) == location.guilty.guilty_file.as_ref();
        let placed = location.stack.iter().filter(|it| it.file.as_ref().is_some_and(is_own));
        let functions = (report.frames.iter().take(LEADS_OF_FAULT))
            .chain(placed.filter_map(|it| it.function.as_ref()).take(LEADS_OF_FAULT))
            .chain(
                [&report.freed, &report.allocated]
                    .into_iter()
                    .flat_map(|it| it.iter().take(LEADS_OF_OBJECT)),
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
        let (leads, reading) = (Leads { functions, files, sources }, Reading::Usual);
        let consulted = Vec::new();
        Some(Self { out, case, tree, reading, trusts_hints: true, reproducer, leads, consulted })
    }

    /// The inner error says that the range is too long.
    pub(super) fn list(
        &mut self,
        newest: &CommitId,
        without: &CommitId,
        descending_from: Option<&CommitId>,
    ) -> Option<Result<&'a [HistoryCommit], String>> {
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
                Err(format!("the range has {commits} commits; the limit is {limit}"))
            }
        })
    }

    /// What is known of a kernel, with no new run.
    pub(super) fn recall(&mut self, specimen: &Specimen) -> Option<Tried> {
        let page = self.case.notebook.page(specimen)?;
        if !self.consulted.iter().any(|known| std::ptr::eq(*known, page)) {
            self.consulted.push(page);
        }
        Some(page.tried(self.reading))
    }

    /// Runs the reproducer until it crashes, or the defect would be missed with at most this chance.
    pub(super) fn test(&mut self, specimen: Specimen, miss: f64) -> Option<Verdict> {
        let enough = Search::runs_to_clear(self.reproducer.tally, miss);
        let passed = match self.recall(&specimen) {
            Some(Tried::Untestable) => return Some(Verdict::Untestable),
            Some(Tried::Ran(tally)) if tally.crashes > 0 => return Some(Verdict::Crashes),
            Some(Tried::Ran(tally)) if tally.runs >= enough => return Some(Verdict::Clean),
            Some(Tried::Ran(tally)) => tally.runs,
            None => 0,
        };
        self.case.notebook.pending.is_empty().then(|| self.run(specimen, enough - passed))?
    }

    fn run<T>(&mut self, specimen: Specimen, runs: u32) -> Option<T> {
        let (bug, number) = (self.case.bug, self.case.notebook.batches + 1);
        self.out.because(self.case.latest);
        self.out
            .on_bug(bug, Event::ExperimentChosen { bug, batch: Batch { number, specimen, runs } });
        None
    }

    /// `outside` is the chance, before any run, that every commit has the defect.
    pub(super) fn search(
        &mut self,
        range: &Range<'_>,
        direction: Direction,
        outside: f64,
    ) -> Option<Answer> {
        let notebook = &self.case.notebook;
        let pending = notebook.pending.values().map(|batch| &batch.specimen);
        let pending = range.positions(pending).into_values().collect();
        let positions = range.positions(notebook.pages.iter().map(|page| &page.specimen));
        let pages = notebook.pages.iter().filter(|page| page.specimen.overlay == range.overlay);
        let tried = pages
            .filter_map(|it| {
                Some((*positions.get(&it.specimen.commit)?, self.recall(&it.specimen)?))
            })
            .collect();
        let (history, measured, costs) = (range.history, self.reproducer.tally, self.costs());
        let trusts_hints = self.trusts_hints && direction == Direction::Cause;
        let search =
            Search { history, direction, measured, tried, pending, costs, outside, trusts_hints };
        let (suspects, why) = match search.step() {
            Step::Wait => return None,
            Step::Run { at, runs } => {
                return self
                    .run(specimen(range.repo, range.commit(at), range.overlay.as_ref()), runs);
            }
            Step::Found { at: 0, .. } => return Some(Answer::Outside),
            Step::Hidden(suspects) if suspects.contains(&0) => return Some(Answer::Outside),
            Step::Found { at, confidence } => {
                if let (Direction::Cause, Some(parent)) = (direction, &history[at - 1].forks_from)
                    && self.test(specimen(range.repo, parent, None), MISS_AT_A_FORK)?
                        == Verdict::Crashes
                {
                    return Some(Answer::Inside(unknown(format!(
                        "the defect is gone in {}, and came back with a branch from {}, which has it",
                        range.start.short(),
                        parent.short()
                    ))));
                }
                let wanted =
                    LookUp { repo: range.repo.repo.clone(), commit: range.commit(at).clone() };
                let commit = self.out.ask(wanted)?.0.clone();
                let confidence_ppm = ((confidence * 1e6) as u32).min(999_999);
                return Some(Answer::Inside(Finding::Commit { commit, confidence_ppm }));
            }
            Step::Hidden(suspects) => {
                (suspects, "those that would tell them apart cannot be tested")
            }
            Step::Unsettled(suspects) => (suspects, "the runs allowed did not tell them apart"),
        };
        let reason = format!("{} commits remain, and {why}", suspects.len());
        let suspects = suspects.iter().take(MOST_SUSPECTS).map(|at| range.commit(*at).clone());
        Some(Answer::Inside(Finding::Unknown { reason, suspects: suspects.collect() }))
    }

    /// A build is taken as 3 minutes and a boot as 6 s.
    fn costs(&self) -> Costs {
        let run_ms = 300 + 2 * self.reproducer.slowest_ms;
        Costs { build: (180_000 / run_ms).max(2) as u32, start: (6_000 / run_ms).min(4) as u32 }
    }

    /// The newest or oldest commit of the range that was seen to crash, or else the known one.
    pub(super) fn furthest_crash(&self, range: &Range<'_>, direction: Direction) -> CommitId {
        let crashes =
            |page: &&Page| matches!(page.tried(self.reading), Tried::Ran(it) if it.crashes > 0);
        let crashing = self.case.notebook.pages.iter().filter(crashes).map(|page| &page.specimen);
        let positions = range.positions(crashing).into_values();
        let at = match direction {
            Direction::Cause => positions.min().unwrap_or(range.history.len()),
            Direction::Fix => positions.max().unwrap_or(0),
        };
        range.commit(at).clone()
    }

    /// Waits for batches that are still under way, so that the list of experiments is whole.
    pub(super) fn conclude(&self, finding: Finding) -> Option<Bisection> {
        let experiment =
            |page: &&Page| page.experiment(self.reading, &self.reproducer.report.title);
        let experiments = self.consulted.iter().map(experiment).collect();
        let bisection =
            Bisection { finding, experiments, overlay: None, revert: None, older_than: None };
        self.case.notebook.pending.is_empty().then_some(bisection)
    }
}
