//! Writes syzlang: declarations as they are given, and C types as syzlang types.

use std::collections::{BTreeMap, BTreeSet};

use abaci_syzlang::identifier;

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
    ptr resource string void text proc vma csum type in out inout opt sock pid uid gid optional";

pub(super) struct Writer<'a> {
    pub(super) source: &'a Source,
    pub(super) compiler: &'a mut Compiler,
    /// Of the call being described: one struct may bring a handle out of one call and into another.
    pub(super) outputs: Outputs,
    /// The typedefs of the numbers by which system calls know objects.
    pub(super) handle_types: BTreeSet<String>,
    /// Whether the code is tested among network devices, whose addresses its fields may then hold.
    pub(super) is_network: bool,
    written: &'a mut Written,
    /// How many calls other parts of the target had been given.
    earlier_calls: usize,
}

/// The descriptions of all the parts of a target.
#[derive(Default)]
pub(super) struct Written {
    constants: BTreeMap<String, u64>,
    /// Each one's name, and the rest of its line.
    resources: BTreeMap<String, String>,
    calls: Vec<(String, String)>,
    types: BTreeMap<String, String>,
}

impl Written {
    pub(super) fn text(&self) -> Option<String> {
        let constants =
            self.constants.iter().map(|(name, value)| format!("define {name} {value:#x}\n"));
        let resources =
            self.resources.iter().map(|(name, rest)| format!("resource {name}{rest}\n"));
        let calls = self.calls.iter().map(|(name, rest)| format!("{name}{rest}\n"));
        let types = self.types.values().map(|declaration| format!("{declaration}\n"));
        let mut parts: Vec<String> =
            vec![constants.collect(), resources.collect(), calls.collect()];
        parts.extend(types);
        (!self.calls.is_empty()).then(|| parts.join("\n"))
    }
}

/// A C name as syzlang lets a field or a parameter be called.
pub(super) fn field_name(name: &str) -> String {
    let is_taken = ["parent", "syscall", "include", "incdir", "define", "resource"].contains(&name);
    if is_taken { format!("{name}_") } else { name.into() }
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        source: &'a Source,
        compiler: &'a mut Compiler,
        written: &'a mut Written,
    ) -> Self {
        let ((outputs, handle_types, is_network), earlier_calls) =
            (Default::default(), written.calls.len());
        Self { source, compiler, outputs, handle_types, is_network, written, earlier_calls }
    }

    /// A constant's name, once the compiler has given its value.
    pub(super) fn constant(&mut self, unit: UnitId, expression: &str) -> Option<String> {
        let value = self.compiler.number(unit, expression)?;
        let is_name =
            identifier(expression) == expression && !expression.starts_with(char::is_numeric);
        if is_name && *self.written.constants.entry(expression.into()).or_insert(value) == value {
            return Some(expression.into());
        }
        Some(format!("{value:#x}"))
    }

    pub(super) fn resource(&mut self, name: &str, base: &str) -> String {
        self.written.resources.entry(name.into()).or_insert(format!("[{base}]"));
        name.into()
    }

    /// A number that programs choose from `values`, and then agree on. `base` is one of the
    /// `chosen` resources of network.txt, or another that was made here.
    pub(super) fn chosen(&mut self, name: &str, base: &str, values: &[String]) -> String {
        let colon = if values.is_empty() { "" } else { ": " };
        let rest = format!("[{}]{colon}{}", self.network(base), values.join(", "));
        let mut name = identifier(name);
        while self.written.resources.get(&name).is_some_and(|other| *other != rest) {
            name.push('_');
        }
        self.written.resources.insert(name.clone(), rest);
        name
    }

    pub(super) fn handle(&mut self) -> String {
        self.resource(HANDLE, "int32")
    }

    pub(super) fn wide_handle(&mut self) -> String {
        self.resource("wide_handle", "int64")
    }

    /// Adds `system_call$variant`, unless the architecture lacks the system call.
    pub(super) fn call(&mut self, system_call: &str, variant: &str, rest: String) {
        if self.constant(0, &format!("__NR_{system_call}")).is_some() {
            self.pseudo_call(system_call, variant, rest);
        }
    }

    pub(super) fn pseudo_call(&mut self, system_call: &str, variant: &str, rest: String) {
        let mut name =
            format!("{system_call}${}", identifier(variant)).trim_end_matches('$').to_owned();
        while let Some((_, other)) = self.written.calls.iter().find(|(taken, _)| *taken == name) {
            if *other == rest {
                return;
            }
            name.push_str(if name.contains('$') { "_" } else { "$_" });
        }
        self.written.calls.push((name, rest));
    }

    pub(super) fn set(&mut self, name: &str, values: &[String]) -> String {
        self.unique(identifier(name), &format!("= {}", values.join(", ")))
    }

    /// Two files may each have a struct or a set of one name.
    fn unique(&mut self, name: String, body: &str) -> String {
        let names =
            std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
        let is_free = |name: &String| match self.written.types.get(name) {
            Some(other) => {
                other.strip_prefix(name.as_str()).is_some_and(|it| it.trim_start() == body)
            }
            None => !super::network::declares(name),
        };
        let name = names.into_iter().find(is_free).unwrap_or_default();
        self.written.types.insert(name.clone(), format!("{name} {body}"));
        name
    }

    pub(super) fn declare<'n>(&mut self, name: &'n str, declaration: &str) -> &'n str {
        self.written.types.entry(name.into()).or_insert_with(|| declaration.into());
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
        self.unique(name, &body)
    }

    /// A union as long as the option that is chosen. An option whose name starts with `rare` is
    /// seldom taken.
    pub(super) fn one_of(&mut self, name: &str, options: &[(&str, &str)]) -> String {
        let options: Vec<_> =
            options.iter().map(|(name, ty)| (name.to_string(), ty.to_string())).collect();
        self.record(name, Shape::Union(None), &options)
    }

    /// A packed struct that no source gives.
    pub(super) fn fixed_record(&mut self, name: &str, fields: &[(&str, &str)]) -> String {
        let fields: Vec<_> =
            fields.iter().map(|(name, ty)| (name.to_string(), ty.to_string())).collect();
        self.record(name, Shape::Struct, &fields)
    }

    /// Whether an array of `ty` makes sense.
    pub(super) fn is_fixed(&self, ty: &CType) -> bool {
        match ty {
            CType::Record(record) => {
                record.members.last().is_some_and(|last| self.is_fixed(&last.ty))
            }
            CType::Void | CType::Array(_, None) => false,
            _ => true,
        }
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
        if let Some(address) = self.address_record(record) {
            return address;
        }
        let fields = self.fields(record, name);
        match record.is_union {
            _ if fields.is_empty() => format!("array[int8, {}]", record.size.clamp(1, LONGEST)),
            true => self.record(name, Shape::Union(Some(record.size.min(LONGEST))), &fields),
            false => self.usual_record(record, name, &fields),
        }
    }

    /// With its padding written out.
    pub(super) fn fields(&mut self, record: &Record, name: &str) -> Vec<(String, String)> {
        let filler = if record.has_bit_fields { "int8" } else { "const[0, int8]" };
        let gap = |from: u64, to: u64| {
            let length = to.checked_sub(from).filter(|length| *length > 0)?.min(LONGEST);
            Some((format!("gap{from}"), format!("array[{filler}, {length}]")))
        };
        let (mut fields, mut end) = (Vec::new(), 0);
        for (at, member) in record.members.iter().enumerate() {
            let is_last = at + 1 == record.members.len() && !record.is_union;
            if member.ty.size() > 0 || is_last && matches!(member.ty, CType::Array(_, None)) {
                let field = member.name.clone().unwrap_or(format!("unnamed{at}"));
                fields.extend(gap(end, member.offset));
                fields.push((field_name(&field), self.member(record, name, member, &field)));
                end = member.offset + member.ty.size();
            }
        }
        if !record.is_union && !fields.is_empty() {
            fields.extend(gap(end, record.size));
        }
        fields
    }

    fn member(&mut self, record: &Record, owner: &str, member: &Member, field: &str) -> String {
        let is_spare = ["resv", "reserved", "pad", "spare", "unused"]
            .contains(&field.trim_start_matches('_').trim_end_matches(char::is_numeric));
        if is_spare && (1..=LONGEST).contains(&member.ty.size()) {
            return format!("array[const[0, int8], {}]", member.ty.size());
        } else if !self.is_fixed(&member.ty)
            && member.ty.size() > 0
            && (record.is_union || member.offset + member.ty.size() < record.size)
        {
            return format!("array[int8, {}]", member.ty.size().min(LONGEST));
        }
        if let Some(ty) = self.network_member(record, member, field) {
            return ty;
        }
        let (usage, mut plain) =
            (&self.source.usage, self.convert(&member.ty, &format!("{owner}_{field}")));
        let CType::Integer(size @ (1 | 2 | 4 | 8)) = member.ty else { return plain };
        plain += if member.is_big_endian { "be" } else { "" };
        let is_id = ["id", "handle"].iter().any(|it| field.split('_').next_back() == Some(it));
        let is_output = self.outputs.fields.contains(&(owner.into(), field.into()));
        let is_amount =
            ["flags", "len", "size", "count", "mode"].iter().any(|it| field.ends_with(it));
        // In network code a program chooses such numbers, and no call hands them out.
        let is_key = !self.is_network && (is_id || usage.keys.contains(field) && !is_amount);
        let names = || record.members.iter().filter_map(|it| it.name.as_deref());
        let measured = names().find(|name| usage.lengths.get(*name).is_some_and(|it| it == field));
        // A union's option goes the way that the union does.
        let going =
            |ty: &str, way: &str| if record.is_union { ty.into() } else { format!("{ty} ({way})") };
        if size == 8 && usage.addresses.contains(field) {
            format!("ptr64[inout, {BYTES}]")
        } else if let Some(measured) = measured.filter(|it| !record.is_union && *it != field) {
            format!("bytesize[{}, {plain}]", field_name(measured))
        } else if size == 4
            && (field.split('_').next_back() == Some("fd") || field.ends_with("fildes"))
        {
            going("fd", if is_output { "out" } else { "in" })
        } else if size == 4 && is_output && (is_key || self.outputs.numbers && !is_amount) {
            going(&self.handle(), "out")
        } else if size == 4 && is_key {
            going(&self.handle(), "in")
        } else {
            let own = usage
                .constants
                .get(&format!("{owner}.{field}"))
                .map(|it| (format!("{owner}_{field}"), it));
            let tested = own.or(usage.constants.get(field).map(|it| (field.into(), it)));
            tested
                .and_then(|(name, it)| self.tested_integer(&name, it.clone(), &plain))
                .unwrap_or(plain)
        }
    }

    /// An integer with those of these constants that fit it, and zero.
    pub(super) fn flags_of(
        &mut self,
        name: &str,
        constants: BTreeSet<(UnitId, String)>,
        base: &str,
    ) -> Option<String> {
        let bits = base.trim_start_matches("int").trim_end_matches("be").parse().unwrap_or(64);
        let fits = |value: u64| bits == 64 || value >> bits == 0;
        let mut values = BTreeMap::new();
        for (unit, name) in constants {
            if let Some(value) = self.compiler.number(unit, &name).filter(|it| fits(*it)) {
                values.extend(self.constant(unit, &name).map(|name| (value, name)));
            }
        }
        values.keys().find(|value| **value != 0)?;
        values.entry(0).or_insert("0".into());
        let values: Vec<String> = values.into_values().collect();
        Some(format!("flags[{}, {base}]", self.set(&format!("{name}_values"), &values)))
    }

    /// Whether some call reads a descriptor of no particular kind.
    pub(super) fn takes_any_descriptor(&self) -> bool {
        let in_calls = self
            .written
            .calls
            .iter()
            .any(|(_, rest)| [" fd,", " fd)", "[fd]"].iter().any(|it| rest.contains(it)));
        in_calls
            || self
                .written
                .types
                .values()
                .any(|it| it.contains("\tfd (in)") || it.contains("\tfd\n"))
    }

    pub(super) fn has_calls(&self) -> bool {
        self.written.calls.len() > self.earlier_calls
    }
}

pub(super) enum Shape {
    Struct,
    /// With its size, unless that is its option's.
    Union(Option<u64>),
}
