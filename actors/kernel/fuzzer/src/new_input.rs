//! Processes a program that found new coverage: minimises it, adds it to the corpus, and plans
//! follow-up programs.

use std::time::{Duration, Instant};

use abaci_vm::{CallProperties, Collect, Guest};
use rand::seq::IndexedRandom;

use crate::{
    Fuzzer, SMALL_CORPUS, choice::disrupts, coverage::Feature, execution::StepResult,
    generate::Generator, program::Program,
};

/// Minimising new programs may take 1/N of the time. Beyond that, only their failed calls and
/// trailing calls are removed.
const MINIMISE_TIME_DIVISOR: u32 = 6;
const MINIMISE_GRACE_TIME: Duration = Duration::from_secs(10);
/// Fault injection fails each of a call's first N allocations in turn.
const FAULTS_PER_PROGRAM: u32 = 12;
/// With at most this many described calls, there is time to try each after every new program.
const SMALL_INTERFACE: usize = 32;
/// How many follow-up programs start with each call. Each picks its own resources at random.
const FOLLOW_UPS_PER_CALL: usize = 6;
const CALLS_PER_FOLLOW_UP: usize = 4;

/// A program that found new coverage, and is waiting to be processed.
pub(super) struct NewInput {
    pub(super) program: Program,
    pub(super) features: Vec<Feature>,
    /// The indices of the calls that failed and found no new feature.
    pub(super) useless: Vec<usize>,
    /// The index of the last call that found a new feature.
    pub(super) last: usize,
    pub(super) has_new_edge: bool,
}

impl Fuzzer<'_> {
    pub(super) fn process_new_input(
        &mut self,
        guest: &mut Guest,
        input: NewInput,
    ) -> StepResult<()> {
        let NewInput { program: whole, mut features, useless, last, has_new_edge } = input;
        let (mut program, all) = (whole.clone(), features.len());
        if program.calls.iter().all(|call| !call.properties.races) {
            program.calls.truncate(last + 1);
        }
        let mut trimmed = program.clone();
        useless
            .iter()
            .rev()
            .filter(|at| **at < last)
            .for_each(|at| drop(trimmed.calls.remove(*at)));
        let mut again = self.features_of(guest, &trimmed)?;
        if trimmed.calls.len() == program.calls.len() || has_all(&again, &features) {
            program = trimmed;
        } else {
            again = self.features_of(guest, &program)?;
        }
        features.retain(|feature| again.binary_search(feature).is_ok());
        let is_small = self.seeds.len() < SMALL_CORPUS;
        if features.len() < all && is_small || features.is_empty() && has_new_edge {
            // The coverage did not repeat, because the first run changed the kernel's state. No
            // rerun on this guest can show which calls were needed, so all are kept.
            program = whole;
        } else if features.is_empty() {
            return Ok(());
        } else if self.spent_minimising * MINIMISE_TIME_DIVISOR
            < self.started.elapsed() + MINIMISE_GRACE_TIME
        {
            let start = Instant::now();
            program = self.minimise(guest, program, &features)?;
            self.spent_minimising += start.elapsed();
        }
        self.campaign.shared().corpus.programs.push(program.clone());
        if self.campaign.injects_faults {
            self.plan_faults(&program);
        }
        let traces = self.execute(guest, &program, Collect::Comparisons)?;
        // Much of the code that netlink configures runs only when a packet arrives.
        let last = program.calls.last().zip(traces.last());
        if last.is_some_and(|(call, trace)| {
            trace.errno == 0 && self.generator.choice.configures(&call.name)
        }) {
            let mut used = program.clone();
            self.generator.append_traffic(&mut used.calls);
            self.planned.push(used);
        }
        if let Some((call, _)) = last.filter(|(_, trace)| trace.errno == 0)
            && !self.tried_with_removal.contains(&call.name)
        {
            let programs = self.generator.with_device_removal(&program);
            self.tried_with_removal.extend((!programs.is_empty()).then(|| call.name.clone()));
            self.planned.extend(programs);
        }
        if is_small && traces.last().is_some_and(|trace| trace.errno == 0) {
            self.plan_follow_ups(&program);
        }
        let Generator { descriptions, rng, .. } = &mut self.generator;
        self.hints.add_all(descriptions, &program, &traces, rng);
        Ok(())
    }

    /// For a small interface, plans programs that append each call, and then some other calls that
    /// may depend on what it changed or freed. Coverage gives no hint towards such sequences.
    fn plan_follow_ups(&mut self, program: &Program) {
        let all = &self.generator.descriptions.calls;
        if all.len() > SMALL_INTERFACE {
            return;
        }
        let is_useful =
            |name: &str| !disrupts(name, &program.calls) && !self.costs.is_over_budget(name);
        let useful = Vec::from_iter(all.iter().filter(|call| is_useful(&call.name)));
        for first in useful.iter().cycle().take(FOLLOW_UPS_PER_CALL * useful.len()) {
            let others = useful.sample(&mut self.generator.rng, CALLS_PER_FOLLOW_UP);
            let others = Vec::from_iter(others.filter(|it| it.name != first.name));
            let mut calls = program.calls.clone();
            for call in [first].into_iter().chain(others.iter().chain(&others).copied()) {
                self.generator.begin_call(&mut calls);
                self.generator.append(call, &mut calls, 0);
            }
            self.planned.push(Program { calls });
        }
    }

    /// Plans fault injection for the last call, which found the new coverage, and for each call
    /// that has not had any yet.
    pub(super) fn plan_faults(&mut self, program: &Program) {
        let mut plain = program.clone();
        plain.calls.iter_mut().for_each(|call| call.properties = CallProperties::default());
        for (at, call) in plain.calls.iter().enumerate() {
            if self.faulted.insert(call.name.clone()) || at + 1 == plain.calls.len() {
                self.planned.extend((1..=FAULTS_PER_PROGRAM).rev().map(|fail_nth| {
                    let mut failing = plain.clone();
                    failing.calls[at].properties.fail_nth = fail_nth;
                    failing
                }));
            }
        }
    }

    /// Removes chunks of calls, and then single calls, as long as `features` are still reached.
    fn minimise(
        &mut self,
        guest: &mut Guest,
        mut program: Program,
        features: &[Feature],
    ) -> StepResult<Program> {
        for run in [program.calls.len() / 3, 1].into_iter().filter(|run| *run > 0) {
            let mut end = program.calls.len().saturating_sub(1);
            while end > 0 {
                let (start, mut shorter) = (end.saturating_sub(run), program.clone());
                shorter.calls.drain(start..end);
                let choice = &self.generator.choice;
                let is_broken =
                    choice.lacks_resource(&shorter.calls) && !choice.lacks_resource(&program.calls);
                if !is_broken && has_all(&self.features_of(guest, &shorter)?, features) {
                    program = shorter;
                }
                end = start;
            }
            if run == 1 {
                break;
            }
        }
        Ok(program)
    }

    /// Runs a program, and returns its features sorted.
    fn features_of(&mut self, guest: &mut Guest, program: &Program) -> StepResult<Vec<Feature>> {
        let traces = self.execute(guest, program, Collect::Blocks)?;
        let mut features: Vec<_> =
            traces.iter().flat_map(|it| self.coverage.features(it)).collect();
        features.sort_unstable();
        Ok(features)
    }
}

/// Whether `reached`, which must be sorted, has every feature in `wanted`.
fn has_all(reached: &[Feature], wanted: &[Feature]) -> bool {
    wanted.iter().all(|feature| reached.binary_search(feature).is_ok())
}
