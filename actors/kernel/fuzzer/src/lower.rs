//! Lowers a typed program to a script, by laying out its arguments in the guest's memory.

use std::collections::BTreeMap;

use abaci_syzlang::{Content, Descriptions, Direction, Format, Meaning, ResourceId, Type};
use abaci_vm::{Call, DATA, DATA_SIZE, Load, MAPS_SIZE, SLOTS, Script, Store, Value};

use crate::{
    layout::{Layout, NodeId, PAGE, digits},
    program::{Argument, Program},
};

/// The number of zero bytes after each object, which terminate an unterminated string.
const GAP: u64 = 8;
/// The memory limit for one program. The executor takes requests of at most 32 MB, and an encoded
/// script is at most seven times the size of its memory.
const MAX_MEMORY: u64 = DATA_SIZE / 8;

pub(crate) fn lower(descriptions: &Descriptions, program: &Program) -> Script {
    let (slots, chosen, call, bits) = Default::default();
    let mut lowering = Lowering { descriptions, slots, chosen, usable: 0, free: DATA, call, bits };
    let mut script = Script { calls: Vec::new(), world: descriptions.world.clone() };
    for invocation in &program.calls {
        let described = descriptions.call(&invocation.name);
        let Some((call, number)) = described.and_then(|it| Some((it, it.number?))) else {
            continue;
        };
        let (name, address, properties) = (call.name.clone(), lowering.free, invocation.properties);
        lowering.call = Call { name, number, address, properties, ..Call::default() };
        lowering.usable = lowering.slots.len();
        let layout = Layout::of(descriptions, call, &invocation.arguments);
        for parameter in layout.parameters() {
            let value = lowering.value(&layout, parameter);
            lowering.call.arguments.push(value);
        }
        for (address, byte) in std::mem::take(&mut lowering.bits) {
            lowering.integer(address, 1, Value::Constant(byte));
        }
        lowering.call.result = call.returns.and_then(|resource| lowering.new_slot(resource));
        lowering.call.size = lowering.free - address;
        script.calls.push(std::mem::take(&mut lowering.call));
    }
    script
}

fn nth_wrapping<T>(mut items: impl Iterator<Item = T> + Clone, position: usize) -> Option<T> {
    items.nth(position.checked_rem(items.clone().count())?)
}

struct Lowering<'a> {
    descriptions: &'a Descriptions,
    /// The resource type in each slot.
    slots: Vec<ResourceId>,
    /// How many slots were filled by earlier calls.
    usable: usize,
    /// The ids, such as ports and interface indices, that the program has picked so far.
    chosen: Vec<(ResourceId, u64)>,
    free: u64,
    call: Call,
    /// The bytes that hold the current call's bit fields, by address.
    bits: BTreeMap<u64, u64>,
}

impl Lowering<'_> {
    fn new_slot(&mut self, resource: ResourceId) -> Option<u32> {
        let slot = Some(self.slots.len() as u32).filter(|slot| *slot < SLOTS)?;
        self.slots.push(resource);
        Some(slot)
    }

    /// The value for an id that the program picks: either one that it picked earlier, or a new one
    /// that later arguments can refer to.
    fn choose(&mut self, resource: ResourceId, creates: bool, argument: &Argument) -> u64 {
        let value = match argument {
            Argument::Integer(value) => *value,
            Argument::Result(position) => {
                let suits = |it: &&(ResourceId, u64)| self.descriptions.is_kind_of(it.0, resource);
                let earlier = self.chosen.iter().filter(suits).map(|(_, value)| value);
                if let Some(value) = nth_wrapping(earlier, *position) {
                    return *value;
                }
                let special = self.descriptions.resources[resource.0].special.iter();
                nth_wrapping(special, *position).copied().unwrap_or(1)
            }
            _ => return 0,
        };
        if creates || !self.chosen.contains(&(resource, value)) {
            self.chosen.push((resource, value));
        }
        value
    }

    fn value(&mut self, layout: &Layout<'_>, id: NodeId) -> Value {
        let node = &layout[id];
        match (node.ty, node.argument) {
            (Type::Pointer { .. }, Argument::Pointer(_)) => {
                let Some(target) = layout.children(id).next() else { return Value::Constant(0) };
                let alignment = self.descriptions.alignment(layout[target].id).min(PAGE);
                let (address, size) = (self.free.next_multiple_of(alignment), layout[target].size);
                if address + size > DATA + MAX_MEMORY {
                    return Value::Constant(0);
                }
                self.free = (address + size + GAP).next_multiple_of(8);
                self.place(layout, target, address);
                Value::Constant(address)
            }
            (Type::Pages(_), Argument::Pages { first, .. }) => {
                Value::Constant(DATA + DATA_SIZE + u64::from(*first) * PAGE % MAPS_SIZE)
            }
            (
                Type::Integer { meaning: Meaning::Resource(wanted), .. },
                Argument::Result(position),
            ) => {
                let suits = |slot: &usize| self.descriptions.is_kind_of(self.slots[*slot], *wanted);
                let slot = nth_wrapping((0..self.usable).filter(suits), *position);
                slot.map_or(Value::Constant(u64::MAX), |slot| Value::Slot(slot as u32))
            }
            (Type::Integer { meaning: Meaning::Chosen { resource, creates }, .. }, argument) => {
                Value::Constant(self.choose(*resource, *creates, argument))
            }
            _ => Value::Constant(layout.number(id)),
        }
    }

    fn place(&mut self, layout: &Layout<'_>, id: NodeId, address: u64) {
        let node = &layout[id];
        let is_read = node.direction != Direction::Out;
        match (node.ty, node.argument) {
            (Type::Integer { format: Format { bits: Some(bits), .. }, .. }, _) => {
                let value =
                    u128::from(layout.number(id) & u64::MAX >> (64 - bits)) << (node.bit % 8);
                let bytes =
                    (address..).zip(value.to_le_bytes()).filter(|(_, it)| is_read && *it != 0);
                bytes.for_each(|(at, byte)| *self.bits.entry(at).or_default() |= u64::from(byte));
            }
            (Type::Integer { .. } | Type::Pointer { .. } | Type::Pages(_), _) => {
                let (size, spare) = (node.size as u8, 64 - 8 * node.size);
                let value = match (node.ty, self.value(layout, id)) {
                    (Type::Integer { format, .. }, Value::Constant(it)) if format.is_big_endian => {
                        Value::Constant(it.swap_bytes() >> spare)
                    }
                    (_, Value::Constant(it)) => Value::Constant(it & u64::MAX >> spare),
                    (_, slot) => slot,
                };
                // A pointer in an output struct must still point to valid memory.
                if is_read || matches!(node.ty, Type::Pointer { .. }) {
                    self.integer(address, size, value);
                }
                if let Type::Integer { meaning: Meaning::Resource(made), .. } = node.ty
                    && node.direction != Direction::In
                    && let Some(slot) = self.new_slot(*made)
                {
                    self.call.loads.push(Load { address, size, slot });
                }
            }
            (Type::Digits { radix, .. }, argument) => {
                self.store(address, &digits(*radix, argument))
            }
            (Type::Bytes { content: Content::Blob(blob), .. }, _) => self.store(address, blob),
            (Type::Bytes { .. }, Argument::Bytes(bytes)) if is_read => {
                self.store(address, &bytes[..bytes.len().min(node.size as usize)]);
            }
            _ => {
                for child in layout.children(id) {
                    self.place(layout, child, address + layout[child].bit / 8);
                }
            }
        }
    }

    fn integer(&mut self, address: u64, size: u8, value: Value) {
        if value != Value::Constant(0) {
            self.call.stores.push(Store::Integer { address, size, value });
        }
    }

    /// Stores bytes. Adjacent stores are merged, so that a reproducer shows a string in one piece.
    fn store(&mut self, address: u64, new: &[u8]) {
        let new = &new[..new.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
        match self.call.stores.last_mut() {
            _ if new.is_empty() => {}
            Some(Store::Bytes { address: start, bytes })
                if *start + bytes.len() as u64 == address =>
            {
                bytes.extend_from_slice(new);
            }
            _ => self.call.stores.push(Store::Bytes { address, bytes: new.to_vec() }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::Invocation;

    fn call(name: &str, inner: Argument) -> Invocation {
        Invocation::new(name, vec![Argument::Pointer(Box::new(inner))])
    }

    #[test]
    fn fields_are_aligned_lengths_filled_in_and_resources_passed() {
        let descriptions = Descriptions::parse(
            "define __NR_f 7\nresource key[int32]\nf$make(out ptr[out, key])\nf$use(in ptr[in, s])\n\
             s {\n\ttag const[3, int8]\n\tkey key\n\tsize len[data, int16]\n\tdata buffer[in]\n}",
        )
        .unwrap();
        let data = Argument::Pointer(Box::new(Argument::Bytes(b"abc".into())));
        let fields = vec![Argument::Implied, Argument::Result(3), Argument::Implied, data];
        let make = call("f$make", Argument::Implied);
        let calls = vec![make.clone(), make, call("f$use", Argument::Group(fields))];

        let script = lower(&descriptions, &Program { calls });
        assert_eq!(script.calls[1].loads, [Load { address: DATA + 16, size: 4, slot: 1 }]);
        let at = DATA + 32;
        let integer = |offset, size, value| Store::Integer { address: at + offset, size, value };
        let expected = [
            integer(0, 1, Value::Constant(3)),
            integer(4, 4, Value::Slot(1)),
            integer(8, 2, Value::Constant(3)),
            Store::Bytes { address: at + 32, bytes: b"abc".into() },
            integer(16, 8, Value::Constant(at + 32)),
        ];
        assert_eq!(script.calls[2].stores, expected);
    }

    #[test]
    fn later_arguments_agree_with_what_the_program_chose() {
        let text = "define __NR_f 1\nresource chosen16be[int16be]\nresource port[chosen16be]: 1, 2, 3\n\
                    f(a ptr[in, port])";
        let chosen =
            [Argument::Result(1), Argument::Result(2), Argument::Integer(7), Argument::Result(1)];
        let program = Program { calls: chosen.map(|it| call("f", it)).into() };
        let script = lower(&Descriptions::parse(text).unwrap(), &program);
        let stored = script.calls.iter().map(|call| match call.stores[..] {
            [Store::Integer { value: Value::Constant(value), .. }] => value,
            _ => panic!("{call:?}"),
        });
        assert_eq!(Vec::from_iter(stored), [0x200, 0x200, 0x700, 0x700]);
    }

    #[test]
    fn bit_fields_byte_order_conditions_and_paths_give_the_bytes_that_c_would() {
        let text = "define __NR_f 1\nf(a ptr[in, outer])\n\
            outer {\n\tlow const[5, int16:3]\n\thigh const[0x1ff, int16:9]\n\tnext const[3, int16:6]\n\
            \tport const[0x1234, int16be]\n\tgone const[9, int8] (if[value[low] & 2 != 0])\n\
            \tinner boxed[7]\n\tall bytesize[parent, int8]\n}\n\
            type boxed[TAG] {\n\ttag const[TAG, int8] (if[value[outer:low] == 5])\n\
            \tat offsetof[outer:all, int8]\n\town len[boxed, int8]\n} [align[4]]";
        let mut fields = vec![Argument::Implied; 7];
        fields[5] = Argument::Group(vec![Argument::Implied; 3]);
        let program = Program { calls: vec![call("f", Argument::Group(fields))] };
        let mut memory = [0u8; 16];
        for store in &lower(&Descriptions::parse(text).unwrap(), &program).calls[0].stores {
            let Store::Integer { address, size, value: Value::Constant(value) } = store else {
                panic!()
            };
            let (at, size) = ((address - DATA) as usize, usize::from(*size));
            memory[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        assert_eq!(memory, [0xfd, 0x0f, 3, 0, 0x12, 0x34, 0, 0, 7, 12, 4, 0, 16, 0, 0, 0]);
    }
}
