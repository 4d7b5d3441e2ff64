//! Syzlang, syzkaller's language for describing system calls, as the engine holds it.

mod parse;
mod resolve;

use std::{collections::BTreeMap, ops::RangeInclusive};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct SyntaxError {
    pub line: usize,
    pub problem: String,
}

#[derive(Debug, Default)]
pub struct Descriptions {
    pub(crate) calls: Vec<Syscall>,
    pub(crate) types: Vec<Type>,
    pub(crate) resources: Vec<Resource>,
    pub(crate) constants: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TypeId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ResourceId(usize);

impl ResourceId {
    /// The one resource that needs no declaration.
    pub(crate) const FD: Self = Self(0);
}

#[derive(Debug)]
pub(crate) struct Syscall {
    pub(crate) name: String,
    pub(crate) number: u64,
    pub(crate) parameters: Vec<Field>,
    pub(crate) returns: Option<ResourceId>,
}

#[derive(Debug)]
pub(crate) struct Resource {
    /// It can be passed wherever this one is wanted.
    pub(crate) parent: Option<ResourceId>,
    pub(crate) size: u8,
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) ty: TypeId,
    /// Overrides that of the pointer that leads here.
    pub(crate) direction: Option<Direction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Direction {
    In,
    Out,
    InOut,
}

#[derive(Clone, Debug)]
pub(crate) enum Type {
    Integer {
        size: u8,
        meaning: Meaning,
    },
    /// An integer written out in digits.
    Digits {
        hexadecimal: bool,
        meaning: Meaning,
    },
    Pointer {
        direction: Direction,
        target: TypeId,
    },
    Bytes {
        length: RangeInclusive<u64>,
        content: Content,
    },
    Array {
        element: TypeId,
        length: RangeInclusive<u64>,
    },
    Struct {
        fields: Vec<Field>,
        packed: bool,
        size: Option<u64>,
    },
    /// With no size, it is as long as the option that is chosen.
    Union {
        options: Vec<Field>,
        size: Option<u64>,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum Meaning {
    Any,
    Range(RangeInclusive<u64>),
    Constant(u64),
    Flags(Vec<u64>),
    /// Of the sibling with this name, or of what it points at.
    Length {
        of: String,
        in_bytes: bool,
    },
    Resource(ResourceId),
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Any,
    Text {
        terminated: bool,
    },
    OneOf(Vec<Vec<u8>>),
    /// The path of a file in the guest that matches.
    Glob(String),
}

impl Descriptions {
    /// Each constant, and each call's `__NR_` number, must be given by a `define`.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        resolve::resolve(&parse::parse(text)?)
    }

    pub fn call_count(&self) -> usize {
        self.calls.len()
    }

    pub(crate) fn ty(&self, id: TypeId) -> &Type {
        &self.types[id.0]
    }

    pub(crate) fn is_kind_of(&self, resource: ResourceId, wanted: ResourceId) -> bool {
        std::iter::successors(Some(resource), |it| self.resources[it.0].parent)
            .any(|it| it == wanted)
    }

    pub(crate) fn alignment(&self, id: TypeId) -> u64 {
        match self.ty(id) {
            Type::Integer { size, .. } => u64::from(*size),
            Type::Pointer { .. } => 8,
            Type::Array { element, .. } => self.alignment(*element),
            Type::Struct { fields, packed: false, .. } | Type::Union { options: fields, .. } => {
                fields.iter().map(|field| self.alignment(field.ty)).max().unwrap_or(1)
            }
            Type::Struct { .. } | Type::Digits { .. } | Type::Bytes { .. } => 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn problem(text: &str) -> String {
        Descriptions::parse(&format!("define __NR_f 1\n{text}")).unwrap_err().to_string()
    }

    #[test]
    fn errors_give_the_line_and_the_name() {
        assert_eq!(problem("f(a missing)"), "line 2: there is no type missing");
        assert_eq!(problem("\ng()"), "line 3: there is no constant __NR_g");
        assert_eq!(problem("f(a int32"), "line 2: expected `)`");
        assert_eq!(problem("f(a ptr[in, s])\ns {\n\tself s\n}"), "line 4: s contains itself");
        assert_eq!(problem("resource r[r]"), "line 2: there is no type r");
        assert_eq!(problem("f(a len[b])"), "line 2: there is no field b to be the length of");
        assert!(problem(&format!("f(a {})", "ptr[in, ".repeat(9999))).contains("nested"));
    }

    #[test]
    fn a_struct_may_point_at_itself_and_files_may_come_from_windows() {
        let text = "\u{feff}define __NR_f 1\r\nf(a ptr[in, s]) # list\r\ns {\r\n\tnext ptr[in, s]\r\n}\r\n";
        assert_eq!(Descriptions::parse(text).unwrap().call_count(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn nothing_panics(text in r#"(f|s|r|ptr|array|int8|len|const|flags|string|fmt|in|resource |define |__NR_f|[\[\](){},:= \n"1-]){0,40}"#) {
            if let Err(error) = Descriptions::parse(&text) {
                prop_assert!((1..=text.lines().count() + 1).contains(&error.line));
            }
        }
    }
}
