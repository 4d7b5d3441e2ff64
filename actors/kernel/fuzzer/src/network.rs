//! Extra steps for network programs: sending packets, and deleting a device that is in use.

use abaci_syzlang::{Meaning, Type};

use crate::{
    generate::{EarlierCalls, Generator},
    program::{Argument, Program, Walk},
};

/// How many of a program's last calls are repeated after its device is deleted.
const CALLS_AFTER_REMOVAL: usize = 2;

impl Generator<'_> {
    /// If the last call is a netlink request, appends calls that send packets: always if they can
    /// go through the object that it set up, and otherwise sometimes.
    pub(crate) fn maybe_append_traffic(&mut self, calls: &mut EarlierCalls) {
        if calls.last().is_some_and(|it| self.choice.configures(&it.name))
            && (self.choice.can_aim(calls) || self.one_in(3))
        {
            self.append_traffic(calls);
        }
    }

    /// Appends calls that send packets, if the program has a network. Some repeat, to fill queues.
    pub(crate) fn append_traffic(&mut self, before: &mut EarlierCalls) {
        for _ in 0..2 + self.below(3) {
            let Some(sender) = self.choice.sender(before, &mut self.rng) else { return };
            self.begin_call(before);
            self.append(sender, before, 0);
            let repeats = [0, 0, 0, 3, 3, 15][self.below(6)];
            before.last_mut().into_iter().for_each(|call| call.properties.repeats = repeats);
        }
    }

    /// Makes one variant of the program for each removable kind of device that it can use. The
    /// variant runs on a new device, and then deletes that device while sockets and rules still
    /// refer to it.
    pub(super) fn with_device_removal(&mut self, program: &Program) -> Vec<Program> {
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
