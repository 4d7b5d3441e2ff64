//! The built-in coverage-guided fuzzer. It runs programs, and keeps and mutates those that reach
//! new code in the target, which is the instrumented kernel code under test.

mod accepted;
mod blocks;
mod bpf;
mod campaign;
mod choice;
mod comparison;
mod corruption;
mod costs;
mod counterparts;
mod coverage;
mod execution;
mod file_systems;
mod files;
mod generate;
mod hints;
mod known_crashes;
mod layout;
mod leaks;
mod learned;
mod lower;
mod mutate;
mod network;
mod new_input;
mod program;
mod races;
mod recording;
mod refusals;
mod seeding;
mod source_lines;
mod steering;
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
use execution::{History, StepResult, Stop};
use file_systems::has_mount;
use generate::Generator;
use hints::Hints;
use new_input::NewInput;
use program::Program;
use refusals::Refusals;
use steering::Steering;

pub use blocks::{BlockMap, Covered, SourcePlace};
pub use campaign::{Campaign, CampaignEvent, Corpus};
pub use comparison::{BrokenFunction, Comparison, CoverageChanges, NarrowRefusal, ResultChanges};
pub use counterparts::Counterparts;
pub use files::find_files;
pub use recording::{Recording, Replay};
pub use source_lines::{LineState, ReachedBlocks, SourceFile, SourceLines};

/// Once crashes take more than 1/N of the time, programs that resemble a known crash are skipped.
const CRASH_TIME_DIVISOR: u32 = 16;
/// The most programs in a row that are skipped because they resemble a known crash.
const MAX_SKIPPED: usize = 32;
/// One program in this many is run a second time to collect comparison operands.
const RUNS_PER_COMPARISON_RUN: u32 = 10;
const REFUSALS_PER_COMPARISON_RUN: u32 = 2;
/// Below this corpus size, there is time for expensive strategies that seldom find anything.
const SMALL_CORPUS: usize = 200;
/// With a large corpus, one in this many programs that only reach a new loop count is kept.
const LONGER_LOOPS_PER_KEPT: u32 = 6;
/// The target duration of a batch: long enough to hide the round trip to the guest, and short
/// enough that a crash wastes little work.
const BATCH_TIME: Duration = Duration::from_millis(100);
const MAX_BATCH_SIZE: usize = 48;
/// The limit on a batch's total [`Program::weight`], so that it fits in one executor request.
const MAX_BATCH_WEIGHT: usize = 256 << 10;

/// Statistics since the fuzzer was created.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub executions: u64,
    /// The number of calls that reached the target.
    pub calls: u64,
    pub edges: u64,
    pub programs: u64,
    pub crashes: u64,
    pub hangs: u64,
}

pub struct FoundCrash {
    pub log: Vec<u8>,
    /// The programs that ran since the guest was last restored.
    pub programs: Vec<Script>,
}

/// Why a program was generated.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// To find new coverage in one area of the target.
    Area,
    /// To satisfy a comparison that the kernel made in an earlier run.
    Comparison,
    /// To make a call succeed that has always failed so far.
    Refusal,
}

pub struct Fuzzer<'a> {
    campaign: Campaign,
    generator: Generator<'a>,
    /// The campaign's programs that this fuzzer has run.
    seeds: Vec<Program>,
    new_inputs: VecDeque<NewInput>,
    /// Corpus programs whose comparisons are still to be collected.
    to_compare: Vec<Program>,
    /// Programs that run before any newly generated program.
    planned: Vec<Program>,
    /// The indices of the described calls that no program has made yet.
    untried: BTreeSet<usize>,
    /// The calls that have been tested with fault injection.
    faulted: BTreeSet<String>,
    /// The calls that have been tested on a device that was then deleted.
    tried_with_removal: BTreeSet<String>,
    /// The programs of a batch that crashed or hung the guest. Each is rerun alone to find the
    /// cause.
    suspects: Vec<Program>,
    /// The leaks that the last scan found, and that the caller has not been given yet.
    unreported: Vec<FoundCrash>,
    hints: Hints,
    refusals: Refusals,
    coverage: Coverage,
    costs: Costs,
    history: History,
    counts: Counts,
    batch_size: usize,
    /// Corpus programs before this index are run one at a time, because one of them crashes.
    run_singly_until: usize,
    can_race: bool,
    started: Instant,
    last_new_edge: Instant,
    lost_to_crashes: Duration,
    spent_on_corruption: Duration,
    spent_minimising: Duration,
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
        let (seeds, new_inputs, planned, suspects, hints, counts) = Default::default();
        let mut coverage = Coverage::default();
        coverage.steering = Steering::new(self.map.clone(), self.changed_functions());
        Ok(Fuzzer {
            campaign: self.clone(),
            generator,
            seeds,
            new_inputs,
            to_compare: Vec::new(),
            planned,
            untried: (0..descriptions.calls.len()).collect(),
            faulted: BTreeSet::new(),
            tried_with_removal: BTreeSet::new(),
            suspects,
            unreported: Vec::new(),
            hints,
            refusals: Refusals::default(),
            coverage,
            costs: Costs::default(),
            history: History::new(&descriptions.world, guest.reports_leaks()),
            counts,
            batch_size: 1,
            run_singly_until: 0,
            can_race: guest.machine().cpus > 1,
            started: Instant::now(),
            last_new_edge: Instant::now(),
            lost_to_crashes: Duration::ZERO,
            spent_on_corruption: Duration::ZERO,
            spent_minimising: Duration::ZERO,
            spent_diagnosing: Duration::ZERO,
        })
    }
}

impl<'a> Fuzzer<'a> {
    /// Creates a fuzzer with a campaign of its own.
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

    /// Runs a batch of programs, or processes one that found new coverage. Leaves the guest ready
    /// for the next step.
    pub fn step(&mut self, guest: &mut Guest) -> Result<Option<FoundCrash>> {
        if guest.reports_leaks() && self.history.age() > leaks::SCAN_PERIOD {
            self.scan_for_leaks(guest)?;
        } else if !guest.reports_leaks() && self.history.is_long() && self.new_inputs.is_empty() {
            self.history.restore(guest)?;
        }
        if let Some(leak) = self.unreported.pop() {
            return Ok(Some(leak));
        }
        let has_unseen = self.campaign.shared().corpus.programs.len() > self.seeds.len();
        let result = if has_unseen {
            self.load_seeds(guest)
        } else if let Some(program) = self.suspects.pop() {
            self.execute(guest, &program, Collect::Nothing).map(drop)
        } else if let Some(program) = self.to_compare.pop() {
            self.add_hints(guest, &program)
        } else if let Some(input) = self.new_inputs.pop_front() {
            self.process_new_input(guest, input)
        } else {
            self.explore(guest)
        };
        match result {
            Ok(()) => Ok(None),
            Err(Stop::GuestFailed(found)) => Ok(found),
            Err(Stop::Error(error)) => Err(error),
        }
    }

    fn explore(&mut self, guest: &mut Guest) -> StepResult<()> {
        let (mut programs, mut weight) = (Vec::new(), 0);
        while programs.len() < self.batch_size && weight < MAX_BATCH_WEIGHT {
            let area = self.coverage.steering.next_area(&mut self.generator.rng);
            let (mut program, purpose) = self.next_worthwhile_program(area);
            self.use_mount_fully(&mut program, purpose);
            if purpose == Purpose::Area {
                self.choose_corruption(&mut program);
            }
            self.generator.run_bpf_program(&mut program.calls);
            weight += program.weight();
            let runs = match purpose {
                Purpose::Comparison | Purpose::Refusal if self.seeds.len() < SMALL_CORPUS => 1,
                Purpose::Refusal => REFUSALS_PER_COMPARISON_RUN,
                _ => RUNS_PER_COMPARISON_RUN,
            };
            let runs = if has_mount(&program.calls) { RUNS_PER_COMPARISON_RUN } else { runs };
            let compares = self.generator.one_in(runs) && self.hints.has_unmet();
            programs.push((program, area, purpose, compares));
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
        self.batch_size = size.clamp(1, MAX_BATCH_SIZE);

        for (program, area, purpose, compares) in programs {
            let own = traces.next().unwrap_or_default();
            if purpose == Purpose::Area {
                self.coverage
                    .steering
                    .charge(area, own.iter().map(|it| it.time + it.cleanup).sum());
            }
            let is_new = self.record_coverage(&program, &own);
            let Some(compared) = compares.then(|| traces.next()).flatten().filter(|_| !is_new)
            else {
                continue;
            };
            let Generator { descriptions, rng, .. } = &mut self.generator;
            if self.hints.meets_new(&compared) {
                self.campaign.shared().corpus.programs.push(program);
            } else if purpose == Purpose::Area {
                self.hints.add_unmet(descriptions, &program, &compared, rng);
            } else if purpose == Purpose::Refusal {
                self.hints.add_refused(descriptions, &program, &compared, rng);
            }
        }
        Ok(())
    }

    /// Returns the coverage features of the call at `at`. Also records which areas the call
    /// reached, and how far it got if it failed.
    fn features_in(&mut self, program: &Program, traces: &[Trace], at: usize) -> Vec<Feature> {
        let (name, trace) = (&program.calls[at].name, &traces[at]);
        let features = self.coverage.features(trace);
        // Background blocks are left out, because another call may have caused them.
        let own = &features[..features.len().saturating_sub(trace.background.len())];
        self.refusals.note(program, traces, at, own.len());
        let areas = self.coverage.areas(own);
        areas.iter().for_each(|area| self.generator.choice.note_area(name, *area));
        self.generator.descriptions.index_by_name.get(name).map(|at| self.untried.remove(at));
        features
    }

    /// Records a program's coverage, and returns whether the program found something new.
    fn record_coverage(&mut self, program: &Program, traces: &[Trace]) -> bool {
        let (edges, mut features, mut last) = (self.coverage.edges(), Vec::new(), 0);
        let mut useless = Vec::new();
        for (at, (call, trace)) in program.calls.iter().zip(traces).enumerate() {
            let reaches =
                !trace.blocks.is_empty() || at + 1 < traces.len() && !trace.background.is_empty();
            self.generator.choice.note(&call.name, reaches);
            // A call that opens a file outside the target has no coverage, so it never enters the
            // corpus. Remember its working arguments here instead.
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
        if has_new_edge {
            self.last_new_edge = Instant::now();
        }
        if has_mount(&program.calls) {
            if has_new_edge {
                self.keep_as_it_ran(program, traces, &useless, last);
            }
            return has_new_edge;
        }
        // In a large target, a new loop count mostly means only that a list has grown.
        let is_new = has_new_edge
            || !features.is_empty()
                && (self.seeds.len() < SMALL_CORPUS
                    || self.generator.one_in(LONGER_LOOPS_PER_KEPT));
        self.new_inputs.extend(is_new.then(|| NewInput {
            program: program.clone(),
            features,
            useless,
            last,
            has_new_edge,
        }));
        is_new
    }

    fn next_program(&mut self, area: usize) -> (Program, Purpose) {
        self.generator.choice.focus = (self.coverage.steering.areas() > 1).then_some(area);
        if let Some(planned) = self.planned.pop() {
            return (planned, Purpose::Area);
        } else if let Some(at) = self.untried.pop_first() {
            return (
                self.generator.program_for(&self.generator.descriptions.calls[at]),
                Purpose::Area,
            );
        } else if self.generator.one_in(3)
            && let Some(hinted) = self.hints.next()
        {
            return (hinted, Purpose::Comparison);
        } else if self.generator.one_in(5)
            && let Some(refused) = self.refusals.next(&mut self.generator.rng)
        {
            return (self.retry_refused(refused), Purpose::Refusal);
        }
        let mut program = match self.coverage.choose_seed(area, &mut self.generator.rng) {
            Some(chosen) if !self.generator.one_in(12) => {
                let mut program = self.seeds[chosen].clone();
                let other =
                    self.coverage.choose_seed(area, &mut self.generator.rng).unwrap_or(chosen);
                self.generator.mutate(&mut program, &self.seeds[other..=other]);
                self.generator.add_missing_resources(&mut program);
                program
            }
            _ => self.generator.program(),
        };
        if self.generator.one_in(2) {
            self.generator.maybe_append_traffic(&mut program.calls);
        }
        // A program that mounts is extended later, and gets its race after that.
        if !has_mount(&program.calls) {
            self.maybe_race(&mut program);
        }
        program.calls.retain(|call| {
            let Generator { descriptions, choice, .. } = &self.generator;
            descriptions.call(&call.name).is_some()
                && (!self.costs.is_over_budget(&call.name) || choice.makes_descriptor(&call.name))
        });
        (program, Purpose::Area)
    }

    /// Builds a program with variants of a failing last call. The call may fail because it lacks
    /// setup, so the variants sometimes follow new calls, or a corpus program that reaches the same
    /// area.
    fn retry_refused(&mut self, mut refused: Program) -> Program {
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
        self.generator.add_missing_resources(&mut refused);
        self.generator.vary_last(&mut refused);
        refused
    }

    /// Returns the next program, skipping those that resemble a known crash once crashes cost too
    /// much time. A shallow bug would otherwise hide the deep ones. The skipping is limited,
    /// because crashing is still better than idling.
    fn next_worthwhile_program(&mut self, area: usize) -> (Program, Purpose) {
        let mut next = self.next_program(area);
        if self.lost_to_crashes * CRASH_TIME_DIVISOR > self.started.elapsed() {
            for _ in 0..MAX_SKIPPED {
                let descriptions = self.generator.descriptions;
                if !self.campaign.shared().corpus.crashes.resembles_crash(descriptions, &next.0) {
                    break;
                }
                next = self.next_program(area);
            }
        }
        next
    }
}
