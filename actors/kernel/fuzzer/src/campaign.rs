//! Several guests that fuzz one target, and what they have in common.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    time::{Duration, Instant},
};

use abaci_process::Result;
use abaci_syzlang::Descriptions;
use abaci_vm::Guest;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{Counts, Found, Fuzzer, adoption::Runs, known::KnownCrashes, program::Program};
use crate::BlockMap;

const PROGRESS_PERIOD: Duration = Duration::from_secs(3);
const TIME_TO_REACH_TARGET: Duration = Duration::from_secs(10);

/// What one slice of fuzzing leaves for the next. It is stored, so its format only grows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Corpus {
    pub(super) programs: Vec<Program>,
    pub(super) crashes: KnownCrashes,
    /// The size of each function of the target, in the kernel that it was last run on.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) sizes: BTreeMap<String, u32>,
    /// The functions that the kernel before that one lacked, or had in another size.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) changed: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Shared {
    pub(super) corpus: Corpus,
    /// How many of the programs came from an earlier task, and which of those reach nothing now.
    pub(super) inherited: usize,
    pub(super) stale: BTreeSet<usize>,
    pub(super) runs: Runs,
    edges: FxHashSet<(u32, u32)>,
    counts: Counts,
}

/// Each guest has its own fuzzer, which learns from every program that another finds.
#[derive(Clone, Default)]
pub struct Campaign {
    shared: Arc<Mutex<Shared>>,
    /// Coverage of other code is ignored.
    pub map: Option<Arc<BlockMap>>,
    /// Whether to make allocations fail. The kernel must have fault injection.
    pub injects_faults: bool,
}

/// What a campaign tells its caller while it runs.
pub enum News {
    Crash(Found),
    Progress,
}

impl Fuzzer<'_> {
    /// Setting a guest up can take all of a short run, which then says nothing about the target.
    fn end_of_run(&self, wanted: Instant) -> Instant {
        match self.coverage.edges() {
            0 => wanted.max(self.started + TIME_TO_REACH_TARGET),
            _ => wanted,
        }
    }
}

impl Campaign {
    pub fn new(corpus: Corpus) -> Self {
        Self {
            shared: Arc::new(Mutex::new(Shared { corpus, ..Shared::default() })),
            ..Self::default()
        }
    }

    /// Starts from another task's corpus. Its crashes are news again, and the programs that reach
    /// nothing in this kernel are dropped.
    pub fn inheriting(corpus: Corpus) -> Self {
        let campaign = Self::new(Corpus {
            programs: corpus.programs,
            sizes: corpus.sizes,
            ..Corpus::default()
        });
        let inherited = campaign.shared().corpus.programs.len();
        campaign.shared().inherited = inherited;
        campaign
    }

    pub(super) fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn corpus(&self) -> Corpus {
        let shared = self.shared();
        let programs = shared.corpus.programs.iter().enumerate();
        let programs = programs.filter(|(at, _)| !shared.stale.contains(at)).map(|it| it.1.clone());
        let Corpus { crashes, sizes, changed, .. } = &shared.corpus;
        Corpus {
            programs: programs.collect(),
            crashes: crashes.clone(),
            sizes: sizes.clone(),
            changed: changed.clone(),
        }
    }

    /// The functions that have changed since the corpus was last run on another kernel.
    pub(super) fn changed_functions(&self) -> BTreeSet<String> {
        let corpus = &mut self.shared().corpus;
        if let Some(sizes) =
            self.map.as_ref().map(|map| map.sizes()).filter(|it| *it != corpus.sizes)
        {
            let differs = |it: &(&String, &u32)| {
                !corpus.sizes.is_empty() && corpus.sizes.get(it.0) != Some(it.1)
            };
            corpus.changed = sizes.iter().filter(differs).map(|(name, _)| name.clone()).collect();
            corpus.sizes = sizes;
        }
        corpus.changed.clone()
    }

    /// Of all the guests, as of their last progress.
    pub fn counts(&self) -> Counts {
        let shared = self.shared();
        let programs = (shared.corpus.programs.len() - shared.stale.len()) as u64;
        Counts { edges: shared.edges.len() as u64, programs, ..shared.counts }
    }

    /// The low halves of the addresses that have been reached.
    pub fn blocks(&self) -> BTreeSet<u32> {
        self.shared().edges.iter().map(|(_, to)| *to).collect()
    }

    fn collect(&self, fuzzer: &mut Fuzzer<'_>) {
        let (mut shared, new) = (self.shared(), std::mem::take(&mut fuzzer.counts));
        shared.edges.extend(fuzzer.coverage.pairs());
        let counts = &mut shared.counts;
        counts.executions += new.executions;
        counts.calls += new.calls;
        counts.crashes += new.crashes;
        counts.hangs += new.hangs;
    }

    /// Fuzzes in each guest for `length`. An error from `tell` or from any guest ends it early.
    pub fn run(
        &self,
        descriptions: &Descriptions,
        guests: Vec<Guest>,
        seed: u64,
        length: Duration,
        mut tell: impl FnMut(News) -> Result<()>,
    ) -> Result<()> {
        let (end, is_over, (sender, news)) =
            (Instant::now() + length, AtomicBool::new(false), mpsc::channel());
        self.shared().runs.others = guests.len().saturating_sub(1);
        let fuzz = |number: u64, mut guest: Guest, sender: &mpsc::Sender<Result<News>>| {
            let mut fuzzer = self.fuzzer(descriptions, seed.wrapping_add(number), &mut guest)?;
            let mut collected = Instant::now();
            while Instant::now() < fuzzer.end_of_run(end) && !is_over.load(Ordering::Relaxed) {
                if let Some(found) = fuzzer.step(&mut guest)? {
                    let _ = sender.send(Ok(News::Crash(found)));
                }
                if collected.elapsed() >= PROGRESS_PERIOD {
                    collected = Instant::now();
                    self.collect(&mut fuzzer);
                    let _ = (number == 0).then(|| sender.send(Ok(News::Progress)));
                }
            }
            self.collect(&mut fuzzer);
            Ok(())
        };
        std::thread::scope(|scope| {
            for (number, guest) in (0..).zip(guests) {
                let sender = sender.clone();
                scope
                    .spawn(move || fuzz(number, guest, &sender).map_err(|it| sender.send(Err(it))));
            }
            drop(sender);
            let told = news.iter().try_for_each(|news| tell(news?));
            is_over.store(true, Ordering::Relaxed);
            told
        })
    }
}
