//! Describes the netlink messages that the target handles.

mod attributes;
mod generic;
mod ipsec;
mod kinds;
mod netfilter;
mod nftables;
mod plain;
mod ports;
mod reading;
mod routing;
mod sock_diag;
mod traffic_control;

use abaci_syzlang::{COMPANION, NETLINK_SOCKET};
use attributes::Attributes;

use super::{
    dwarf::CType,
    source::UnitId,
    types::{BYTES, Writer},
};
pub(super) use routing::describe_companions;

const NETLINK_ROUTE: u64 = 0;

/// What a message is for, which decides its flags.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Create,
    /// The message changes, deletes or gets one object.
    Act,
    Dump,
    ActOrDump,
}

impl Purpose {
    fn of(name: &str, acts: bool, dumps: bool) -> Self {
        match (acts, dumps) {
            (true, true) => Self::ActOrDump,
            (false, true) => Self::Dump,
            _ if ["NEW", "ADD", "CREATE"].iter().any(|it| name.contains(it)) => Self::Create,
            _ => Self::Act,
        }
    }

    fn flags(self, writer: &mut Writer<'_>) -> String {
        let (name, usual, others): (_, _, &[&str]) = match self {
            Self::Create => {
                ("creating", "0x401", &["0x1", "0x101", "0x501", "0x601", "0xc01", "0x409"])
            }
            Self::Act => ("acting", "0x1", &["0x5", "0x9", "0x101", "0x401"]),
            Self::ActOrDump => ("getting", "0x1", &["0x301", "0x305"]),
            Self::Dump => return "const[0x301, int16]".into(),
        };
        let others = Vec::from_iter(others.iter().map(|it| it.to_string()));
        let other =
            format!("flags[{}, int16]", writer.set(&format!("other_{name}_flags"), &others));
        let usual = format!("const[{usual}, int16]");
        let options = [("usual", &*usual), ("usual_too", &usual), ("other", &other)];
        writer.one_of(&format!("{name}_flags"), &options)
    }
}

/// A netlink message. Every field except `purpose` is a syzlang type.
struct Message {
    kind: String,
    purpose: Purpose,
    header: String,
    attributes: String,
}

impl Message {
    fn record(&self, name: &str, writer: &mut Writer<'_>) -> String {
        let fields = [
            ("length", "bytesize[parent, int32]"),
            ("kind", &self.kind),
            ("flags", &self.purpose.flags(writer)),
            ("sequence", "const[0, int32]"),
            ("port", "const[0, int32]"),
            ("header", &self.header),
            ("attributes", &self.attributes),
        ];
        writer.fixed_record(&format!("{name}_message"), &fields)
    }

    fn send(&self, name: &str, protocol: u64, writer: &mut Writer<'_>) {
        send(name, protocol, &self.record(name, writer), writer);
    }
}

pub(super) fn describe(writer: &mut Writer<'_>) {
    let (source, mut attributes) = (writer.source, Attributes::of(writer.source));
    for family in source.tables("struct genl_family") {
        generic::describe(family, &mut attributes, writer);
    }
    for subsystem in source.tables("struct nfnetlink_subsystem") {
        netfilter::describe(subsystem, &mut attributes, writer);
    }
    sock_diag::describe(writer);
    routing::describe(&mut attributes, writer);
    if ipsec::describe(&mut attributes, writer).is_some() {
        return;
    }
    for (scope, call) in source.calls() {
        if let ("netlink_kernel_create", [_, protocol, _]) = (&*call.callee, &call.arguments[..]) {
            own_protocol(scope.unit, protocol, writer);
        }
    }
}

/// Declares a netlink socket. With `is_companion`, it does not count as one of the target's
/// interfaces.
fn socket(protocol: u64, is_companion: bool, writer: &mut Writer<'_>) -> String {
    let name = format!("netlink_{protocol}");
    let any = writer.resource(NETLINK_SOCKET, "fd");
    let fd = writer.resource(&format!("fd_{name}"), &any);
    let rest = format!("(family const[16], kind const[0x803], protocol const[{protocol}]) {fd}");
    if is_companion {
        writer.call("socket", &format!("{name}_{}", COMPANION), rest);
        return fd;
    }
    writer.call("socket", &name, rest);
    // Join the multicast groups, because much code runs only to notify listeners.
    let fields = [
        ("family", "const[16, int32]"),
        ("port", "const[0, int32]"),
        ("groups", "const[-1, int32]"),
    ];
    let address = writer.fixed_record("netlink_listener", &fields);
    writer.call(
        "bind",
        &name,
        format!("(fd {fd}, address ptr[in, {address}], size bytesize[address])"),
    );
    fd
}

fn send(name: &str, protocol: u64, record: &str, writer: &mut Writer<'_>) {
    let rest = format!(
        "(fd {}, data ptr[in, {record}], size bytesize[data], flags const[0], to const[0], to_size const[0])",
        socket(protocol, name.ends_with(COMPANION), writer)
    );
    writer.call("sendto", name, rest);
}

/// Declares the struct that a message starts with, padded to netlink's alignment. If `family` is
/// given, it is the value of the first field.
fn header(unit: UnitId, ty: &str, family: Option<u64>, writer: &mut Writer<'_>) -> Option<String> {
    let ty = writer.compiler.ty(unit, ty)?;
    let CType::Record(header) = &*ty else { return Some(writer.convert(&ty, "header")) };
    let name = header.name.as_deref().unwrap_or("header");
    let mut fields = writer.fields(header, name);
    if let (Some(family), Some(first)) = (family, fields.first_mut()) {
        first.1 = format!("const[{family}, int8]");
    }
    let padding = header.size.next_multiple_of(4) - header.size;
    fields.extend(
        (padding > 0).then(|| ("rest".into(), format!("array[const[0, int8], {padding}]"))),
    );
    Some(writer.usual_record(header, name, &fields))
}

/// Describes a netlink protocol that the target creates itself. Its message format is unknown, so
/// the fuzzer has to learn it from the kernel's comparisons.
fn own_protocol(unit: UnitId, protocol: &str, writer: &mut Writer<'_>) -> Option<()> {
    let number = writer.compiler.number(unit, protocol)?;
    let (kind, header, attributes) = ("int16".into(), "void".into(), BYTES.into());
    Message { kind, purpose: Purpose::ActOrDump, header, attributes }
        .send(protocol, number, writer);
    Some(())
}
