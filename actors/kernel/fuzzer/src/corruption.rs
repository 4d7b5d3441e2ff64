//! The second mode of file system fuzzing, in which programs corrupt the disk before they mount it.
//!
//! Each edit of the disk is a call of its own. So minimising a program also shows which edits a
//! crash needs, and whether it needs any.

use abaci_vm::CORRUPT_DISK;
use rand::RngExt;

use crate::{
    Fuzzer,
    generate::Generator,
    program::{Argument, Invocation, Program},
};

/// Programs that corrupt a disk may take 1/N of the time, including that of their crashes.
const CORRUPTION_TIME_DIVISOR: u32 = 3;
const MAX_EDITS: usize = 12;

pub(super) fn is_edit(call: &Invocation) -> bool {
    call.name == CORRUPT_DISK
}

fn mounts_disk(call: &Invocation) -> bool {
    call.name.starts_with("syz_mount_disk")
}

impl Fuzzer<'_> {
    /// Adds edits to the program if corrupted disks are due, and otherwise removes those that it has.
    pub(super) fn choose_corruption(&mut self, program: &mut Program) {
        // Every call is first tried on a valid disk, where its crashes matter more.
        let is_due = self.untried.is_empty()
            && self.generator.descriptions.call(CORRUPT_DISK).is_some()
            && self.spent_on_corruption * CORRUPTION_TIME_DIVISOR < self.started.elapsed();
        match is_due {
            true => self.generator.corrupt(&mut program.calls),
            false => program.calls.retain(|call| !is_edit(call)),
        }
    }
}

impl Generator<'_> {
    fn corrupt(&mut self, calls: &mut Vec<Invocation>) {
        // A seed's edits reached new code, so some are kept. But most edits make the mount fail.
        let kept = if self.one_in(2) { 0 } else { MAX_EDITS / 2 };
        let mut edits = 0;
        calls.retain(|call| {
            let is_dropped = is_edit(call) && (edits == kept || self.one_in(4));
            edits += usize::from(is_edit(call) && !is_dropped);
            !is_dropped
        });
        let Some(mut at) = calls.iter().position(mounts_disk) else { return };
        // A disk that the program has worked on has more kinds of metadata than a new one.
        let name = calls[at].name.replace("syz_mount_disk", "syz_cycle_mount");
        if let Some(cycle) = self.descriptions.call(&name).filter(|_| self.one_in(3)) {
            let again = calls[at + 1..].to_vec();
            calls.truncate(at + 1 + again.len() * 2 / 3);
            self.begin_call(calls);
            self.append(cycle, calls, 0);
            at = calls.len() - 1;
            calls.extend(again.into_iter().filter(|call| !is_edit(call)));
        }
        for _ in 0..=self.below(MAX_EDITS / 2) {
            let value = if self.one_in(2) { self.integer() } else { self.extreme_integer(4) };
            let [sector, word] = [(); 2].map(|()| self.rng.random::<u16>().into());
            let arguments = [sector, word, self.below(8) as u64, value].map(Argument::Integer);
            calls.insert(at, Invocation::new(CORRUPT_DISK, arguments.into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use abaci_syzlang::Descriptions;

    use super::*;

    #[test]
    fn edits_stay_few_and_come_right_before_a_mount() {
        let text = "define __NR_sync 1\nresource root[fd]\nsync()\n\
                    syz_mount_disk$a(a intptr, b intptr, c intptr, d intptr) root\n\
                    syz_cycle_mount$a(a root, b intptr)";
        let descriptions = Descriptions::parse(text).unwrap();
        let mut generator = Generator::new(&descriptions, 1);
        let mut calls = generator.program_for(descriptions.call("syz_mount_disk$a").unwrap()).calls;
        calls.extend(vec![Invocation::new("sync", Vec::new()); 6]);
        let mut after_use = 0;
        for _ in 0..50 {
            generator.corrupt(&mut calls);
            assert!((1..=MAX_EDITS).contains(&calls.iter().filter(|it| is_edit(it)).count()));
            for pair in calls.windows(2).filter(|pair| is_edit(&pair[0]) && !is_edit(&pair[1])) {
                assert!(pair[1].name.contains("mount"), "{pair:?}");
                after_use += usize::from(!mounts_disk(&pair[1]));
            }
            calls.truncate(40);
            calls.truncate(calls.iter().rposition(|it| !is_edit(it)).unwrap() + 1);
        }
        assert!(after_use > 0);
    }
}
