//! Makes new calls and arguments at random.

use crate::program::Walk;
use std::collections::BTreeMap;

use abaci_syzlang::{
    Descriptions, Direction, Field, Meaning, Record, ResourceId, Syscall, Type, TypeId,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rustc_hash::FxHashMap;

use super::{
    accepted::Accepted,
    choice::Choice,
    mutate::MOST_CALLS,
    program::{Argument, Invocation, Program},
};

/// Past this many pointers or nested calls, a pointer is null and no resource is made.
const DEEPEST: usize = 6;
pub(super) const MOST_ELEMENTS: usize = 128;
/// Past this many arguments in one call, an array has one element at most.
const MOST_ARGUMENTS: usize = 2000;
/// A call may repeat a part of one of this many calls before it.
const CALLS_ECHOED: usize = 6;
/// An option of a union whose name starts so is taken one time in this many of the others'.
const RARE: (&str, u32) = ("rare", 12);

pub(crate) struct Generator<'a> {
    pub(crate) descriptions: &'a Descriptions,
    pub(crate) rng: StdRng,
    /// The guest's files that match each glob.
    pub(crate) files: BTreeMap<String, Vec<String>>,
    pub(crate) choice: Choice<'a>,
    accepted: Accepted,
    /// The records in the calls before the one being made, each with the position of its call.
    earlier: FxHashMap<TypeId, usize>,
    /// The share of the call's plain fields that are left zero, and of its optional ones that are
    /// left out. A struct with many checks seldom passes them all with every field set.
    pub(super) sparseness: f64,
    /// How many more arguments the call being made may have.
    room: usize,
}

/// The calls before the one being made. Those that make its resources are added to them.
pub(crate) type Before = Vec<Invocation>;

impl<'a> Generator<'a> {
    pub(crate) fn new(descriptions: &'a Descriptions, seed: u64) -> Self {
        let (rng, choice) = (StdRng::seed_from_u64(seed), Choice::new(descriptions));
        let (files, accepted, earlier, sparseness) = Default::default();
        Self {
            descriptions,
            rng,
            files,
            choice,
            accepted,
            earlier,
            sparseness,
            room: MOST_ARGUMENTS,
        }
    }

    pub(crate) fn remember_accepted(&mut self, invocation: &Invocation) {
        self.accepted.add(self.descriptions, invocation, &mut self.rng);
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
        if let Some(call) = self.choice.next(before, &mut self.rng) {
            self.begin_call(before);
            self.append(call, before, 0);
        }
    }

    /// A program that ends in `call`.
    pub(crate) fn program_for(&mut self, call: &Syscall) -> Program {
        let mut calls = Vec::new();
        self.begin_call(&mut calls);
        self.append(call, &mut calls, 0);
        self.exercise(&mut calls);
        Program { calls }
    }

    /// Gets ready to make a call, or a part of one, that comes after `before`.
    pub(crate) fn begin_call(&mut self, before: &mut Before) {
        (self.room, self.sparseness) = (MOST_ARGUMENTS, [0.0, 0.0, 0.3, 0.6, 0.85][self.below(5)]);
        self.earlier.clear();
        let (descriptions, first) = (self.descriptions, before.len().saturating_sub(CALLS_ECHOED));
        for (at, call) in before.iter_mut().enumerate().skip(first) {
            descriptions.walk(call, &mut |ty, _, _| {
                if let Type::Struct(_) | Type::Union(_) = descriptions.ty(ty) {
                    self.earlier.insert(ty, at);
                }
            });
        }
    }

    pub(super) fn append(&mut self, call: &Syscall, before: &mut Before, depth: usize) {
        let accepted = self.accepted.call(&call.name, &mut self.rng);
        let Some(mut invocation) = accepted.cloned().filter(|_| !self.one_in(3)) else {
            let arguments = self.fields(&call.parameters, Direction::In, before, depth);
            return before.push(Invocation::new(&call.name, arguments));
        };
        let descriptions = self.descriptions;
        // What was accepted may stand where no packet comes, so it is also tried in other places.
        let is_moved = self.one_in(2);
        descriptions.walk(&mut invocation, &mut |ty, _, it| match descriptions.ty(ty) {
            Type::Integer { meaning: Meaning::Chosen { resource, creates }, .. } if is_moved => {
                *it = self.chosen(*resource, *creates, before, depth);
            }
            _ => self.rebind(ty, it, before, depth),
        });
        before.push(invocation);
    }

    /// Makes an argument that comes from another program refer to a resource of this one.
    fn rebind(&mut self, ty: TypeId, argument: &mut Argument, before: &mut Before, depth: usize) {
        let (Argument::Result(_), Type::Integer { meaning, .. }) =
            (&argument, self.descriptions.ty(ty))
        else {
            return;
        };
        match meaning {
            Meaning::Resource(wanted) => *argument = self.resource(*wanted, before, depth),
            Meaning::Chosen { resource, .. } if self.choice.must_be_made(*resource) => {
                *argument = self.resource(*resource, before, depth);
            }
            _ => {}
        }
    }

    /// Adds the calls that make what the program's other calls refer to, where those have been lost.
    pub(crate) fn mend(&mut self, program: &mut Program) {
        let descriptions = self.descriptions;
        for mut call in std::mem::take(&mut program.calls) {
            descriptions.walk(&mut call, &mut |ty, _, argument| {
                let wanted = match (descriptions.ty(ty), &argument) {
                    (Type::Integer { meaning: Meaning::Resource(it), .. }, Argument::Result(_)) => {
                        *it
                    }
                    (
                        Type::Integer { meaning: Meaning::Chosen { resource, .. }, .. },
                        Argument::Result(_),
                    ) if self.choice.must_be_made(*resource) => *resource,
                    _ => return,
                };
                if self.choice.made(wanted, &program.calls) == 0 {
                    self.begin_call(&mut program.calls);
                    *argument = self.resource(wanted, &mut program.calls, 0);
                }
            });
            program.calls.push(call);
        }
    }

    /// A record as an earlier call of the program has it, so that the two are about one thing, or
    /// as the kernel accepted it in any call.
    fn repeated(&mut self, ty: TypeId, before: &mut Before, depth: usize) -> Option<Argument> {
        let descriptions = self.descriptions;
        if let Some(call) = self.earlier.get(&ty).copied().and_then(|at| before.get_mut(at))
            && self.rng.random_ratio(1, 3)
        {
            let mut found = None;
            descriptions.walk(call, &mut |own, _, argument| {
                found = found.take().or_else(|| (own == ty).then(|| argument.clone()));
            });
            return found;
        } else if !self.one_in(4) {
            return None;
        }
        let mut part = self.accepted.part(ty, &mut self.rng)?.clone();
        let rebind = &mut |ty, _, it: &mut Argument| self.rebind(ty, it, before, depth);
        descriptions.walk_one(ty, Direction::In, &mut part, rebind);
        Some(part)
    }

    fn chosen(
        &mut self,
        resource: ResourceId,
        creates: bool,
        before: &mut Before,
        depth: usize,
    ) -> Argument {
        let special =
            self.descriptions.resources[resource.0].special.choose(&mut self.rng).copied();
        let must_be_made = self.choice.must_be_made(resource);
        match special {
            _ if self.one_in(32) => Argument::Integer(self.integer()),
            Some(value) if creates || !must_be_made && self.one_in(6) => Argument::Integer(value),
            _ if must_be_made => self.resource(resource, before, depth),
            _ => Argument::Result(self.below(1 << 10)),
        }
    }

    fn option(&mut self, union: &Record) -> usize {
        let is_optional =
            union.name == "optional" || union.fields.last().is_some_and(|it| it.name == "zero");
        if is_optional && self.rng.random_bool(self.sparseness) {
            return union.fields.len() - 1;
        }
        loop {
            let at = self.below(union.fields.len());
            if !union.fields[at].name.starts_with(RARE.0) || self.one_in(RARE.1) {
                return at;
            }
        }
    }

    pub(super) fn fields(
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
        self.room = self.room.saturating_sub(1);
        if let Type::Struct(_) | Type::Union(_) = self.descriptions.ty(ty)
            && let Some(repeated) = self.repeated(ty, before, depth)
        {
            return repeated;
        }
        match self.descriptions.ty(ty) {
            Type::Integer { .. } if direction == Direction::Out => Argument::Implied,
            Type::Integer { meaning: Meaning::Chosen { resource, creates }, .. } => {
                self.chosen(*resource, *creates, before, depth)
            }
            Type::Integer { meaning: Meaning::Any | Meaning::Flags(_), .. }
                if depth > 0 && self.rng.random_bool(self.sparseness) =>
            {
                Argument::Integer(0)
            }
            Type::Integer { meaning: Meaning::Resource(wanted), .. } => {
                // What was taken for a handle may be a size, or a number that the caller chooses.
                let is_file = self.descriptions.is_kind_of(*wanted, ResourceId::FD);
                let resource = &self.descriptions.resources[wanted.0];
                // Such as AT_FDCWD, which does as well as an open directory.
                if let Some(&named) =
                    resource.special.first().filter(|it| is_file && **it as i32 != -1)
                    && self.one_in(2)
                {
                    return Argument::Integer(named);
                }
                match self.one_in(if is_file || resource.format.size == 8 { 100 } else { 5 }) {
                    true => self.stand_in(*wanted),
                    false => self.resource(*wanted, before, depth),
                }
            }
            Type::Integer { meaning: Meaning::Constant(_) | Meaning::Length { .. }, .. } => {
                Argument::Implied
            }
            Type::Integer { meaning, .. } | Type::Digits { meaning, .. } => {
                Argument::Integer(self.integer_for(meaning))
            }
            Type::Pages(pages) => {
                let count = self.length(
                    &(*pages.start().min(&64)..=*pages.end().max(pages.start()).min(&64)),
                    4,
                );
                Argument::Pages { first: self.below(16) as u32, count: count as u32 }
            }
            Type::Pointer { .. } if depth >= DEEPEST || self.room == 0 => Argument::Implied,
            Type::Pointer { is_optional: true, .. } if self.one_in(5) => Argument::Implied,
            Type::Pointer { direction, target, .. } => {
                Argument::Pointer(Box::new(self.argument(*target, *direction, before, depth + 1)))
            }
            Type::Bytes { length, content } => Argument::Bytes(self.bytes(length, content)),
            Type::Array { element, length } => {
                // What a fixed array lacks is zeroes.
                let count =
                    self.length(length, 5).min(if self.room == 0 { 1 } else { MOST_ELEMENTS });
                let element = |_| self.argument(*element, direction, before, depth);
                Argument::Group((0..count).map(element).collect())
            }
            Type::Struct(record) => {
                Argument::Group(self.fields(&record.fields, direction, before, depth))
            }
            Type::Union(record) => {
                let (options, at) = (&record.fields, self.option(record));
                let inner = self.fields(&options[at..=at], direction, before, depth).remove(0);
                Argument::Choice(at, Box::new(inner))
            }
        }
    }

    fn resource(&mut self, wanted: ResourceId, before: &mut Before, depth: usize) -> Argument {
        let Some(maker) = self.choice.maker(wanted, &mut self.rng) else {
            return self.stand_in(wanted);
        };
        let made = self.choice.made(wanted, before);
        // Any descriptor is seldom meant to be the one that the program already works on.
        let wants_other = wanted == ResourceId::FD && made < 4 && self.one_in(made as u32 + 1);
        if (made == 0 || wants_other) && depth < DEEPEST && before.len() < MOST_CALLS {
            self.append(maker, before, depth + 1);
            return Argument::Result(self.choice.made(wanted, before).saturating_sub(1));
        }
        Argument::Result(self.below(made))
    }

    /// A value for a resource that no call made. The executor's own descriptors are not guessed.
    fn stand_in(&mut self, wanted: ResourceId) -> Argument {
        let special = self.descriptions.resources[wanted.0].special.choose(&mut self.rng).copied();
        let is_file = self.descriptions.is_kind_of(wanted, ResourceId::FD);
        let guess = if is_file { self.below(16) as u64 } else { self.integer() };
        Argument::Integer(special.filter(|_| !self.one_in(3)).unwrap_or(guess))
    }
}
