//! Runs the BPF program that a test program has loaded. Running gives no new coverage by itself, so
//! the corpus would seldom keep that call, and helpers would be verified but never executed.

use abaci_syzlang::{Meaning, Type};

use crate::{
    generate::{EarlierCalls, Generator},
    program::{Argument, Walk},
};

/// The described call that runs a BPF program once, and the resource that it takes.
const RUN: &str = "bpf$run";
const PROGRAM: &str = "fd_bpf_program";

impl Generator<'_> {
    /// Appends a run of the newest BPF program, unless a run already follows its load.
    pub(crate) fn run_bpf_program(&mut self, calls: &mut EarlierCalls) {
        let descriptions = self.descriptions;
        let Some(run) = descriptions.call(RUN) else { return };
        let mut taken = descriptions.resource_use(run, false).used.into_iter();
        let Some(program) = taken.find(|it| descriptions.resources[it.0].name == PROGRAM) else {
            return;
        };
        let last_run = calls.iter().rposition(|call| call.name == RUN).unwrap_or(0);
        if self.choice.made(program, &calls[last_run..]) == 0 {
            return;
        }
        let newest = Argument::Result(self.choice.made(program, calls) - 1);
        self.begin_call(calls);
        self.append(run, calls, 0);
        let Some(appended) = calls.last_mut() else { return };
        descriptions.walk(appended, &mut |ty, _, argument| {
            if let Type::Integer { meaning: Meaning::Resource(_), .. } = descriptions.ty(ty) {
                *argument = newest.clone();
            }
        });
    }
}
