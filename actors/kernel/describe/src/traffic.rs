//! Companion calls for network code. They send packets through what a program has configured, and
//! add and remove devices and addresses.

use abaci_syzlang::{COMPANION, string_literal};

use super::{netlink, types::Writer};

/// Declares a companion UDP socket. It accepts both IPv4 and IPv6 addresses, and also serves for
/// device ioctls.
pub(super) fn udp_socket(writer: &mut Writer<'_>) -> String {
    let fd = writer.resource("fd_udp_companion", "fd");
    let rest = format!("(family const[10], kind const[0x802], protocol const[0]) {fd}");
    writer.call("socket", &format!("udp_{COMPANION}"), rest);
    fd
}

pub(super) fn describe(writer: &mut Writer<'_>) {
    let (udp, tcp) = (udp_socket(writer), writer.resource("fd_tcp_companion", "fd"));
    let to = writer.network("to ptr[in, ip_endpoint], to_size bytesize[to]");
    let data = "data ptr[in, payload], size bytesize[data]";
    let calls = [
        ("bind", "udp", format!("(fd {udp}, {to})")),
        ("sendto", "udp", format!("(fd {udp}, {data}, flags const[0], {to})")),
        ("socket", "tcp", format!("(family const[2], kind const[0x801], protocol const[0]) {tcp}")),
        ("connect", "tcp", format!("(fd {tcp}, to ptr[in, ipv4_endpoint], to_size bytesize[to])")),
    ];
    for (call, variant, rest) in calls {
        writer.call(call, &format!("{variant}_{COMPANION}"), rest);
    }

    let frame = "frame ptr[in, ether_frame], size bytesize[frame]";
    let sent = |by_peer, device| {
        format!(
            "(device {device}, {frame}, by_peer const[{by_peer}], minor intptr[0:7], major const[0])"
        )
    };
    let replayed = |offset: &str, patch: &str, ends: &str| {
        format!(
            "(age intptr[0:7], offset {offset}, patch ptr[in, {patch}], size bytesize[patch], ends {ends})"
        )
    };
    let mut calls = vec![
        ("syz_receive_frame", "tap", format!("({frame})")),
        ("syz_transmit_frame", "own", sent(0, "device_index")),
        ("syz_transmit_frame", "peer", sent(1, "const[4]")),
        ("syz_replay_frame", "byte", replayed("intptr[0:63]", "int8", "const[0]")),
        (
            "syz_replay_frame",
            "words",
            replayed("intptr[0:60, 4]", "array[int32be, 1:8]", "intptr[0:1]"),
        ),
    ];
    if writer.source.mentions("IPPROTO_SCTP") {
        calls.push((
            "syz_replay_frame",
            "chunks",
            replayed("const[12]", "array[sctp_chunk, 1:3]", "const[1]"),
        ));
    }
    for (call, variant, rest) in calls {
        writer.pseudo_call(call, &format!("{variant}_{COMPANION}"), rest);
    }
    netlink::describe_companions(writer);
}

/// Describes the target's files under /proc/net, which differ between network namespaces.
pub(super) fn proc_files(writer: &mut Writer<'_>) {
    let source = writer.source;
    let mut named = |callee: &str, position: usize| {
        let calls = source.calls().filter(|(_, call)| call.callee.starts_with(callee));
        Vec::from_iter(calls.filter_map(|(scope, call)| {
            writer.compiler.text(scope.unit, call.arguments.get(position)?)
        }))
    };
    let (names, directories) = (named("proc_create_net", 0), named("proc_net_mkdir", 1));
    let directories = directories.iter().map(|it| format!("net/{it}")).chain(["net".into()]);
    let paths = directories.flat_map(|directory| {
        names.iter().map(move |it| string_literal(&format!("{directory}/{it}")))
    });
    let paths = Vec::from_iter(paths);
    if paths.is_empty() {
        return;
    }
    let (paths, fd) = (writer.set("proc_net_files", &paths), writer.resource("fd_proc_net", "fd"));
    writer.pseudo_call(
        "syz_open_procfs",
        "net",
        format!("(pid const[0], path ptr[in, string[{paths}]]) {fd}"),
    );
    let room = writer.network("padded[2048]");
    writer.call(
        "read",
        "proc_net",
        format!("(fd {fd}, data ptr[out, {room}], size bytesize[data])"),
    );
}
