//! A program as the engine keeps it: calls whose arguments have the shape of their types.

use serde::{Deserialize, Serialize};

use crate::syzlang::{Descriptions, Direction, Field, Meaning, ResourceId, Syscall, Type, TypeId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) calls: Vec<Invocation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub(crate) name: String,
    pub(crate) arguments: Vec<Argument>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Argument {
    /// What the type implies: its constant, its length, or zero. A pointer is null.
    Implied,
    Integer(u64),
    /// The resource at this position among the suitable ones made so far, counting round. Calls
    /// can therefore be added, dropped and spliced with no references to mend.
    Result(usize),
    Bytes(Vec<u8>),
    Pointer(Box<Argument>),
    /// A struct's fields or an array's elements.
    Group(Vec<Argument>),
    Choice(usize, Box<Argument>),
}

impl Descriptions {
    pub(crate) fn call(&self, name: &str) -> Option<&Syscall> {
        self.calls.iter().find(|call| call.name == name)
    }

    /// Shows `visit` each argument of `invocation` and all that is inside, outermost first.
    pub(crate) fn walk(
        &self,
        invocation: &mut Invocation,
        visit: &mut impl FnMut(TypeId, Direction, &mut Argument),
    ) {
        if let Some(call) = self.call(&invocation.name) {
            self.walk_fields(&call.parameters, Direction::In, &mut invocation.arguments, visit);
        }
    }

    fn walk_fields(
        &self,
        fields: &[Field],
        direction: Direction,
        arguments: &mut [Argument],
        visit: &mut impl FnMut(TypeId, Direction, &mut Argument),
    ) {
        for (field, argument) in fields.iter().zip(arguments) {
            self.walk_one(field.ty, field.direction.unwrap_or(direction), argument, visit);
        }
    }

    fn walk_one(
        &self,
        ty: TypeId,
        direction: Direction,
        argument: &mut Argument,
        visit: &mut impl FnMut(TypeId, Direction, &mut Argument),
    ) {
        visit(ty, direction, argument);
        match (self.ty(ty), argument) {
            (Type::Pointer { direction, target }, Argument::Pointer(inner)) => {
                self.walk_one(*target, *direction, inner, visit);
            }
            (Type::Array { element, .. }, Argument::Group(elements)) => {
                elements.iter_mut().for_each(|it| self.walk_one(*element, direction, it, visit));
            }
            (Type::Struct { fields, .. }, Argument::Group(arguments)) => {
                self.walk_fields(fields, direction, arguments, visit);
            }
            (Type::Union { options, .. }, Argument::Choice(at, inner)) => {
                let option = options.get(*at..).unwrap_or_default();
                self.walk_fields(option, direction, std::slice::from_mut(inner), visit);
            }
            _ => {}
        }
    }

    /// Every type that a call's arguments can hold, with the way that it travels.
    pub(crate) fn types_in(&self, call: &Syscall) -> Vec<(TypeId, Direction)> {
        let of = |fields: &[Field], direction| -> Vec<_> {
            fields.iter().map(|field| (field.ty, field.direction.unwrap_or(direction))).collect()
        };
        let (mut pending, mut seen) = (of(&call.parameters, Direction::In), Vec::new());
        while let Some((ty, direction)) = pending.pop() {
            if seen.contains(&(ty, direction)) {
                continue;
            }
            seen.push((ty, direction));
            match self.ty(ty) {
                Type::Pointer { direction, target } => pending.push((*target, *direction)),
                Type::Array { element, .. } => pending.push((*element, direction)),
                Type::Struct { fields, .. } | Type::Union { options: fields, .. } => {
                    pending.extend(of(fields, direction));
                }
                _ => {}
            }
        }
        seen
    }

    /// The resources that a call returns or writes.
    pub(crate) fn made_by(&self, call: &Syscall) -> Vec<ResourceId> {
        let written = self.types_in(call).into_iter().filter_map(|(ty, direction)| {
            match (self.ty(ty), direction) {
                (_, Direction::In) => None,
                (Type::Integer { meaning: Meaning::Resource(made), .. }, _) => Some(*made),
                _ => None,
            }
        });
        written.chain(call.returns).collect()
    }
}
