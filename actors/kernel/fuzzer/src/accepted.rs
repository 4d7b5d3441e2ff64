//! Calls that the kernel accepted, and the records in them. Few random calls are accepted, and only
//! those change state.

use crate::program::Walk;
use std::collections::BTreeMap;

use abaci_syzlang::{Descriptions, Direction, Type, TypeId};
use rand::{Rng, RngExt, seq::IndexedRandom};
use rustc_hash::FxHashMap;

use super::program::{Argument, Invocation};

/// How many forms of one call, and of one record, are remembered.
const MOST_CALLS: usize = 64;
const MOST_PARTS: usize = 24;
const HEAVIEST_PART: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Accepted {
    calls: BTreeMap<String, Vec<Invocation>>,
    parts: FxHashMap<TypeId, Vec<Argument>>,
}

/// Says whether it was new.
fn keep<T: Clone + PartialEq>(
    known: &mut Vec<T>,
    new: &T,
    most: usize,
    rng: &mut impl Rng,
) -> bool {
    if known.contains(new) {
        return false;
    } else if known.len() == most {
        known.swap_remove(rng.random_range(0..most));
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
        if !keep(self.calls.entry(call.name.clone()).or_default(), &plain, MOST_CALLS, rng) {
            return;
        }
        descriptions.walk(&mut plain, &mut |ty, direction, argument| {
            let is_record = matches!(descriptions.ty(ty), Type::Struct(_));
            if is_record && direction != Direction::Out && argument.weight() <= HEAVIEST_PART {
                keep(self.parts.entry(ty).or_default(), argument, MOST_PARTS, rng);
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
