//! Describes xfrm messages, from xfrm's table of handlers and its table of header sizes.

use std::sync::LazyLock;

use regex::Regex;

use super::{Attributes, Message, Purpose, header};
use crate::{regex, source::Entry, types::Writer};

const NETLINK_XFRM: u64 = 6;
static SIZEOF: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(?:XMSGSIZE\((?<tag>\w+)\)|sizeof\((?<type>[\w ]+)\))"));

/// The message's name in a table index of the form `[MESSAGE - BASE]`.
fn message_name<'a>(entry: &Entry<'a>) -> &'a str {
    entry.name.trim_start_matches('[').split([' ', '\t', '-', ']']).next().unwrap_or_default()
}

pub(super) fn describe<'a>(attributes: &mut Attributes<'a>, writer: &mut Writer<'a>) -> Option<()> {
    let (source, is_index) = (writer.source, |member: &str| member.starts_with('['));
    let table = source.find(0, "xfrm_dispatch")?;
    let sizes = source.find(table.unit, "xfrm_msg_min")?.entries(is_index);
    for entry in table.entries(is_index) {
        let name = message_name(&entry);
        let size = sizes.iter().find(|it| message_name(it) == name);
        let header = match size.and_then(|size| SIZEOF.captures(size.value)) {
            Some(found) => {
                let tagged = found.name("tag").map(|tag| format!("struct {}", tag.as_str()));
                header(table.unit, &tagged.unwrap_or_else(|| found["type"].into()), None, writer)
            }
            None => Some("void".into()),
        };
        let Some((kind, header)) = writer.constant(table.unit, name).zip(header) else { continue };
        let handlers = ["doit", "dump"].map(|it| source.find(table.unit, entry.member(it)?));
        let policy = source.find(table.unit, entry.member("nla_pol").unwrap_or("xfrma_policy"));
        let present = Vec::from_iter(handlers.into_iter().flatten());
        let mut own = attributes.of_message(name, policy, &present, writer);
        // The kernel rejects an SA unless its algorithms suit its protocol and its keys suit the
        // algorithms.
        if name.ends_with("_NEWSA") || name.ends_with("_UPDSA") {
            let algorithms = writer.network("likely[security_algorithms]");
            let fields = [("algorithms", &*algorithms), ("others", &format!("optional[{own}]"))];
            own = writer.fixed_record(name, &fields);
        }
        let message = Message {
            kind: format!("const[{kind}, int16]"),
            purpose: Purpose::of("", true, handlers[1].is_some()),
            header,
            attributes: own,
        };
        message.send(name, NETLINK_XFRM, writer);
    }
    Some(())
}
