//! Makes new calls and arguments at random.

use std::{collections::BTreeMap, ops::RangeInclusive};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::program::{Argument, Invocation, Program};
use crate::syzlang::{
    Content, Descriptions, Direction, Field, Meaning, ResourceId, Syscall, Type, TypeId,
};

/// Past this many pointers or nested calls, a pointer is null and no resource is made.
const DEEPEST: usize = 5;

pub(crate) struct Generator<'a> {
    pub(crate) descriptions: &'a Descriptions,
    pub(crate) rng: StdRng,
    /// The guest's files that match each glob.
    pub(crate) files: BTreeMap<&'a str, Vec<String>>,
    /// Each call with the resources that it makes.
    calls: Vec<(&'a Syscall, Vec<ResourceId>)>,
    /// Calls that the kernel accepted, by name. Few random ones are, and only those change state.
    accepted: BTreeMap<String, Vec<Invocation>>,
}

/// The calls before the one being made. Those that make its resources are added to them.
pub(crate) type Before = Vec<Invocation>;

/// Closing a file, or opening it again, mostly ends or splits a sequence.
pub(crate) fn disrupts(name: &str, before: &[Invocation]) -> bool {
    name.starts_with("close") || name.starts_with("open") && before.iter().any(|it| it.name == name)
}

impl<'a> Generator<'a> {
    pub(crate) fn new(descriptions: &'a Descriptions, seed: u64) -> Self {
        let calls = descriptions.calls.iter().map(|it| (it, descriptions.made_by(it))).collect();
        let (rng, files, accepted) =
            (StdRng::seed_from_u64(seed), BTreeMap::new(), BTreeMap::new());
        Self { descriptions, rng, files, calls, accepted }
    }

    pub(crate) fn remember_accepted(&mut self, invocation: &Invocation) {
        let known = self.accepted.entry(invocation.name.clone()).or_default();
        if !known.contains(invocation) {
            known.push(invocation.clone());
        }
    }

    pub(crate) fn one_in(&mut self, chances: u32) -> bool {
        self.rng.random_ratio(1, chances)
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.rng.random_range(0..bound.max(1))
    }

    pub(crate) fn program(&mut self) -> Program {
        let mut calls = Vec::new();
        for _ in 0..=self.below(8) {
            self.append_call(&mut calls);
        }
        Program { calls }
    }

    pub(crate) fn append_call(&mut self, before: &mut Before) {
        let mut chosen = self.calls.choose(&mut self.rng).map(|(call, _)| *call);
        while chosen.is_some_and(|call| disrupts(&call.name, before)) && !self.one_in(8) {
            chosen = self.calls.choose(&mut self.rng).map(|(call, _)| *call);
        }
        if let Some(call) = chosen {
            self.append(call, before, 0);
        }
    }

    fn append(&mut self, call: &Syscall, before: &mut Before, depth: usize) {
        let accepted = self.accepted.get(&call.name).and_then(|it| it.choose(&mut self.rng));
        let Some(mut invocation) = accepted.cloned().filter(|_| !self.one_in(3)) else {
            let arguments = self.fields(&call.parameters, Direction::In, before, depth);
            return before.push(Invocation { name: call.name.clone(), arguments });
        };
        let descriptions = self.descriptions;
        descriptions.walk(&mut invocation, &mut |ty, _, argument| {
            if let Argument::Result(_) = argument
                && let Type::Integer { meaning: Meaning::Resource(wanted), .. } =
                    descriptions.ty(ty)
            {
                *argument = self.resource(*wanted, before, depth);
            }
        });
        before.push(invocation);
    }

    fn fields(
        &mut self,
        fields: &[Field],
        direction: Direction,
        before: &mut Before,
        depth: usize,
    ) -> Vec<Argument> {
        let field =
            |it: &Field| self.argument(it.ty, it.direction.unwrap_or(direction), before, depth);
        fields.iter().map(field).collect()
    }

    pub(crate) fn argument(
        &mut self,
        ty: TypeId,
        direction: Direction,
        before: &mut Before,
        depth: usize,
    ) -> Argument {
        match self.descriptions.ty(ty) {
            Type::Integer { .. } if direction == Direction::Out => Argument::Implied,
            Type::Integer { meaning: Meaning::Resource(wanted), .. } => {
                // What was taken for a handle may be a size, or a number that the caller chooses.
                let is_file = self.descriptions.is_kind_of(*wanted, ResourceId::FD);
                match self.one_in(if is_file { 100 } else { 5 }) {
                    true => Argument::Integer(self.integer()),
                    false => self.resource(*wanted, before, depth),
                }
            }
            Type::Integer { meaning: Meaning::Constant(_) | Meaning::Length { .. }, .. } => {
                Argument::Implied
            }
            Type::Integer { meaning, .. } | Type::Digits { meaning, .. } => {
                Argument::Integer(self.integer_for(meaning))
            }
            Type::Pointer { .. } if depth >= DEEPEST => Argument::Implied,
            Type::Pointer { direction, target } => {
                Argument::Pointer(Box::new(self.argument(*target, *direction, before, depth + 1)))
            }
            Type::Bytes { length, content } => Argument::Bytes(self.bytes(length, content)),
            Type::Array { element, length } => {
                let count = self.length(length, 5);
                let element = |_| self.argument(*element, direction, before, depth);
                Argument::Group((0..count).map(element).collect())
            }
            Type::Struct { fields, .. } => {
                Argument::Group(self.fields(fields, direction, before, depth))
            }
            Type::Union { options, .. } => {
                let at = self.below(options.len());
                let inner = self.fields(&options[at..=at], direction, before, depth).remove(0);
                Argument::Choice(at, Box::new(inner))
            }
        }
    }

    fn resource(&mut self, wanted: ResourceId, before: &mut Before, depth: usize) -> Argument {
        let suits = |made: &ResourceId| self.descriptions.is_kind_of(*made, wanted);
        let makers = self.calls.iter().filter(|(_, made)| made.iter().any(suits));
        let makers: Vec<&Syscall> = makers.map(|(call, _)| *call).collect();
        let is_maker = |it: &&Invocation| makers.iter().any(|maker| maker.name == it.name);
        let made = before.iter().filter(is_maker).count();
        if makers.is_empty() {
            return Argument::Integer(self.integer());
        }
        if made == 0 && depth < DEEPEST {
            let maker = makers[self.below(makers.len())];
            self.append(maker, before, depth + 1);
        }
        Argument::Result(self.below(made))
    }

    pub(crate) fn integer_for(&mut self, meaning: &Meaning) -> u64 {
        match meaning {
            Meaning::Constant(value) => *value,
            Meaning::Range(range) => {
                let span = range.end().wrapping_sub(*range.start());
                range.start().wrapping_add(self.rng.random_range(0..=span))
            }
            Meaning::Flags(values) if !self.one_in(8) => {
                let count = [0, 1, 1, 1, 2, 3][self.below(6)];
                values.sample(&mut self.rng, count).fold(0, |all, flag| all | flag)
            }
            _ => self.integer(),
        }
    }

    /// Mostly small, since most arguments are counts, indices and flags; else near a boundary.
    pub(crate) fn integer(&mut self) -> u64 {
        match self.below(16) {
            0..=2 => 0,
            3..=7 => self.rng.random_range(1..=4),
            8..=9 => self.rng.random_range(0..=32),
            10 => self.rng.random_range(0..=1024),
            11 => 1 << self.below(32),
            12 => (1u64 << [7, 8, 12, 15, 16, 31, 32, 63][self.below(8)]) - self.below(2) as u64,
            13 => self.rng.random_range(1..=4u64).wrapping_neg(),
            _ => self.rng.random::<u64>() >> self.below(64),
        }
    }

    /// Seldom more than `usual` above the least.
    fn length(&mut self, range: &RangeInclusive<u64>, usual: usize) -> usize {
        let bound = match self.below(20) {
            0 => usual * usual * 4,
            1..=3 => usual * 8,
            _ => usual,
        };
        let (least, most) = (*range.start() as usize, *range.end() as usize);
        least + self.below(bound.min(most - least + 1))
    }

    fn bytes(&mut self, length: &RangeInclusive<u64>, content: &Content) -> Vec<u8> {
        let count = self.length(length, 33);
        match content {
            Content::OneOf(values) => values.choose(&mut self.rng).cloned().unwrap_or_default(),
            Content::Glob(pattern) => {
                let file = self.files.get(&**pattern).and_then(|it| it.choose(&mut self.rng));
                format!("{}\0", file.map_or("", String::as_str)).into()
            }
            Content::Text { terminated } => {
                let mut text = self.text(count.max(1));
                text.extend(terminated.then_some(0));
                text
            }
            Content::Any => match self.below(5) {
                0 => vec![0; count],
                1 => (0..count).map(|_| self.rng.random()).collect(),
                2 => {
                    let words = std::iter::repeat_with(|| (self.integer() as u32).to_le_bytes());
                    words.flatten().take(count).collect()
                }
                3 => self.text(count),
                _ => {
                    let used = self.below(count + 1);
                    let mut text = self.text(used);
                    text.resize(count, 0);
                    text
                }
            },
        }
    }

    /// Few letters, so that two calls often name one thing.
    fn text(&mut self, count: usize) -> Vec<u8> {
        let count = if self.one_in(3) { count.min(1) } else { count };
        (0..count).map(|_| b"aab0"[self.below(4)]).collect()
    }
}
