//! Describes the sockets of each address family or protocol that the target registers.

mod generic;
mod messages;
mod options;

use abaci_syzlang::identifier;

use super::{
    dwarf::CType,
    flow::Flow,
    source::{Definition, Entry, UnitId},
    types::{BYTES, Shape, Writer},
};

const AF_UNIX: u64 = 1;
const AF_INET: u64 = 2;
const AF_INET6: u64 = 10;
/// `SOCK_STREAM`, `SOCK_DGRAM`, `SOCK_RAW`, `SOCK_RDM` and `SOCK_SEQPACKET`.
const KINDS: [&str; 5] = ["1", "2", "3", "4", "5"];
/// How many calls deep from the `bind` and `connect` handlers to search for address structs.
const SEARCH_DEPTH: usize = 2;

/// One set of arguments for `socket`. `kind` and `protocol` are syzlang types.
struct SocketArguments {
    name: String,
    family: u64,
    kind: String,
    protocol: String,
}

/// A group of sockets that accept the same calls.
#[derive(Default)]
struct Protocol<'a> {
    name: String,
    socket_arguments: Vec<SocketArguments>,
    /// The protocol's `proto_ops` and `proto` tables.
    tables: Vec<&'a Definition>,
    /// Whether the protocol works only in the initial network namespace (`init_net`).
    needs_init_net: bool,
    /// Whether the target is the code that all sockets share, and not the protocol's own.
    is_generic: bool,
}

pub(super) fn describe(writer: &mut Writer<'_>) {
    let mut protocols = registered(writer);
    for family in writer.source.tables("struct net_proto_family") {
        let protocol = of_family(family, &protocols, writer);
        protocols.extend(protocol);
    }
    for protocol in &protocols {
        protocol.describe(writer);
    }
    generic::describe(writer);
}

/// Finds the protocols that are registered with a table such as `inet_protosw`, which gives a
/// socket type, a protocol number and operations.
fn registered<'a>(writer: &mut Writer<'a>) -> Vec<Protocol<'a>> {
    let (source, mut protocols) = (writer.source, Vec::<Protocol<'_>>::new());
    for table in source.definitions() {
        let mut entries = table.entries(|member| member == "type");
        if let [only] = &mut entries[..] {
            only.members = &table.members;
        }
        for entry in entries.iter().filter(|entry| entry.value.starts_with("SOCK_")) {
            let Some((name, arguments)) = registered_arguments(table, entry, writer) else {
                continue;
            };
            let at = protocols.iter().position(|it| it.name == name).unwrap_or_else(|| {
                protocols.push(Protocol { name, ..Protocol::default() });
                protocols.len() - 1
            });
            let tables = ["ops", "prot"].map(|it| source.find(table.unit, entry.member(it)?));
            protocols[at].tables.extend(tables.into_iter().flatten());
            protocols[at].socket_arguments.push(arguments);
        }
    }
    protocols
}

fn registered_arguments(
    table: &Definition,
    entry: &Entry<'_>,
    writer: &mut Writer<'_>,
) -> Option<(String, SocketArguments)> {
    let (unit, operations, protocol) =
        (table.unit, entry.member("ops")?, entry.member("protocol")?);
    let [kind, number] = [entry.value, protocol].map(|it| writer.constant(unit, it));
    let family = match writer.source.find(unit, operations) {
        Some(own) => writer.compiler.number(own.unit, own.member("family")?)?,
        None if operations.contains("inet6") => AF_INET6,
        None => AF_INET,
    };
    let (kind, number) = (format!("const[{}]", kind?), format!("const[{}]", number?));
    let name = identifier(protocol.trim_start_matches("IPPROTO_")).to_lowercase();
    Some((name, SocketArguments { name: table.name.clone(), family, kind, protocol: number }))
}

/// Makes the protocol of an address family. It gets the operations tables that none of `protocols`
/// has.
fn of_family<'a>(
    family: &'a Definition,
    protocols: &[Protocol<'a>],
    writer: &mut Writer<'a>,
) -> Option<Protocol<'a>> {
    let (source, create) = (writer.source, writer.source.member_of(family, "create"));
    let named = family.member("family")?;
    let name = identifier(named.trim_start_matches("PF_").trim_start_matches("AF_")).to_lowercase();
    let number = writer.compiler.number(family.unit, named);
    let reached = create.map_or(Vec::new(), |it| source.called(it.whole(), 1));
    let tests = reached.iter().flat_map(|(it, _)| it.tests.iter().map(|test| (it.unit, test)));
    let kinds = tests.filter(|(_, (subject, _))| subject.ends_with("type"));
    let kinds = values(
        kinds.map(|(unit, (_, kind))| (unit, &**kind)).filter(|it| it.1.starts_with("SOCK_")),
        writer,
    );
    let kinds = if kinds.is_empty() { KINDS.map(String::from).into() } else { kinds };
    let flow = create.and_then(|it| Some(Flow::of(source, it, it.parameters.get(2)?, None)));
    let mut numbers =
        values(flow.iter().flat_map(Flow::constants).map(|(it, name)| (it.unit, name)), writer);
    let mentions =
        |name: &str| reached.iter().any(|(_, code)| code.names.iter().any(|it| it == name));
    // A family that loads a module for each protocol numbers its protocols from 0. Other families
    // mostly take protocol 0.
    let small = if mentions("request_module") { [0, 1, 2, 3, 4, 5, 6] } else { [0; 7] };
    numbers.extend(small.map(|it| it.to_string()));

    let is_taken = |table: &Definition| {
        protocols.iter().flat_map(|it| &it.tables).any(|it| std::ptr::eq(*it, table))
    };
    let mut tables: Vec<_> = source.tables("struct proto_ops").collect();
    tables.retain(|it| {
        it.member("family").is_none_or(|own| writer.compiler.number(it.unit, own) == number)
    });
    tables.extend(source.tables("struct proto"));
    tables.retain(|table| !is_taken(table));
    let arguments = SocketArguments {
        name: family.name.clone(),
        family: number?,
        kind: writer.chosen(&format!("{name}_socket_kind"), "chosen32", &kinds),
        protocol: writer.chosen(&format!("{name}_socket_protocol"), "chosen32", &numbers),
    };
    Some(Protocol {
        name,
        socket_arguments: vec![arguments],
        tables,
        needs_init_net: mentions("init_net"),
        is_generic: false,
    })
}

/// The syzlang for each of `constants` that the compiler knows, sorted and without duplicates.
fn values<'c>(
    constants: impl Iterator<Item = (UnitId, &'c str)>,
    writer: &mut Writer<'_>,
) -> Vec<String> {
    let mut values: Vec<String> =
        constants.filter_map(|(unit, name)| writer.constant(unit, name)).collect();
    values.sort();
    values.dedup();
    values
}

impl<'a> Protocol<'a> {
    /// The target's own functions that implement the operation `member`.
    fn handlers(&self, member: &str, writer: &Writer<'a>) -> Vec<&'a Definition> {
        if self.is_generic {
            return generic::handlers(writer.source, member);
        }
        let mut handlers: Vec<_> =
            self.tables.iter().filter_map(|it| writer.source.member_of(it, member)).collect();
        handlers.sort_by_key(|it| &it.name);
        handlers.dedup_by_key(|it| &it.name);
        handlers
    }

    fn describe(&self, writer: &mut Writer<'a>) {
        let (name, fd) = (&self.name, writer.resource(&format!("fd_{}", self.name), "fd"));
        let [client, server, accepted] = ["client", "server", "accepted"]
            .map(|role| writer.resource(&format!("{fd}_{role}"), &fd));
        for SocketArguments { name, family, kind, protocol } in &self.socket_arguments {
            let head = format!("family const[{family}], kind {kind}, protocol {protocol}");
            for (variant, made) in [(name, &client), (&format!("{name}_server"), &server)] {
                match self.needs_init_net {
                    true => writer.pseudo_call(
                        "syz_init_net_socket",
                        variant,
                        format!("({head}) {made}"),
                    ),
                    false => writer.call("socket", variant, format!("({head}) {made}")),
                }
            }
            if writer.is_network && !self.needs_init_net {
                writer.pseudo_call("syz_peer_socket", name, format!("({head}) {server}"));
            }
            if *family == AF_UNIX || !self.handlers("socketpair", writer).is_empty() {
                let pair = writer
                    .fixed_record("socket_pair", &[("first", &client), ("second", &accepted)]);
                writer.call("socketpair", name, format!("({head}, ends ptr[out, {pair}])"));
            }
        }
        if self.tables.is_empty() && !self.is_generic {
            return;
        }
        let address = self.address(writer);
        let to = format!("to ptr[in, {address}], to_size bytesize[to]");
        writer.pseudo_call(
            "syz_connect_sockets",
            name,
            format!("(server {server}, client {client}, {to}) {accepted}"),
        );
        let own = "own ptr[out, array[int8, 128]], size ptr[inout, len[own, int32]])";
        let calls = [
            ("bind", format!("{to})")),
            ("connect", format!("{to})")),
            ("listen", "backlog intptr)".into()),
            ("accept4", format!("from const[0], size const[0], flags const[0x800]) {accepted}")),
            ("getsockname", own.into()),
            ("getpeername", own.into()),
            ("shutdown", "how intptr[0:2])".into()),
            ("close", ")".into()),
        ];
        for (call, rest) in calls {
            writer.call(call, name, format!("(fd {fd}, {rest}").replace(", )", ")"));
        }
        let polled = writer.fixed_record(
            &format!("{name}_polled"),
            &[("fd", &fd), ("events", "const[0x7fff, int32]")],
        );
        let time = format!(
            "ptr[in, {}]",
            writer.fixed_record("no_time", &[("zeroes", "array[const[0, int64], 2]")])
        );
        writer.call(
            "ppoll",
            name,
            format!(
                "(fds ptr[in, {polled}], count const[1], time {time}, mask const[0], size const[0])"
            ),
        );
        messages::describe(self, [&fd, &accepted], &address, writer);
        options::describe(self, &fd, writer);
        for handler in self.handlers("ioctl", writer) {
            super::ioctl::describe_handler(handler, &fd, &[], writer);
        }
    }

    /// Declares a union of the `sockaddr` structs that the handlers use, with the family filled in.
    fn address(&self, writer: &mut Writer<'a>) -> String {
        let (source, family) = (writer.source, self.socket_arguments[0].family);
        if [AF_INET, AF_INET6].contains(&family) {
            return writer.network("ip_endpoint");
        }
        let handlers = ["bind", "connect"].into_iter().flat_map(|it| self.handlers(it, writer));
        let functions: Vec<_> =
            handlers.flat_map(|it| source.called(it.whole(), SEARCH_DEPTH)).collect();
        let variables =
            functions.iter().flat_map(|(it, _)| it.locals.iter().map(|local| (it.unit, &local.ty)));
        let mut options: Vec<(String, String)> = Vec::new();
        for (unit, ty) in variables {
            let Some(name) = ty.strip_prefix("struct sockaddr_").filter(|it| *it != "storage")
            else {
                continue;
            };
            let ty = writer.compiler.ty(unit, ty);
            let Some(CType::Record(record)) = ty.as_deref() else { continue };
            let converted = writer.address_record(record).unwrap_or_else(|| {
                let mut fields = writer.fields(record, &format!("sockaddr_{name}"));
                fields.splice(
                    ..fields.len().min(1),
                    [("family".to_owned(), format!("const[{family}, int16]"))],
                );
                writer.record(&format!("sockaddr_{name}"), Shape::Struct, &fields)
            });
            if options.iter().all(|(_, known)| *known != converted) {
                options.push((format!("as_{name}"), converted));
            }
        }
        let fields = [("family", &*format!("const[{family}, int16]")), ("rest", BYTES)];
        options.push(("rare_bytes".into(), writer.fixed_record("raw_address", &fields)));
        writer.record(&format!("{}_address", self.name), Shape::Union(None), &options)
    }
}
