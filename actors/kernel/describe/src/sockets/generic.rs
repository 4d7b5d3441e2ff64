//! Describes the code that all sockets share: `SOL_SOCKET` options, generic control messages and
//! device ioctls. That code registers no family, so it is reached through the ordinary ones.

use super::{Protocol, SocketArguments};
use crate::{
    flow::Flow,
    source::{Definition, Source},
    types::Writer,
};

/// The name, family, type and protocol of each ordinary socket. None of them blocks.
const SOCKETS: [(&str, u64, u32, u32); 8] = [
    ("udp", 2, 0x802, 0),
    ("udp6", 10, 0x802, 0),
    ("tcp", 2, 0x801, 0),
    ("tcp6", 10, 0x801, 0),
    ("raw_icmp", 2, 0x803, 1),
    ("unix_stream", 1, 0x801, 0),
    ("unix_datagram", 1, 0x802, 0),
    // The protocol is `ETH_P_ALL` in network byte order.
    ("packet", 17, 0x803, 0x300),
];

/// The functions that the socket layer calls for an operation on a socket of any family.
pub(super) fn handlers<'a>(source: &'a Source, operation: &str) -> Vec<&'a Definition> {
    let find = |name: &str| source.find(0, name);
    match operation {
        "setsockopt" => Vec::from_iter(find("sock_setsockopt")),
        "getsockopt" => Vec::from_iter(find("sock_getsockopt").or(find("sk_getsockopt"))),
        "sendmsg" => ["__scm_send", "__sock_cmsg_send"].into_iter().filter_map(find).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn describe(writer: &mut Writer<'_>) {
    let device_ioctl = writer.source.find(0, "dev_ioctl");
    let has_handler = |operation| !handlers(writer.source, operation).is_empty();
    if !(has_handler("setsockopt") || has_handler("sendmsg") || device_ioctl.is_some()) {
        return;
    }
    let arguments = |(name, family, kind, protocol): (&str, u64, u32, u32)| SocketArguments {
        name: format!("ordinary_{name}"),
        family,
        kind: format!("const[{kind}]"),
        protocol: format!("const[{protocol}]"),
    };
    let ordinary = Protocol {
        name: "ordinary".into(),
        socket_arguments: SOCKETS.map(arguments).into(),
        is_generic: true,
        ..Protocol::default()
    };
    ordinary.describe(writer);

    let fd = writer.resource("fd_ordinary", "fd");
    // The handler tests for this option before its `switch`, so it has no label there.
    let name = writer.network("string[device_names]");
    let option =
        format!("level const[1], name const[25], value ptr[in, {name}], size bytesize[value]");
    writer.call("setsockopt", "SO_BINDTODEVICE", format!("(fd {fd}, {option})"));

    let Some((handler, command)) = device_ioctl.and_then(|it| Some((it, it.parameters.get(1)?)))
    else {
        return;
    };
    for (owner, label) in Flow::of(writer.source, handler, command, None).labels() {
        if let Some(command) = writer.constant(owner.unit, label) {
            let request = writer.network("ptr[inout, device_request]");
            writer.call(
                "ioctl",
                label,
                format!("(fd {fd}, command const[{command}], request {request})"),
            );
        }
    }
}
