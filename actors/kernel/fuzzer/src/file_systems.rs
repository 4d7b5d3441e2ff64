//! Strategies for programs that mount a file system. A mount and its unmount cost as much as dozens
//! of calls on files, so these programs are long, and are seldom run twice.

use abaci_syzlang::Direction;
use abaci_vm::{Collect, Guest, Trace, is_mount};

use crate::{
    Fuzzer, Purpose,
    corruption::is_edit,
    execution::StepResult,
    mutate::max_calls,
    program::{Invocation, Program},
};

/// One program in this many gets another image or other options for its mount.
const PROGRAMS_PER_CHANGED_MOUNT: u32 = 3;
/// Fault injection is tried on one new program in this many, because it runs each a dozen times.
const PROGRAMS_PER_FAULT_INJECTION: u32 = 16;

pub(super) fn has_mount(calls: &[Invocation]) -> bool {
    calls.iter().any(|call| is_mount(&call.name))
}

impl Fuzzer<'_> {
    /// If the program mounts a file system, appends calls until the program is nearly as long as it
    /// may be. Sometimes it also changes the mount, so that the same calls meet other features.
    pub(super) fn use_mount_fully(&mut self, program: &mut Program, purpose: Purpose) {
        let Some(at) = program.calls.iter().position(|call| is_mount(&call.name)) else { return };
        if purpose == Purpose::Area && self.generator.one_in(PROGRAMS_PER_CHANGED_MOUNT) {
            match self.generator.one_in(3) {
                true => self.generator.change_argument(program, at),
                false => self.choose_mount_again(&mut program.calls[at]),
            }
        }
        // Seeds are not minimised, so a mutant often loses half of its calls to make room for others.
        if purpose == Purpose::Area && self.generator.one_in(2) {
            let generator = &mut self.generator;
            program.calls.retain(|it| {
                generator.choice.makes_descriptor(&it.name) || is_edit(it) || generator.one_in(2)
            });
        }
        let room = (max_calls(&program.calls) * 3 / 4).saturating_sub(program.calls.len());
        let focus = self.generator.choice.focus;
        for _ in 0..room {
            // Calls that set up state for the focus area often do not reach that area themselves.
            self.generator.choice.focus = focus.filter(|_| self.generator.one_in(2));
            self.generator.append_call(&mut program.calls);
            let Some(last) = program.calls.last() else { break };
            if self.costs.is_over_budget(&last.name)
                && !self.generator.choice.makes_descriptor(&last.name)
            {
                program.calls.pop();
            }
        }
        self.maybe_race(program);
    }

    /// Chooses all arguments of a mount again. A mutation changes one argument, which is seldom the
    /// image, so the corpus would keep only the images that happened to come first.
    fn choose_mount_again(&mut self, mount: &mut Invocation) {
        let Some(call) = self.generator.descriptions.call(&mount.name) else { return };
        // A mount takes no resource, so it needs no earlier call.
        let mut earlier = Vec::new();
        self.generator.begin_call(&mut earlier);
        let arguments = self.generator.fields(&call.parameters, Direction::In, &mut earlier, 0);
        *mount = Invocation::new(&call.name, arguments);
    }

    /// Adds a program to the corpus without running it again. Only the calls after the `last` one
    /// that found something, and the failed calls at the indices `useless`, are removed.
    pub(super) fn keep_as_it_ran(
        &mut self,
        program: &Program,
        traces: &[Trace],
        useless: &[usize],
        last: usize,
    ) {
        let races = program.calls.iter().any(|call| call.properties.races);
        // Removing a call that was to make a descriptor would change what later calls refer to.
        let is_kept = |at: usize| {
            let name = &program.calls[at].name;
            races
                || at <= last
                    && (!useless.contains(&at) || self.generator.choice.makes_descriptor(name))
        };
        let ran = program.calls.iter().zip(traces).enumerate().filter(|(at, _)| is_kept(*at));
        let (calls, traces): (Vec<_>, Vec<_>) =
            ran.map(|(_, (call, trace))| (call.clone(), trace.clone())).unzip();
        let kept = Program { calls };
        // The comparisons of a refused call often show the value that it wanted.
        if traces.last().is_some_and(|trace| trace.errno != 0) {
            self.to_compare.push(kept.clone());
        }
        if self.campaign.injects_faults && self.generator.one_in(PROGRAMS_PER_FAULT_INJECTION) {
            self.plan_faults(&kept);
        }
        let mut shared = self.campaign.shared();
        let position = shared.corpus.programs.len();
        shared.corpus.programs.push(kept);
        shared.runs.finish(position, Some(traces));
    }

    /// Runs a program to collect its comparisons, and queues hints for those of its last call.
    pub(super) fn add_hints(&mut self, guest: &mut Guest, program: &Program) -> StepResult<()> {
        let mut traces = self.execute(guest, program, Collect::Comparisons)?;
        traces.iter_mut().rev().skip(1).for_each(|trace| *trace = Trace::default());
        let generator = &mut self.generator;
        self.hints.add_refused(generator.descriptions, program, &traces, &mut generator.rng);
        Ok(())
    }
}
