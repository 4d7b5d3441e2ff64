//! Loads the corpus programs as seeds. Each program runs in only one guest, and all the fuzzers
//! share the coverage of that run.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use abaci_vm::{Collect, Guest, Trace};

use crate::{Fuzzer, execution::StepResult, program::Program};

const MAX_BATCH_SIZE: usize = 8;
/// How long to wait when another guest is still running the next corpus program.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The traces of corpus programs, by corpus index. Each is kept until every fuzzer has read it.
#[derive(Default)]
pub(super) struct SeedRuns {
    /// The number of fuzzers in the campaign, minus one.
    pub(super) others: usize,
    runs: BTreeMap<usize, Run>,
}

enum Run {
    Running,
    /// A program that crashed or hung its guest has no traces.
    Done {
        traces: Option<Arc<Vec<Trace>>>,
        readers: usize,
    },
}

impl SeedRuns {
    /// Reserves for the caller up to `limit` of the `positions` that no guest has run yet.
    fn claim(&mut self, positions: std::ops::Range<usize>, limit: usize) -> Vec<usize> {
        let free = Vec::from_iter(positions.filter(|at| !self.runs.contains_key(at)).take(limit));
        self.runs.extend(free.iter().map(|at| (*at, Run::Running)));
        free
    }

    pub(super) fn finish(&mut self, at: usize, traces: Option<Vec<Trace>>) {
        self.runs.insert(at, Run::Done { traces: traces.map(Arc::new), readers: 0 });
    }

    fn read(&mut self, at: usize) -> Option<Option<Arc<Vec<Trace>>>> {
        let Run::Done { traces, readers } = self.runs.get_mut(&at)? else { return None };
        let traces = traces.clone();
        *readers += 1;
        if *readers > self.others {
            self.runs.remove(&at);
        }
        Some(traces)
    }
}

impl Fuzzer<'_> {
    /// Adds the next corpus program as a seed if its traces are ready. Otherwise runs some corpus
    /// programs that no guest has run yet.
    pub(super) fn load_seeds(&mut self, guest: &mut Guest) -> StepResult<()> {
        let (campaign, next) = (self.campaign.clone(), self.seeds.len());
        let mut shared = campaign.shared();
        if let Some(traces) = shared.runs.read(next) {
            let program = self.without_unknown_calls(&shared.corpus.programs[next]);
            drop(shared);
            self.add_seed(program, traces.as_deref().map(Vec::as_slice));
            return Ok(());
        }
        let (end, limit) = (
            shared.corpus.programs.len(),
            if next < self.run_singly_until { 1 } else { MAX_BATCH_SIZE },
        );
        let claimed = shared.runs.claim(next..end, limit);
        let programs = Vec::from_iter(
            claimed.iter().map(|at| self.without_unknown_calls(&shared.corpus.programs[*at])),
        );
        drop(shared);
        let Some(&last) = claimed.last() else {
            std::thread::sleep(POLL_INTERVAL);
            return Ok(());
        };
        let ran = self
            .execute_all(guest, &Vec::from_iter(programs.iter().map(|it| (it, Collect::Blocks))));
        let runs = &mut campaign.shared().runs;
        match ran {
            Ok(traces) => {
                claimed
                    .into_iter()
                    .zip(traces)
                    .for_each(|(at, traces)| runs.finish(at, Some(traces)));
                return Ok(());
            }
            Err(_) if claimed.len() == 1 => runs.finish(last, None),
            Err(_) => {
                runs.runs.retain(|at, _| !claimed.contains(at));
                self.run_singly_until = last + 1;
            }
        }
        ran.map(drop)
    }

    /// Copies a program without the calls that the descriptions no longer have.
    fn without_unknown_calls(&self, program: &Program) -> Program {
        let mut program = program.clone();
        program.calls.retain(|call| self.generator.descriptions.call(&call.name).is_some());
        program
    }

    /// Adds a corpus program as a seed. A program that now crashes is added too, so that seed
    /// indices stay equal to corpus indices.
    fn add_seed(&mut self, program: Program, traces: Option<&[Trace]>) {
        let (mut features, mut accepted, mut is_new) = (Vec::new(), BTreeSet::new(), false);
        for (at, (call, trace)) in program.calls.iter().zip(traces.unwrap_or_default()).enumerate()
        {
            let reached = self.features_in(&program, traces.unwrap_or_default(), at);
            features.extend_from_slice(&reached);
            is_new |= !self.coverage.add(reached).is_empty();
            // Success alone is not enough: the kernel ignores a badly malformed message without an
            // error.
            let was_processed =
                !trace.blocks.is_empty() || self.generator.choice.makes_descriptor(&call.name);
            if trace.errno == 0 && was_processed {
                self.generator.remember_accepted(call);
                accepted.insert(&call.name);
            }
        }
        let time = traces.into_iter().flatten().map(|trace| trace.time + trace.cleanup).sum();
        self.coverage.add_seed(&features, accepted.len(), time);
        let mut shared = self.campaign.shared();
        if self.seeds.len() < shared.inherited && !is_new && traces.is_some() {
            shared.stale.insert(self.seeds.len());
        }
        drop(shared);
        self.seeds.push(program);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_run_by_one_guest_and_forgotten_once_all_have_read_it() {
        let mut runs = SeedRuns { others: 1, ..SeedRuns::default() };
        assert_eq!([runs.claim(0..3, 2), runs.claim(0..3, 2)], [vec![0, 1], vec![2]]);
        assert!(runs.read(0).is_none());
        runs.finish(0, Some(Vec::new()));
        assert_eq!([(); 3].map(|()| runs.read(0).is_some()), [true, true, false]);
    }
}
