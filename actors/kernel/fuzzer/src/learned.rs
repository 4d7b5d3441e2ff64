//! What a fuzzer has learned. It is kept from one run of a campaign to the next, so that the corpus
//! need not be run again.

use std::{
    collections::{BTreeSet, VecDeque},
    mem::swap,
};

use crate::{
    Fuzzer, accepted::Accepted, choice::CallRecord, costs::Costs, coverage::Coverage, hints::Hints,
    new_input::NewInput, program::Program, refusals::Refusals,
};

#[derive(Default)]
pub(super) struct Learned {
    seeds: Vec<Program>,
    planned: Vec<Program>,
    untried: BTreeSet<usize>,
    faulted: BTreeSet<String>,
    tried_with_removal: BTreeSet<String>,
    hints: Hints,
    refusals: Refusals,
    coverage: Coverage,
    costs: Costs,
    accepted: Accepted,
    calls: CallRecord,
    new_inputs: VecDeque<NewInput>,
}

impl Fuzzer<'_> {
    /// Exchanges what this fuzzer has learned with `other`, which must be for the same descriptions
    /// and kernel.
    pub(super) fn exchange(&mut self, other: &mut Learned) {
        swap(&mut self.seeds, &mut other.seeds);
        swap(&mut self.planned, &mut other.planned);
        swap(&mut self.untried, &mut other.untried);
        swap(&mut self.faulted, &mut other.faulted);
        swap(&mut self.tried_with_removal, &mut other.tried_with_removal);
        swap(&mut self.hints, &mut other.hints);
        swap(&mut self.refusals, &mut other.refusals);
        swap(&mut self.coverage, &mut other.coverage);
        swap(&mut self.costs, &mut other.costs);
        swap(&mut self.generator.accepted, &mut other.accepted);
        swap(&mut self.generator.choice.record, &mut other.calls);
        swap(&mut self.new_inputs, &mut other.new_inputs);
    }
}
