//! Takes the corpus's programs as seeds. One guest runs each, and all the fuzzers learn from that run.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use abaci_vm::{Collect, Guest, Trace};

use super::{Fuzzer, program::Program, runs::Stepped};

const LARGEST_BATCH: usize = 8;
/// How long to wait when another guest is running the program that comes next.
const WAIT: Duration = Duration::from_millis(2);

/// What the corpus's programs did, by their positions, until every fuzzer has seen it.
#[derive(Default)]
pub(super) struct Runs {
    /// How many fuzzers there are beside the one that makes a run.
    pub(super) others: usize,
    runs: BTreeMap<usize, Run>,
}

enum Run {
    Running,
    /// A program that brought its guest down has no traces.
    Done {
        traces: Option<Arc<Vec<Trace>>>,
        readers: usize,
    },
}

impl Runs {
    /// Takes up to `most` of `positions` that no guest has run, for the caller to run.
    fn claim(&mut self, positions: std::ops::Range<usize>, most: usize) -> Vec<usize> {
        let free = Vec::from_iter(positions.filter(|at| !self.runs.contains_key(at)).take(most));
        self.runs.extend(free.iter().map(|at| (*at, Run::Running)));
        free
    }

    fn finish(&mut self, at: usize, traces: Option<Vec<Trace>>) {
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
    /// Learns from the corpus's next program, or runs some that no guest has run.
    pub(super) fn adopt(&mut self, guest: &mut Guest) -> Stepped<()> {
        let (campaign, next) = (self.campaign.clone(), self.seeds.len());
        let mut shared = campaign.shared();
        if let Some(traces) = shared.runs.read(next) {
            let program = self.described(&shared.corpus.programs[next]);
            drop(shared);
            self.learn(program, traces.as_deref().map(Vec::as_slice));
            return Ok(());
        }
        let (end, most) = (
            shared.corpus.programs.len(),
            if next < self.careful_until { 1 } else { LARGEST_BATCH },
        );
        let claimed = shared.runs.claim(next..end, most);
        let programs =
            Vec::from_iter(claimed.iter().map(|at| self.described(&shared.corpus.programs[*at])));
        drop(shared);
        let Some(&last) = claimed.last() else {
            std::thread::sleep(WAIT);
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
                self.careful_until = last + 1;
            }
        }
        ran.map(drop)
    }

    /// Without the calls that the descriptions no longer have.
    fn described(&self, program: &Program) -> Program {
        let mut program = program.clone();
        program.calls.retain(|call| self.generator.descriptions.call(&call.name).is_some());
        program
    }

    /// A program that now crashes still keeps its place.
    fn learn(&mut self, program: Program, traces: Option<&[Trace]>) {
        let (mut features, mut accepted, mut is_new) = (Vec::new(), BTreeSet::new(), false);
        for (at, (call, trace)) in program.calls.iter().zip(traces.unwrap_or_default()).enumerate()
        {
            let reached = self.features_in(&program, traces.unwrap_or_default(), at);
            features.extend_from_slice(&reached);
            is_new |= !self.coverage.add(reached).is_empty();
            // A message that is too broken to be looked at gives no error either.
            let is_heeded =
                !trace.blocks.is_empty() || self.generator.choice.makes_descriptor(&call.name);
            if trace.errno == 0 && is_heeded {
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
        let mut runs = Runs { others: 1, ..Runs::default() };
        assert_eq!([runs.claim(0..3, 2), runs.claim(0..3, 2)], [vec![0, 1], vec![2]]);
        assert!(runs.read(0).is_none());
        runs.finish(0, Some(Vec::new()));
        assert_eq!([(); 3].map(|()| runs.read(0).is_some()), [true, true, false]);
    }
}
