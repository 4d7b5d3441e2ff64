//! Resolved descriptions: system calls and their types, with every name looked up.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use abaci_vm::{Part, World, is_mount};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::names::COMPANION;

/// The maximum number of bytes or elements in one object.
pub const MAX_OBJECT_LEN: u64 = 1 << 16;
/// The maximum number of bytes in a [`Content::Blob`].
pub const MAX_BLOB_LEN: usize = 224 << 10;

#[derive(Debug, Default)]
pub struct Descriptions {
    pub calls: Vec<Syscall>,
    pub types: Vec<Type>,
    pub resources: Vec<Resource>,
    pub constants: BTreeMap<String, u64>,
    pub(super) alignments: Vec<u64>,
    /// Maps a call's name to its index in `calls`.
    pub index_by_name: FxHashMap<String, usize>,
    /// The setup that these calls need in the guest, such as a network.
    pub world: World,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResourceId(pub usize);

impl ResourceId {
    pub const FD: Self = Self(0);
}

#[derive(Debug)]
pub struct Syscall {
    pub name: String,
    /// The system call number. It is `None` for a pseudo-call that only syzkaller implements.
    pub number: Option<u64>,
    pub parameters: Vec<Field>,
    pub returns: Option<ResourceId>,
    /// Whether syzkaller marks it as the usual way to create its resource (`automatic_helper`).
    pub is_helper: bool,
}

#[derive(Debug)]
pub struct Resource {
    pub name: String,
    /// The base resource. This resource can be passed wherever its parent is expected.
    pub parent: Option<ResourceId>,
    pub format: Format,
    /// Values that can be used for this resource without a call that creates it, such as
    /// `AT_FDCWD`.
    pub special: Vec<u64>,
    /// Whether the program picks this resource's value from `special`. Otherwise the kernel returns
    /// the value, as it does for a file descriptor.
    pub is_chosen: bool,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub ty: TypeId,
    /// Overrides the direction of the pointer through which this field is reached.
    pub direction: Option<Direction>,
    /// The field is left out when this condition evaluates to zero.
    pub condition: Option<Condition>,
}

#[derive(Clone, Debug)]
pub enum Condition {
    Constant(u64),
    Field(Vec<String>),
    Operation(fn(u64, u64) -> u64, Box<[Condition; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    In,
    Out,
    InOut,
}

#[derive(Clone, Debug)]
pub enum Type {
    Integer {
        format: Format,
        meaning: Meaning,
    },
    /// An integer formatted as text (syzlang's `fmt`).
    Digits {
        radix: u32,
        meaning: Meaning,
    },
    Pointer {
        direction: Direction,
        target: TypeId,
        is_optional: bool,
    },
    /// The address of a run of whole pages (syzlang's `vma`). The range limits the page count.
    Pages(RangeInclusive<u64>),
    Bytes {
        length: RangeInclusive<u64>,
        content: Content,
    },
    Array {
        element: TypeId,
        length: RangeInclusive<u64>,
    },
    Struct(Record),
    /// A union without a `size` is as long as its selected option.
    Union(Record),
}

#[derive(Clone, Debug)]
pub struct Record {
    /// The declared name, without template arguments.
    pub name: String,
    pub fields: Vec<Field>,
    pub packed: bool,
    pub size: Option<u64>,
    pub alignment: Option<u64>,
    /// The index of the field marked `out_overlay`. The kernel writes that field and the later ones
    /// over the earlier fields.
    pub overlay: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// The size of the integer in bytes.
    pub size: u8,
    /// The width of a bit field.
    pub bits: Option<u8>,
    pub is_big_endian: bool,
}

#[derive(Clone, Debug)]
pub enum Meaning {
    Any,
    /// A range of values, and the step between them.
    Range(RangeInclusive<u64>, u64),
    Constant(u64),
    Flags(Vec<u64>),
    /// The length of the field at the path `of`. If that field is a pointer, its target is
    /// measured.
    Length {
        of: Vec<String>,
        measure: Measure,
    },
    Resource(ResourceId),
    /// A resource whose value the program picks (see [`Resource::is_chosen`]). If `creates` is set,
    /// the field gives a new kernel object its number.
    Chosen {
        resource: ResourceId,
        creates: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Measure {
    Elements,
    /// The size in words, each of the given number of bytes.
    Words(u64),
    Bits,
    Offset,
}

#[derive(Clone, Debug)]
pub enum Content {
    Any,
    Text {
        terminated: bool,
    },
    OneOf(Vec<Vec<u8>>),
    /// The path of a file in the guest that matches this glob pattern.
    Glob(String),
    /// Fixed bytes, such as a disk image. Programs do not hold a copy of them, and never change
    /// them.
    Blob(Arc<[u8]>),
}

impl Type {
    pub const VOID: Self = Self::Bytes { length: 0..=0, content: Content::Any };
}

impl Format {
    pub fn of(size: u8) -> Self {
        Self { size, bits: None, is_big_endian: false }
    }
}

impl Syscall {
    pub fn system_call(&self) -> &str {
        self.name.split('$').next().unwrap_or_default()
    }

    pub fn variant(&self) -> &str {
        self.name.split('$').nth(1).unwrap_or_default()
    }
}

/// The resources that one call creates and uses.
#[derive(Clone, Debug, Default)]
pub struct ResourceUse {
    /// The resources that the call returns or writes to memory.
    pub made: Vec<ResourceId>,
    /// The resources that are passed directly as the call's parameters.
    pub passed: Vec<ResourceId>,
    /// The resources that the call reads, from its parameters or from memory.
    pub used: Vec<ResourceId>,
}

impl Descriptions {
    pub fn call_count(&self) -> usize {
        self.calls.len()
    }

    pub fn call_names(&self) -> impl Iterator<Item = &str> {
        self.calls.iter().map(|call| call.name.as_str())
    }

    /// The paths and glob patterns that the target's own calls take.
    pub fn target_paths(&self) -> Vec<String> {
        self.target_calls().flat_map(|call| self.paths(call)).collect()
    }

    /// The calls of the target's own interfaces: all calls but the companion calls.
    pub fn target_calls(&self) -> impl Iterator<Item = &Syscall> {
        self.calls.iter().filter(|call| !call.name.ends_with(COMPANION))
    }

    /// Works out the guest setup. Socket and frame calls need a network, and mount calls need their
    /// mounts removed after each program.
    pub(super) fn needed_world(&self) -> World {
        let is_network = |call: &Syscall| {
            let name = call.system_call();
            name.ends_with("_frame") || name.ends_with("socket") && !call.name.ends_with(COMPANION)
        };
        let mut world =
            if self.calls.iter().any(is_network) { World::network() } else { World::default() };
        let mounts = self.calls.iter().any(|call| is_mount(&call.name));
        world.0.extend(mounts.then_some(Part::MountReset));
        world
    }

    pub fn call(&self, name: &str) -> Option<&Syscall> {
        Some(&self.calls[*self.index_by_name.get(name)?])
    }

    pub fn ty(&self, id: TypeId) -> &Type {
        &self.types[id.0]
    }

    /// Yields `resource`, then its parent, and so on up to the root resource.
    pub fn ancestors(&self, resource: ResourceId) -> impl Iterator<Item = ResourceId> {
        std::iter::successors(Some(resource), |it| self.resources[it.0].parent)
    }

    pub fn is_kind_of(&self, resource: ResourceId, wanted: ResourceId) -> bool {
        self.ancestors(resource).any(|it| it == wanted)
    }

    pub fn alignment(&self, id: TypeId) -> u64 {
        self.alignments[id.0]
    }

    pub(super) fn alignment_of(&self, ty: &Type) -> u64 {
        match ty {
            Type::Integer { format, .. } => u64::from(format.size),
            Type::Pointer { .. } | Type::Pages(_) => 8,
            Type::Array { element, .. } => self.alignment(*element),
            Type::Struct(record) | Type::Union(record) => {
                let fields = record.fields.iter().filter(|_| !record.packed);
                record.alignment.or(fields.map(|it| self.alignment(it.ty)).max()).unwrap_or(1)
            }
            Type::Digits { .. } | Type::Bytes { .. } => 1,
        }
    }

    /// Lays out a field of `size` bytes after a field that ends at bit `end`. Returns the new
    /// field's start and end, as bit offsets.
    pub fn place(&self, ty: TypeId, size: u64, packed: bool, end: u64) -> (u64, u64) {
        if let Type::Integer { format: Format { bits: Some(bits), .. }, .. } = self.ty(ty) {
            let (bits, unit) = (u64::from(*bits), 8 * self.alignment(ty));
            let start =
                if packed || end % unit + bits <= unit { end } else { end.next_multiple_of(unit) };
            return (start, start + bits);
        }
        let start = end.next_multiple_of(if packed { 8 } else { 8 * self.alignment(ty) });
        (start, start + 8 * size)
    }

    pub fn fixed_size(&self, id: TypeId) -> Option<u64> {
        let exactly =
            |length: &RangeInclusive<u64>| Some(*length.start()).filter(|it| it == length.end());
        let size = match self.ty(id) {
            Type::Integer { format, .. } => u64::from(format.size),
            Type::Pointer { .. } | Type::Pages(_) => 8,
            Type::Digits { .. } => return None,
            Type::Bytes { content: Content::OneOf(values), length }
                if exactly(length).is_none() =>
            {
                values.iter().map(|value| value.len() as u64).max()?
            }
            Type::Bytes { length, .. } => exactly(length)?,
            Type::Array { element, length } => exactly(length)? * self.fixed_size(*element)?,
            Type::Union(Record { size, .. })
            | Type::Struct(Record { size: size @ Some(_), .. }) => {
                (*size)?.next_multiple_of(self.alignment(id))
            }
            Type::Struct(Record { fields, packed, .. }) => {
                let end = fields.iter().try_fold(0, |end: u64, field| {
                    Some(self.place(field.ty, self.fixed_size(field.ty)?, *packed, end).1)
                })?;
                end.div_ceil(8).next_multiple_of(self.alignment(id))
            }
        };
        Some(size.min(MAX_OBJECT_LEN))
    }

    pub(super) fn contains_itself(&self, id: TypeId) -> bool {
        let (mut pending, mut seen) = (vec![id], FxHashSet::default());
        while let Some(outer) = pending.pop() {
            let inner = match self.ty(outer) {
                Type::Array { element, .. } => vec![*element],
                Type::Struct(it) | Type::Union(it) => {
                    it.fields.iter().map(|field| field.ty).collect()
                }
                _ => Vec::new(),
            };
            pending.extend(inner.into_iter().filter(|inner| seen.insert(*inner)));
        }
        seen.contains(&id)
    }

    /// Lists every type that a call's arguments can hold, with its direction. If `only_certain` is
    /// set, types inside unions and behind optional pointers are left out.
    pub fn types_in(&self, call: &Syscall, only_certain: bool) -> Vec<(TypeId, Direction)> {
        let of = |fields: &[Field], direction| -> Vec<_> {
            fields.iter().map(|field| (field.ty, field.direction.unwrap_or(direction))).collect()
        };
        let (mut pending, mut found) = (of(&call.parameters, Direction::In), Vec::new());
        let mut seen = FxHashSet::default();
        while let Some((ty, direction)) = pending.pop() {
            if !seen.insert((ty, direction)) {
                continue;
            }
            found.push((ty, direction));
            match self.ty(ty) {
                Type::Union(_) | Type::Pointer { is_optional: true, .. } if only_certain => {}
                Type::Pointer { direction, target, .. } => pending.push((*target, *direction)),
                Type::Array { element, .. } => pending.push((*element, direction)),
                Type::Struct(it) | Type::Union(it) => pending.extend(of(&it.fields, direction)),
                _ => {}
            }
        }
        found
    }

    pub fn resource_use(&self, call: &Syscall, only_certain: bool) -> ResourceUse {
        let resource = |ty| match self.ty(ty) {
            Type::Integer { meaning: Meaning::Resource(resource), .. }
            | Type::Integer { meaning: Meaning::Chosen { resource, .. }, .. } => Some(*resource),
            _ => None,
        };
        let mut types = self.types_in(call, only_certain);
        for (ty, direction) in &mut types {
            if let Type::Integer { meaning: Meaning::Chosen { creates, .. }, .. } = self.ty(*ty) {
                *direction = if *creates { Direction::Out } else { Direction::In };
            }
        }
        let except = |excluded: Direction| {
            let types = types.iter().filter(|(_, direction)| *direction != excluded);
            let mut resources: Vec<_> = types.filter_map(|(ty, _)| resource(*ty)).collect();
            resources.sort();
            resources.dedup();
            resources
        };
        ResourceUse {
            made: except(Direction::In).into_iter().chain(call.returns).collect(),
            passed: call.parameters.iter().filter_map(|field| resource(field.ty)).collect(),
            used: except(Direction::Out),
        }
    }

    /// The absolute paths and glob patterns among a call's arguments.
    pub fn paths(&self, call: &Syscall) -> Vec<String> {
        let mut paths = Vec::new();
        for field in &call.parameters {
            let Type::Pointer { target, .. } = self.ty(field.ty) else { continue };
            match self.ty(*target) {
                Type::Bytes { content: Content::Glob(pattern), .. } => paths.push(pattern.clone()),
                Type::Bytes { content: Content::OneOf(values), .. } => {
                    let values = values.iter().filter(|value| value.starts_with(b"/"));
                    paths.extend(values.map(|it| String::from_utf8_lossy(it).replace('\0', "")));
                }
                _ => {}
            }
        }
        paths
    }
}
