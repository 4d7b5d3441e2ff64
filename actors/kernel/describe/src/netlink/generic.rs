//! Describes the commands of a generic netlink family.

use abaci_syzlang::{FAMILY_CALL, NETLINK_GENERIC, identifier, string_literal};

use super::{Attributes, Message, Purpose, socket};
use crate::{source::Definition, types::Writer};

pub(super) fn describe<'a>(
    family: &'a Definition,
    attributes: &mut Attributes<'a>,
    writer: &mut Writer<'a>,
) -> Option<()> {
    let (source, unit) = (writer.source, family.unit);
    let own_header = writer.compiler.number(unit, family.member("hdrsize").unwrap_or("0"));
    let name = writer.compiler.text(unit, family.member("name")?)?;
    let (fd, variant) = (socket(NETLINK_GENERIC, false, writer), identifier(&name));
    let id = writer.resource(&format!("{variant}_family"), "int16");
    let rest = format!("(name ptr[in, string[{}]], fd {fd}) {id}", string_literal(&name));
    writer.pseudo_call(FAMILY_CALL, &variant, rest);
    let own_header = match own_header?.next_multiple_of(4).min(256) / 2 {
        0 => "void".into(),
        halves => format!("array[int16, {halves}]"),
    };
    let tables = ["ops", "small_ops", "split_ops"].into_iter();
    for table in tables.filter_map(|member| source.member_of(family, member)) {
        for entry in table.entries(|member| member == "cmd") {
            let Some(command) = writer.constant(table.unit, entry.value) else { continue };
            let handlers = ["pre_doit", "doit", "start", "dumpit"].into_iter();
            let handlers = handlers.filter_map(|it| entry.member(it).or(family.member(it)));
            let handlers: Vec<_> = handlers.filter_map(|it| source.find(table.unit, it)).collect();
            let [own, shared] = [entry.member("policy"), family.member("policy")]
                .map(|policy| source.find(table.unit, policy?));
            let command = format!("const[{command}, int8]");
            let fields = [
                ("command", &*command),
                ("version", "const[1, int8]"),
                ("spare", "const[0, int16]"),
                ("own", &own_header),
            ];
            let has = |member| entry.member(member).is_some();
            let message = Message {
                kind: id.clone(),
                purpose: Purpose::of("", has("doit"), has("dumpit")),
                header: writer.fixed_record(&format!("{}_header", entry.value), &fields),
                attributes: attributes.of_message(entry.value, own.or(shared), &handlers, writer),
            };
            message.send(entry.value, NETLINK_GENERIC, writer);
        }
    }
    Some(())
}
