//! Makes new calls and arguments at random.

use std::collections::BTreeMap;

use abaci_syzlang::{
    Descriptions, Direction, Field, Meaning, Record, ResourceId, Syscall, Type, TypeId,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rustc_hash::FxHashMap;

use crate::{
    accepted::Accepted,
    choice::Choice,
    mutate::max_calls,
    program::{Argument, Invocation, Program, Walk},
};

/// Beyond this depth of pointers or nested calls, pointers are null and no resource is created.
const MAX_DEPTH: usize = 6;
pub(super) const MAX_ELEMENTS: usize = 128;
/// Past this many arguments in one call, an array has one element at most.
const MAX_ARGUMENTS: usize = 2000;
/// A new call may copy a struct or union from one of this many calls before it.
const REUSE_WINDOW: usize = 6;
/// A union option whose name has this prefix is chosen 1/N as often as the other options.
const RARE: (&str, u32) = ("rare", 12);

pub(crate) struct Generator<'a> {
    pub(crate) descriptions: &'a Descriptions,
    pub(crate) rng: StdRng,
    /// The guest's files that match each glob.
    pub(crate) files: BTreeMap<String, Vec<String>>,
    pub(crate) choice: Choice<'a>,
    pub(super) accepted: Accepted,
    /// The struct and union types in the recent calls, each with the index of the last call that
    /// has it.
    earlier: FxHashMap<TypeId, usize>,
    /// The fraction of the call's plain fields that stay zero, and of its optional fields that are
    /// left out. A struct with many checks seldom passes them all if every field is set.
    pub(super) sparseness: f64,
    /// How many more arguments the call being made may have.
    arguments_left: usize,
}

/// The calls before the one being generated. Calls that create its resources are appended here.
pub(crate) type EarlierCalls = Vec<Invocation>;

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
            arguments_left: MAX_ARGUMENTS,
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

    pub(crate) fn append_call(&mut self, before: &mut EarlierCalls) {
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
        self.maybe_append_traffic(&mut calls);
        Program { calls }
    }

    /// Resets the per-call state, to generate a call or an argument that comes after `before`.
    pub(crate) fn begin_call(&mut self, before: &mut EarlierCalls) {
        (self.arguments_left, self.sparseness) =
            (MAX_ARGUMENTS, [0.0, 0.0, 0.3, 0.6, 0.85][self.below(5)]);
        self.earlier.clear();
        let (descriptions, first) = (self.descriptions, before.len().saturating_sub(REUSE_WINDOW));
        for (at, call) in before.iter_mut().enumerate().skip(first) {
            descriptions.walk(call, &mut |ty, _, _| {
                if let Type::Struct(_) | Type::Union(_) = descriptions.ty(ty) {
                    self.earlier.insert(ty, at);
                }
            });
        }
    }

    pub(super) fn append(&mut self, call: &Syscall, before: &mut EarlierCalls, depth: usize) {
        let accepted = self.accepted.call(&call.name, &mut self.rng);
        let Some(mut invocation) = accepted.cloned().filter(|_| !self.one_in(3)) else {
            let arguments = self.fields(&call.parameters, Direction::In, before, depth);
            return before.push(Invocation::new(&call.name, arguments));
        };
        let descriptions = self.descriptions;
        // An accepted call may configure an object that no packet reaches, so it is also tried with
        // other ids, such as another device.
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
    fn rebind(
        &mut self,
        ty: TypeId,
        argument: &mut Argument,
        before: &mut EarlierCalls,
        depth: usize,
    ) {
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

    /// Inserts calls to create the resources that the program uses but no longer creates.
    pub(crate) fn add_missing_resources(&mut self, program: &mut Program) {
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

    /// Sometimes reuses a struct or union: either from an earlier call in the program, so that both
    /// calls refer to the same object, or from any call that the kernel accepted.
    fn reused(&mut self, ty: TypeId, before: &mut EarlierCalls, depth: usize) -> Option<Argument> {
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
        before: &mut EarlierCalls,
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
        before: &mut EarlierCalls,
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
        before: &mut EarlierCalls,
        depth: usize,
    ) -> Argument {
        self.arguments_left = self.arguments_left.saturating_sub(1);
        if let Type::Struct(_) | Type::Union(_) = self.descriptions.ty(ty)
            && let Some(reused) = self.reused(ty, before, depth)
        {
            return reused;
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
                // A field described as a handle may really be a size or a caller-chosen number, so
                // it sometimes gets a made-up value.
                let is_file = self.descriptions.is_kind_of(*wanted, ResourceId::FD);
                let resource = &self.descriptions.resources[wanted.0];
                // A special value such as AT_FDCWD works as well as an open directory.
                if let Some(&named) =
                    resource.special.first().filter(|it| is_file && **it as i32 != -1)
                    && self.one_in(2)
                {
                    return Argument::Integer(named);
                }
                match self.one_in(if is_file || resource.format.size == 8 { 100 } else { 5 }) {
                    true => self.made_up_value(*wanted),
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
            Type::Pointer { .. } if depth >= MAX_DEPTH || self.arguments_left == 0 => {
                Argument::Implied
            }
            Type::Pointer { is_optional: true, .. } if self.one_in(5) => Argument::Implied,
            Type::Pointer { direction, target, .. } => {
                Argument::Pointer(Box::new(self.argument(*target, *direction, before, depth + 1)))
            }
            Type::Bytes { length, content } => Argument::Bytes(self.bytes(length, content)),
            Type::Array { element, length } => {
                // If a fixed-size array gets too few elements, the rest is zeroed.
                let count = self.length(length, 5).min(if self.arguments_left == 0 {
                    1
                } else {
                    MAX_ELEMENTS
                });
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

    fn resource(
        &mut self,
        wanted: ResourceId,
        before: &mut EarlierCalls,
        depth: usize,
    ) -> Argument {
        let Some(maker) = self.choice.maker(wanted, &mut self.rng) else {
            return self.made_up_value(wanted);
        };
        let made = self.choice.made(wanted, before);
        // An argument that takes any descriptor seldom means the one that the program already uses.
        let wants_other = wanted == ResourceId::FD && made < 4 && self.one_in(made as u32 + 1);
        if (made == 0 || wants_other) && depth < MAX_DEPTH && before.len() < max_calls(before) {
            self.append(maker, before, depth + 1);
            return Argument::Result(self.choice.made(wanted, before).saturating_sub(1));
        }
        Argument::Result(self.below(made))
    }

    /// A made-up value for a resource that no call created. It avoids the executor's own
    /// descriptors.
    fn made_up_value(&mut self, wanted: ResourceId) -> Argument {
        let special = self.descriptions.resources[wanted.0].special.choose(&mut self.rng).copied();
        let is_file = self.descriptions.is_kind_of(wanted, ResourceId::FD);
        let guess = if is_file { self.below(16) as u64 } else { self.integer() };
        Argument::Integer(special.filter(|_| !self.one_in(3)).unwrap_or(guess))
    }
}
