//! What is done with a program that reached something new: it is cut down, kept and followed up.

use std::time::{Duration, Instant};

use abaci_vm::{Collect, Guest, Manner};
use rand::seq::IndexedRandom;

use super::{
    Fuzzer, SMALL_CORPUS, choice::disrupts, coverage::Feature, generate::Generator,
    program::Program, runs::Stepped,
};

/// Shortening new programs may take one part in this many of the time. Past that they lose only
/// the calls that failed.
const SHARE_FOR_SHORTENING: u32 = 6;
const GRACE: Duration = Duration::from_secs(10);
/// How many of a new program's allocations are each made to fail.
const FAULTS_PER_PROGRAM: u32 = 12;
/// With up to this many calls, there is time to try each of them after every new program.
const SMALL_INTERFACE: usize = 32;
/// Each sequel picks its own objects among the program's.
const SEQUELS_PER_CALL: usize = 6;
const CALLS_PER_SEQUEL: usize = 4;

/// A program that reached something new, and has yet to be studied.
pub(super) struct Novelty {
    pub(super) program: Program,
    pub(super) features: Vec<Feature>,
    /// The positions of the calls that failed and reached none of them, and of the last that reached one.
    pub(super) useless: Vec<usize>,
    pub(super) last: usize,
    pub(super) has_new_edge: bool,
}

impl Fuzzer<'_> {
    pub(super) fn study(&mut self, guest: &mut Guest, novelty: Novelty) -> Stepped<()> {
        let Novelty { program: whole, mut features, useless, last, has_new_edge } = novelty;
        let (mut program, all) = (whole.clone(), features.len());
        if program.calls.iter().all(|call| !call.manner.races) {
            program.calls.truncate(last + 1);
        }
        let mut lean = program.clone();
        useless.iter().rev().filter(|at| **at < last).for_each(|at| drop(lean.calls.remove(*at)));
        let mut again = self.features_of(guest, &lean)?;
        if lean.calls.len() == program.calls.len() || has_all(&again, &features) {
            program = lean;
        } else {
            again = self.features_of(guest, &program)?;
        }
        features.retain(|feature| again.binary_search(feature).is_ok());
        let is_small = self.seeds.len() < SMALL_CORPUS;
        if features.len() < all && is_small || features.is_empty() && has_new_edge {
            // The first run changed the kernel's own state, so no run on this guest can show which
            // calls that took.
            program = whole;
        } else if features.is_empty() {
            return Ok(());
        } else if self.spent_shortening * SHARE_FOR_SHORTENING < self.started.elapsed() + GRACE {
            let start = Instant::now();
            program = self.shorten(guest, program, &features)?;
            self.spent_shortening += start.elapsed();
        }
        self.campaign.shared().corpus.programs.push(program.clone());
        if self.campaign.injects_faults {
            self.plan_faults(&program);
        }
        let traces = self.execute(guest, &program, Collect::Comparisons)?;
        // Much of what netlink sets up runs only when a packet comes.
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
            let programs = self.generator.on_vanishing_devices(&program);
            self.tried_with_removal.extend((!programs.is_empty()).then(|| call.name.clone()));
            self.planned.extend(programs);
        }
        if is_small && traces.last().is_some_and(|trace| trace.errno == 0) {
            self.plan_sequels(&program);
        }
        let Generator { descriptions, rng, .. } = &mut self.generator;
        self.hints.add_all(descriptions, &program, &traces, rng);
        Ok(())
    }

    /// Follows the program with each call of a small interface, and that with some of the others,
    /// which may count on what it has changed or freed. No new edge leads to such an order.
    fn plan_sequels(&mut self, program: &Program) {
        let all = &self.generator.descriptions.calls;
        if all.len() > SMALL_INTERFACE {
            return;
        }
        let is_useful =
            |name: &str| !disrupts(name, &program.calls) && !self.costs.has_had_its_share(name);
        let useful = Vec::from_iter(all.iter().filter(|call| is_useful(&call.name)));
        for first in useful.iter().cycle().take(SEQUELS_PER_CALL * useful.len()) {
            let others = useful.sample(&mut self.generator.rng, CALLS_PER_SEQUEL);
            let others = Vec::from_iter(others.filter(|it| it.name != first.name));
            let mut calls = program.calls.clone();
            for call in [first].into_iter().chain(others.iter().chain(&others).copied()) {
                self.generator.begin_call(&mut calls);
                self.generator.append(call, &mut calls, 0);
            }
            self.planned.push(Program { calls });
        }
    }

    /// In the last call, which made the program new, and in any of a kind that has had none.
    fn plan_faults(&mut self, program: &Program) {
        let mut plain = program.clone();
        plain.calls.iter_mut().for_each(|call| call.manner = Manner::default());
        for (at, call) in plain.calls.iter().enumerate() {
            if self.faulted.insert(call.name.clone()) || at + 1 == plain.calls.len() {
                self.planned.extend((1..=FAULTS_PER_PROGRAM).rev().map(|fail_nth| {
                    let mut failing = plain.clone();
                    failing.calls[at].manner.fail_nth = fail_nth;
                    failing
                }));
            }
        }
    }

    /// Drops runs of calls, and then single ones, for as long as `features` are still reached.
    fn shorten(
        &mut self,
        guest: &mut Guest,
        mut program: Program,
        features: &[Feature],
    ) -> Stepped<Program> {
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

    /// In order.
    fn features_of(&mut self, guest: &mut Guest, program: &Program) -> Stepped<Vec<Feature>> {
        let traces = self.execute(guest, program, Collect::Blocks)?;
        let mut features: Vec<_> =
            traces.iter().flat_map(|it| self.coverage.features(it)).collect();
        features.sort_unstable();
        Ok(features)
    }
}

/// `reached` is in order.
fn has_all(reached: &[Feature], wanted: &[Feature]) -> bool {
    wanted.iter().all(|feature| reached.binary_search(feature).is_ok())
}
