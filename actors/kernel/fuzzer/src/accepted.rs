//! Remembers the calls that the kernel accepted, and the structs in their arguments, for reuse. Few
//! random calls succeed, and only those change the kernel's state.

use std::collections::BTreeMap;

use abaci_syzlang::{Descriptions, Direction, Type, TypeId};
use rand::{Rng, RngExt, seq::IndexedRandom};
use rustc_hash::FxHashMap;

use crate::program::{Argument, Invocation, Walk};

/// How many accepted argument lists are remembered for each call.
const MAX_PER_CALL: usize = 64;
/// How many accepted values are remembered for each struct type.
const MAX_PER_STRUCT: usize = 24;
const MAX_STRUCT_WEIGHT: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Accepted {
    calls: BTreeMap<String, Vec<Invocation>>,
    parts: FxHashMap<TypeId, Vec<Argument>>,
}

/// Adds `new` to `known`, evicting a random entry if that is full. Returns false for a duplicate.
fn keep<T: Clone + PartialEq>(
    known: &mut Vec<T>,
    new: &T,
    limit: usize,
    rng: &mut impl Rng,
) -> bool {
    if known.contains(new) {
        return false;
    } else if known.len() == limit {
        known.swap_remove(rng.random_range(0..limit));
    }
    known.push(new.clone());
    true
}

impl Accepted {
    pub(super) fn add(
        &mut self,
        descriptions: &Descriptions,
        call: &Invocation,
        rng: &mut impl Rng,
    ) {
        let mut plain = Invocation::new(&call.name, call.arguments.clone());
        if !keep(self.calls.entry(call.name.clone()).or_default(), &plain, MAX_PER_CALL, rng) {
            return;
        }
        descriptions.walk(&mut plain, &mut |ty, direction, argument| {
            let is_record = matches!(descriptions.ty(ty), Type::Struct(_));
            if is_record && direction != Direction::Out && argument.weight() <= MAX_STRUCT_WEIGHT {
                keep(self.parts.entry(ty).or_default(), argument, MAX_PER_STRUCT, rng);
            }
        });
    }

    pub(super) fn call(&self, name: &str, rng: &mut impl Rng) -> Option<&Invocation> {
        self.calls.get(name)?.choose(rng)
    }

    pub(super) fn part(&self, ty: TypeId, rng: &mut impl Rng) -> Option<&Argument> {
        self.parts.get(&ty)?.choose(rng)
    }
}
