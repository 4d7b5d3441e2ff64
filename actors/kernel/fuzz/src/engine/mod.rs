//! The built-in engine: runs programs, and keeps and mutates those that reach something new.

mod coverage;
mod files;
mod generate;
mod hints;
mod known;
mod lower;
mod mutate;
mod program;

use std::{
    collections::{BTreeSet, HashSet},
    time::{Duration, Instant},
};

use abaci_guest::{Collect, Down, Guest, Script, Trace};
use abaci_tree::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::Descriptions;
use coverage::{Coverage, Feature, features};
use generate::Generator;
use hints::Hints;
use known::KnownCrashes;
use program::Program;

/// The guest is made clean after this many programs, which bounds what a crash can depend on.
const LONGEST_HISTORY: usize = 2000;
/// Later crashes with one title come with only their last program.
const CRASHES_WITH_HISTORY: u64 = 4;
/// Crashes that are known may take one part in this many of the time.
const SHARE_FOR_KNOWN_CRASHES: u32 = 16;
const MOST_PASSED_OVER: usize = 32;
const RUNS_PER_COMPARISON_RUN: u32 = 10;

/// What one slice of fuzzing leaves for the next. It is stored, so its format only grows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Corpus {
    programs: Vec<Program>,
    crashes: KnownCrashes,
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
    hints: Hints,
    coverage: Coverage,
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
            hints: Hints::default(),
            coverage: Coverage::default(),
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
        let (edges, programs) = (self.coverage.edges() as u64, self.corpus.programs.len() as u64);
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
        if let Some(program) = self.corpus.programs.get(self.coverage.seed_count()).cloned() {
            return self.adopt(guest, &program, HashSet::new());
        }
        let (mut program, is_hinted) = self.next_worthwhile_program();
        let descriptions = self.generator.descriptions;
        let reached = self.features_of(guest, &program)?;
        let new = self.coverage.add(reached);
        if new.is_empty() {
            if (is_hinted || self.generator.one_in(RUNS_PER_COMPARISON_RUN))
                && self.hints.has_unmet()
            {
                let traces = self.execute(guest, &program, Collect::Comparisons)?;
                if self.hints.meets_new(&traces) {
                    self.corpus.programs.push(program.clone());
                    return self.adopt(guest, &program, new);
                } else if !is_hinted {
                    self.hints.add_unmet(descriptions, &program, &traces, &mut self.generator.rng);
                }
            }
            return Ok(());
        }
        // If a second run misses something, the first changed the kernel's own state. The program
        // is then kept whole, since no run on this guest can show which calls that took.
        if new.is_subset(&self.features_of(guest, &program)?) {
            for at in (0..program.calls.len()).rev() {
                let mut shorter = program.clone();
                shorter.calls.remove(at);
                if new.is_subset(&self.features_of(guest, &shorter)?) {
                    program = shorter;
                }
            }
        }
        self.corpus.programs.push(program.clone());
        self.adopt(guest, &program, new)?;
        let traces = self.execute(guest, &program, Collect::Comparisons)?;
        self.hints.add_all(descriptions, &program, &traces, &mut self.generator.rng);
        Ok(())
    }

    /// With whether a comparison suggested it.
    fn next_program(&mut self) -> (Program, bool) {
        if self.generator.one_in(3)
            && let Some(hinted) = self.hints.next()
        {
            return (hinted, true);
        }
        let programs = &self.corpus.programs;
        match self.coverage.choose_seed(&mut self.generator.rng) {
            Some(chosen) if !self.generator.one_in(12) => {
                let mut program = programs[chosen].clone();
                self.generator.mutate(&mut program, programs);
                (program, false)
            }
            _ => (self.generator.program(), false),
        }
    }

    /// A shallow defect would otherwise take all the time, and hide the deep ones. If every program
    /// looks like it, crashing is still better than idling.
    fn next_worthwhile_program(&mut self) -> (Program, bool) {
        let mut next = self.next_program();
        if self.lost_to_crashes * SHARE_FOR_KNOWN_CRASHES > self.started.elapsed() {
            for _ in 0..MOST_PASSED_OVER {
                if !self.corpus.crashes.may_repeat(self.generator.descriptions, &next.0) {
                    break;
                }
                next = self.next_program();
            }
        }
        next
    }

    /// Learns from the corpus's next program. One that now crashes still keeps its place.
    fn adopt(
        &mut self,
        guest: &mut Guest,
        program: &Program,
        new: HashSet<Feature>,
    ) -> Stepped<()> {
        let ran = self.execute(guest, program, Collect::Blocks);
        let (traces, mut accepted) = (ran.as_deref().unwrap_or_default(), BTreeSet::new());
        for (call, _) in program.calls.iter().zip(traces).filter(|(_, it)| it.errno == 0) {
            self.generator.remember_accepted(call);
            accepted.insert(&call.name);
        }
        self.coverage.add_seed(&features(traces) | &new, accepted.len());
        ran.map(drop)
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

        let count = self.corpus.crashes.add(title, self.generator.descriptions, program);
        let mut programs = std::mem::take(&mut self.history);
        if count > CRASHES_WITH_HISTORY {
            programs.drain(..programs.len() - 1);
        }
        Err(Stop::Down(log.map(|log| Found { log, programs })))
    }
}
