//! The results of all runs in a case's bisections, by kernel.

use abaci_messages::message;
use std::collections::BTreeMap;

use abaci_events::{Batch, BatchEnd, Experiment, KernelSource, Observation, Tally, Verdict};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BisectionRuns {
    /// The number of the last batch.
    pub(crate) batches: u32,
    pub(crate) pending: BTreeMap<u32, Batch>,
    /// The tested kernels, in the order of their first results.
    pub(crate) kernels: Vec<KernelRuns>,
}

/// All runs on one kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KernelRuns {
    pub(crate) kernel_source: KernelSource,
    passed: u32,
    /// How each batch that did not pass ended.
    pub(crate) ends: Vec<BatchEnd>,
}

/// Which crashes count as the bug's own. Other crashes are no evidence either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CrashMatching {
    /// Only crashes that the rules are sure are the same defect.
    Strict,
    /// Also crashes that resemble the bug's crash.
    Normal,
    /// Any crash at all.
    Loose,
}

impl BisectionRuns {
    pub(crate) fn choose(&mut self, batch: Batch) {
        self.batches = batch.number;
        self.pending.insert(batch.number, batch);
    }

    pub(crate) fn observe(&mut self, Observation { batch, passed, end }: Observation) {
        let Some(Batch { kernel_source, .. }) = self.pending.remove(&batch) else { return };
        let runs = match self.kernels.iter().position(|runs| runs.is_of(&kernel_source)) {
            Some(at) => &mut self.kernels[at],
            None => {
                self.kernels.push_mut(KernelRuns { kernel_source, passed: 0, ends: Vec::new() })
            }
        };
        runs.passed += passed;
        runs.ends.extend((end != BatchEnd::Passed).then_some(end));
    }

    pub(crate) fn of_kernel(&self, kernel_source: &KernelSource) -> Option<&KernelRuns> {
        self.kernels.iter().find(|runs| runs.is_of(kernel_source))
    }

    pub(crate) fn ends(&self) -> impl Iterator<Item = &BatchEnd> {
        self.kernels.iter().flat_map(|runs| &runs.ends)
    }
}

impl KernelRuns {
    /// Whether these runs are of that kernel. The repository that the commit was fetched from does
    /// not matter.
    fn is_of(&self, kernel_source: &KernelSource) -> bool {
        self.kernel_source.commit == kernel_source.commit
            && self.kernel_source.overlay == kernel_source.overlay
    }

    /// The tally, and the number of void runs: those that hung or gave a crash that does not count.
    fn tally(&self, matching: CrashMatching) -> (Tally, u32) {
        let (mut crashes, mut void) = (0, 0);
        for end in &self.ends {
            match end {
                BatchEnd::Crashed { .. } => crashes += 1,
                BatchEnd::Resembled { .. } if matching >= CrashMatching::Normal => crashes += 1,
                BatchEnd::Unrelated { .. } if matching == CrashMatching::Loose => crashes += 1,
                BatchEnd::Unusable { .. } => {}
                _ => void += 1,
            }
        }
        (Tally { runs: self.passed + crashes, crashes }, void)
    }

    /// A kernel is untestable once nearly all its runs are void. A kernel that has run before and
    /// then fails to boot gets another chance.
    pub(crate) fn tried(&self, matching: CrashMatching) -> TestResult {
        let (tally, void) = self.tally(matching);
        let unusable =
            self.ends.iter().filter(|it| matches!(it, BatchEnd::Unusable { .. })).count();
        match void > 4 * tally.runs + 1 || unusable > tally.runs.min(2) as usize {
            true => TestResult::Untestable,
            false => TestResult::Ran(tally),
        }
    }

    /// Summarises the runs for people. `title` is the title of the bug's own crash.
    pub(crate) fn experiment(&self, matching: CrashMatching, title: &str) -> Experiment {
        let (tally, void_runs) = self.tally(matching);
        let verdict = match self.tried(matching) {
            TestResult::Ran(Tally { crashes: 1.., .. }) => Verdict::Crashes,
            TestResult::Ran(Tally { runs: 1.., .. }) => Verdict::Clean,
            _ => Verdict::Untestable,
        };
        let mut notes = Vec::new();
        for end in &self.ends {
            let note = match end {
                BatchEnd::Crashed { title: own } if own == title => continue,
                BatchEnd::Unrelated { title } if matching != CrashMatching::Loose => {
                    message!(bisect_note_unrelated, title)
                }
                BatchEnd::Resembled { title } if matching == CrashMatching::Strict => {
                    message!(bisect_note_unrelated, title)
                }
                BatchEnd::Crashed { title }
                | BatchEnd::Resembled { title }
                | BatchEnd::Unrelated { title } => message!(bisect_note_other_title, title),
                BatchEnd::Unusable { reason, .. } => reason.clone(),
                _ => message!(bisect_note_hung),
            };
            notes.extend((!notes.contains(&note)).then_some(note));
        }
        let KernelSource { commit, overlay, .. } = self.kernel_source.clone();
        Experiment { commit, verdict, tally, overlay, void_runs, notes }
    }
}

/// What the runs on one kernel have shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TestResult {
    Ran(Tally),
    Untestable,
}

impl TestResult {
    pub(crate) fn tally(self) -> Option<Tally> {
        match self {
            Self::Ran(tally) => Some(tally),
            Self::Untestable => None,
        }
    }

    /// The number of runs, if the kernel could be tested and never crashed.
    pub(crate) fn clean_runs(self) -> Option<u32> {
        self.tally().filter(|it| it.crashes == 0).map(|it| it.runs)
    }
}
