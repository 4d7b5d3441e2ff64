//! Every experiment that a case's searches have run, by kernel.

use std::collections::BTreeMap;

use abaci_events::{Batch, BatchEnd, Experiment, Observation, Specimen, Tally, Verdict};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Notebook {
    /// The number of the last batch.
    pub(crate) batches: u32,
    pub(crate) pending: BTreeMap<u32, Batch>,
    /// In the order of their first results.
    pub(crate) pages: Vec<Page>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Page {
    pub(crate) specimen: Specimen,
    passed: u32,
    /// How each batch that did not pass ended.
    pub(crate) ends: Vec<BatchEnd>,
}

/// Which crashes count as the bug's. The rest are no evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reading {
    /// Those that triage is sure of.
    Strict,
    /// Also those that resemble it.
    Usual,
    /// Any crash at all.
    Loose,
}

impl Notebook {
    pub(crate) fn choose(&mut self, batch: Batch) {
        self.batches = batch.number;
        self.pending.insert(batch.number, batch);
    }

    pub(crate) fn observe(&mut self, Observation { batch, passed, end }: Observation) {
        let Some(Batch { specimen, .. }) = self.pending.remove(&batch) else { return };
        let page = match self.pages.iter().position(|page| page.is_of(&specimen)) {
            Some(at) => &mut self.pages[at],
            None => self.pages.push_mut(Page { specimen, passed: 0, ends: Vec::new() }),
        };
        page.passed += passed;
        page.ends.extend((end != BatchEnd::Passed).then_some(end));
    }

    pub(crate) fn page(&self, specimen: &Specimen) -> Option<&Page> {
        self.pages.iter().find(|page| page.is_of(specimen))
    }

    pub(crate) fn ends(&self) -> impl Iterator<Item = &BatchEnd> {
        self.pages.iter().flat_map(|page| &page.ends)
    }
}

impl Page {
    /// Where a commit was fetched makes no difference.
    fn is_of(&self, specimen: &Specimen) -> bool {
        self.specimen.commit == specimen.commit && self.specimen.overlay == specimen.overlay
    }

    /// With the runs that were void.
    fn tally(&self, reading: Reading) -> (Tally, u32) {
        let (mut crashes, mut void) = (0, 0);
        for end in &self.ends {
            match end {
                BatchEnd::Crashed { .. } => crashes += 1,
                BatchEnd::Resembled { .. } if reading >= Reading::Usual => crashes += 1,
                BatchEnd::Unrelated { .. } if reading == Reading::Loose => crashes += 1,
                BatchEnd::Unusable { .. } => {}
                _ => void += 1,
            }
        }
        (Tally { runs: self.passed + crashes, crashes }, void)
    }

    /// A kernel is given up once nearly all of its runs are void. One that has run and then does
    /// not boot gets another chance.
    pub(crate) fn tried(&self, reading: Reading) -> Tried {
        let (tally, void) = self.tally(reading);
        let unusable =
            self.ends.iter().filter(|it| matches!(it, BatchEnd::Unusable { .. })).count();
        match void > 4 * tally.runs + 1 || unusable > tally.runs.min(2) as usize {
            true => Tried::Untestable,
            false => Tried::Ran(tally),
        }
    }

    /// `title` is the bug's own.
    pub(crate) fn experiment(&self, reading: Reading, title: &str) -> Experiment {
        let (tally, void_runs) = self.tally(reading);
        let verdict = match self.tried(reading) {
            Tried::Ran(Tally { crashes: 1.., .. }) => Verdict::Crashes,
            Tried::Ran(Tally { runs: 1.., .. }) => Verdict::Clean,
            _ => Verdict::Untestable,
        };
        let mut notes = Vec::new();
        for end in &self.ends {
            let note = match end {
                BatchEnd::Crashed { title: own } if own == title => continue,
                BatchEnd::Unrelated { title } if reading != Reading::Loose => {
                    format!("unrelated: {title}")
                }
                BatchEnd::Resembled { title } if reading == Reading::Strict => {
                    format!("unrelated: {title}")
                }
                BatchEnd::Crashed { title }
                | BatchEnd::Resembled { title }
                | BatchEnd::Unrelated { title } => format!("as {title}"),
                BatchEnd::Unusable { reason } => reason.clone(),
                _ => "it hung".into(),
            };
            notes.extend((!notes.contains(&note)).then_some(note));
        }
        let Specimen { commit, overlay, .. } = self.specimen.clone();
        Experiment { commit, verdict, tally, overlay, void_runs, notes }
    }
}

/// What the runs on one kernel have shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tried {
    Ran(Tally),
    Untestable,
}
