//! Random mutations of programs.

use abaci_syzlang::{Content, Direction, Field, Meaning, Type, TypeId};
use abaci_vm::CallProperties;
use rand::{
    RngExt,
    seq::{IndexedRandom, IteratorRandom},
};

use crate::{
    choice::{disrupts, passes_frame},
    file_systems::has_mount,
    generate::{EarlierCalls, Generator, MAX_ELEMENTS},
    program::{Argument, Invocation, Program, Walk},
};

pub(crate) const MAX_CALLS: usize = 24;
/// A mount costs as much as dozens of calls on its files, so a program with one may be longer.
const MAX_CALLS_WITH_MOUNT: usize = 48;
/// A call counts as complex with this many arguments, including nested fields.
const MANY_ARGUMENTS: usize = 12;

/// How many calls a program that starts with `calls` may have.
pub(super) fn max_calls(calls: &[Invocation]) -> usize {
    if has_mount(calls) { MAX_CALLS_WITH_MOUNT } else { MAX_CALLS }
}

impl Generator<'_> {
    pub(crate) fn mutate(&mut self, program: &mut Program, corpus: &[Program]) {
        // Races and injected faults are slow, so a mutant seldom inherits them.
        let is_slow =
            program.calls.iter().any(|it| it.properties.races || it.properties.fail_nth > 0);
        if is_slow != self.one_in(4) {
            program.calls.iter_mut().for_each(|call| call.properties = CallProperties::default());
        }
        // If calls have few arguments, changing the order of the calls finds more.
        let has_many_arguments = program.calls.iter_mut().any(|call| {
            let mut count = 0;
            self.descriptions.walk(call, &mut |_, _, _| count += 1);
            count >= MANY_ARGUMENTS
        });
        match self.below(10) {
            0..=1 if has_many_arguments && self.vary_last(program) => return,
            2..=4 if has_many_arguments && self.scramble(program) => return,
            _ => {}
        }
        loop {
            let calls = &mut program.calls;
            // Kernel state builds up along a program, so later positions are preferred.
            let at = self.below(calls.len() + 1).max(self.below(calls.len() + 1));
            match self.below(25) {
                0..=8 => {
                    let after = calls.split_off(at);
                    // Adding many calls at once tests many sequences in one round trip.
                    for _ in 0..if self.one_in(2) { 2 + self.below(10) } else { 1 } {
                        self.append_call(calls);
                    }
                    calls.extend(after);
                }
                9..=14 => {
                    // Later calls are preferred, because the last call usually found the coverage.
                    let at = self.below(calls.len()).max(self.below(calls.len()));
                    self.change_argument(program, at);
                }
                15 if calls.len() > 1 => drop(calls.remove(self.below(calls.len()))),
                // Repeat a call, because queues and tables behave differently once full.
                16 if at > 0 && self.choice.may_repeat(&calls[at - 1].name) && self.one_in(2) => {
                    calls[at - 1].properties.repeats = [3, 15, 40][self.below(3)];
                }
                16..=17 => {
                    let repeated = calls.choose(&mut self.rng).cloned();
                    let times = if self.one_in(4) { 2 + self.below(16) } else { 1 };
                    calls.splice(at..at, repeated.iter().cycle().take(times).cloned());
                }
                // Repeat the last calls after a new call, which may change or free what they use.
                20..=21 => {
                    let last = calls.iter().rev().take(1 + self.below(2)).rev();
                    let last =
                        Vec::from_iter(last.filter(|it| self.choice.may_repeat(&it.name)).cloned());
                    for _ in 0..=self.below(3) {
                        self.append_call(calls);
                        calls.extend_from_slice(&last);
                    }
                }
                22..=24 if calls.iter().any(|it| self.choice.configures(&it.name)) => {
                    self.append_traffic(calls)
                }
                22..=24 => self.append_call(calls),
                _ => {
                    let other = corpus.choose(&mut self.rng).map_or(&[][..], |it| &it.calls);
                    let new = other.iter().filter(|it| !disrupts(&it.name, calls));
                    let new: Vec<_> = new.skip(self.below(other.len() / 2 + 1)).cloned().collect();
                    calls.splice(at..at, new);
                }
            }
            program.calls.truncate(max_calls(&program.calls));
            if self.one_in(2) {
                return;
            }
        }
    }

    /// Gives extreme values to many integers of one call at once. Most integers are stored
    /// unchecked, and have an effect only when later calls or packets use them.
    fn scramble(&mut self, program: &mut Program) -> bool {
        let descriptions = self.descriptions;
        let size = |ty, direction| match descriptions.ty(ty) {
            Type::Integer { meaning: Meaning::Any, format, .. } if direction != Direction::Out => {
                Some(format.size)
            }
            _ => None,
        };
        let counted = program.calls.iter_mut().enumerate().map(|(at, call)| {
            let mut count = 0;
            descriptions.walk(call, &mut |ty, direction, _| {
                count += u32::from(size(ty, direction).is_some())
            });
            // A netlink request with no integers yet can gain some from a new attribute.
            let least = if self.choice.configures(&call.name) { 4 } else { 0 };
            (at, count.max(1), count.max(least).min(if passes_frame(&call.name) { 2 } else { 12 }))
        });
        let counted = Vec::from_iter(counted);
        let Ok(&(mut at, count, _)) = counted.choose_weighted(&mut self.rng, |it| it.2) else {
            return false;
        };
        for _ in 0..self.below(3) {
            // The new option may insert calls before this one, to create its resources.
            let from_end = program.calls.len() - at;
            self.add_option(program, at);
            at = program.calls.len() - from_end;
        }
        let changed = [2, 4, 8][self.below(3)].min(count.div_ceil(2));
        descriptions.walk(&mut program.calls[at], &mut |ty, direction, argument| {
            if let Some(size) =
                size(ty, direction).filter(|_| self.rng.random_ratio(changed, count))
            {
                *argument = Argument::Integer(self.extreme_integer(size));
            }
        });
        if program.calls.last().is_some_and(|it| self.choice.configures(&it.name)) {
            self.append_traffic(&mut program.calls);
        }
        true
    }

    /// Replaces the last call with several variants of it. A failed call is fast and changes no
    /// state, so one program can try many ways to pass a check.
    pub(crate) fn vary_last(&mut self, program: &mut Program) -> bool {
        let Some(last) = program.calls.pop() else { return false };
        let copies = if self.choice.may_repeat(&last.name) { 4 + self.below(8) } else { 2 };
        for _ in 0..copies.min(max_calls(&program.calls).saturating_sub(program.calls.len()).max(1))
        {
            if let Some(call) = self.descriptions.call(&last.name).filter(|_| self.one_in(4)) {
                self.begin_call(&mut program.calls);
                self.append(call, &mut program.calls, 0);
                continue;
            }
            program.calls.push(last.clone());
            // The call may fail because an optional part is present, or because one is missing.
            if self.one_in(3) {
                program.calls.last_mut().into_iter().for_each(|call| self.drop_options(call));
            } else if self.one_in(4) {
                self.add_option(program, program.calls.len() - 1);
            }
            for _ in 0..=self.below(3) {
                self.change_argument(program, program.calls.len() - 1);
            }
        }
        true
    }

    pub(super) fn change_argument(&mut self, program: &mut Program, at: usize) {
        let descriptions = self.descriptions;
        // Length fields are seldom mutated: a message has many, and a wrong one is rejected early.
        let keeps_lengths = !self.one_in(10);
        let is_eligible = |ty: TypeId, direction| match descriptions.ty(ty) {
            Type::Integer { meaning: Meaning::Length { .. }, .. } if keeps_lengths => false,
            Type::Integer { meaning: Meaning::Constant(_), .. } | Type::Struct(_) => false,
            Type::Bytes { content: Content::OneOf(values), .. } => values.len() > 1,
            Type::Bytes { content: Content::Blob(_), .. } => false,
            Type::Integer { .. } => direction != Direction::Out,
            Type::Bytes { length, .. } => *length.end() > 0,
            Type::Array { element, length } if length.start() == length.end() => !matches!(
                descriptions.ty(*element),
                Type::Integer { meaning: Meaning::Constant(_), .. }
            ),
            _ => true,
        };
        self.change_one(
            program,
            at,
            |ty, direction, _| is_eligible(ty, direction),
            |this, ty, direction, argument, before| {
                if !this.resize(ty, direction, argument, before)
                    && (this.one_in(2) || !this.nudge(ty, argument))
                {
                    *argument = this.argument(ty, direction, before, 0);
                }
            },
        );
    }

    /// Leaves out about half of a call's optional parts.
    fn drop_options(&mut self, call: &mut Invocation) {
        let descriptions = self.descriptions;
        descriptions.walk(call, &mut |ty, _, argument| {
            if matches!(descriptions.ty(ty), Type::Union(it) if it.name == "optional")
                && self.one_in(2)
            {
                *argument = Argument::Choice(1, Box::new(Argument::Bytes(Vec::new())));
            }
        });
    }

    /// Fills in one of the optional parts that a call lacks, even a rare one.
    fn add_option(&mut self, program: &mut Program, at: usize) {
        let descriptions = self.descriptions;
        let options = |ty| match descriptions.ty(ty) {
            Type::Union(union) => &union.fields[..],
            _ => &[],
        };
        let is_empty = |option: &Field| matches!(descriptions.ty(option.ty), Type::Bytes { length, .. } if *length.end() == 0);
        let is_lacking = |ty, _, argument: &Argument| matches!(argument, Argument::Choice(at, _) if options(ty).get(*at).is_some_and(is_empty));
        self.change_one(program, at, is_lacking, |this, ty, direction, argument, before| {
            let others = options(ty).iter().enumerate().filter(|(_, it)| !is_empty(it));
            if let Some((at, option)) = others.choose(&mut this.rng) {
                let inner =
                    this.fields(std::slice::from_ref(option), direction, before, 0).remove(0);
                *argument = Argument::Choice(at, Box::new(inner));
            }
        });
    }

    /// Applies `change` to one random argument of the call at `at`, among those that `is_eligible`
    /// accepts.
    fn change_one(
        &mut self,
        program: &mut Program,
        at: usize,
        is_eligible: impl Fn(TypeId, Direction, &Argument) -> bool,
        change: impl Fn(&mut Self, TypeId, Direction, &mut Argument, &mut EarlierCalls),
    ) {
        let (descriptions, mut after) =
            (self.descriptions, program.calls.split_off(at).into_iter());
        let Some(mut invocation) = after.next() else { return };
        self.begin_call(&mut program.calls);
        let mut count = 0;
        descriptions.walk(&mut invocation, &mut |ty, direction, it| {
            count += usize::from(is_eligible(ty, direction, it))
        });
        let (chosen, mut seen) = (self.below(count), 0);
        descriptions.walk(&mut invocation, &mut |ty, direction, argument| {
            if is_eligible(ty, direction, argument) {
                if seen == chosen {
                    change(self, ty, direction, argument, &mut program.calls);
                }
                seen += 1;
            }
        });
        program.calls.push(invocation);
        program.calls.extend(after);
    }

    /// Tries to add or remove one element of an array, keeping the others. Returns whether it did.
    fn resize(
        &mut self,
        ty: TypeId,
        direction: Direction,
        argument: &mut Argument,
        before: &mut EarlierCalls,
    ) -> bool {
        let (Type::Array { element, length }, Argument::Group(elements)) =
            (self.descriptions.ty(ty), argument)
        else {
            return false;
        };
        let count = elements.len() as u64;
        match self.below(4) {
            0 | 1 if count < *length.end() && elements.len() < MAX_ELEMENTS => {
                // Sometimes add a duplicate, which code that takes a list seldom expects.
                let duplicate = elements.choose(&mut self.rng).cloned().filter(|_| self.one_in(3));
                let new =
                    duplicate.unwrap_or_else(|| self.argument(*element, direction, before, 0));
                elements.insert(self.below(elements.len() + 1), new);
            }
            2 if count > *length.start() => drop(elements.remove(self.below(elements.len()))),
            _ => return false,
        }
        true
    }

    /// Makes a small change to an argument, or one that its type forbids. Returns whether it could.
    fn nudge(&mut self, ty: TypeId, argument: &mut Argument) -> bool {
        match (self.descriptions.ty(ty), &mut *argument) {
            (Type::Pointer { .. }, _) if self.one_in(10) => *argument = Argument::Implied,
            (Type::Integer { .. }, Argument::Implied) => {
                *argument = Argument::Integer(self.integer())
            }
            (_, Argument::Integer(value)) => match self.below(3) {
                0 => *value ^= 1 << self.below(32),
                1 => *value = value.wrapping_add(self.rng.random_range(1..=4)),
                _ => *value = value.wrapping_sub(self.rng.random_range(1..=4)),
            },
            (
                Type::Bytes { content: Content::Any | Content::Text { .. }, .. },
                Argument::Bytes(bytes),
            ) => {
                let (at, value) = (self.below(bytes.len()), self.integer().to_le_bytes());
                match self.below(4) {
                    0 => bytes.truncate(at),
                    1 => drop(bytes.splice(at..at, vec![b'a'; 1 + self.below(32)])),
                    _ => {
                        let width = 1 << self.below(4);
                        bytes[at..]
                            .iter_mut()
                            .zip(&value[..width])
                            .for_each(|(old, new)| *old = *new);
                    }
                }
            }
            _ => return false,
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use abaci_syzlang::Descriptions;
    use abaci_vm::{DATA, DATA_SIZE, Store, Value};

    use super::*;
    use crate::lower::lower;

    const EVERY_TYPE: &str = r#"
define __NR_f 1
resource fd_thing[fd]
resource key[int64]
f$open(path ptr[in, string["/dev/thing"]], mode flags[modes]) fd_thing
f$make(fd fd_thing, out ptr[out, array[key, 2]])
f$use(fd fd, in ptr[inout, node], size bytesize[in], number int32[-4:4])
modes = 1, 0x40
node {
	key	key
	next	ptr[in, node]
	count	len[items, int8]
	items	array[item]
}
item [
	digits	fmt[dec, int32]
	text	stringnoz
	raw	array[int8, 1:9]
] [varlen]
"#;

    #[test]
    fn mutants_keep_to_their_memory_and_use_only_slots_that_are_filled() {
        let descriptions = Descriptions::parse(EVERY_TYPE).unwrap();
        let mut generator = Generator::new(&descriptions, 1);
        let corpus: Vec<Program> = (0..5).map(|_| generator.program()).collect();
        let (mut program, mut slots_used) = (generator.program(), 0);
        for _ in 0..300 {
            generator.mutate(&mut program, &corpus);
            let mut filled = BTreeSet::new();
            for call in lower(&descriptions, &program).calls {
                assert!(call.address >= DATA && call.address + call.size <= DATA + DATA_SIZE);
                let mut values = call.arguments.clone();
                for store in &call.stores {
                    let (address, size) = match store {
                        Store::Bytes { address, bytes } => (address, bytes.len() as u64),
                        Store::Integer { address, size, value } => {
                            values.push(*value);
                            (address, u64::from(*size))
                        }
                    };
                    assert!(*address >= call.address && address + size <= call.address + call.size);
                }
                for value in values {
                    if let Value::Slot(slot) = value {
                        assert!(filled.contains(&slot));
                        slots_used += 1;
                    }
                }
                filled.extend(call.loads.iter().map(|load| load.slot).chain(call.result));
            }
        }
        assert!(slots_used > 300);
    }
}
