//! Describes sock_diag requests, which list the sockets of a family or of an IP protocol.

use super::{Message, Purpose};
use crate::types::Writer;

const NETLINK_SOCK_DIAG: u64 = 4;
/// `SOCK_DIAG_BY_FAMILY` and `SOCK_DESTROY`.
const KINDS: [&str; 3] = ["20", "20", "21"];

pub(super) fn describe(writer: &mut Writer<'_>) {
    let source = writer.source;
    for table in
        source.tables("struct sock_diag_handler").chain(source.tables("struct inet_diag_handler"))
    {
        let [family, protocol] = ["family", "idiag_type"].map(|it| {
            writer
                .constant(table.unit, table.member(it)?)
                .map(|number| format!("const[{number}, int8]"))
        });
        let fields = [
            ("family", &*family.unwrap_or_else(|| writer.network("short_ip_family"))),
            ("protocol", protocol.as_deref().unwrap_or("int8")),
            ("extensions", "int16"),
            ("states", "or_any[int32, const[-1, int32]]"),
            ("ports", "array[or_zero[int16, ip_port], 2]"),
            ("rest", "array[int32, 9]"),
            ("cookie", "array[const[-1, int32], 2]"),
        ];
        let message = Message {
            kind: writer.chosen("diagnosis", "chosen16", &KINDS.map(String::from)),
            purpose: Purpose::ActOrDump,
            header: writer.fixed_record(&format!("{}_request", table.name), &fields),
            attributes: "void".into(),
        };
        message.send(&table.name, NETLINK_SOCK_DIAG, writer);
    }
}
