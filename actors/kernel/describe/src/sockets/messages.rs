//! Describes sending and receiving on a protocol's sockets, including control messages.

use std::sync::LazyLock;

use regex::Regex;

use super::{Protocol, values};
use crate::{
    regex,
    source::{Definition, Scoped},
    types::{Shape, Writer},
};

static CONTROL_TYPE: LazyLock<Regex> = LazyLock::new(|| regex(r"CMSG_LEN\(sizeof\(([\w ]+)\)\)"));
/// How many calls deep from the `sendmsg` handler to search for its data and control messages.
const SEARCH_DEPTH: usize = 3;
/// Most protocols reject most flags, so `MSG_DONTWAIT` alone is repeated to be picked most often.
const USUAL_FLAGS: [&str; 16] = ["0x40"; 16];
/// `MSG_DONTWAIT` with each of `MSG_OOB`, `MSG_PEEK`, `MSG_TRUNC`, `MSG_EOR`, `MSG_ERRQUEUE`,
/// `MSG_MORE`, `MSG_ZEROCOPY` and `MSG_FASTOPEN`.
const FLAGS: [&str; 8] =
    ["0x41", "0x42", "0x60", "0xc0", "0x2040", "0x8040", "0x4000040", "0x20000040"];

/// `fds` has the resource for any of the protocol's sockets, then the resource for a connected one.
pub(super) fn describe<'a>(
    protocol: &Protocol<'a>,
    fds: [&str; 2],
    address: &str,
    writer: &mut Writer<'a>,
) {
    let (name, handlers) = (&protocol.name, protocol.handlers("sendmsg", writer));
    let reached: Vec<Scoped<'_>> =
        handlers.iter().flat_map(|it| writer.source.called(it.whole(), SEARCH_DEPTH)).collect();
    let (data, flags) = (
        data(name, &reached, writer),
        writer.chosen(
            "message_flags",
            "chosen32",
            &Vec::from_iter(USUAL_FLAGS.into_iter().chain(FLAGS).map(String::from)),
        ),
    );
    let to = format!("ptr[in, {address}, opt]");
    let room = format!("ptr[out, {}]", writer.network("payload"));
    let received = message(
        &format!("{name}_received"),
        "ptr[out, padded[128], opt]",
        &room,
        "ptr[out, padded[512], opt]",
        writer,
    );
    let controls = controls(name, &reached, writer).map(|it| format!("ptr[in, array[{it}, 1:3]]"));
    let sent = controls
        .map(|it| message(&format!("{name}_sent"), &to, &format!("ptr[in, {data}]"), &it, writer));
    if reached.iter().any(|(_, code)| code.names.iter().any(|it| it == "MSG_ZEROCOPY")) {
        let plain = || {
            message(
                &format!("{name}_sent"),
                &to,
                &format!("ptr[in, {data}]"),
                "ptr[in, void, opt]",
                writer,
            )
        };
        let sent = sent.clone().unwrap_or_else(plain);
        describe_zerocopy(name, fds[0], &sent, writer);
    }
    let sending = format!("data ptr[in, {data}], size bytesize[data], flags {flags}");
    for (fd, variant) in fds.into_iter().zip([name.clone(), format!("{name}_accepted")]) {
        writer.call(
            "sendto",
            &variant,
            format!("(fd {fd}, {sending}, to {to}, to_size bytesize[to])"),
        );
        writer.call(
            "sendto",
            &format!("{variant}_on"),
            format!("(fd {fd}, {sending}, to const[0], to_size const[0])"),
        );
        for (call, message) in [("recvmsg", Some(&received)), ("sendmsg", sent.as_ref())] {
            let Some(message) = message else { continue };
            writer.call(
                call,
                &variant,
                format!("(fd {fd}, message ptr[in, {message}], flags {flags})"),
            );
        }
    }
}

/// Describes zero-copy sends. `MSG_ZEROCOPY` takes effect only after `SO_ZEROCOPY` is set, which
/// runs none of the target's code. The extra last argument of `sendmsg` exists only to make the
/// program set that option first.
fn describe_zerocopy(name: &str, fd: &str, message: &str, writer: &mut Writer<'_>) {
    let (variant, on) = (format!("{name}_zerocopy"), ["1".to_owned()]);
    let on = writer.chosen(&format!("{variant}_on"), "chosen32", &on);
    let value = writer.fixed_record(&variant, &[("on", &format!("{on} (inout)"))]);
    let option =
        format!("level const[1], name const[60], value ptr[in, {value}], size bytesize[value]");
    writer.call("setsockopt", &variant, format!("(fd {fd}, {option})"));
    let rest =
        format!("(fd {fd}, message ptr[in, {message}], flags const[0x4000040], option {on})");
    writer.call("sendmsg", &variant, rest);
}

/// Declares a `struct msghdr` with one buffer.
fn message(
    name: &str,
    address: &str,
    data: &str,
    control: &str,
    writer: &mut Writer<'_>,
) -> String {
    let buffer = writer.fixed_record(
        &format!("{name}_buffer"),
        &[("base", data), ("size", "bytesize[base, int64]")],
    );
    let fields = [
        ("address", address),
        ("address_size", "bytesize[address, int64]"),
        ("buffers", &format!("ptr[in, {buffer}]")),
        ("count", "const[1, int64]"),
        ("control", control),
        ("control_size", "bytesize[control, int64]"),
        ("flags", "const[0, int64]"),
    ];
    writer.fixed_record(name, &fields)
}

/// The type of a message's data: any bytes, or a struct that the code copies from its start.
fn data(name: &str, code: &[Scoped<'_>], writer: &mut Writer<'_>) -> String {
    let any = writer.network("payload");
    let calls = code.iter().flat_map(|(scope, code)| code.calls.iter().map(move |it| (*scope, it)));
    let mut copies = calls.filter(|(_, call)| call.callee == "memcpy_from_msg");
    let copied = copies.find_map(|(scope, call)| {
        let variable = scope.variable(call.arguments.first()?.rsplit_once('&')?.1)?;
        writer.compiler.ty(scope.unit, &variable.ty)
    });
    let Some(head) = copied.map(|ty| writer.convert(&ty, name)) else { return any };
    writer.one_of(&format!("{name}_data"), &[("typed", &head), ("rare_any", &any)])
}

/// Declares a union of the control messages that the code has a `case` for.
fn controls<'a>(name: &str, code: &[Scoped<'a>], writer: &mut Writer<'a>) -> Option<String> {
    let mut options: Vec<(String, String)> = Vec::new();
    for (function, _) in code {
        for case in function.cases.iter().filter(|it| it.subject.ends_with("cmsg_type")) {
            let mut reached = writer.source.called((function, &case.code), 1).into_iter();
            let ty = reached
                .find_map(|(scope, code)| Some((scope.unit, CONTROL_TYPE.captures(&code.text)?)));
            let ty = ty.and_then(|(unit, found)| writer.compiler.ty(unit, &found[1]));
            let value = match ty {
                _ if case.label == "SCM_RIGHTS" => "array[fd, 1:3]".into(),
                Some(ty) => writer.convert(&ty, &case.label),
                None => "any_value".into(),
            };
            let (level, kind) =
                (level(function, writer), writer.constant(function.unit, &case.label));
            let option = format!("c_{}", case.label);
            let Some(kind) = kind.filter(|_| options.iter().all(|it| it.0 != option)) else {
                continue;
            };
            options.push((
                option,
                writer.network(&format!("control_message[{level}, {kind}, {value}]")),
            ));
        }
    }
    (!options.is_empty())
        .then(|| writer.record(&format!("{name}_control"), Shape::Union(None), &options))
}

fn level(function: &Definition, writer: &mut Writer<'_>) -> String {
    let tests = function.tests.iter().filter(|(subject, _)| subject.ends_with("cmsg_level"));
    let levels = values(tests.map(|(_, level)| (function.unit, &**level)), writer);
    match &levels[..] {
        // Its callers have already tested for `SOL_SOCKET`.
        [] if function.name == "__sock_cmsg_send" => "const[1, int32]".into(),
        [] => "int32".into(),
        [only] => format!("const[{only}, int32]"),
        _ => format!("flags[{}, int32]", writer.set("control_levels", &levels)),
    }
}
