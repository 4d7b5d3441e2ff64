//! Lays a program's arguments out in the guest's memory, which gives a script.

use abaci_guest::{Call, DATA, DATA_SIZE, Load, SLOTS, Script, Store, Value};

use super::program::{Argument, Program};
use crate::syzlang::{Descriptions, Direction, Field, Meaning, ResourceId, Type, TypeId};

/// Zeroes follow each object, so that a string without an end has one.
const GAP: u64 = 8;
/// The executor takes requests of 4 MB, and a script is at most seven times its memory.
const MOST_MEMORY: u64 = DATA_SIZE / 8;

pub(crate) fn lower(descriptions: &Descriptions, program: &Program) -> Script {
    let mut lowering =
        Lowering { descriptions, slots: Vec::new(), usable: 0, free: DATA, call: Call::default() };
    let mut script = Script::default();
    for invocation in &program.calls {
        let Some(call) = descriptions.call(&invocation.name) else { continue };
        let (name, number, address) = (call.name.clone(), call.number, lowering.free);
        lowering.call = Call { name, number, address, ..Call::default() };
        lowering.usable = lowering.slots.len();
        let siblings = (&call.parameters[..], &invocation.arguments[..]);
        for (field, argument) in call.parameters.iter().zip(&invocation.arguments) {
            let value = lowering.value(field.ty, argument, siblings);
            lowering.call.arguments.push(value);
        }
        lowering.call.result = call.returns.and_then(|resource| lowering.new_slot(resource));
        lowering.call.size = lowering.free - address;
        script.calls.push(std::mem::take(&mut lowering.call));
    }
    script
}

type Siblings<'a> = (&'a [Field], &'a [Argument]);

struct Lowering<'a> {
    descriptions: &'a Descriptions,
    /// What each slot holds.
    slots: Vec<ResourceId>,
    /// How many of them earlier calls have filled.
    usable: usize,
    free: u64,
    call: Call,
}

fn digits(hexadecimal: bool, argument: &Argument) -> Vec<u8> {
    let value = if let Argument::Integer(value) = argument { *value } else { 0 };
    if hexadecimal { format!("{value:#x}") } else { (value as i64).to_string() }.into()
}

impl Lowering<'_> {
    fn new_slot(&mut self, resource: ResourceId) -> Option<u32> {
        let slot = Some(self.slots.len() as u32).filter(|slot| *slot < SLOTS)?;
        self.slots.push(resource);
        Some(slot)
    }

    fn value(&mut self, ty: TypeId, argument: &Argument, siblings: Siblings<'_>) -> Value {
        let meaning = match (self.descriptions.ty(ty), argument) {
            (_, Argument::Integer(value)) => return Value::Constant(*value),
            (Type::Pointer { direction, target }, Argument::Pointer(inner)) => {
                let (address, size) = (self.free, self.size(*target, inner));
                if address + size > DATA + MOST_MEMORY {
                    return Value::Constant(0);
                }
                self.free = (address + size + GAP).next_multiple_of(8);
                self.place(*target, inner, *direction, address, (&[], &[]));
                return Value::Constant(address);
            }
            (Type::Integer { meaning, .. }, _) => meaning,
            _ => return Value::Constant(0),
        };
        match (meaning, argument) {
            (Meaning::Constant(value), _) => Value::Constant(*value),
            (Meaning::Length { of, in_bytes }, _) => {
                let mut siblings = siblings.0.iter().zip(siblings.1);
                let sibling = siblings.find(|(field, _)| field.name == *of);
                Value::Constant(
                    sibling.map_or(0, |(field, it)| self.length(field.ty, it, *in_bytes)),
                )
            }
            (Meaning::Resource(wanted), Argument::Result(position)) => {
                let suits = |slot: &usize| self.descriptions.is_kind_of(self.slots[*slot], *wanted);
                let suitable: Vec<usize> = (0..self.usable).filter(suits).collect();
                let slot = position.checked_rem(suitable.len()).map(|at| suitable[at] as u32);
                slot.map_or(Value::Constant(u64::MAX), Value::Slot)
            }
            _ => Value::Constant(0),
        }
    }

    fn length(&self, ty: TypeId, argument: &Argument, in_bytes: bool) -> u64 {
        match (self.descriptions.ty(ty), argument) {
            (Type::Pointer { target, .. }, Argument::Pointer(it)) => {
                self.length(*target, it, in_bytes)
            }
            (Type::Pointer { .. }, _) => 0,
            (Type::Array { .. }, Argument::Group(elements)) if !in_bytes => elements.len() as u64,
            _ => self.size(ty, argument),
        }
    }

    fn size(&self, ty: TypeId, argument: &Argument) -> u64 {
        match (self.descriptions.ty(ty), argument) {
            (Type::Integer { size, .. }, _) => u64::from(*size),
            (Type::Pointer { .. }, _) => 8,
            (Type::Digits { hexadecimal, .. }, _) => digits(*hexadecimal, argument).len() as u64,
            (Type::Bytes { length, .. }, Argument::Bytes(bytes)) => {
                (bytes.len() as u64).clamp(*length.start(), *length.end())
            }
            (Type::Array { element, .. }, Argument::Group(elements)) => {
                elements.iter().map(|it| self.size(*element, it)).sum()
            }
            (Type::Struct { fields, packed, size }, Argument::Group(arguments)) => {
                let end = self.offsets(fields, *packed, arguments).pop().unwrap_or(0);
                end.next_multiple_of(self.descriptions.alignment(ty)).max(size.unwrap_or(0))
            }
            (Type::Union { options, size }, Argument::Choice(at, inner)) => {
                options.get(*at).map_or(0, |it| self.size(it.ty, inner)).max(size.unwrap_or(0))
            }
            _ => 0,
        }
    }

    /// Where each field starts, and then where the last ends.
    fn offsets(&self, fields: &[Field], packed: bool, arguments: &[Argument]) -> Vec<u64> {
        let (mut offsets, mut end) = (Vec::with_capacity(fields.len() + 1), 0u64);
        for (field, argument) in fields.iter().zip(arguments) {
            let alignment = if packed { 1 } else { self.descriptions.alignment(field.ty) };
            offsets.push(end.next_multiple_of(alignment));
            end = end.next_multiple_of(alignment) + self.size(field.ty, argument);
        }
        offsets.push(end);
        offsets
    }

    fn place(
        &mut self,
        ty: TypeId,
        argument: &Argument,
        direction: Direction,
        mut address: u64,
        siblings: Siblings<'_>,
    ) {
        let descriptions = self.descriptions;
        match (descriptions.ty(ty), argument) {
            (kind @ (Type::Integer { .. } | Type::Pointer { .. }), _) => {
                let (size, value) =
                    (self.size(ty, argument) as u8, self.value(ty, argument, siblings));
                if direction != Direction::Out && value != Value::Constant(0) {
                    let value = match value {
                        Value::Constant(it) => Value::Constant(it & (u64::MAX >> (64 - 8 * size))),
                        slot => slot,
                    };
                    self.call.stores.push(Store::Integer { address, size, value });
                }
                if let Type::Integer { meaning: Meaning::Resource(made), .. } = kind
                    && direction != Direction::In
                    && let Some(slot) = self.new_slot(*made)
                {
                    self.call.loads.push(Load { address, size, slot });
                }
            }
            (Type::Digits { hexadecimal, .. }, _) => {
                self.store(address, &digits(*hexadecimal, argument))
            }
            (Type::Bytes { .. }, Argument::Bytes(bytes)) if direction != Direction::Out => {
                self.store(address, &bytes[..bytes.len().min(self.size(ty, argument) as usize)]);
            }
            (Type::Array { element, .. }, Argument::Group(elements)) => {
                for it in elements {
                    self.place(*element, it, direction, address, (&[], &[]));
                    address += self.size(*element, it);
                }
            }
            (Type::Struct { fields, packed, .. }, Argument::Group(arguments)) => {
                let offsets = self.offsets(fields, *packed, arguments);
                for ((field, it), offset) in fields.iter().zip(arguments).zip(offsets) {
                    let direction = field.direction.unwrap_or(direction);
                    self.place(field.ty, it, direction, address + offset, (fields, arguments));
                }
            }
            (Type::Union { options, .. }, Argument::Choice(at, inner)) => {
                if let Some(option) = options.get(*at) {
                    let direction = option.direction.unwrap_or(direction);
                    self.place(option.ty, inner, direction, address, siblings);
                }
            }
            _ => {}
        }
    }

    /// Pieces of one text become one store, so that a reproducer shows the text whole.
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
    use super::{super::program::Invocation, *};

    #[test]
    fn fields_are_aligned_lengths_filled_in_and_resources_passed() {
        let descriptions = Descriptions::parse(
            "define __NR_f 7\nresource key[int32]\nf$make(out ptr[out, key])\nf$use(in ptr[in, s])\n\
             s {\n\ttag const[3, int8]\n\tkey key\n\tsize len[data, int16]\n\tdata buffer[in]\n}",
        )
        .unwrap();
        let call = |name: &str, inner| Invocation {
            name: name.into(),
            arguments: vec![Argument::Pointer(Box::new(inner))],
        };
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
}
