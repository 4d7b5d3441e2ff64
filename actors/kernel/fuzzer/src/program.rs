//! The fuzzer's typed form of a program: calls whose argument trees follow their syzlang types.

use abaci_syzlang::{Descriptions, Direction, Field, Type, TypeId};
use abaci_vm::CallProperties;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) calls: Vec<Invocation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub(crate) name: String,
    pub(crate) arguments: Vec<Argument>,
    #[serde(rename = "manner", default, skip_serializing_if = "CallProperties::is_default")]
    pub(crate) properties: CallProperties,
}

impl Invocation {
    pub(crate) fn new(name: &str, arguments: Vec<Argument>) -> Self {
        Self { name: name.into(), arguments, properties: CallProperties::default() }
    }
}

impl Program {
    /// Roughly how many bytes the program takes in an executor request.
    pub(crate) fn weight(&self) -> usize {
        self.calls.iter().flat_map(|call| &call.arguments).map(Argument::weight).sum()
    }
}

impl Argument {
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Bytes(bytes) => 24 + bytes.len(),
            Self::Pointer(inner) | Self::Choice(_, inner) => 40 + inner.weight(),
            Self::Group(parts) => parts.iter().map(Self::weight).sum(),
            _ => 40,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Argument {
    /// The value that the type implies: its constant, a computed length, zero, or a null pointer.
    Implied,
    Integer(u64),
    /// The resource at this index, modulo their number, among the suitable ones created so far. So
    /// calls can be added, dropped and spliced without fixing up references.
    Result(usize),
    Bytes(Vec<u8>),
    Pointer(Box<Argument>),
    /// A struct's fields or an array's elements.
    Group(Vec<Argument>),
    Choice(usize, Box<Argument>),
    Pages {
        first: u32,
        count: u32,
    },
}

/// Visits the arguments of a call together with their types.
pub(crate) trait Walk {
    /// Calls `visit` on each argument of `invocation` and everything nested in it, outermost first.
    fn walk(
        &self,
        invocation: &mut Invocation,
        visit: &mut impl FnMut(TypeId, Direction, &mut Argument),
    );

    fn walk_fields(
        &self,
        fields: &[Field],
        direction: Direction,
        arguments: &mut [Argument],
        visit: &mut impl FnMut(TypeId, Direction, &mut Argument),
    );

    fn walk_one(
        &self,
        ty: TypeId,
        direction: Direction,
        argument: &mut Argument,
        visit: &mut impl FnMut(TypeId, Direction, &mut Argument),
    );
}

impl Walk for Descriptions {
    fn walk(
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
            (Type::Pointer { direction, target, .. }, Argument::Pointer(inner)) => {
                self.walk_one(*target, *direction, inner, visit);
            }
            (Type::Array { element, .. }, Argument::Group(elements)) => {
                elements.iter_mut().for_each(|it| self.walk_one(*element, direction, it, visit));
            }
            (Type::Struct(record), Argument::Group(arguments)) => {
                self.walk_fields(&record.fields, direction, arguments, visit);
            }
            (Type::Union(record), Argument::Choice(at, inner)) => {
                let option = record.fields.get(*at..).unwrap_or_default();
                self.walk_fields(option, direction, std::slice::from_mut(inner), visit);
            }
            _ => {}
        }
    }
}
