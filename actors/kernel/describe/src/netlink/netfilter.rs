//! Describes the messages of an nfnetlink subsystem, both single and in batches.

use abaci_syzlang::identifier;

use super::{Attributes, Message, Purpose, nftables, send};
use crate::{
    source::Definition,
    types::{Shape, Writer},
};

const NETLINK_NETFILTER: u64 = 12;
/// The netfilter families inet, IPv4, IPv6 and netdev. An object is looked up by family and name.
const FAMILIES: [&str; 6] = ["1", "1", "2", "2", "10", "5"];

pub(super) fn describe<'a>(
    subsystem: &'a Definition,
    attributes: &mut Attributes<'a>,
    writer: &mut Writer<'a>,
) -> Option<()> {
    let (source, id) = (writer.source, subsystem.member("subsys_id")?);
    let table = source.member_of(subsystem, "cb")?;
    let family = writer.chosen("netfilter_family", "chosen8", &FAMILIES.map(String::from));
    let resource = writer.network("likely_zero[int16, int16be]");
    let header = [("family", &*family), ("version", "const[0, int8]"), ("id", &resource)];
    let (entries, mut batched) = (table.entries(|member| member.starts_with('[')), Vec::new());
    let names = entries.iter().map(|entry| entry.name.trim_matches(['[', ']']));
    attributes.record_object_kinds(names.clone());
    for (name, entry) in names.zip(&entries) {
        let Some(kind) = writer.constant(table.unit, &format!("({id}) << 8 | ({name})")) else {
            continue;
        };
        let handlers = ["call", "call_rcu", "call_batch"].into_iter();
        let handlers: Vec<_> =
            handlers.filter_map(|it| source.find(table.unit, entry.member(it)?)).collect();
        let policy = entry.member("policy").and_then(|it| source.find(table.unit, it));
        let dumps = handlers.iter().any(|it| it.code.text.contains("dump_start"));
        let is_batched =
            entry.member("type") == Some("NFNL_CB_BATCH") || entry.member("call_batch").is_some();
        let derived = attributes.of_message(name, policy, &handlers, writer);
        let derived = nftables::Variant { name: name.into(), attributes: derived };
        let variants = nftables::variants(table.unit, name, attributes, writer);
        for variant in [derived].into_iter().chain(variants) {
            let message = Message {
                kind: format!("const[{kind}, int16]"),
                purpose: Purpose::of(name, true, dumps),
                header: writer.fixed_record("netfilter_header", &header),
                attributes: variant.attributes,
            };
            if is_batched {
                let record = message.record(&variant.name, writer);
                batched.push((variant.name, record));
            } else {
                message.send(&variant.name, NETLINK_NETFILTER, writer);
            }
        }
    }
    let number = writer.constant(subsystem.unit, id).filter(|_| !batched.is_empty())?;
    let [begin, end] = [("begin", 16), ("end", 17)].map(|(name, kind)| {
        let kind = format!("const[{kind}, int16]");
        let fields = [
            ("length", "const[20, int32]"),
            ("kind", &kind),
            ("flags", "const[1, int16]"),
            ("spare", "array[const[0, int16], 5]"),
            ("subsystem", &format!("const[{number}, int16be]")),
        ];
        writer.fixed_record(&format!("netfilter_batch_{name}"), &fields)
    });
    let options =
        Vec::from_iter(batched.iter().map(|(name, ty)| (format!("m_{name}"), ty.clone())));
    let any = writer.record(&format!("{id}_any_message"), Shape::Union(None), &options);
    batched.push((identifier(id), format!("array[{any}, 2:5]")));
    for (name, messages) in batched {
        // A batch without its end message is aborted.
        let fields =
            [("begin", &*begin), ("messages", &messages), ("end", &format!("likely[{end}]"))];
        let batch = writer.fixed_record(&format!("{name}_batch"), &fields);
        send(&name, NETLINK_NETFILTER, &batch, writer);
    }
    Some(())
}
