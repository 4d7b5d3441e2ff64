//! The built-in engine: runs programs, and keeps and mutates those that reach something new.

mod files;
mod generate;
mod lower;
mod mutate;
mod program;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    time::{Duration, Instant},
};

use abaci_guest::{Collect, Down, Guest, Script, Trace};
use abaci_tree::{Error, Result};
use rand::seq::{IndexedRandom, SliceRandom};
use serde::{Deserialize, Serialize};

use crate::Descriptions;
use generate::Generator;
use program::Program;

/// The guest is made clean after this many programs, which bounds what a crash can depend on.
const LONGEST_HISTORY: usize = 2000;
/// Later crashes with one title come with only their last program.
const CRASHES_WITH_HISTORY: u64 = 4;
/// Crashes that are known may take one part in this many of the time.
const SHARE_FOR_KNOWN_CRASHES: u32 = 6;
const MOST_HINTS_PER_PROGRAM: usize = 96;

/// What one slice of fuzzing leaves for the next. It is stored, so its format only grows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Corpus {
    programs: Vec<Program>,
    /// By title. Hangs have the empty one.
    crashes: BTreeMap<String, KnownCrash>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct KnownCrash {
    count: u64,
    /// The calls that every program with this crash had.
    calls: BTreeSet<String>,
}

/// Since the fuzzer was made.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Counts {
    pub executions: u64,
    pub edges: u64,
    pub programs: u64,
    pub crashes: u64,
    pub hangs: u64,
}

#[non_exhaustive]
pub struct Found {
    pub log: Vec<u8>,
    /// What ran since the guest was clean.
    pub programs: Vec<Script>,
}

/// An edge between two blocks, and roughly how often one call took it.
type Feature = (u32, u32, u8);

/// Why a step ends early.
enum Stop {
    Down(Option<Found>),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

type Stepped<T> = std::result::Result<T, Stop>;

pub struct Fuzzer<'a> {
    generator: Generator<'a>,
    corpus: Corpus,
    /// How many of the corpus's programs have been run on this kernel.
    replayed: usize,
    hints: VecDeque<Program>,
    features: HashSet<Feature>,
    edges: HashSet<(u32, u32)>,
    history: Vec<Script>,
    counts: Counts,
    started: Instant,
    lost_to_crashes: Duration,
}

impl<'a> Fuzzer<'a> {
    pub fn new(
        descriptions: &'a Descriptions,
        corpus: Corpus,
        seed: u64,
        guest: &mut Guest,
    ) -> Result<Self> {
        let mut generator = Generator::new(descriptions, seed);
        generator.files = files::matching(descriptions, guest)?;
        Ok(Self {
            generator,
            corpus,
            replayed: 0,
            hints: VecDeque::new(),
            features: HashSet::new(),
            edges: HashSet::new(),
            history: Vec::new(),
            counts: Counts::default(),
            started: Instant::now(),
            lost_to_crashes: Duration::ZERO,
        })
    }

    pub fn corpus(&self) -> &Corpus {
        &self.corpus
    }

    pub fn counts(&self) -> Counts {
        let (edges, programs) = (self.edges.len() as u64, self.corpus.programs.len() as u64);
        Counts { edges, programs, ..self.counts }
    }

    /// Tries one program, and studies it if it is new. The guest is left ready for the next step.
    pub fn step(&mut self, guest: &mut Guest) -> Result<Option<Found>> {
        if self.history.len() >= LONGEST_HISTORY {
            self.history.clear();
            guest.restore()?;
        }
        match self.explore(guest) {
            Ok(()) => Ok(None),
            Err(Stop::Down(found)) => Ok(found),
            Err(Stop::Error(error)) => Err(error),
        }
    }

    fn explore(&mut self, guest: &mut Guest) -> Stepped<()> {
        if let Some(program) = self.corpus.programs.get(self.replayed).cloned() {
            self.replayed += 1;
            return self.adopt(guest, &program);
        }
        let mut program = self.next_program();
        if self.would_waste_time(&program) {
            return Ok(());
        }
        let mut new = self.features_of(guest, &program)?;
        new.retain(|feature| !self.features.contains(feature));
        if new.is_empty() {
            return Ok(());
        }
        // What a second run does not reach came from an interrupt or an earlier program.
        let again = self.features_of(guest, &program)?;
        let steady: HashSet<Feature> = new.intersection(&again).copied().collect();
        self.learn(new);
        if steady.is_empty() {
            return Ok(());
        }
        for at in (0..program.calls.len()).rev() {
            let mut shorter = program.clone();
            shorter.calls.remove(at);
            if steady.is_subset(&self.features_of(guest, &shorter)?) {
                program = shorter;
            }
        }
        self.adopt(guest, &program)?;
        self.corpus.programs.push(program.clone());
        self.replayed += 1;
        self.queue_hints(guest, &program)
    }

    fn next_program(&mut self) -> Program {
        if self.generator.one_in(2)
            && let Some(hinted) = self.hints.pop_back()
        {
            return hinted;
        }
        let programs = &self.corpus.programs;
        // The newer half has the deeper states.
        let from = if self.generator.one_in(2) { programs.len() / 2 } else { 0 };
        match programs[from..].choose(&mut self.generator.rng) {
            Some(chosen) if !self.generator.one_in(12) => {
                let mut program = chosen.clone();
                self.generator.mutate(&mut program, programs);
                program
            }
            _ => self.generator.program(),
        }
    }

    /// A shallow defect would otherwise take all the time, and hide the deep ones.
    fn would_waste_time(&self, program: &Program) -> bool {
        let has = |name: &String| program.calls.iter().any(|call| call.name == *name);
        self.lost_to_crashes * SHARE_FOR_KNOWN_CRASHES > self.started.elapsed()
            && self.corpus.crashes.values().any(|known| known.calls.iter().all(has))
    }

    fn queue_hints(&mut self, guest: &mut Guest, program: &Program) -> Stepped<()> {
        let traces = self.execute(guest, program, Collect::Comparisons)?;
        let comparisons = traces.into_iter().flat_map(|trace| trace.comparisons).collect();
        let hinted = mutate::hinted(self.generator.descriptions, program, &comparisons);
        let mut seen = HashSet::new();
        let mut hinted: Vec<Program> =
            hinted.into_iter().filter(|it| seen.insert(it.clone())).collect();
        hinted.shuffle(&mut self.generator.rng);
        self.hints.extend(hinted.into_iter().take(MOST_HINTS_PER_PROGRAM));
        // Where new programs come faster than hints are tried, the oldest hints go.
        self.hints.drain(..self.hints.len().saturating_sub(100 * MOST_HINTS_PER_PROGRAM));
        Ok(())
    }

    fn learn(&mut self, features: HashSet<Feature>) {
        self.edges.extend(features.iter().map(|(from, to, _)| (*from, *to)));
        self.features.extend(features);
    }

    /// Learns from a program of the corpus.
    fn adopt(&mut self, guest: &mut Guest, program: &Program) -> Stepped<()> {
        let traces = self.execute(guest, program, Collect::Blocks)?;
        for (call, _) in program.calls.iter().zip(&traces).filter(|(_, it)| it.errno == 0) {
            self.generator.remember_accepted(call);
        }
        self.learn(features(&traces));
        Ok(())
    }

    fn features_of(&mut self, guest: &mut Guest, program: &Program) -> Stepped<HashSet<Feature>> {
        Ok(features(&self.execute(guest, program, Collect::Blocks)?))
    }

    fn execute(
        &mut self,
        guest: &mut Guest,
        program: &Program,
        what: Collect,
    ) -> Stepped<Vec<Trace>> {
        let (start, script) = (Instant::now(), lower::lower(self.generator.descriptions, program));
        let ran = guest.run(&script, what)?;
        self.history.push(script);
        self.counts.executions += 1;
        let (title, log) = match ran {
            Ok(traces) => return Ok(traces),
            Err(Down::Crashed { report, log, .. }) => (report.title, Some(log)),
            Err(Down::Hung { .. }) => (String::new(), None),
        };
        guest.restore()?;
        self.lost_to_crashes += start.elapsed();
        *(if log.is_some() { &mut self.counts.crashes } else { &mut self.counts.hangs }) += 1;

        let calls: BTreeSet<String> = program.calls.iter().map(|call| call.name.clone()).collect();
        let first = KnownCrash { count: 0, calls: calls.clone() };
        let known = self.corpus.crashes.entry(title).or_insert(first);
        known.count += 1;
        // A crash that comes late may share no call with the last, and must not stop all programs.
        if !known.calls.is_disjoint(&calls) {
            known.calls.retain(|name| calls.contains(name));
        }
        let mut programs = std::mem::take(&mut self.history);
        if known.count > CRASHES_WITH_HISTORY {
            programs.drain(..programs.len() - 1);
        }
        Err(Stop::Down(log.map(|log| Found { log, programs })))
    }
}

fn features(traces: &[Trace]) -> HashSet<Feature> {
    let mut features = HashSet::new();
    for trace in traces {
        let mut taken: HashMap<(u32, u32), u32> = HashMap::new();
        for (from, to) in [0].iter().chain(&trace.blocks).zip(&trace.blocks) {
            *taken.entry((*from, *to)).or_default() += 1;
        }
        features.extend(taken.into_iter().map(|((from, to), it)| (from, to, it.ilog2() as u8)));
    }
    features
}
