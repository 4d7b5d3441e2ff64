//! Collects syzlang declarations, and converts C types to syzlang types.

use std::collections::{BTreeMap, BTreeSet};

use abaci_syzlang::{MAX_OBJECT_LEN, identifier};

use super::{
    compiler::Compiler,
    dwarf::{CType, Member, Record},
    source::{Source, UnitId},
    usage::Outputs,
};

/// The single resource for all numeric ids of the target's objects. The engine has to find out
/// which calls take which kind of id.
pub(super) const HANDLE: &str = "handle";
pub(super) const BYTES: &str = "array[int8]";
const RESERVED: &str = "array buffer const define fd filename flags fmt glob handle include len meta \
    ptr resource string void text proc vma csum type in out inout opt sock pid uid gid optional";

pub(super) struct Writer<'a> {
    pub(super) source: &'a Source,
    pub(super) compiler: &'a mut Compiler,
    /// The fields that the current call writes. A struct's handle field may be an output of one
    /// call and an input of another.
    pub(super) outputs: Outputs,
    /// The typedefs that system calls use for the ids of objects.
    pub(super) handle_types: BTreeSet<String>,
    /// Whether this is network code. The guest then has network devices, whose addresses the fields
    /// may hold.
    pub(super) is_network: bool,
    declarations: &'a mut Declarations,
    /// The number of calls that were already written for other parts of the target.
    earlier_calls: usize,
}

/// The descriptions of all the parts of a target.
#[derive(Default)]
pub(super) struct Declarations {
    constants: BTreeMap<String, u64>,
    /// Maps each resource's name to the rest of its declaration.
    resources: BTreeMap<String, String>,
    calls: Vec<(String, String)>,
    types: BTreeMap<String, String>,
}

impl Declarations {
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

/// Makes a C name valid for a syzlang field or parameter, by adding `_` to a reserved word.
pub(super) fn field_name(name: &str) -> String {
    let is_taken = ["parent", "syscall", "include", "incdir", "define", "resource"].contains(&name);
    if is_taken { format!("{name}_") } else { name.into() }
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        source: &'a Source,
        compiler: &'a mut Compiler,
        declarations: &'a mut Declarations,
    ) -> Self {
        let ((outputs, handle_types, is_network), earlier_calls) =
            (Default::default(), declarations.calls.len());
        Self { source, compiler, outputs, handle_types, is_network, declarations, earlier_calls }
    }

    /// The syzlang for a C constant: its name, or its value if the name cannot be used. Returns
    /// `None` until the compiler has given the value.
    pub(super) fn constant(&mut self, unit: UnitId, expression: &str) -> Option<String> {
        let value = self.compiler.number(unit, expression)?;
        let is_name =
            identifier(expression) == expression && !expression.starts_with(char::is_numeric);
        if is_name
            && *self.declarations.constants.entry(expression.into()).or_insert(value) == value
        {
            return Some(expression.into());
        }
        Some(format!("{value:#x}"))
    }

    pub(super) fn resource(&mut self, name: &str, base: &str) -> String {
        self.declarations.resources.entry(name.into()).or_insert(format!("[{base}]"));
        name.into()
    }

    /// Declares a resource whose value a program picks from `values`, and then reuses in later
    /// calls. `base` is a `chosen` resource from network.txt, or one that this function declared.
    pub(super) fn chosen(&mut self, name: &str, base: &str, values: &[String]) -> String {
        let colon = if values.is_empty() { "" } else { ": " };
        let rest = format!("[{}]{colon}{}", self.network(base), values.join(", "));
        let mut name = identifier(name);
        while self.declarations.resources.get(&name).is_some_and(|other| *other != rest) {
            name.push('_');
        }
        self.declarations.resources.insert(name.clone(), rest);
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
        while let Some((_, other)) =
            self.declarations.calls.iter().find(|(taken, _)| *taken == name)
        {
            if *other == rest {
                return;
            }
            name.push_str(if name.contains('$') { "_" } else { "$_" });
        }
        self.declarations.calls.push((name, rest));
    }

    pub(super) fn set(&mut self, name: &str, values: &[String]) -> String {
        self.unique(identifier(name), &format!("= {}", values.join(", ")))
    }

    /// Declares a type under a unique name, since two C files may each have a different struct or
    /// set with the same name.
    fn unique(&mut self, name: String, body: &str) -> String {
        let names =
            std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
        let is_free = |name: &String| match self.declarations.types.get(name) {
            Some(other) => {
                other.strip_prefix(name.as_str()).is_some_and(|it| it.trim_start() == body)
            }
            None => !super::network::declares(name),
        };
        let name = names.into_iter().find(is_free).unwrap_or_default();
        self.declarations.types.insert(name.clone(), format!("{name} {body}"));
        name
    }

    pub(super) fn declare<'n>(&mut self, name: &'n str, declaration: &str) -> &'n str {
        self.declarations.types.entry(name.into()).or_insert_with(|| declaration.into());
        name
    }

    /// Declares a packed struct or a union. `fields` holds pairs of a name and a type.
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

    /// Declares a union that is as long as its selected option. The engine seldom picks an option
    /// whose name starts with `rare`.
    pub(super) fn one_of(&mut self, name: &str, options: &[(&str, &str)]) -> String {
        let options: Vec<_> =
            options.iter().map(|(name, ty)| (name.to_string(), ty.to_string())).collect();
        self.record(name, Shape::Union(None), &options)
    }

    /// Declares a packed struct whose fields are fixed here, not derived from the source.
    pub(super) fn fixed_record(&mut self, name: &str, fields: &[(&str, &str)]) -> String {
        let fields: Vec<_> =
            fields.iter().map(|(name, ty)| (name.to_string(), ty.to_string())).collect();
        self.record(name, Shape::Struct, &fields)
    }

    /// Whether `ty` has a fixed size, so that it can be an array's element.
    pub(super) fn is_fixed(&self, ty: &CType) -> bool {
        match ty {
            CType::Record(record) => {
                record.members.last().is_some_and(|last| self.is_fixed(&last.ty))
            }
            CType::Void | CType::Array(_, None) => false,
            _ => true,
        }
    }

    /// Converts `ty` to syzlang. An anonymous struct or union is named after `name`.
    pub(super) fn convert(&mut self, ty: &CType, name: &str) -> String {
        match ty {
            CType::Integer(size @ (1 | 2 | 4 | 8)) => format!("int{}", size * 8),
            CType::Integer(size) => format!("array[int8, {size}]"),
            CType::Void => BYTES.into(),
            CType::Pointer(target) => format!("ptr[inout, {}]", self.pointee(target, name)),
            CType::Array(element, None) => format!("array[{}]", self.convert(element, name)),
            CType::Array(element, Some(count)) => {
                format!("array[{}, {}]", self.convert(element, name), count.min(&MAX_OBJECT_LEN))
            }
            CType::Record(record) => {
                self.convert_record(record, record.name.as_deref().unwrap_or(name))
            }
        }
    }

    /// Converts the target of a pointer. A pointer to `char` is taken to point at an array of
    /// bytes.
    pub(super) fn pointee(&mut self, ty: &CType, name: &str) -> String {
        if let CType::Integer(1) = ty { BYTES.into() } else { self.convert(ty, name) }
    }

    fn convert_record(&mut self, record: &Record, name: &str) -> String {
        if let Some(address) = self.address_record(record) {
            return address;
        }
        let fields = self.fields(record, name);
        match record.is_union {
            _ if fields.is_empty() => {
                format!("array[int8, {}]", record.size.clamp(1, MAX_OBJECT_LEN))
            }
            true => self.record(name, Shape::Union(Some(record.size.min(MAX_OBJECT_LEN))), &fields),
            false => self.usual_record(record, name, &fields),
        }
    }

    /// Converts a record's members to syzlang fields, with explicit fields for padding.
    pub(super) fn fields(&mut self, record: &Record, name: &str) -> Vec<(String, String)> {
        let filler = if record.has_bit_fields { "int8" } else { "const[0, int8]" };
        let gap = |from: u64, to: u64| {
            let length = to.checked_sub(from).filter(|length| *length > 0)?.min(MAX_OBJECT_LEN);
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
        if is_spare && (1..=MAX_OBJECT_LEN).contains(&member.ty.size()) {
            return format!("array[const[0, int8], {}]", member.ty.size());
        } else if !self.is_fixed(&member.ty)
            && member.ty.size() > 0
            && (record.is_union || member.offset + member.ty.size() < record.size)
        {
            return format!("array[int8, {}]", member.ty.size().min(MAX_OBJECT_LEN));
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
        // In network code the program picks such ids, and no call returns them.
        let is_key = !self.is_network && (is_id || usage.keys.contains(field) && !is_amount);
        let names = || record.members.iter().filter_map(|it| it.name.as_deref());
        let measured = names().find(|name| usage.lengths.get(*name).is_some_and(|it| it == field));
        // A union's option takes the direction of the union.
        let with_direction =
            |ty: &str, way: &str| if record.is_union { ty.into() } else { format!("{ty} ({way})") };
        if size == 8 && usage.addresses.contains(field) {
            format!("ptr64[inout, {BYTES}]")
        } else if let Some(measured) = measured.filter(|it| !record.is_union && *it != field) {
            format!("bytesize[{}, {plain}]", field_name(measured))
        } else if size == 4
            && (field.split('_').next_back() == Some("fd") || field.ends_with("fildes"))
        {
            with_direction("fd", if is_output { "out" } else { "in" })
        } else if size == 4 && is_output && (is_key || self.outputs.allocates_id && !is_amount) {
            with_direction(&self.handle(), "out")
        } else if size == 4 && is_key {
            with_direction(&self.handle(), "in")
        } else {
            let own = usage
                .constants
                .get(&format!("{owner}.{field}"))
                .map(|it| (format!("{owner}_{field}"), it));
            // Code reaches a member of `struct ifreq` through a macro, such as `ifr_flags`.
            let written = field.replacen("ifru_", "ifr_", 1);
            let tested = own.or(usage.constants.get(&written).map(|it| (field.into(), it)));
            tested
                .and_then(|(name, it)| self.tested_integer(&name, it.clone(), &plain))
                .unwrap_or(plain)
        }
    }

    /// Declares a `flags` type of zero and each of `constants` that fits in `base`. Returns `None`
    /// if no non-zero constant fits.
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

    /// Whether any call takes a generic `fd`.
    pub(super) fn takes_any_descriptor(&self) -> bool {
        let in_calls = self
            .declarations
            .calls
            .iter()
            .any(|(_, rest)| [" fd,", " fd)", "[fd]"].iter().any(|it| rest.contains(it)));
        in_calls
            || self
                .declarations
                .types
                .values()
                .any(|it| it.contains("\tfd (in)") || it.contains("\tfd\n"))
    }

    pub(super) fn has_calls(&self) -> bool {
        self.declarations.calls.len() > self.earlier_calls
    }
}

pub(super) enum Shape {
    Struct,
    /// A union of this size. With `None`, it is as long as its selected option.
    Union(Option<u64>),
}
