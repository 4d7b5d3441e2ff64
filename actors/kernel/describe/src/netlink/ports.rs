//! Describes the ports of a master device such as a bridge or a bond: their traffic, their options,
//! and the FDB, VLAN and MDB requests that rtnetlink passes to the device.

use abaci_syzlang::identifier;

use super::{
    Attributes, Message, NETLINK_ROUTE, Purpose,
    attributes::{Table, attribute},
    kinds::Kind,
    routing::{RTM_NEWLINK, link_message},
    send,
};
use crate::types::Writer;

/// The ifindex of each port, and of the other end of its veth pair.
const PORTS: [(u32, u32); 2] = [(20, 22), (21, 23)];
/// For each device operation: the type number and purpose of the message that calls it, and the
/// type of the message's body in network.txt.
const OPERATIONS: [(&str, u64, Purpose, &str); 10] = [
    ("ndo_fdb_add", 28, Purpose::Create, "forwarding_entry"),
    ("ndo_fdb_del", 29, Purpose::Act, "forwarding_entry"),
    ("ndo_fdb_get", 30, Purpose::ActOrDump, "forwarding_entry"),
    ("ndo_bridge_dellink", 17, Purpose::Act, "port_vlans"),
    ("ndo_bridge_getlink", 18, Purpose::Dump, "port_vlans"),
    ("ndo_bridge_setlink", 19, Purpose::Act, "port_vlans"),
    ("ndo_mdb_add", 84, Purpose::Create, "group_entry"),
    ("ndo_mdb_del", 85, Purpose::Act, "group_entry"),
    ("ndo_mdb_get", 86, Purpose::ActOrDump, "group_entry"),
    ("ndo_fdb_dump", 30, Purpose::Dump, "forwarding_entry"),
];

/// `master` is the resource for the index of a device of this kind.
pub(super) fn describe<'a>(
    kind: &Kind<'a>,
    master: &str,
    attributes: &mut Attributes<'a>,
    writer: &mut Writer<'a>,
) {
    let source = writer.source;
    let has =
        |operation| source.tables("struct net_device_ops").any(|it| it.member(operation).is_some());
    if !has("ndo_add_slave") {
        return;
    }
    let name = identifier(&kind.name);
    let port = writer.chosen(&format!("port_of_{name}"), "chosen32", &[]);
    PORTS.into_iter().for_each(|ends| new_port(&port, master, ends, writer));

    if let Some(policy) = source.member_of(kind.table, "slave_policy") {
        let readers = Vec::from_iter(source.member_of(kind.table, "slave_changelink"));
        let table = Table { policy: Some(policy), prefix: None, readers };
        let options = attributes.list(&port, &table, writer);
        // These are IFLA_INFO_SLAVE_DATA in IFLA_LINKINFO.
        let info = attribute("18", true, &attribute("5", true, &options, writer), writer);
        link_message(&format!("change_{port}"), RTM_NEWLINK, &port, &info, writer);
    }
    for (operation, number, purpose, body) in OPERATIONS.into_iter().filter(|it| has(it.0)) {
        let header = writer.network(&format!("{body}[{master}, {port}]"));
        let message = Message {
            kind: format!("const[{number}, int16]"),
            purpose,
            header,
            attributes: "void".into(),
        };
        message.send(&format!("{name}_{operation}"), NETLINK_ROUTE, writer);
    }
}

/// Describes creating a port from a veth pair, and sending it frames from the other end.
fn new_port(any: &str, master: &str, (own, other): (u32, u32), writer: &mut Writer<'_>) {
    let port = writer.chosen(&format!("{any}_{own}"), any, &[own.to_string()]);
    let request = format!("new_port[{port}, {other}, {master}]");
    send(&format!("new_{port}"), NETLINK_ROUTE, &request, writer);
    // The last argument exists only to make the program create the port first.
    let rest = format!(
        "(device const[{other}], frame ptr[in, ether_frame], size bytesize[frame], port {port})"
    );
    writer.pseudo_call("syz_pass_frame", &format!("into_{port}"), rest);
}
