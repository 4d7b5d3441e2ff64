//! The netlink messages that the target answers.

use super::{
    dwarf::CType,
    policies::{Policies, attribute},
    source::{Definition, UnitId},
    types::{BYTES, Shape, Writer, identifier, literal},
};

/// These are fixed by the kernel's interface to programs.
const NETLINK_ROUTE: u64 = 0;
const NETLINK_NETFILTER: u64 = 12;
pub(crate) const NETLINK_GENERIC: u64 = 16;
const RTM_NEWLINK: u64 = 16;
/// A request: plain, acknowledged, a dump, and the ways to create or replace.
const FLAGS: [&str; 6] = ["0x1", "0x5", "0x301", "0x401", "0x501", "0x601"];
pub(crate) const FAMILY_CALL: &str = "syz_genetlink_get_family_id";

/// The fields are syzlang types.
struct Message {
    kind: String,
    header: String,
    attributes: String,
}

pub(super) fn describe(writer: &mut Writer<'_>) {
    let (source, mut policies) = (writer.source, Policies::of(writer.source));
    for table in source.definitions() {
        match table.ty.as_str() {
            "struct genl_family" => _ = generic(table, &mut policies, writer),
            "struct nfnetlink_subsystem" => _ = netfilter(table, &mut policies, writer),
            "struct rtnl_link_ops" => _ = link(table, &mut policies, writer),
            "struct rtnl_msg_handler" => {
                // An entry's family comes before its type.
                let mut family = "0";
                for (at, (member, value)) in table.members.iter().enumerate() {
                    let after = table.members[at + 1..].iter().take_while(|it| it.0 != "msgtype");
                    let mut handlers = after.filter(|it| ["doit", "dumpit"].contains(&&*it.0));
                    match (member.as_str(), handlers.next()) {
                        ("protocol", _) => family = value,
                        ("msgtype", Some((_, handler))) => {
                            let family = std::mem::replace(&mut family, "0");
                            route(table.unit, [family, value, handler], &mut policies, writer);
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        for call in &table.code.calls {
            match (call.callee.as_str(), &call.arguments[..]) {
                ("rtnl_register" | "rtnl_register_module", [.., family, kind, doit, dumpit, _]) => {
                    let handler = if doit == "NULL" { dumpit } else { doit };
                    route(table.unit, [family, kind, handler], &mut policies, writer);
                }
                ("netlink_kernel_create", [_, protocol, _]) => {
                    _ = own_protocol(table.unit, protocol, writer);
                }
                _ => {}
            }
        }
    }
}

/// One element of a table: the member that starts it, and the members up to the next.
struct Entry<'a> {
    name: &'a str,
    value: &'a str,
    rest: &'a [(String, String)],
}

impl<'a> Entry<'a> {
    fn member(&self, name: &str) -> Option<&'a str> {
        self.rest.iter().find(|it| it.0 == name && it.1 != "NULL").map(|it| it.1.as_str())
    }
}

fn entries(table: &Definition, starts: fn(&str) -> bool) -> impl Iterator<Item = Entry<'_>> {
    table.members.chunk_by(move |_, next| !starts(&next.0)).filter_map(move |members| {
        let ((name, value), rest) = members.split_first()?;
        starts(name).then_some(Entry { name, value, rest })
    })
}

fn socket(protocol: u64, writer: &mut Writer<'_>) -> String {
    let name = format!("netlink_{protocol}");
    let fd = writer.resource(&format!("fd_{name}"), "fd");
    let rest = format!("(family const[16], kind const[0x803], protocol const[{protocol}]) {fd}");
    writer.call("socket", &name, rest);
    // Reading makes a dump go on.
    let rest = format!(
        "(fd {fd}, data ptr[out, array[int8, 4096]], size len[data], flags const[0], from const[0], from_size const[0])"
    );
    writer.call("recvfrom", &name, rest);
    fd
}

fn record(name: &str, message: &Message, writer: &mut Writer<'_>) -> String {
    let flags = format!("flags[{}, int16]", writer.set("netlink_flags", &FLAGS.map(String::from)));
    let fields = [
        ("length", "bytesize[parent, int32]"),
        ("kind", &message.kind),
        ("flags", &flags),
        ("sequence", "const[0, int32]"),
        ("port", "const[0, int32]"),
        ("header", &message.header),
        ("attributes", &message.attributes),
    ];
    writer.fixed_record(&format!("{name}_message"), &fields)
}

fn send(name: &str, protocol: u64, record: &str, writer: &mut Writer<'_>) {
    let rest = format!(
        "(fd {}, data ptr[in, {record}], size bytesize[data], flags const[0], to const[0], to_size const[0])",
        socket(protocol, writer)
    );
    writer.call("sendto", name, rest);
}

fn generic<'a>(
    family: &'a Definition,
    policies: &mut Policies<'a>,
    writer: &mut Writer<'a>,
) -> Option<()> {
    let (source, unit) = (writer.source, family.unit);
    let own_header = writer.compiler.number(unit, family.member("hdrsize").unwrap_or("0"));
    let name = writer.compiler.text(unit, family.member("name")?)?;
    let (fd, variant) = (socket(NETLINK_GENERIC, writer), identifier(&name));
    let id = writer.resource(&format!("{variant}_family"), "int16");
    let rest = format!("(name ptr[in, string[{}]], fd {fd}) {id}", literal(&name));
    writer.pseudo_call(FAMILY_CALL, &variant, rest);
    let own_header = match own_header?.next_multiple_of(4).min(256) / 4 {
        0 => "void".into(),
        words => format!("array[int32, {words}]"),
    };
    let tables = ["ops", "small_ops", "split_ops"].into_iter();
    for table in tables.filter_map(|member| source.find(unit, family.member(member)?)) {
        for entry in entries(table, |member| member == "cmd") {
            let Some(command) = writer.constant(table.unit, entry.value) else { continue };
            let handlers = ["pre_doit", "doit", "start", "dumpit"].into_iter();
            let handlers = handlers.filter_map(|it| entry.member(it).or(family.member(it)));
            let handlers: Vec<_> = handlers.filter_map(|it| source.find(table.unit, it)).collect();
            let policy = entry.member("policy").or(family.member("policy"));
            let policy = policy.and_then(|policy| source.find(table.unit, policy));
            let command = format!("const[{command}, int8]");
            let fields = [
                ("command", &*command),
                ("version", "const[1, int8]"),
                ("spare", "const[0, int16]"),
                ("own", &own_header),
            ];
            let message = Message {
                kind: id.clone(),
                header: writer.fixed_record(&format!("{}_header", entry.value), &fields),
                attributes: policies.attributes(entry.value, policy, &handlers, writer),
            };
            send(entry.value, NETLINK_GENERIC, &record(entry.value, &message, writer), writer);
        }
    }
    Some(())
}

fn netfilter<'a>(
    subsystem: &'a Definition,
    policies: &mut Policies<'a>,
    writer: &mut Writer<'a>,
) -> Option<()> {
    let (source, id) = (writer.source, subsystem.member("subsys_id")?);
    let table = source.find(subsystem.unit, subsystem.member("cb")?)?;
    // Objects are found by their family and name, so two messages must often agree on it.
    let header = [("family", "int8[1:2]"), ("version", "const[0, int8]"), ("id", "int16be[0:3]")];
    let mut batched = Vec::new();
    for entry in entries(table, |member| member.starts_with('[')) {
        let name = entry.name.trim_matches(['[', ']']);
        let Some(kind) = writer.constant(table.unit, &format!("({id}) << 8 | ({name})")) else {
            continue;
        };
        let handlers = ["call", "call_rcu", "call_batch"].into_iter();
        let handlers: Vec<_> =
            handlers.filter_map(|it| source.find(table.unit, entry.member(it)?)).collect();
        let policy = entry.member("policy").and_then(|it| source.find(table.unit, it));
        let message = Message {
            kind: format!("const[{kind}, int16]"),
            header: writer.fixed_record("netfilter_header", &header),
            attributes: policies.attributes(name, policy, &handlers, writer),
        };
        let record = record(name, &message, writer);
        if entry.member("type") == Some("NFNL_CB_BATCH") || entry.member("call_batch").is_some() {
            batched.push((name, record));
        } else {
            send(name, NETLINK_NETFILTER, &record, writer);
        }
    }
    let id = writer.constant(subsystem.unit, id)?;
    for (name, message) in batched {
        let [begin, end] = [("begin", 16), ("end", 17)].map(|(name, kind)| {
            let kind = format!("const[{kind}, int16]");
            let fields = [
                ("length", "const[20, int32]"),
                ("kind", &kind),
                ("flags", "const[1, int16]"),
                ("spare", "array[const[0, int16], 5]"),
                ("subsystem", &format!("const[{id}, int16be]")),
            ];
            writer.fixed_record(&format!("netfilter_batch_{name}"), &fields)
        });
        let fields = [("begin", &*begin), ("message", &message), ("end", &end)];
        let batch = writer.fixed_record(&format!("{name}_batch"), &fields);
        send(name, NETLINK_NETFILTER, &batch, writer);
    }
    Some(())
}

/// The handler says which struct comes first and which policy follows, where it parses them.
fn route<'a>(
    unit: UnitId,
    [family, kind, handler]: [&str; 3],
    policies: &mut Policies<'a>,
    writer: &mut Writer<'a>,
) -> Option<()> {
    let (family, constant) = (writer.compiler.number(unit, family), writer.constant(unit, kind));
    let (source, handler) = (writer.source, writer.source.find(unit, handler)?);
    let reached = source.called(handler.whole(), 2);
    let calls =
        reached.iter().flat_map(|(scope, code)| code.calls.iter().map(move |it| (*scope, it)));
    let mut parses = calls.filter(|(_, call)| call.callee.starts_with("nlmsg_parse"));
    let (scope, parse) = parses.next()?;
    let measured =
        parse.arguments.get(1)?.trim_start_matches("sizeof").trim_matches(['(', ')', '*']);
    let header = scope.variable(measured).map_or(measured, |variable| &variable.ty);
    let header = writer.compiler.ty(scope.unit, header)?;
    let CType::Record(header) = &*header else { return None };
    let mut fields = writer.fields(header, kind);
    if let (family @ 1.., Some(first)) = (family?, fields.first_mut()) {
        first.1 = format!("const[{family}, int8]");
    }
    let padding = header.size.next_multiple_of(4) - header.size;
    fields.extend(
        (padding > 0).then(|| ("rest".into(), format!("array[const[0, int8], {padding}]"))),
    );
    let policy = parse.arguments.get(4).and_then(|policy| source.find(scope.unit, policy));
    let message = Message {
        kind: format!("const[{}, int16]", constant?),
        header: writer.record(&format!("{kind}_header"), Shape::Struct, &fields),
        attributes: policies.attributes(kind, policy, &[handler], writer),
    };
    send(kind, NETLINK_ROUTE, &record(kind, &message, writer), writer);
    Some(())
}

/// Makes a network device of the target's kind, or changes one.
fn link<'a>(
    table: &'a Definition,
    policies: &mut Policies<'a>,
    writer: &mut Writer<'a>,
) -> Option<()> {
    let kind = writer.compiler.text(table.unit, table.member("kind")?)?;
    let name = format!("link_{}", identifier(&kind));
    let policy = table.member("policy").and_then(|it| writer.source.find(table.unit, it));
    let data = policies.attributes(&name, policy, &[], writer);
    let kind = attribute("1", false, &format!("string[{}]", literal(&kind)), writer);
    let data = attribute("2", true, &data, writer);
    let info = writer.fixed_record(&format!("{name}_info"), &[("kind", &kind), ("data", &data)]);
    // IFLA_IFNAME, IFLA_LINK and IFLA_LINKINFO.
    let own = attribute("3", false, "string[netlink_names]", writer);
    let lower = format!("array[{}, 0:1]", attribute("5", false, "int32[1:4]", writer));
    let info = attribute("18", true, &info, writer);
    let header = [("spare", "const[0, int64]"), ("is_up", "int32[0:1]"), ("mask", "int32[0:1]")];
    let message = Message {
        kind: format!("const[{RTM_NEWLINK}, int16]"),
        header: writer.fixed_record("link_header", &header),
        attributes: writer
            .fixed_record(&name, &[("name", &own), ("lower", &lower), ("info", &info)]),
    };
    send(&name, NETLINK_ROUTE, &record(&name, &message, writer), writer);
    Some(())
}

/// Nothing says what its messages hold, so that is left to comparisons.
fn own_protocol(unit: UnitId, protocol: &str, writer: &mut Writer<'_>) -> Option<()> {
    let number = writer.compiler.number(unit, protocol)?;
    let message = Message { kind: "int16".into(), header: "void".into(), attributes: BYTES.into() };
    send(protocol, number, &record(protocol, &message, writer), writer);
    Some(())
}
