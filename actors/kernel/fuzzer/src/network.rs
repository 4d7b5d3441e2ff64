//! What is added to a program that runs in a network: packets, and a device that is taken away.

use crate::program::Walk;
use abaci_syzlang::{Meaning, Type};

use super::{
    generate::{Before, Generator},
    program::{Argument, Program},
};

/// How many of a program's last calls are made again once its device is gone.
const CALLS_AFTER_REMOVAL: usize = 2;

impl Generator<'_> {
    /// Sends packets after a netlink request: always if they can be aimed at what it has set up.
    pub(crate) fn exercise(&mut self, calls: &mut Before) {
        if calls.last().is_some_and(|it| self.choice.configures(&it.name))
            && (self.choice.can_aim(calls) || self.one_in(3))
        {
            self.append_traffic(calls);
        }
    }

    /// Sends some packets, if the program runs in a network. A few are sent many times, to fill queues.
    pub(crate) fn append_traffic(&mut self, before: &mut Before) {
        for _ in 0..2 + self.below(3) {
            let Some(sender) = self.choice.sender(before, &mut self.rng) else { return };
            self.begin_call(before);
            self.append(sender, before, 0);
            let repeats = [0, 0, 0, 3, 3, 15][self.below(6)];
            before.last_mut().into_iter().for_each(|call| call.manner.repeats = repeats);
        }
    }

    /// For each kind of device that can stand in for the program's own: the program on a new one,
    /// which is then deleted while the program's sockets and rules still refer to it.
    pub(super) fn on_vanishing_devices(&mut self, program: &Program) -> Vec<Program> {
        let (descriptions, mut programs) = (self.descriptions, Vec::new());
        for device in self.choice.removable_devices() {
            let (mut moved, mut is_used) = (program.calls.clone(), false);
            for call in &mut moved {
                descriptions.walk(call, &mut |ty, _, argument| {
                    if let Type::Integer {
                        meaning: Meaning::Chosen { resource, creates: false },
                        ..
                    } = descriptions.ty(ty)
                        && *resource != device.index
                        && !descriptions.resources[resource.0].special.is_empty()
                        && descriptions.is_kind_of(device.index, *resource)
                    {
                        (*argument, is_used) = (Argument::Result(0), true);
                    }
                });
            }
            if !is_used {
                continue;
            }
            let again = moved[moved.len().saturating_sub(CALLS_AFTER_REMOVAL)..].to_vec();
            let mut calls = Vec::new();
            for (call, after) in [(device.maker, moved), (device.remover, again)] {
                self.begin_call(&mut calls);
                self.append(call, &mut calls, 0);
                calls.extend(after);
            }
            programs.push(Program { calls });
        }
        programs
    }
}
