//! Writes syzlang: declarations as they are given, and C types as syzlang types.

use std::collections::BTreeMap;

use super::{
    compiler::Compiler,
    dwarf::{CType, Member, Record},
    source::{Source, UnitId},
    usage::Outputs,
};

/// The one resource for every number by which the target knows an object. Which calls take which
/// kind is left for the engine to find out.
pub(super) const HANDLE: &str = "handle";
pub(super) const BYTES: &str = "array[int8]";
/// The engine's limit on one array.
const LONGEST: u64 = 1 << 16;
const RESERVED: &str = "array buffer const define fd filename flags fmt glob handle include len meta \
    ptr resource string void";

pub(super) struct Writer<'a> {
    pub(super) source: &'a Source,
    pub(super) compiler: &'a mut Compiler,
    /// Of the call being described: one struct may bring a handle out of one call and into another.
    pub(super) outputs: Outputs,
    constants: BTreeMap<String, u64>,
    resources: BTreeMap<String, String>,
    /// Each call's name, and the rest of its line.
    calls: Vec<(String, String)>,
    types: BTreeMap<String, String>,
}

pub(super) fn identifier(text: &str) -> String {
    text.trim().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

pub(super) fn literal(text: &str) -> String {
    match text.chars().all(|c| matches!(c, ' '..='~') && c != '"') {
        true => format!("\"{text}\""),
        false => format!("`{}`", hex::encode(text)),
    }
}

impl<'a> Writer<'a> {
    pub(super) fn new(source: &'a Source, compiler: &'a mut Compiler) -> Self {
        let (outputs, constants, resources, types) = Default::default();
        Self { source, compiler, outputs, constants, resources, calls: Vec::new(), types }
    }

    /// A constant's name, once the compiler has given its value.
    pub(super) fn constant(&mut self, unit: UnitId, expression: &str) -> Option<String> {
        let value = self.compiler.number(unit, expression)?;
        let is_name =
            identifier(expression) == expression && !expression.starts_with(char::is_numeric);
        if is_name && *self.constants.entry(expression.into()).or_insert(value) == value {
            return Some(expression.into());
        }
        Some(format!("{value:#x}"))
    }

    pub(super) fn resource(&mut self, name: &str, base: &str) -> String {
        self.resources.entry(name.into()).or_insert(base.into());
        name.into()
    }

    pub(super) fn handle(&mut self) -> String {
        self.resource(HANDLE, "int32")
    }

    /// Adds `system_call$variant`, unless the architecture lacks the system call.
    pub(super) fn call(&mut self, unit: UnitId, system_call: &str, variant: &str, rest: String) {
        if self.constant(unit, &format!("__NR_{system_call}")).is_none() {
            return;
        }
        let mut name =
            format!("{system_call}${}", identifier(variant)).trim_end_matches('$').to_owned();
        while let Some((_, other)) = self.calls.iter().find(|(taken, _)| *taken == name) {
            if *other == rest {
                return;
            }
            name.push_str(if name.contains('$') { "_" } else { "$_" });
        }
        self.calls.push((name, rest));
    }

    pub(super) fn set(&mut self, name: &str, values: &[String]) -> String {
        let name = identifier(name);
        self.types.entry(name.clone()).or_insert(format!("{name} = {}", values.join(", ")));
        name
    }

    /// A packed struct, or a union. `fields` are names and types.
    pub(super) fn record(
        &mut self,
        name: &str,
        shape: Shape,
        fields: &[(String, String)],
    ) -> String {
        let mut name = identifier(name);
        if RESERVED.split_whitespace().any(|word| word == name) {
            name.push('_');
        }
        let lines: String = fields.iter().map(|(name, ty)| format!("\t{name}\t{ty}\n")).collect();
        let body = match shape {
            Shape::Struct => format!("{{\n{lines}}} [packed]"),
            Shape::Union(Some(size)) => format!("[\n{lines}] [size[{size}]]"),
            Shape::Union(None) => format!("[\n{lines}] [varlen]"),
        };
        // Two files may each have a struct of one name.
        while self.types.get(&name).is_some_and(|other| *other != format!("{name} {body}")) {
            name.push('_');
        }
        self.types.insert(name.clone(), format!("{name} {body}"));
        name
    }

    /// The syzlang for `ty`, of which `name` is the nearest name that there is.
    pub(super) fn convert(&mut self, ty: &CType, name: &str) -> String {
        match ty {
            CType::Integer(size @ (1 | 2 | 4 | 8)) => format!("int{}", size * 8),
            CType::Integer(size) => format!("array[int8, {size}]"),
            CType::Void => BYTES.into(),
            CType::Pointer(target) => format!("ptr[inout, {}]", self.pointee(target, name)),
            CType::Array(element, None) => format!("array[{}]", self.convert(element, name)),
            CType::Array(element, Some(count)) => {
                format!("array[{}, {}]", self.convert(element, name), count.min(&LONGEST))
            }
            CType::Record(record) => {
                self.convert_record(record, record.name.as_deref().unwrap_or(name))
            }
        }
    }

    /// A pointer to a character is one to many.
    pub(super) fn pointee(&mut self, ty: &CType, name: &str) -> String {
        if let CType::Integer(1) = ty { BYTES.into() } else { self.convert(ty, name) }
    }

    fn convert_record(&mut self, record: &Record, name: &str) -> String {
        let filler = if record.has_bit_fields { "int8" } else { "const[0, int8]" };
        let gap = |from: u64, to: u64| {
            let length = to.checked_sub(from).filter(|length| *length > 0)?.min(LONGEST);
            Some((format!("gap{from}"), format!("array[{filler}, {length}]")))
        };
        let (mut fields, mut end) = (Vec::new(), 0);
        for (at, member) in record.members.iter().enumerate() {
            let is_last = at + 1 == record.members.len() && !record.is_union;
            if member.ty.size() > 0 || is_last {
                let field = member.name.clone().unwrap_or(format!("unnamed{at}"));
                fields.extend(gap(end, member.offset));
                fields.push((field.clone(), self.member(record, name, member, &field)));
                end = member.offset + member.ty.size();
            }
        }
        if fields.is_empty() {
            format!("array[int8, {}]", record.size.min(LONGEST))
        } else if record.is_union {
            self.record(name, Shape::Union(Some(record.size.min(LONGEST))), &fields)
        } else {
            fields.extend(gap(end, record.size));
            self.record(name, Shape::Struct, &fields)
        }
    }

    fn member(&mut self, record: &Record, owner: &str, member: &Member, field: &str) -> String {
        let (usage, plain) =
            (&self.source.usage, self.convert(&member.ty, &format!("{owner}_{field}")));
        let CType::Integer(size @ (1 | 2 | 4 | 8)) = member.ty else { return plain };
        let is_id = ["id", "handle"].iter().any(|it| field.split('_').next_back() == Some(it));
        let is_output = self.outputs.fields.contains(&(owner.into(), field.into()));
        let is_key = is_id || usage.keys.contains(field);
        let names = || record.members.iter().filter_map(|it| it.name.as_deref());
        let measured = names().find(|name| usage.lengths.get(*name).is_some_and(|it| it == field));
        if size == 8 && usage.addresses.contains(field) {
            format!("ptr64[inout, {BYTES}]")
        } else if let Some(measured) = measured {
            format!("bytesize[{measured}, {plain}]")
        } else if size == 4 && field.split('_').next_back() == Some("fd") {
            if is_output { "fd (out)".into() } else { "fd (in)".into() }
        } else if size == 4 && is_output && (is_key || self.outputs.numbers) {
            format!("{} (out)", self.handle())
        } else if size == 4 && is_key {
            format!("{} (in)", self.handle())
        } else {
            self.flags(field, &plain).unwrap_or(plain)
        }
    }

    /// An integer with the constants that something called `name` is tested against.
    pub(super) fn flags(&mut self, name: &str, base: &str) -> Option<String> {
        let tested = self.source.usage.constants.get(name)?.iter();
        let mut values: Vec<String> =
            tested.filter_map(|(unit, it)| self.constant(*unit, it)).collect();
        values.sort();
        values.dedup();
        let set = (!values.is_empty()).then(|| self.set(&format!("{name}_values"), &values))?;
        Some(format!("flags[{set}, {base}]"))
    }

    pub(super) fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub(super) fn finish(self) -> Option<String> {
        let constants =
            self.constants.iter().map(|(name, value)| format!("define {name} {value:#x}\n"));
        let resources =
            self.resources.iter().map(|(name, base)| format!("resource {name}[{base}]\n"));
        let calls = self.calls.iter().map(|(name, rest)| format!("{name}{rest}\n"));
        let types = self.types.values().map(|declaration| format!("{declaration}\n"));
        let mut parts: Vec<String> =
            vec![constants.collect(), resources.collect(), calls.collect()];
        parts.extend(types);
        self.has_calls().then(|| parts.join("\n"))
    }
}

pub(super) enum Shape {
    Struct,
    /// With its size, unless that is its option's.
    Union(Option<u64>),
}
