//! Resolves the types that syzlang itself provides.

use std::ops::RangeInclusive;

use abaci_messages::message;

use super::{
    Content, Format, MAX_BLOB_LEN, MAX_OBJECT_LEN, Meaning, Measure, Resource, Type,
    parse::{Body, Declaration, Term},
    resolve::{Resolver, Result},
};

/// A set of values may include other sets, up to this depth.
const MAX_SET_DEPTH: usize = 8;
const MAX_SET_VALUES: usize = 1 << 16;

/// The bytes of `"text"`, or of hexadecimal digits between backquotes.
fn string(term: &Term) -> Option<Vec<u8>> {
    let inside = |quote| term.head.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').map(Vec::from).or_else(|| hex::decode(inside('`')?).ok())
}

/// The term's arguments without `opt`, which any type may have as its last argument.
fn arguments(term: &Term) -> Vec<&Term> {
    term.arguments.iter().filter(|argument| argument.head != "opt").collect()
}

impl<'a> Resolver<'a> {
    pub(super) fn built_in(&mut self, term: &Term) -> Result<Type> {
        let bytes = |content| Type::Bytes { length: 0..=MAX_OBJECT_LEN, content };
        Ok(match term.head.as_str() {
            "ptr" | "ptr64" => {
                let Some(direction) = term.argument(0)?.direction() else {
                    return term.error("a direction is in, out or inout");
                };
                self.path.push(None);
                let target = term.argument(1).and_then(|target| self.add(target));
                self.path.pop();
                let is_optional = arguments(term).len() < term.arguments.len();
                Type::Pointer { direction, target: target?, is_optional }
            }
            "array" => {
                let element = self.add(term.argument(0)?)?;
                let length = self.length(arguments(term).get(1).copied())?;
                match self.resolved.ty(element) {
                    Type::Integer {
                        format: Format { size: 1, bits: None, .. },
                        meaning: Meaning::Any,
                    } => Type::Bytes { length, content: Content::Any },
                    _ => Type::Array { element, length },
                }
            }
            "string" | "stringnoz" => self.string(term)?,
            "void" => Type::VOID,
            "blob" => match string(term.argument(0)?).filter(|it| it.len() <= MAX_BLOB_LEN) {
                Some(blob) => Type::Bytes {
                    length: blob.len() as u64..=blob.len() as u64,
                    content: Content::Blob(blob.into()),
                },
                None => {
                    return term.error(format!("a blob is a string of up to {MAX_BLOB_LEN} bytes"));
                }
            },
            "text" | "compressed_image" => bytes(Content::Any),
            "glob" => bytes(Content::Glob(term.argument(0)?.head.trim_matches('"').into())),
            "vma" | "vma64" => Type::Pages(match arguments(term).first() {
                Some(pages) => self.range(pages)?,
                None => 1..=4,
            }),
            "fmt" => {
                let radix = match term.argument(0)?.head.as_str() {
                    "hex" => 16,
                    "oct" => 8,
                    _ => 10,
                };
                match self.add(term.argument(1)?).map(|ty| self.resolved.ty(ty))? {
                    Type::Integer { meaning, .. } => {
                        Type::Digits { radix, meaning: meaning.clone() }
                    }
                    _ => return term.error("fmt takes an integer"),
                }
            }
            _ => self.integer(term)?,
        })
    }

    fn range(&self, term: &Term) -> Result<RangeInclusive<u64>> {
        let upper = term.colons.first().unwrap_or(&term.head);
        Ok(self.number(term, &term.head)?..=self.number(term, upper)?)
    }

    pub(super) fn length(&self, term: Option<&Term>) -> Result<RangeInclusive<u64>> {
        let Some(term) = term else { return Ok(0..=MAX_OBJECT_LEN) };
        match self.range(term)? {
            range if range.is_empty() => term.unavailable(message!(syzlang_length_range_reversed)),
            range if *range.start() > MAX_OBJECT_LEN => {
                term.unavailable(message!(syzlang_length_too_large, limit = MAX_OBJECT_LEN))
            }
            range => Ok(*range.start()..=MAX_OBJECT_LEN.min(*range.end())),
        }
    }

    fn is_set(&self, name: &Term) -> bool {
        self.sets.contains_key(name.head.as_str())
    }

    fn set(&self, name: &Term, depth: usize, into: &mut Vec<&'a Term>) -> Result<()> {
        let Some(Declaration { body: Body::Set(values), .. }) =
            self.sets.get(name.head.as_str()).copied()
        else {
            return name.error(format!("there is no set {}", name.head));
        };
        if depth > MAX_SET_DEPTH || into.len() > MAX_SET_VALUES {
            return name
                .error(format!("sets may be {MAX_SET_DEPTH} deep, with {MAX_SET_VALUES} values"));
        }
        for value in values {
            if self.is_set(value) { self.set(value, depth + 1, into)? } else { into.push(value) }
        }
        Ok(())
    }

    fn flags(&self, name: &Term) -> Result<Meaning> {
        let mut values = Vec::new();
        self.set(name, 0, &mut values)?;
        let values = values.into_iter().map(|value| self.number(value, &value.head));
        let values = values.filter(|value| value.is_ok() || !self.is_lenient);
        Ok(Meaning::Flags(values.collect::<Result<_>>()?))
    }

    /// Resolves the format of a plain integer type such as `int16be:4`.
    pub(super) fn format(&mut self, term: &Term) -> Result<Format> {
        if let Some(meaning) = self.expand_alias(term) {
            return self.within(term, term.to_string(), |it| it.format(&meaning));
        }
        let size = match term.head.trim_end_matches("be") {
            "int8" => 1,
            "int16" => 2,
            "int32" => 4,
            "int64" | "intptr" => 8,
            _ => return term.error(format!("there is no type {}", term.head)),
        };
        let bits = term.colons.first().map(|bits| self.number(term, bits)).transpose()?;
        let bits = bits.map(|bits| bits.clamp(1, 8 * u64::from(size)) as u8);
        Ok(Format { size, bits, is_big_endian: term.head.ends_with("be") })
    }

    fn integer(&mut self, term: &Term) -> Result<Type> {
        let arguments = arguments(term);
        if let Some(resource) = self.resource(term)? {
            let Resource { format, is_chosen, .. } = self.resolved.resources[resource.0];
            let meaning = match is_chosen {
                true => Meaning::Chosen { resource, creates: false },
                false => Meaning::Resource(resource),
            };
            return Ok(Type::Integer { format, meaning });
        }
        let number = |at| term.argument(at).and_then(|it| self.number(it, &it.head));
        let length = |measure| Ok(Meaning::Length { of: term.argument(0)?.path(), measure });
        // `base_at` is the index of the argument that gives the base integer type.
        let (meaning, base_at) = match term.head.as_str() {
            "const" => (Meaning::Constant(number(0)?), 1),
            "flags" => (self.flags(term.argument(0)?)?, 1),
            "len" => (length(Measure::Elements)?, 1),
            "bitsize" => (length(Measure::Bits)?, 1),
            "offsetof" => (length(Measure::Offset)?, 1),
            "bytesize" => (length(Measure::Words(1))?, 1),
            "bytesize2" => (length(Measure::Words(2))?, 1),
            "bytesize4" => (length(Measure::Words(4))?, 1),
            "bytesize8" => (length(Measure::Words(8))?, 1),
            "proc" => {
                let last = number(0)?.wrapping_add(number(1)?.saturating_sub(1));
                (Meaning::Range(number(0)?..=last, 1), 2)
            }
            "csum" => (Meaning::Constant(0), arguments.len().saturating_sub(1)),
            _ => {
                let meaning = match arguments.first() {
                    None => Meaning::Any,
                    Some(name) if self.is_set(name) => self.flags(name)?,
                    Some(range) => {
                        let step = if arguments.len() > 1 { number(1)?.max(1) } else { 1 };
                        Meaning::Range(self.range(range)?, step)
                    }
                };
                return Ok(Type::Integer { format: self.format(term)?, meaning });
            }
        };
        let format = arguments.get(base_at).map_or(Ok(Format::of(8)), |base| self.format(base))?;
        Ok(Type::Integer { format, meaning })
    }

    fn string(&self, term: &Term) -> Result<Type> {
        let (terminated, arguments) = (term.head == "string", arguments(term));
        let length = self.length(arguments.get(1).copied())?;
        let files = ["\".\"", "\"./file0\"", "\"./file1\"", "\"./file0/file0\""].map(Term::word);
        let mut values = Vec::new();
        match arguments.first() {
            None => return Ok(Type::Bytes { length, content: Content::Text { terminated } }),
            Some(value) if string(value).is_some() => values.push(*value),
            Some(name) if name.head == "filename" => values.extend(&files),
            Some(name) => {
                let mut declared = Vec::new();
                self.set(name, 0, &mut declared)?;
                values.extend(declared);
            }
        }
        let bytes = |value: &Term| match string(value) {
            Some(bytes) => Ok(bytes.into_iter().chain(terminated.then_some(0)).collect()),
            None => value.error(format!("{} is not a string", value.head)),
        };
        let content = Content::OneOf(values.into_iter().map(bytes).collect::<Result<_>>()?);
        Ok(Type::Bytes { length, content })
    }
}
