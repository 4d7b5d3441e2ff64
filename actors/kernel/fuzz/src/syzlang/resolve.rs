//! From declarations to types, with every name looked up.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::{
    Content, Descriptions, Direction, Field, Meaning, Resource, ResourceId, SyntaxError, Syscall,
    Type, TypeId,
    parse::{Body, Declaration, Member, Term},
};

/// The most bytes or elements in one object.
const LONGEST: u64 = 1 << 16;
const DEEPEST_RECORD: usize = 64;
const MOST_PARAMETERS: usize = 6;

type Result<T> = std::result::Result<T, SyntaxError>;

#[derive(Default)]
struct Resolver<'a> {
    done: Descriptions,
    declared: BTreeMap<&'a str, &'a Body<'a>>,
    resources: BTreeMap<&'a str, ResourceId>,
    records: BTreeMap<&'a str, TypeId>,
    /// The records being resolved, with `None` for each pointer on the way.
    path: Vec<Option<&'a str>>,
}

pub(super) fn resolve<'a>(declarations: &'a [Declaration<'a>]) -> Result<Descriptions> {
    let mut resolver = Resolver::default();
    resolver.done.resources.push(Resource { parent: None, size: 4 });
    resolver.resources.insert("fd", ResourceId::FD);
    for Declaration { name, body } in declarations {
        match body {
            Body::Define(value) => {
                let value = resolver.number(value, value.head)?;
                resolver.done.constants.insert(name.head.into(), value);
            }
            Body::Resource(base) => resolver.resource(name.head, base)?,
            Body::Set(_) | Body::Record { .. } => drop(resolver.declared.insert(name.head, body)),
            Body::Call { .. } => {}
        }
    }
    for Declaration { name, body } in declarations {
        if let Body::Call { parameters, returns } = body {
            let call = resolver.call(name, parameters, returns.as_ref())?;
            resolver.done.calls.push(call);
        }
    }
    Ok(resolver.done)
}

fn integer_size(name: &str) -> Option<u8> {
    match name {
        "int8" | "bool8" => Some(1),
        "int16" | "bool16" => Some(2),
        "int32" | "bool32" => Some(4),
        "int64" | "bool64" | "intptr" => Some(8),
        _ => None,
    }
}

fn direction(term: &Term<'_>) -> Option<Direction> {
    match term.head {
        "in" => Some(Direction::In),
        "out" => Some(Direction::Out),
        "inout" => Some(Direction::InOut),
        _ => None,
    }
}

/// The bytes of `"text"`, or of hexadecimal digits between backquotes.
fn literal(term: &Term<'_>) -> Option<Vec<u8>> {
    let inside = |quote| term.head.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').map(Vec::from).or_else(|| hex::decode(inside('`')?).ok())
}

fn argument<'t, 'a>(term: &'t Term<'a>, at: usize) -> Result<&'t Term<'a>> {
    match term.arguments.get(at) {
        Some(argument) => Ok(argument),
        None => term.error(format!("{} needs {} arguments", term.head, at + 1)),
    }
}

impl<'a> Resolver<'a> {
    fn resource(&mut self, name: &'a str, base: &Term<'a>) -> Result<()> {
        let resource = match (integer_size(base.head), self.resources.get(base.head)) {
            (Some(size), _) => Resource { parent: None, size },
            (_, Some(&it)) => Resource { parent: Some(it), size: self.done.resources[it.0].size },
            _ => return base.error(format!("there is no type {}", base.head)),
        };
        self.resources.entry(name).or_insert(ResourceId(self.done.resources.len()));
        self.done.resources.push(resource);
        Ok(())
    }

    fn call(
        &mut self,
        name: &Term<'a>,
        parameters: &'a [Member<'a>],
        returns: Option<&Term<'a>>,
    ) -> Result<Syscall> {
        let system_call = name.head.split('$').next().unwrap_or_default();
        let number = self.number(name, &format!("__NR_{system_call}"))?;
        let fields = self.fields(parameters)?;
        let fits =
            |it: &Field| matches!(self.done.ty(it.ty), Type::Integer { .. } | Type::Pointer { .. });
        if fields.len() > MOST_PARAMETERS || !fields.iter().all(fits) {
            return name
                .error(format!("a call takes up to {MOST_PARAMETERS} integers or pointers"));
        }
        let returns = returns.map(|term| match self.resources.get(term.head) {
            Some(resource) => Ok(*resource),
            None => term.error(format!("there is no resource {}", term.head)),
        });
        Ok(Syscall {
            name: name.head.into(),
            number,
            parameters: fields,
            returns: returns.transpose()?,
        })
    }

    fn fields(&mut self, members: &'a [Member<'a>]) -> Result<Vec<Field>> {
        let field = |member: &'a Member<'a>| {
            let ty = self.add(&member.ty)?;
            if let Type::Integer { meaning: Meaning::Length { of, .. }, .. } = self.done.ty(ty)
                && members.iter().all(|other| other.name != of)
            {
                return member.ty.error(format!("there is no field {of} to be the length of"));
            }
            let direction = member.attributes.iter().find_map(direction);
            Ok(Field { name: member.name.into(), ty, direction })
        };
        members.iter().map(field).collect()
    }

    fn number(&self, at: &Term<'_>, text: &str) -> Result<u64> {
        let (negative, digits) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
        let parsed = match digits.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => digits.parse().ok(),
        };
        match parsed.or_else(|| self.done.constants.get(digits).copied()) {
            Some(value) => Ok(if negative { value.wrapping_neg() } else { value }),
            None => at.error(format!("there is no constant {text}")),
        }
    }

    fn range(&self, term: &Term<'_>) -> Result<RangeInclusive<u64>> {
        Ok(self.number(term, term.head)?..=self.number(term, term.upper.unwrap_or(term.head))?)
    }

    fn length(&self, term: Option<&Term<'_>>) -> Result<RangeInclusive<u64>> {
        let Some(term) = term else { return Ok(0..=LONGEST) };
        match self.range(term)? {
            range if !range.is_empty() && *range.end() <= LONGEST => Ok(range),
            _ => term.error(format!("a length must be between 0 and {LONGEST}")),
        }
    }

    fn set(&self, name: &Term<'_>) -> Result<&'a [Term<'a>]> {
        match self.declared.get(name.head) {
            Some(Body::Set(values)) => Ok(values),
            _ => name.error(format!("there is no set {}", name.head)),
        }
    }

    fn add(&mut self, term: &'a Term<'a>) -> Result<TypeId> {
        if let Some(Body::Record { is_union, members, attributes }) = self.declared.get(term.head) {
            return self.record(term, *is_union, members, attributes);
        }
        let ty = match term.head {
            "ptr" | "ptr64" | "buffer" => self.pointer(term)?,
            "array" => self.array(term)?,
            "string" | "stringnoz" => self.string(term)?,
            "void" => Type::Bytes { length: 0..=0, content: Content::Any },
            "filename" => {
                let names = [".", "./file0", "./file1"].map(|name| format!("{name}\0").into());
                Type::Bytes { length: 0..=LONGEST, content: Content::OneOf(names.into()) }
            }
            "glob" => {
                let pattern = argument(term, 0)?.head.trim_matches('"').into();
                Type::Bytes { length: 0..=LONGEST, content: Content::Glob(pattern) }
            }
            "fmt" => {
                let (_, meaning) = self.integer(argument(term, 1)?)?;
                Type::Digits { hexadecimal: argument(term, 0)?.head == "hex", meaning }
            }
            _ => self.integer(term).map(|(size, meaning)| Type::Integer { size, meaning })?,
        };
        Ok(self.keep(ty))
    }

    fn keep(&mut self, ty: Type) -> TypeId {
        self.done.types.push(ty);
        TypeId(self.done.types.len() - 1)
    }

    fn integer(&self, term: &Term<'a>) -> Result<(u8, Meaning)> {
        if let Some(size) = integer_size(term.head) {
            let range = term.arguments.first().map(|range| self.range(range)).transpose()?;
            let range = range.or(term.head.starts_with("bool").then_some(0..=1));
            return Ok((size, range.map_or(Meaning::Any, Meaning::Range)));
        }
        if let Some(&resource) = self.resources.get(term.head) {
            return Ok((self.done.resources[resource.0].size, Meaning::Resource(resource)));
        }
        let meaning = match term.head {
            "const" => Meaning::Constant(self.number(term, argument(term, 0)?.head)?),
            "flags" => {
                let values =
                    self.set(argument(term, 0)?)?.iter().map(|it| self.number(it, it.head));
                Meaning::Flags(values.collect::<Result<_>>()?)
            }
            "len" | "bytesize" => {
                Meaning::Length { of: argument(term, 0)?.head.into(), in_bytes: term.head != "len" }
            }
            other => return term.error(format!("there is no type {other}")),
        };
        Ok((term.arguments.get(1).and_then(|base| integer_size(base.head)).unwrap_or(8), meaning))
    }

    fn pointer(&mut self, term: &'a Term<'a>) -> Result<Type> {
        let Some(direction) = direction(argument(term, 0)?) else {
            return term.error("a direction is in, out or inout");
        };
        self.path.push(None);
        let target = match term.head {
            "buffer" => self.keep(Type::Bytes { length: 0..=LONGEST, content: Content::Any }),
            _ => self.add(argument(term, 1)?)?,
        };
        self.path.pop();
        Ok(Type::Pointer { direction, target })
    }

    fn array(&mut self, term: &'a Term<'a>) -> Result<Type> {
        let (element, length) =
            (self.add(argument(term, 0)?)?, self.length(term.arguments.get(1))?);
        Ok(match self.done.ty(element) {
            Type::Integer { size: 1, meaning: Meaning::Any } => {
                Type::Bytes { length, content: Content::Any }
            }
            _ => Type::Array { element, length },
        })
    }

    fn string(&self, term: &'a Term<'a>) -> Result<Type> {
        let (terminated, length) = (term.head == "string", self.length(term.arguments.get(1))?);
        let values = match term.arguments.first() {
            None => return Ok(Type::Bytes { length, content: Content::Text { terminated } }),
            Some(value) if literal(value).is_some() => std::slice::from_ref(value),
            Some(name) => self.set(name)?,
        };
        let bytes = |value: &Term<'_>| match literal(value) {
            Some(bytes) => Ok(bytes.into_iter().chain(terminated.then_some(0)).collect()),
            None => value.error(format!("{} is not a string", value.head)),
        };
        let content = Content::OneOf(values.iter().map(bytes).collect::<Result<_>>()?);
        Ok(Type::Bytes { length, content })
    }

    fn record(
        &mut self,
        name: &'a Term<'a>,
        is_union: bool,
        members: &'a [Member<'a>],
        attributes: &[Term<'a>],
    ) -> Result<TypeId> {
        if self.path.iter().rev().map_while(|step| *step).any(|outer| outer == name.head) {
            return name.error(format!("{} contains itself", name.head));
        } else if let Some(id) = self.records.get(name.head) {
            return Ok(*id);
        } else if self.path.len() > DEEPEST_RECORD {
            return name.error(format!("types are nested more than {DEEPEST_RECORD} deep"));
        } else if members.is_empty() {
            return name.error(format!("{} has no fields", name.head));
        }
        let id = self.keep(Type::Bytes { length: 0..=0, content: Content::Any });
        self.records.insert(name.head, id);
        self.path.push(Some(name.head));
        let fields = self.fields(members)?;
        self.path.pop();

        let attribute = |wanted| attributes.iter().find(|attribute| attribute.head == wanted);
        let size = attribute("size").map(|size| self.length(size.arguments.first())).transpose()?;
        let size = size.map(|size| *size.start());
        self.done.types[id.0] = if is_union {
            let largest = fields.iter().filter_map(|field| self.fixed_size(field.ty)).max();
            Type::Union {
                size: size.or(largest.filter(|_| attribute("varlen").is_none())),
                options: fields,
            }
        } else {
            Type::Struct { fields, packed: attribute("packed").is_some(), size }
        };
        Ok(id)
    }

    fn fixed_size(&self, id: TypeId) -> Option<u64> {
        let exactly =
            |length: &RangeInclusive<u64>| Some(*length.start()).filter(|it| it == length.end());
        let size = match self.done.ty(id) {
            Type::Integer { size, .. } => u64::from(*size),
            Type::Pointer { .. } => 8,
            Type::Digits { .. } => return None,
            Type::Bytes { length, .. } => exactly(length)?,
            Type::Array { element, length } => exactly(length)? * self.fixed_size(*element)?,
            Type::Union { size, .. } | Type::Struct { size: size @ Some(_), .. } => (*size)?,
            Type::Struct { fields, packed, .. } => {
                let end = fields.iter().try_fold(0, |end: u64, field| {
                    let alignment = if *packed { 1 } else { self.done.alignment(field.ty) };
                    Some(end.next_multiple_of(alignment) + self.fixed_size(field.ty)?)
                })?;
                end.next_multiple_of(self.done.alignment(id))
            }
        };
        Some(size.min(LONGEST))
    }
}
