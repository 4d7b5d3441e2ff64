//! The sockets of an address family or a protocol that the target registers.

use super::{
    dwarf::CType,
    flow::{Flow, Only},
    parameters::Kind,
    source::Definition,
    types::{BYTES, Shape, Writer, identifier},
};

const AF_INET: &str = "2";

pub(super) fn describe(writer: &mut Writer<'_>) {
    let (source, mut made) = (writer.source, None);
    let kinds = || ["1", "2", "3", "5", "10"].map(String::from);
    for table in source.definitions() {
        let mut constant = |member| writer.constant(table.unit, table.member(member)?);
        let (family, kind, protocol) = match table.ty.as_str() {
            "struct net_proto_family" => (constant("family"), None, None),
            "struct inet_protosw" => (Some(AF_INET.into()), constant("type"), constant("protocol")),
            _ => continue,
        };
        let Some(family) = family else { continue };
        let kind = kind.map_or_else(
            || format!("flags[{}]", writer.set("socket_kinds", &kinds())),
            |it| format!("const[{it}]"),
        );
        let protocol = protocol.map_or("intptr[0:32]".into(), |it| format!("const[{it}]"));
        let socket = writer.resource("fd_socket", "fd");
        let head = format!("family const[{family}], kind {kind}, protocol {protocol}");
        writer.call("socket", &table.name, format!("({head}) {socket}"));
        if handlers("socketpair", writer).next().is_some() {
            let pair =
                writer.fixed_record("socket_pair", &[("first", &socket), ("second", &socket)]);
            writer.call("socketpair", &table.name, format!("({head}, ends ptr[out, {pair}])"));
        }
        made = made.or(Some((socket, family)));
    }
    let Some((socket, family)) = made else { return };
    let address = address(&family, writer);
    let (to, data) = (
        format!("to ptr[in, {address}, opt], to_size bytesize[to]"),
        "data buffer[inout], size len[data]",
    );
    let flags = format!(
        "flags flags[{}]",
        writer.set("message_flags", &["0x40", "0x41", "0x42", "0x60", "0x8040"].map(String::from))
    );
    let calls = [
        ("bind", format!("{to})")),
        ("connect", format!("{to})")),
        ("listen", "backlog intptr)".into()),
        ("accept4", format!("from const[0], size const[0], flags const[0x800]) {socket}")),
        ("sendto", format!("{data}, {flags}, {to})")),
        ("recvfrom", format!("{data}, {flags}, from const[0], from_size const[0])")),
        ("getsockname", "own ptr[out, array[int8, 128]], size ptr[inout, int32[0:128]])".into()),
        ("shutdown", "how intptr[0:2])".into()),
        ("close", ")".into()),
    ];
    for (call, rest) in calls {
        writer.call(call, "socket", format!("(fd {socket}, {rest}").replace(", )", ")"));
    }
    for call in ["setsockopt", "getsockopt"] {
        for handler in handlers(call, writer).collect::<Vec<_>>() {
            options(call, handler, &socket, writer);
        }
    }
    for handler in handlers("ioctl", writer).collect::<Vec<_>>() {
        super::ioctl::describe_handler(handler, &socket, &[], writer);
    }
}

/// The target's own functions that serve one operation of sockets.
fn handlers<'a>(
    member: &'a str,
    writer: &Writer<'a>,
) -> impl Iterator<Item = &'a Definition> + use<'a> {
    let source = writer.source;
    let tables =
        source.definitions().filter(|it| ["struct proto_ops", "struct proto"].contains(&&*it.ty));
    tables.filter_map(move |table| source.find(table.unit, table.member(member)?))
}

/// The struct that binding casts its address to, with the family filled in.
fn address(family: &str, writer: &mut Writer<'_>) -> String {
    let binders =
        handlers("bind", writer).flat_map(|it| it.locals.iter().map(move |local| (it.unit, local)));
    let cast = binders.into_iter().find(|(_, local)| local.ty.starts_with("struct sockaddr_"));
    let ty = cast.and_then(|(unit, local)| writer.compiler.ty(unit, &local.ty));
    let mut fields = vec![("family".to_owned(), format!("const[{family}, int16]"))];
    match ty.as_deref() {
        Some(CType::Record(record)) => {
            fields.extend(writer.fields(record, "address").into_iter().skip(1))
        }
        _ => fields.push(("rest".into(), BYTES.into())),
    }
    writer.record("socket_address", Shape::Struct, &fields)
}

fn options<'a>(call: &str, handler: &'a Definition, socket: &str, writer: &mut Writer<'a>) {
    let [_, level, name, value, _] = &handler.parameters[..] else { return };
    let (level, command) = (
        Flow::of(writer.source, handler, level, None),
        Flow::of(writer.source, handler, name, None),
    );
    let levels = level.constants().map(|(function, it)| (function.unit, it.to_owned())).collect();
    let level = writer.flags_of(&format!("{}_levels", identifier(&handler.name)), levels, "intptr");
    for (owner, label) in command.labels() {
        let Some(constant) = writer.constant(owner.unit, label) else { continue };
        let flow = Flow::of(writer.source, handler, value, Some(Only { command: &command, label }));
        let Kind::Pointer { target, .. } = flow.kind(writer) else { continue };
        let size =
            if call == "setsockopt" { "bytesize[value]" } else { "ptr[inout, int32[0:256]]" };
        let level = level.as_deref().unwrap_or("intptr");
        let rest = format!(
            "(fd {socket}, level {level}, name const[{constant}], value ptr[inout, {target}], size {size})"
        );
        writer.call(call, label, rest);
    }
}
