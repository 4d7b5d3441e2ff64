//! Describes a protocol's socket options, each with the type that its handler reads.

use std::sync::LazyLock;

use abaci_syzlang::identifier;
use regex::Regex;

use super::{Protocol, values};
use crate::{
    flow::{CommandFilter, Flow},
    parameters::Kind,
    regex,
    source::Definition,
    types::{BYTES, Writer},
};

static SIZEOF: LazyLock<Regex> = LazyLock::new(|| regex(r"sizeof\((struct \w+)\)"));
/// Generic `SOL_SOCKET` options, for address reuse, buffer sizes, keep-alive, priority, lingering,
/// marks, timestamps, zero copy and the like.
const SOCKET_OPTIONS: [&str; 14] =
    ["2", "6", "7", "8", "9", "12", "13", "15", "18", "29", "36", "37", "40", "60"];

pub(super) fn describe<'a>(protocol: &Protocol<'a>, fd: &str, writer: &mut Writer<'a>) {
    for call in ["setsockopt", "getsockopt"] {
        for handler in protocol.handlers(call, writer) {
            options(call, handler, fd, protocol.is_generic, writer);
        }
    }
    let names = writer.set("socket_options", &SOCKET_OPTIONS.map(String::from));
    let rest = format!(
        "(fd {fd}, level const[1], name flags[{names}], value ptr[in, array[int32, 2]], size bytesize[value])"
    );
    writer.call("setsockopt", &format!("{}_socket", protocol.name), rest);
}

fn options<'a>(
    call: &str,
    handler: &'a Definition,
    fd: &str,
    is_generic: bool,
    writer: &mut Writer<'a>,
) {
    let [_, level, name, value, _] = &handler.parameters[..] else { return };
    let [level, command] = [level, name].map(|it| Flow::of(writer.source, handler, it, None));
    let levels = values(level.constants().map(|(function, it)| (function.unit, it)), writer);
    let level = match &levels[..] {
        _ if is_generic => "const[1]".into(),
        [] => "intptr".into(),
        [only] => format!("const[{only}]"),
        _ => writer.chosen(&format!("{}_level", identifier(&handler.name)), "chosen32", &levels),
    };
    for (owner, label) in command.labels() {
        let only = CommandFilter { command: &command, label };
        let flow = Flow::of(writer.source, handler, value, Some(only));
        let Kind::Pointer { mut target, .. } = flow.kind(writer) else { continue };
        if only.code(owner).iter().any(|it| it.text.contains("struct sock_fprog ")) {
            target = writer.network("filter_program");
        } else if flow.names.iter().any(|(_, it)| it.ty == "struct sockaddr") {
            target = writer.network("array[ip_endpoint, 1:4]");
        } else if target == BYTES {
            // If the value is copied straight into a field, take its type from the `sizeof` in the
            // size check.
            let measured = only.code(owner).into_iter().find_map(|it| SIZEOF.captures(&it.text));
            let ty = measured.and_then(|found| writer.compiler.ty(owner.unit, &found[1]));
            target = ty.map_or("int32".into(), |ty| writer.convert(&ty, label));
        }
        let Some(constant) = writer.constant(owner.unit, label) else { continue };
        // GNU C lets one `case` stand for a range.
        let after = owner
            .code
            .text
            .split_once(&format!("case {label} ... "))
            .and_then(|it| it.1.split_once(':'));
        let name = match after.and_then(|(last, _)| writer.constant(owner.unit, last.trim())) {
            Some(last) => format!("intptr[{constant}:{last}]"),
            None => format!("const[{constant}]"),
        };
        let is_setting = call == "setsockopt";
        // The reply of `getsockopt` may need more room than the struct that is passed in.
        let tail = if is_setting { "seldom[array[int32, 1:16]]" } else { "optional[padded[512]]" };
        let fields = [("value", &*target), ("more", &writer.network(tail))];
        let value = writer.fixed_record(&format!("{label}_value"), &fields);
        let size =
            if is_setting { "bytesize[value]" } else { "ptr[inout, bytesize[value, int32]]" };
        let rest = format!(
            "(fd {fd}, level {level}, name {name}, value ptr[inout, {value}], size {size})"
        );
        writer.call(call, label, rest);
    }
}
