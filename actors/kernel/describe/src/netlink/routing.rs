//! Describes the rtnetlink messages that the target registers, and the messages that create network
//! devices.

use std::sync::LazyLock;

use abaci_syzlang::{COMPANION, identifier, string_literal};
use regex::Regex;

use super::{
    Attributes, Message, NETLINK_ROUTE, Purpose, attributes::attribute, header, kinds, ports,
    traffic_control,
};
use crate::{
    regex,
    source::{Definition, Source, UnitId},
    types::Writer,
};

pub(super) const RTM_NEWLINK: u64 = 16;
const RTM_DELLINK: u64 = 17;
const RTM_SETLINK: u64 = 19;
const RTM_NEWADDR: u64 = 20;
/// How many calls deep from a handler to search for the call that parses its message.
const SEARCH_DEPTH: usize = 2;
/// Matches an `rtnl_msg_handler` entry with positional initialisers, whose first member is the
/// module.
static POSITIONAL_ENTRY: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\{\s*\w+,\s*(\w+),\s*(RTM_\w+),\s*(\w+),\s*(\w+)"));

/// The handlers that are registered for one type of message.
pub(super) struct Handlers<'a> {
    pub(super) unit: UnitId,
    family: &'a str,
    pub(super) kind: &'a str,
    acting: Option<&'a Definition>,
    dumping: Option<&'a Definition>,
}

impl<'a> Handlers<'a> {
    fn all(source: &'a Source) -> Vec<Self> {
        let mut all = Vec::new();
        let mut add = |unit, family, kind, handlers: [Option<&str>; 2]| {
            let [acting, dumping] = handlers.map(|name| source.find(unit, name?));
            all.push(Self { unit, family, kind, acting, dumping });
        };
        for table in source.tables("struct rtnl_msg_handler") {
            // An entry's family comes before its type.
            let mut family = "0";
            for (at, (member, value)) in table.members.iter().enumerate() {
                let after = || table.members[at + 1..].iter().take_while(|it| it.0 != "msgtype");
                let named = |name| after().find(|it| it.0 == name).map(|it| it.1.as_str());
                match member.as_str() {
                    "protocol" => family = value,
                    "msgtype" => {
                        let family = std::mem::replace(&mut family, "0");
                        add(table.unit, family, value, ["doit", "dumpit"].map(named));
                    }
                    _ => {}
                }
            }
        }
        for table in source.definitions().filter(|it| it.ty == "struct rtnl_msg_handler") {
            for found in POSITIONAL_ENTRY.captures_iter(&table.code.text) {
                let (_, [family, kind, acting, dumping]) = found.extract();
                add(table.unit, family, kind, [Some(acting), Some(dumping)]);
            }
        }
        for (scope, call) in source.calls() {
            if let ("rtnl_register" | "rtnl_register_module", [.., family, kind, doit, dumpit, _]) =
                (&*call.callee, &call.arguments[..])
            {
                add(scope.unit, family, kind, [Some(doit), Some(dumpit)]);
            }
        }
        all
    }

    pub(super) fn purpose(&self) -> Purpose {
        Purpose::of(self.kind, self.acting.is_some(), self.dumping.is_some())
    }

    /// The message's header struct and attribute policy, taken from the handler's `nlmsg_parse`
    /// call.
    fn parsed(&self, source: &'a Source) -> Option<(UnitId, &'a str, Option<&'a Definition>)> {
        let reached = source.called(self.acting.or(self.dumping)?.whole(), SEARCH_DEPTH);
        let mut calls =
            reached.iter().flat_map(|(scope, code)| code.calls.iter().map(move |it| (*scope, it)));
        let (scope, parse) = calls.find(|(_, call)| call.callee.starts_with("nlmsg_parse"))?;
        let measured =
            parse.arguments.get(1)?.trim_start_matches("sizeof").trim_matches(['(', ')', '*']);
        let policy = parse.arguments.get(4).and_then(|policy| source.find(scope.unit, policy));
        Some((scope.unit, scope.variable(measured).map_or(measured, |it| &it.ty), policy))
    }

    fn describe(&self, attributes: &mut Attributes<'a>, writer: &mut Writer<'a>) -> Option<()> {
        let family = writer.compiler.number(self.unit, self.family);
        let kind = writer.constant(self.unit, self.kind);
        // A dump that parses nothing takes just the family.
        let (unit, ty, policy) =
            self.parsed(writer.source).unwrap_or((self.unit, "struct rtgenmsg", None));
        let header = header(unit, ty, Some(family?).filter(|it| *it != 0), writer)?;
        let handlers = Vec::from_iter(self.acting.into_iter().chain(self.dumping));
        let message = Message {
            kind: format!("const[{}, int16]", kind?),
            purpose: self.purpose(),
            header,
            attributes: attributes.of_message(self.kind, policy, &handlers, writer),
        };
        message.send(self.kind, NETLINK_ROUTE, writer);
        Some(())
    }
}

pub(super) fn describe<'a>(attributes: &mut Attributes<'a>, writer: &mut Writer<'a>) {
    for handlers in Handlers::all(writer.source) {
        if !traffic_control::describe(&handlers, attributes, writer) {
            handlers.describe(attributes, writer);
        }
    }
    for kind in kinds::LINKS.all(writer) {
        let (name, data) =
            (format!("link_{}", identifier(&kind.name)), kind.options(attributes, writer));
        let info = link_info(&name, &kind.name, &data, writer);
        let device = writer.chosen(&name, "new_device_index", &["16", "17"].map(String::from));
        // Attribute 5 is IFLA_LINK, the lower device on which the new device is stacked.
        let lower = format!("likely[{}]", attribute("5", false, "device_index", writer));
        new_link(&name, &device, &[("lower", &lower), ("info", &info)], writer);
        link_message(&format!("change_{name}"), RTM_NEWLINK, &device, &info, writer);
        // Attribute 10 is IFLA_MASTER, which makes another device a port of this one.
        let master = attribute("10", false, &device, writer);
        let fields = [("device", "new_device_index"), ("flags", "const[0, int64]")];
        link_request(&format!("join_{name}"), RTM_SETLINK, Purpose::Act, &fields, &master, writer);
        ports::describe(&kind, &device, attributes, writer);
    }
}

/// The IFLA_LINKINFO attribute, which holds the link's kind and that kind's own attributes.
fn link_info(name: &str, kind: &str, data: &str, writer: &mut Writer<'_>) -> String {
    let kind = attribute("1", false, &format!("string[{}]", string_literal(kind)), writer);
    let data = format!("likely[{}]", attribute("2", true, data, writer));
    let info = writer.fixed_record(&format!("{name}_info"), &[("kind", &kind), ("data", &data)]);
    attribute("18", true, &info, writer)
}

fn link_request(
    name: &str,
    kind: u64,
    purpose: Purpose,
    header: &[(&str, &str)],
    attributes: &str,
    writer: &mut Writer<'_>,
) {
    let header = [&[("family", "const[0, int32]")], header].concat();
    let header = writer.fixed_record("link_header", &header);
    let kind = format!("const[{kind}, int16]");
    Message { kind, purpose, header, attributes: attributes.into() }.send(
        name,
        NETLINK_ROUTE,
        writer,
    );
}

pub(super) fn link_message(
    name: &str,
    kind: u64,
    device: &str,
    attributes: &str,
    writer: &mut Writer<'_>,
) {
    let header = [("device", device), ("is_up", "int32[0:1]"), ("mask", "int32[0:1]")];
    link_request(name, kind, Purpose::Act, &header, attributes, writer);
}

fn new_link(name: &str, device: &str, more: &[(&str, &str)], writer: &mut Writer<'_>) {
    // These are IFLA_IFNAME and IFLA_NUM_TX_QUEUES.
    let own = attribute("3", false, "string[new_device_names]", writer);
    let queues = format!("optional[{}]", attribute("31", false, "int32[1:8]", writer));
    let attributes = [&[("name", &*own), ("queues", &queues)], more].concat();
    let attributes = writer.fixed_record(&format!("{name}_attributes"), &attributes);
    let device = format!("{device} (inout)");
    let header = [("device", &*device), ("is_up", "const[1, int32]"), ("mask", "const[1, int32]")];
    link_request(name, RTM_NEWLINK, Purpose::Create, &header, &attributes, writer);
}

/// Describes the companion messages for devices and addresses. Only devices that the program
/// created are changed or deleted, so the guest's standard devices keep working.
pub(crate) fn describe_companions(writer: &mut Writer<'_>) {
    let name = |what: &str| format!("{what}_{COMPANION}");
    let (device, info) =
        (writer.network("new_device_index"), link_info("dummy_link", "dummy", "void", writer));
    new_link(&name("new_link"), &device, &[("info", &info)], writer);
    if writer.is_about_can() {
        let (bus, info) =
            (writer.network("new_can_device_index"), link_info("can_link", "vcan", "void", writer));
        new_link(&name("new_bus"), &bus, &[("info", &info)], writer);
        link_message(&name("delete_bus"), RTM_DELLINK, &bus, "void", writer);
        link_message(&name("set_bus"), RTM_SETLINK, &bus, "void", writer);
    }
    link_message(&name("delete_link"), RTM_DELLINK, &device, "void", writer);
    // These are IFLA_MTU and IFLA_TXQLEN.
    let [size, queue] = ["4", "13"].map(|kind| attribute(kind, false, "int32", writer));
    let setting =
        writer.one_of("link_setting", &[("none", "void"), ("size", &size), ("queue", &queue)]);
    link_message(&name("set_link"), RTM_SETLINK, &device, &setting, writer);

    let header = [
        ("family", "const[2, int8]"),
        ("prefix", "const[24, int8]"),
        ("spare", "const[0, int16]"),
        ("device", "device_index"),
    ];
    let message = Message {
        kind: format!("const[{RTM_NEWADDR}, int16]"),
        purpose: Purpose::Create,
        header: writer.fixed_record("address_header", &header),
        attributes: attribute("2", false, "int32be[0x0a001001:0x0a001002]", writer),
    };
    message.send(&name("new_address"), NETLINK_ROUTE, writer);
}
