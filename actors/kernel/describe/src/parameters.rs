//! Infers the type of a parameter from how its value is used.

use std::sync::LazyLock;

use abaci_syzlang::string_literal;
use regex::Regex;

use super::{
    dwarf::CType,
    flow::Flow,
    regex,
    types::{BYTES, Shape, Writer},
    usage::LOOKS_UP,
};

static TAKES_FILE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^(?:f(?:d)?get(?:_raw|_pos)?|CLASS\(fd\w*,.*|sockfd_lookup|eventfd_\w*f(?:d)?get)$")
});
static TAKES_PATH: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:getname|user_path)"));
static TAKES_TEXT: LazyLock<Regex> = LazyLock::new(|| regex(r"^str\w+_user$"));
static TAKES_VECTOR: LazyLock<Regex> = LazyLock::new(|| regex(r"import_iovec|iovec_from_user"));
static COPIES: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^_*(?:copy_(?:struct_)?from_(?:user|sockptr)|copy_safe_from_sockptr|get_user)$")
});
static COUNT: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(?:nr|num|max|cnt|n[a-z]*s$)|(?:count|_nr|cnt)$"));
static SIZE: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:len|length|size|sz|bytes)$"));

const MAX_WORDS: usize = 32;

/// A parameter's inferred type, before counts and sizes are matched with their pointers.
pub(super) enum Kind {
    Integer(String),
    Pointer { target: String, is_element: bool },
    Count,
    Size,
}

pub(super) fn iovec_array(writer: &mut Writer<'_>) -> String {
    let fields = [("base", "ptr64[inout, array[int8]]"), ("length", "len[base, int64]")];
    format!("array[{}]", writer.fixed_record("user_buffer", &fields))
}

pub(super) fn short_time(writer: &mut Writer<'_>) -> String {
    writer.fixed_record(
        "short_time",
        &[("seconds", "const[0, int64]"), ("nanoseconds", "int64[0:2000000]")],
    )
}

/// The type for a string: any short text, or the name of one of the target's types, modes or
/// devices.
fn text(writer: &mut Writer<'_>) -> String {
    let names = writer
        .source
        .definitions()
        .filter_map(|it| it.member("name")?.strip_prefix('"')?.strip_suffix('"'));
    let mut names: Vec<String> = names.take(MAX_WORDS).map(string_literal).collect();
    names.sort();
    names.dedup();
    if names.is_empty() {
        return "string".into();
    }
    let known = format!("string[{}]", writer.set("known_names", &names));
    writer.record(
        "text_or_name",
        Shape::Union(None),
        &[("any".into(), "string".into()), ("known".into(), known)],
    )
}

impl Flow<'_> {
    pub(super) fn is_descriptor(&self) -> bool {
        self.is_passed_to(&TAKES_FILE)
            || self.places.iter().any(|it| it.ends_with(".fd") || it.ends_with("->fd"))
    }

    /// Whether the value is the id of one of the target's objects.
    pub(super) fn is_handle(&self) -> bool {
        let is_id = |name: &str| {
            name.ends_with("id")
                && !["pid", "uid", "gid", "clockid"].iter().any(|it| name.ends_with(it))
        };
        let looks_up = |callee: &str| LOOKS_UP.is_match(callee) && !callee.contains("get");
        let (_, first) = self.names[0];
        !first.ty.contains("key_t")
            && (is_id(&first.name)
                || self.uses.iter().any(|(_, call, at)| *at == 0 && looks_up(&call.callee))
                    && self.constants().count() < 16
                    && !SIZE.is_match(&first.name)
                    && !first.name.contains("flag"))
    }

    pub(super) fn kind(&self, writer: &mut Writer<'_>) -> Kind {
        let names = || self.names.iter().map(|(_, variable)| variable.name.trim_start_matches('_'));
        let is_cast = |(_, call, at): &(_, &super::source::Invocation, usize)| {
            call.arguments[*at].contains('*')
        };
        let is_pointer = self.names.iter().any(|(_, it)| it.pointers > 0 || it.ty == "sockptr_t")
            || self.uses.iter().any(is_cast);
        if is_pointer {
            return self.pointer(writer);
        }
        let (function, first) = self.names[0];
        let is_file = |name: &str| name.ends_with("fd") || name.starts_with("fd");
        if self.is_descriptor() || is_file(&first.name) {
            return Kind::Integer("fd".into());
        } else if self.is_handle() {
            // A `long` parameter that is cast to a narrower typedef holds a handle of that narrower
            // size.
            let last =
                self.names.iter().find(|(_, it)| it.ty.ends_with("_t")).unwrap_or(&self.names[0]);
            let is_wide =
                writer.compiler.ty(function.unit, &last.1.ty).is_some_and(|ty| ty.size() == 8);
            return Kind::Integer(if is_wide { writer.wide_handle() } else { writer.handle() });
        }
        let own = |pattern: &Regex| names().take(3).any(|name| pattern.is_match(name));
        if own(&SIZE) {
            return Kind::Size;
        } else if own(&COUNT) {
            return Kind::Count;
        }
        let constants = self.constants().map(|(function, it)| (function.unit, it.to_owned()));
        let name = format!(
            "{}_{}",
            function.name.trim_start_matches(super::source::SYSCALL_PREFIX),
            first.name
        );
        Kind::Integer(
            writer.flags_of(&name, constants.collect(), "intptr").unwrap_or("intptr".into()),
        )
    }

    fn pointer(&self, writer: &mut Writer<'_>) -> Kind {
        let plain = |target: String| Kind::Pointer { target, is_element: false };
        if self.is_passed_to(&TAKES_PATH) {
            return plain("filename".into());
        } else if self.is_passed_to(&TAKES_TEXT) {
            return plain(text(writer));
        } else if self.is_passed_to(&TAKES_VECTOR) {
            return plain(iovec_array(writer));
        }
        let copies =
            self.uses.iter().filter(|(_, call, at)| *at > 0 && COPIES.is_match(&call.callee));
        let copied = copies.filter_map(|(function, call, _)| {
            Some((*function, function.variable(call.arguments[0].trim_start_matches('&'))?))
        });
        let declared = self.names.iter().copied().filter(|(_, it)| it.pointers > 0);
        let is_specific = |ty: &str| !["void", "char", "u8"].contains(&ty);
        let Some((function, variable)) = declared.chain(copied).find(|(_, it)| is_specific(&it.ty))
        else {
            return plain(BYTES.into());
        };
        let Some(ty) = writer.compiler.ty(function.unit, &variable.ty) else {
            return plain(BYTES.into());
        };
        let target = match *ty {
            _ if variable.ty.contains("timespec") && ty.size() == 16 => short_time(writer),
            // A call that blocked the executor's signals could never be interrupted.
            _ if variable.ty == "sigset_t" => "int64[0:0xff]".into(),
            _ if variable.ty.ends_with("iovec") => return plain(iovec_array(writer)),
            CType::Integer(4) if variable.name.trim_end_matches('s').ends_with("fd") => "fd".into(),
            CType::Integer(size) if writer.handle_types.contains(&variable.ty) => {
                let handle = if size == 8 { writer.wide_handle() } else { writer.handle() };
                writer.record(
                    &format!("new_{handle}"),
                    Shape::Struct,
                    &[("made".into(), format!("{handle} (out)"))],
                )
            }
            _ => writer.pointee(&ty, &variable.name),
        };
        let is_element = writer.is_fixed(&ty);
        match variable.pointers {
            0 | 1 => Kind::Pointer { target, is_element },
            _ => Kind::Pointer { target: format!("ptr[inout, {target}]"), is_element: true },
        }
    }
}

/// Formats a parameter list, with each count or size tied to the pointer next to it.
pub(super) fn format_parameters(parameters: &[(String, Kind)]) -> String {
    let is_pointer = |at: &usize| matches!(parameters.get(*at), Some((_, Kind::Pointer { .. })));
    let measured = |at: usize| {
        let next = parameters[at].0.starts_with("nr").then_some(at + 1);
        [at.wrapping_sub(1)].into_iter().chain(next).find(is_pointer)
    };
    let parameter = |(at, (name, kind)): (usize, &(String, Kind))| {
        let is_counted = |by: usize| {
            matches!(parameters.get(by), Some((_, Kind::Count))) && measured(by) == Some(at)
        };
        let ty = match (kind, measured(at).map(|at| &parameters[at].0)) {
            (Kind::Integer(ty), _) => ty.clone(),
            (Kind::Pointer { target, is_element: true }, _)
                if is_counted(at + 1) || is_counted(at.wrapping_sub(1)) =>
            {
                format!("ptr[{}, array[{target}]]", if target == "fd" { "in" } else { "inout" })
            }
            (Kind::Pointer { target, .. }, _)
                if ["fd", "filename", "string", "text_or_name"].contains(&&**target) =>
            {
                format!("ptr[in, {target}, opt]")
            }
            (Kind::Pointer { target, .. }, _) if target.starts_with("new_") => {
                format!("ptr[inout, {target}]")
            }
            (Kind::Pointer { target, .. }, _) => format!("ptr[inout, {target}, opt]"),
            (Kind::Count, Some(pointer)) => format!("len[{pointer}]"),
            (Kind::Size, Some(pointer)) => format!("bytesize[{pointer}]"),
            (Kind::Count | Kind::Size, None) => "intptr".into(),
        };
        format!("{name} {ty}")
    };
    parameters.iter().enumerate().map(parameter).collect::<Vec<_>>().join(", ")
}
