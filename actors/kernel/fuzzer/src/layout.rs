//! Computes the size and offset of everything in one call's arguments, and the values of length
//! fields.

use std::ops::{Index, Range};

use abaci_syzlang::{
    Condition, Descriptions, Direction, Field, Meaning, Measure, Syscall, Type, TypeId,
};

use crate::program::Argument;

pub(super) const PAGE: u64 = 4096;

pub(super) type NodeId = usize;

pub(super) struct Node<'a> {
    pub(super) id: TypeId,
    pub(super) ty: &'a Type,
    pub(super) argument: &'a Argument,
    pub(super) direction: Direction,
    pub(super) size: u64,
    /// The node's offset in its struct or array, in bits.
    pub(super) bit: u64,
    field: Option<&'a Field>,
    /// Whether the node is a conditional field whose condition is false.
    is_absent: bool,
    parent: Option<NodeId>,
    children: Range<NodeId>,
}

/// The argument tree of one call, as a flat list. The call's parameters come first, and each node
/// comes before its children.
pub(super) struct Layout<'a> {
    descriptions: &'a Descriptions,
    nodes: Vec<Node<'a>>,
    parameters: usize,
}

impl<'a> Index<NodeId> for Layout<'a> {
    type Output = Node<'a>;

    fn index(&self, id: NodeId) -> &Node<'a> {
        &self.nodes[id]
    }
}

pub(super) fn digits(radix: u32, argument: &Argument) -> Vec<u8> {
    let value = if let Argument::Integer(value) = argument { *value } else { 0 };
    match radix {
        16 => format!("{value:#x}"),
        8 => format!("0{value:o}"),
        _ => (value as i64).to_string(),
    }
    .into()
}

impl<'a> Layout<'a> {
    pub(super) fn of(
        descriptions: &'a Descriptions,
        call: &'a Syscall,
        arguments: &'a [Argument],
    ) -> Self {
        let mut layout = Self { descriptions, nodes: Vec::with_capacity(32), parameters: 0 };
        layout.add_fields(None, &call.parameters, arguments, Direction::In);
        layout.parameters = layout.nodes.len();
        let mut id = 0;
        while let Some(&Node { ty, argument, direction, .. }) = layout.nodes.get(id) {
            let (first, parent) = (layout.nodes.len(), Some(id));
            match (ty, argument) {
                (Type::Pointer { direction, target, .. }, Argument::Pointer(inner)) => {
                    layout.add(parent, None, *target, inner, *direction);
                }
                (Type::Array { element, .. }, Argument::Group(elements)) => {
                    elements
                        .iter()
                        .for_each(|it| layout.add(parent, None, *element, it, direction));
                }
                (Type::Struct(record), Argument::Group(arguments)) => {
                    layout.add_fields(parent, &record.fields, arguments, direction);
                }
                (Type::Union(record), Argument::Choice(at, inner)) => {
                    let option = record.fields.get(*at..).unwrap_or_default();
                    layout.add_fields(parent, option, std::slice::from_ref(inner), direction);
                }
                _ => {}
            }
            layout.nodes[id].children = first..layout.nodes.len();
            id += 1;
        }
        for id in 0..layout.nodes.len() {
            let in_struct =
                layout[id].parent.is_some_and(|it| matches!(layout[it].ty, Type::Struct(_)));
            let condition =
                layout[id].field.and_then(|it| it.condition.as_ref()).filter(|_| in_struct);
            layout.nodes[id].is_absent = condition.is_some_and(|it| layout.evaluate(id, it) == 0);
        }
        for id in (0..layout.nodes.len()).rev() {
            layout.nodes[id].size = if layout[id].is_absent { 0 } else { layout.arrange(id) };
        }
        layout
    }

    fn add_fields(
        &mut self,
        parent: Option<NodeId>,
        fields: &'a [Field],
        arguments: &'a [Argument],
        direction: Direction,
    ) {
        for (field, argument) in fields.iter().zip(arguments) {
            self.add(parent, Some(field), field.ty, argument, field.direction.unwrap_or(direction));
        }
    }

    fn add(
        &mut self,
        parent: Option<NodeId>,
        field: Option<&'a Field>,
        id: TypeId,
        argument: &'a Argument,
        direction: Direction,
    ) {
        let (ty, (size, bit, is_absent, children)) = (self.descriptions.ty(id), Default::default());
        self.nodes.push(Node {
            id,
            ty,
            argument,
            direction,
            size,
            bit,
            field,
            is_absent,
            parent,
            children,
        });
    }

    pub(super) fn parameters(&self) -> Range<NodeId> {
        0..self.parameters
    }

    pub(super) fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self[id].children.clone().filter(|child| !self[*child].is_absent)
    }

    /// Sets the offsets of a node's children, whose sizes must be known, and returns the node's
    /// size.
    fn arrange(&mut self, id: NodeId) -> u64 {
        let record = match (self[id].ty, self[id].argument) {
            (Type::Integer { format, .. }, _) => return u64::from(format.size),
            (Type::Pointer { .. } | Type::Pages(_), _) => return 8,
            (Type::Digits { radix, .. }, argument) => return digits(*radix, argument).len() as u64,
            (Type::Bytes { length, .. }, Argument::Bytes(bytes)) => {
                return (bytes.len() as u64).clamp(*length.start(), *length.end());
            }
            (Type::Struct(record) | Type::Union(record), _) => Some(record),
            _ => None,
        };
        let (mut end, mut longest) = (0, 0);
        for (at, child) in self[id].children.clone().enumerate() {
            if record.is_some_and(|it| it.overlay == Some(at)) {
                end = 0;
            }
            let (packed, node) = (record.is_none_or(|it| it.packed), &mut self.nodes[child]);
            if !node.is_absent {
                (node.bit, end) = self.descriptions.place(node.id, node.size, packed, end);
                longest = longest.max(end.div_ceil(8));
            }
        }
        if let Type::Array { element, length } = self[id].ty
            && (self[id].children.len() as u64) < *length.start()
        {
            return longest
                .max(length.start() * self.descriptions.fixed_size(*element).unwrap_or(0));
        }
        let is_padded =
            record.is_some_and(|it| it.size.is_some() || matches!(self[id].ty, Type::Struct(_)));
        let alignment = if is_padded { self.descriptions.alignment(self[id].id) } else { 1 };
        longest.max(record.and_then(|it| it.size).unwrap_or(0)).next_multiple_of(alignment)
    }

    /// The value of an integer node, or zero if it is not known before the program runs.
    pub(super) fn number(&self, id: NodeId) -> u64 {
        match (self[id].ty, self[id].argument) {
            (_, Argument::Integer(value)) => *value,
            (Type::Integer { meaning: Meaning::Constant(value), .. }, _) => *value,
            (Type::Integer { meaning: Meaning::Length { of, measure }, .. }, _) => {
                self.find(id, of).map_or(0, |target| self.measure(target, *measure))
            }
            _ => 0,
        }
    }

    fn measure(&self, id: NodeId, measure: Measure) -> u64 {
        let inner = self.pointee(id);
        let size = match inner.map(|inner| (self[inner].argument, self[inner].size)) {
            Some((Argument::Pages { count, .. }, _)) => u64::from(*count) * PAGE,
            Some((_, size)) => size,
            None => 0,
        };
        match (measure, inner.map(|inner| &self[inner])) {
            (Measure::Offset, _) => self[id].bit / 8,
            (Measure::Elements, Some(Node { ty: Type::Array { length, .. }, children, .. })) => {
                (children.len() as u64).max(*length.start())
            }
            (Measure::Elements, _) => size,
            (Measure::Words(unit), _) => size / unit,
            (Measure::Bits, _) => 8 * size,
        }
    }

    fn pointee(&self, id: NodeId) -> Option<NodeId> {
        match self[id].ty {
            Type::Pointer { .. } => self.pointee(self[id].children.clone().next()?),
            _ => Some(id),
        }
    }

    /// Resolves a syzlang field path. A path starts at a sibling field, at `parent`, at a struct or
    /// union that encloses `from`, or at `syscall`.
    fn find(&self, from: NodeId, path: &[String]) -> Option<NodeId> {
        let record = |id: NodeId| match self[id].ty {
            Type::Struct(record) | Type::Union(record) => Some(record),
            _ => None,
        };
        let around = |id: NodeId| {
            std::iter::successors(self[id].parent, |it| self[*it].parent)
                .filter(|it| record(*it).is_some())
        };
        let member = |of: Option<NodeId>, name: &str| {
            let mut members = of.map_or(self.parameters(), |of| self[of].children.clone());
            members.find(|it| self[*it].field.is_some_and(|field| field.name == name))
        };
        let (first, mut rest) = path.split_first()?;
        let mut found = if first == "syscall" {
            member(None, rest.split_off_first()?)?
        } else if first == "parent" {
            around(from).next()?
        } else {
            let enclosing = |it: &NodeId| record(*it).is_some_and(|record| record.name == *first);
            let sibling = around(from).take(2).find_map(|of| member(Some(of), first));
            sibling.or_else(|| around(from).find(enclosing)).or_else(|| member(None, first))?
        };
        for name in rest {
            found = match name.as_str() {
                "parent" => around(found).next()?,
                name => member(Some(self.pointee(found)?), name)?,
            };
        }
        Some(found)
    }

    fn evaluate(&self, from: NodeId, condition: &Condition) -> u64 {
        match condition {
            Condition::Constant(value) => *value,
            Condition::Field(path) => self.find(from, path).map_or(0, |it| self.number(it)),
            Condition::Operation(operate, operands) => {
                operate(self.evaluate(from, &operands[0]), self.evaluate(from, &operands[1]))
            }
        }
    }
}
