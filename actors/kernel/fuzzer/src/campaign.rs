//! A campaign: several guests that fuzz one target, and the state that they share.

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

use crate::{
    BlockMap, Counts, FoundCrash, Fuzzer, known_crashes::KnownCrashes, learned::Learned,
    program::Program, seeding::SeedRuns,
};

const PROGRESS_PERIOD: Duration = Duration::from_secs(3);
const MIN_TIME_WITHOUT_COVERAGE: Duration = Duration::from_secs(10);

/// The state that one slice of fuzzing passes on to the next. It is stored as an artifact, so its
/// format must stay backward compatible.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Corpus {
    pub(super) programs: Vec<Program>,
    pub(super) crashes: KnownCrashes,
    /// The size of each target function, in the kernel that this corpus last ran on.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) sizes: BTreeMap<String, u32>,
    /// The functions that are new or have changed size, compared with the kernel before that one.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) changed: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Shared {
    pub(super) corpus: Corpus,
    /// How many programs at the start of the corpus came from an earlier task.
    pub(super) inherited: usize,
    /// The indices of the inherited programs that add no coverage in this kernel.
    pub(super) stale: BTreeSet<usize>,
    pub(super) runs: SeedRuns,
    edges: FxHashSet<(u32, u32)>,
    counts: Counts,
    /// What the fuzzer of each guest had learned at the end of the last run.
    learned: BTreeMap<u64, Learned>,
}

/// Fuzzes one target in several guests. Each guest has its own fuzzer, and the corpus is shared.
#[derive(Clone, Default)]
pub struct Campaign {
    shared: Arc<Mutex<Shared>>,
    /// The target's blocks. If the map is given, coverage of other code is ignored.
    pub map: Option<Arc<BlockMap>>,
    /// Whether to make allocations fail. The kernel must have fault injection.
    pub injects_faults: bool,
    /// Whether the kernel's detector finds only races, so that many programs should have one.
    pub seeks_races: bool,
}

/// What a campaign tells its caller while it runs.
pub enum CampaignEvent {
    Crash(FoundCrash),
    Progress,
}

impl Fuzzer<'_> {
    /// Extends the deadline `wanted` while nothing is covered yet. Guest setup can use up a short
    /// run, which would then say nothing about the target.
    fn end_of_run(&self, wanted: Instant) -> Instant {
        match self.coverage.edges() {
            0 => wanted.max(self.started + MIN_TIME_WITHOUT_COVERAGE),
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

    /// Starts from another task's corpus. Its known crashes are forgotten, so that they are
    /// reported again. Programs that add no coverage in this kernel are dropped.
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

    /// The totals of this run over all guests, as of each guest's last progress update.
    pub fn counts(&self) -> Counts {
        let shared = self.shared();
        let programs = (shared.corpus.programs.len() - shared.stale.len()) as u64;
        Counts { edges: shared.edges.len() as u64, programs, ..shared.counts }
    }

    /// The low 32 bits of the addresses of the covered blocks.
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

    /// Fuzzes in each guest for `length`. An error from `on_event` or from any guest ends it early.
    /// A campaign may be run again, with the same descriptions and the same kind of guests.
    pub fn run(
        &self,
        descriptions: &Descriptions,
        guests: Vec<Guest>,
        seed: u64,
        length: Duration,
        mut on_event: impl FnMut(CampaignEvent) -> Result<()>,
    ) -> Result<()> {
        let (end, is_over, (sender, events)) =
            (Instant::now() + length, AtomicBool::new(false), mpsc::channel());
        self.shared().counts = Counts::default();
        self.shared().runs.others = guests.len().saturating_sub(1);
        let fuzz = |number: u64, mut guest: Guest, sender: &mpsc::Sender<Result<CampaignEvent>>| {
            let mut fuzzer = self.fuzzer(descriptions, seed.wrapping_add(number), &mut guest)?;
            let earlier = self.shared().learned.remove(&number);
            earlier.into_iter().for_each(|mut learned| fuzzer.exchange(&mut learned));
            let mut collected = Instant::now();
            while Instant::now() < fuzzer.end_of_run(end) && !is_over.load(Ordering::Relaxed) {
                if let Some(found) = fuzzer.step(&mut guest)? {
                    let _ = sender.send(Ok(CampaignEvent::Crash(found)));
                }
                if collected.elapsed() >= PROGRESS_PERIOD {
                    collected = Instant::now();
                    self.collect(&mut fuzzer);
                    let _ = (number == 0).then(|| sender.send(Ok(CampaignEvent::Progress)));
                }
            }
            if guest.reports_leaks() {
                fuzzer.scan_for_leaks(&mut guest)?;
            }
            for leak in fuzzer.unreported.drain(..) {
                let _ = sender.send(Ok(CampaignEvent::Crash(leak)));
            }
            self.collect(&mut fuzzer);
            fuzzer.exchange(self.shared().learned.entry(number).or_default());
            Ok(())
        };
        std::thread::scope(|scope| {
            for (number, guest) in (0..).zip(guests) {
                let sender = sender.clone();
                scope
                    .spawn(move || fuzz(number, guest, &sender).map_err(|it| sender.send(Err(it))));
            }
            drop(sender);
            let result = events.iter().try_for_each(|event| on_event(event?));
            is_over.store(true, Ordering::Relaxed);
            result
        })
    }
}
