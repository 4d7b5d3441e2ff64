//! Changes programs: at random, and by what the kernel was seen to compare.

use std::collections::BTreeSet;

use abaci_guest::Comparison;
use rand::{RngExt, seq::IndexedRandom};

use super::{
    generate::Generator,
    program::{Argument, Program},
};
use crate::syzlang::{Content, Descriptions, Direction, Meaning, Type, TypeId};

pub(crate) const MOST_CALLS: usize = 24;
/// In how many places of one buffer an operand is replaced.
const PLACES_IN_BYTES: usize = 4;

impl Generator<'_> {
    pub(crate) fn mutate(&mut self, program: &mut Program, corpus: &[Program]) {
        loop {
            let calls = &mut program.calls;
            // State builds up along a program, so later places are the better ones.
            let at = self.below(calls.len() + 1).max(self.below(calls.len() + 1));
            match self.below(20) {
                0..=8 => {
                    let after = calls.split_off(at);
                    // A run of calls holds many sequences, for the cost of one round trip.
                    for _ in 0..if self.one_in(2) { 2 + self.below(10) } else { 1 } {
                        self.append_call(calls);
                    }
                    calls.extend(after);
                }
                9..=14 => self.change_argument(program),
                15 if calls.len() > 1 => drop(calls.remove(self.below(calls.len()))),
                16..=17 => {
                    let repeated = calls.choose(&mut self.rng).cloned();
                    let times = if self.one_in(4) { 2 + self.below(16) } else { 1 };
                    calls.splice(at..at, repeated.iter().cycle().take(times).cloned());
                }
                _ => {
                    let other = corpus.choose(&mut self.rng).map_or(&[][..], |it| &it.calls);
                    calls.splice(at..at, other[self.below(other.len())..].iter().cloned());
                }
            }
            program.calls.truncate(MOST_CALLS);
            if self.one_in(2) {
                return;
            }
        }
    }

    fn change_argument(&mut self, program: &mut Program) {
        let descriptions = self.descriptions;
        let is_open = |ty: TypeId, direction| match descriptions.ty(ty) {
            Type::Integer { meaning: Meaning::Constant(_), .. } | Type::Struct { .. } => false,
            Type::Bytes { content: Content::OneOf(values), .. } => values.len() > 1,
            Type::Integer { .. } => direction != Direction::Out,
            _ => true,
        };
        let at = self.below(program.calls.len());
        let mut after = program.calls.split_off(at).into_iter();
        let Some(mut invocation) = after.next() else { return };
        let mut count = 0;
        descriptions
            .walk(&mut invocation, &mut |ty, way, _| count += usize::from(is_open(ty, way)));
        let (chosen, mut seen) = (self.below(count), 0);
        descriptions.walk(&mut invocation, &mut |ty, direction, argument| {
            if is_open(ty, direction) {
                if seen == chosen && (self.one_in(2) || !self.nudge(ty, argument)) {
                    *argument = self.argument(ty, direction, &mut program.calls, 0);
                }
                seen += 1;
            }
        });
        program.calls.push(invocation);
        program.calls.extend(after);
    }

    /// Makes a small change, or one that the type forbids, if the argument allows one.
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

/// Programs like `program` in which a value that the kernel compared is what it was compared with.
/// Any call's arguments are tried, since a value is often stored by one call and tested by another.
pub(crate) fn hinted(
    descriptions: &Descriptions,
    program: &Program,
    comparisons: &BTreeSet<Comparison>,
) -> Vec<Program> {
    let mut programs = Vec::new();
    for (at, invocation) in program.calls.iter().enumerate() {
        let (mut changes, mut position) = (Vec::new(), 0);
        descriptions.walk(&mut invocation.clone(), &mut |ty, direction, argument| {
            if direction != Direction::Out {
                let new = replacements(descriptions.ty(ty), argument, comparisons);
                changes.extend(new.into_iter().map(|new| (position, new)));
            }
            position += 1;
        });
        for (wanted, new) in changes {
            let (mut changed, mut position) = (program.clone(), 0);
            descriptions.walk(&mut changed.calls[at], &mut |_, _, argument| {
                if position == wanted {
                    *argument = new.clone();
                }
                position += 1;
            });
            programs.push(changed);
        }
    }
    programs
}

fn replacements(
    ty: &Type,
    argument: &Argument,
    comparisons: &BTreeSet<Comparison>,
) -> Vec<Argument> {
    let mut found = Vec::new();
    for &Comparison { size, is_constant, left, right } in comparisons {
        let mask = u64::MAX >> (64 - 8 * u32::from(size));
        let pairs = [Some((right, left)), (!is_constant).then_some((left, right))];
        for (old, new) in pairs.into_iter().flatten().filter(|(old, new)| old != new) {
            match (ty, argument) {
                // The neighbours serve the comparisons that are not for equality.
                (_, Argument::Integer(value)) if value & mask == old & mask => {
                    found.extend(
                        [0, 1, u64::MAX].map(|step| Argument::Integer(new.wrapping_add(step))),
                    );
                }
                (
                    Type::Bytes { content: Content::Any | Content::Text { .. }, .. },
                    Argument::Bytes(bytes),
                ) => {
                    let (old, new, size) =
                        (old.to_le_bytes(), new.to_le_bytes(), usize::from(size));
                    let places =
                        bytes.windows(size).enumerate().filter(|(_, it)| *it == &old[..size]);
                    for (at, _) in places.take(PLACES_IN_BYTES) {
                        found.push(Argument::Bytes(
                            [&bytes[..at], &new[..size], &bytes[at + size..]].concat(),
                        ));
                    }
                }
                _ => {}
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use abaci_guest::{DATA, DATA_SIZE, Store, Value};

    use super::{
        super::{lower::lower, program::Invocation},
        *,
    };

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

    #[test]
    fn a_compared_constant_replaces_the_argument_that_was_compared() {
        let descriptions =
            Descriptions::parse("define __NR_f 1\nf(a int32, b buffer[in])").unwrap();
        let program = |a, b: &[u8]| {
            let b = Argument::Pointer(Box::new(Argument::Bytes(b.into())));
            Program {
                calls: vec![Invocation {
                    name: "f".into(),
                    arguments: vec![Argument::Integer(a), b],
                }],
            }
        };
        let seen = Comparison { size: 2, is_constant: true, left: 0x6968, right: 7 };
        let hinted = hinted(&descriptions, &program(7, b"x\x07\0"), &[seen].into());
        assert!(hinted.contains(&program(0x6968, b"x\x07\0")));
        assert!(hinted.contains(&program(7, b"xhi")));
        assert_eq!(hinted.len(), 4);
    }
}
