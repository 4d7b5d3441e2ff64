//! The built-in engine: runs programs, and keeps and mutates those that reach something new.

mod blocks;

pub use blocks::{BlockMap, Covered};
mod accepted;
mod adoption;
mod campaign;
mod choice;
mod comparison;
mod costs;
mod coverage;
mod files;
mod generate;
mod hints;
mod known;
mod layout;
mod lower;
mod mutate;
mod network;
mod program;
mod recording;
mod refusals;
mod runs;
mod steering;
mod study;
mod values;

use std::{
    collections::{BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use abaci_process::Result;
use abaci_syzlang::Descriptions;
use abaci_vm::{Collect, Guest, Script, Trace};
use costs::Costs;
use coverage::{Coverage, Feature};
use generate::Generator;
use hints::Hints;
use program::Program;
use refusals::Refusals;
use runs::{History, Stepped, Stop};
use steering::Steering;
use study::Novelty;

pub use campaign::{Campaign, Corpus, News};
pub use comparison::{Broken, Comparison, Reach, Results};
pub use files::find_files;
pub use recording::{Recording, Replay};

/// Crashes that are known may take one part in this many of the time.
const SHARE_FOR_KNOWN_CRASHES: u32 = 16;
const MOST_PASSED_OVER: usize = 32;
const RUNS_PER_COMPARISON_RUN: u32 = 10;
const REFUSALS_PER_COMPARISON_RUN: u32 = 2;
/// While the corpus is smaller than this, there is time for what seldom pays.
const SMALL_CORPUS: usize = 200;
const LONGER_LOOPS_PER_KEPT: u32 = 6;
const RUNS_PER_RACE: u32 = 24;
/// A batch is long enough to hide its round trip, and short enough that a crash wastes little.
const BATCH_TIME: Duration = Duration::from_millis(100);
const LARGEST_BATCH: usize = 48;
/// A batch's memory, in calls' bytes, that still fits the executor's request.
const LARGEST_BATCH_WEIGHT: usize = 256 << 10;

/// Since the fuzzer was made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub executions: u64,
    /// Those that reached the target.
    pub calls: u64,
    pub edges: u64,
    pub programs: u64,
    pub crashes: u64,
    pub hangs: u64,
}

pub struct Found {
    pub log: Vec<u8>,
    /// What ran since the guest was clean.
    pub programs: Vec<Script>,
}

/// What a program was made for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    Area,
    Comparison,
    /// To get a call accepted that has always been refused.
    Refusal,
}

pub struct Fuzzer<'a> {
    campaign: Campaign,
    generator: Generator<'a>,
    /// The campaign's programs that this fuzzer has run.
    seeds: Vec<Program>,
    novelties: VecDeque<Novelty>,
    /// To be run before any that is made up.
    planned: Vec<Program>,
    /// The calls that no program has made yet, by their positions.
    untried: BTreeSet<usize>,
    /// The calls whose allocations have been made to fail.
    faulted: BTreeSet<String>,
    /// The calls that have been made on a device which was then deleted.
    tried_with_removal: BTreeSet<String>,
    /// They ran together and one brought the guest down, so each is run alone.
    suspects: Vec<Program>,
    hints: Hints,
    refusals: Refusals,
    coverage: Coverage,
    costs: Costs,
    history: History,
    counts: Counts,
    batch_size: usize,
    /// Up to this position, the corpus's programs are run one at a time, since one of them crashes.
    careful_until: usize,
    can_race: bool,
    started: Instant,
    lost_to_crashes: Duration,
    spent_shortening: Duration,
    spent_diagnosing: Duration,
}

impl Campaign {
    pub fn fuzzer<'a>(
        &self,
        descriptions: &'a Descriptions,
        seed: u64,
        guest: &mut Guest,
    ) -> Result<Fuzzer<'a>> {
        let mut generator = Generator::new(descriptions, seed);
        generator.files = find_files(descriptions, guest)?;
        let (seeds, novelties, planned, suspects, hints, counts) = Default::default();
        let mut coverage = Coverage::default();
        coverage.steering = Steering::new(self.map.clone(), self.changed_functions());
        Ok(Fuzzer {
            campaign: self.clone(),
            generator,
            seeds,
            novelties,
            planned,
            untried: (0..descriptions.calls.len()).collect(),
            faulted: BTreeSet::new(),
            tried_with_removal: BTreeSet::new(),
            suspects,
            hints,
            refusals: Refusals::default(),
            coverage,
            costs: Costs::default(),
            history: History::new(&descriptions.world),
            counts,
            batch_size: 1,
            careful_until: 0,
            can_race: guest.machine().cpus > 1,
            started: Instant::now(),
            lost_to_crashes: Duration::ZERO,
            spent_shortening: Duration::ZERO,
            spent_diagnosing: Duration::ZERO,
        })
    }
}

impl<'a> Fuzzer<'a> {
    /// The only fuzzer of its campaign.
    pub fn new(
        descriptions: &'a Descriptions,
        corpus: Corpus,
        seed: u64,
        guest: &mut Guest,
    ) -> Result<Self> {
        Campaign::new(corpus).fuzzer(descriptions, seed, guest)
    }

    pub fn corpus(&self) -> Corpus {
        self.campaign.corpus()
    }

    pub fn counts(&self) -> Counts {
        Counts {
            edges: self.coverage.edges() as u64,
            programs: self.seeds.len() as u64,
            ..self.counts
        }
    }

    /// Tries some programs, or studies one that was new. The guest is left ready for the next step.
    pub fn step(&mut self, guest: &mut Guest) -> Result<Option<Found>> {
        if self.history.is_long() && self.novelties.is_empty() {
            self.history.restore(guest)?;
        }
        let has_unseen = self.campaign.shared().corpus.programs.len() > self.seeds.len();
        let stepped = if has_unseen {
            self.adopt(guest)
        } else if let Some(program) = self.suspects.pop() {
            self.execute(guest, &program, Collect::Nothing).map(drop)
        } else if let Some(novelty) = self.novelties.pop_front() {
            self.study(guest, novelty)
        } else {
            self.explore(guest)
        };
        match stepped {
            Ok(()) => Ok(None),
            Err(Stop::Down(found)) => Ok(found),
            Err(Stop::Error(error)) => Err(error),
        }
    }

    fn explore(&mut self, guest: &mut Guest) -> Stepped<()> {
        let (mut programs, mut weight) = (Vec::new(), 0);
        while programs.len() < self.batch_size && weight < LARGEST_BATCH_WEIGHT {
            let area = self.coverage.steering.next_area(&mut self.generator.rng);
            let (program, aim) = self.next_worthwhile_program(area);
            weight += program.weight();
            let runs = match aim {
                Aim::Comparison | Aim::Refusal if self.seeds.len() < SMALL_CORPUS => 1,
                Aim::Refusal => REFUSALS_PER_COMPARISON_RUN,
                _ => RUNS_PER_COMPARISON_RUN,
            };
            let compares = self.generator.one_in(runs) && self.hints.has_unmet();
            programs.push((program, area, aim, compares));
        }
        let runs = programs.iter().flat_map(|(program, _, _, compares)| {
            [Some((program, Collect::Blocks)), compares.then_some((program, Collect::Comparisons))]
        });
        let (runs, start): (Vec<_>, _) = (runs.flatten().collect(), Instant::now());
        let mut traces = self.execute_all(guest, &runs)?.into_iter();
        let size = if start.elapsed() < BATCH_TIME {
            self.batch_size + 1
        } else {
            self.batch_size * 3 / 4
        };
        self.batch_size = size.clamp(1, LARGEST_BATCH);

        for (program, area, aim, compares) in programs {
            let own = traces.next().unwrap_or_default();
            if aim == Aim::Area {
                self.coverage
                    .steering
                    .charge(area, own.iter().map(|it| it.time + it.cleanup).sum());
            }
            let is_new = self.notice(&program, &own);
            let Some(compared) = compares.then(|| traces.next()).flatten().filter(|_| !is_new)
            else {
                continue;
            };
            let Generator { descriptions, rng, .. } = &mut self.generator;
            if self.hints.meets_new(&compared) {
                self.campaign.shared().corpus.programs.push(program);
            } else if aim == Aim::Area {
                self.hints.add_unmet(descriptions, &program, &compared, rng);
            } else if aim == Aim::Refusal {
                self.hints.add_refused(descriptions, &program, &compared, rng);
            }
        }
        Ok(())
    }

    /// Notes which areas the call at `at` leads to, and how far it got if it was refused.
    fn features_in(&mut self, program: &Program, traces: &[Trace], at: usize) -> Vec<Feature> {
        let (name, trace) = (&program.calls[at].name, &traces[at]);
        let features = self.coverage.features(trace);
        // What ran in the background may be another call's doing.
        let own = &features[..features.len().saturating_sub(trace.background.len())];
        self.refusals.note(program, traces, at, own.len());
        let areas = self.coverage.areas(own);
        areas.iter().for_each(|area| self.generator.choice.note_area(name, *area));
        self.generator.descriptions.named.get(name).map(|at| self.untried.remove(at));
        features
    }

    /// Counts what a program reached, and says whether any of that is new.
    fn notice(&mut self, program: &Program, traces: &[Trace]) -> bool {
        let (edges, mut features, mut last) = (self.coverage.edges(), Vec::new(), 0);
        let mut useless = Vec::new();
        for (at, (call, trace)) in program.calls.iter().zip(traces).enumerate() {
            let reaches =
                !trace.blocks.is_empty() || at + 1 < traces.len() && !trace.background.is_empty();
            self.generator.choice.note(&call.name, reaches);
            // Opening some other file reaches nothing, so the corpus cannot teach how it is done.
            if trace.errno == 0
                && trace.blocks.is_empty()
                && self.generator.choice.makes_descriptor(&call.name)
            {
                self.generator.remember_accepted(call);
            }
            let reached = self.features_in(program, traces, at);
            let (known, new) = (self.coverage.edges(), self.coverage.add(reached));
            self.costs.note(&call.name, trace, self.coverage.edges() > known);
            last = if new.is_empty() { last } else { at };
            useless.extend((trace.errno != 0 && new.is_empty()).then_some(at));
            features.extend(new);
        }
        let has_new_edge = self.coverage.edges() > edges;
        // In a large target, most loops are longer only because a list has grown.
        let is_new = has_new_edge
            || !features.is_empty()
                && (self.seeds.len() < SMALL_CORPUS
                    || self.generator.one_in(LONGER_LOOPS_PER_KEPT));
        self.novelties.extend(is_new.then(|| Novelty {
            program: program.clone(),
            features,
            useless,
            last,
            has_new_edge,
        }));
        is_new
    }

    fn next_program(&mut self, area: usize) -> (Program, Aim) {
        self.generator.choice.focus = (self.coverage.steering.areas() > 1).then_some(area);
        if let Some(planned) = self.planned.pop() {
            return (planned, Aim::Area);
        } else if let Some(at) = self.untried.pop_first() {
            return (self.generator.program_for(&self.generator.descriptions.calls[at]), Aim::Area);
        } else if self.generator.one_in(3)
            && let Some(hinted) = self.hints.next()
        {
            return (hinted, Aim::Comparison);
        } else if self.generator.one_in(5)
            && let Some(refused) = self.refusals.next(&mut self.generator.rng)
        {
            return (self.retried(refused), Aim::Refusal);
        }
        let mut program = match self.coverage.choose_seed(area, &mut self.generator.rng) {
            Some(chosen) if !self.generator.one_in(12) => {
                let mut program = self.seeds[chosen].clone();
                let other =
                    self.coverage.choose_seed(area, &mut self.generator.rng).unwrap_or(chosen);
                self.generator.mutate(&mut program, &self.seeds[other..=other]);
                self.generator.mend(&mut program);
                program
            }
            _ => self.generator.program(),
        };
        if self.generator.one_in(2) {
            self.generator.exercise(&mut program.calls);
        }
        if self.can_race && self.generator.one_in(RUNS_PER_RACE) {
            self.generator.race(&mut program);
        }
        program.calls.retain(|call| {
            let Generator { descriptions, choice, .. } = &self.generator;
            descriptions.call(&call.name).is_some()
                && (!self.costs.has_had_its_share(&call.name)
                    || choice.makes_descriptor(&call.name))
        });
        (program, Aim::Area)
    }

    /// Variants of the program's last call. It may be refused for want of what other calls set up,
    /// so they also come after new calls, or after a program of the corpus that works nearby.
    fn retried(&mut self, mut refused: Program) -> Program {
        let Some(last) = refused.calls.pop() else { return refused };
        let Generator { choice, rng, .. } = &mut self.generator;
        let nearby =
            choice.area_of(&last.name, rng).and_then(|it| self.coverage.choose_seed(it, rng));
        match (self.generator.below(6), nearby) {
            (0, _) => (0..3).for_each(|_| self.generator.append_call(&mut refused.calls)),
            (1..=2, Some(seed)) => refused = self.seeds[seed].clone(),
            _ => {}
        }
        refused.calls.push(last);
        self.generator.mend(&mut refused);
        self.generator.vary_last(&mut refused);
        refused
    }

    /// A shallow defect would otherwise take all the time, and hide the deep ones. If every program
    /// looks like it, crashing is still better than idling.
    fn next_worthwhile_program(&mut self, area: usize) -> (Program, Aim) {
        let mut next = self.next_program(area);
        if self.lost_to_crashes * SHARE_FOR_KNOWN_CRASHES > self.started.elapsed() {
            for _ in 0..MOST_PASSED_OVER {
                let descriptions = self.generator.descriptions;
                if !self.campaign.shared().corpus.crashes.may_repeat(descriptions, &next.0) {
                    break;
                }
                next = self.next_program(area);
            }
        }
        next
    }
}
