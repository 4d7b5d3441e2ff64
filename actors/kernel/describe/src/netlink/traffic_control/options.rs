//! The filter options that the traffic control core reads: actions, policers and extended matches.

use abaci_syzlang::identifier;

use super::handles::{class_number, filter_handle, handle, qdiscs};
use crate::{
    netlink::{
        Attributes,
        attributes::{Value, attribute},
        kinds::ACTIONS,
        reading::{AttributeUsage, Site},
    },
    source::{Source, UnitId, is_constant},
    types::{Shape, Writer},
};

/// An attribute of a filter that holds its actions, or its policer.
pub(in crate::netlink) struct Extension<'a> {
    pub(in crate::netlink) unit: UnitId,
    pub(in crate::netlink) name: &'a str,
    is_policer: bool,
}

/// Finds each filter's action and policer attributes in its call `tcf_exts_init(exts, net, ACTIONS,
/// POLICER)`.
pub(in crate::netlink) fn extensions(source: &Source) -> impl Iterator<Item = Extension<'_>> {
    let calls = source.calls().filter(|(_, call)| call.callee.starts_with("tcf_exts_init"));
    calls.flat_map(|(scope, call)| {
        let names = call.arguments.iter().filter(|it| is_constant(it)).enumerate();
        names.map(|(at, name)| Extension { unit: scope.unit, name, is_policer: at == 1 })
    })
}

/// The value of an attribute that the traffic control core handles specially, or `None` for any
/// other attribute.
pub(in crate::netlink) fn value<'a>(
    unit: UnitId,
    name: &str,
    reading: &AttributeUsage<'a>,
    attributes: &mut Attributes<'a>,
    writer: &mut Writer<'a>,
) -> Option<Value> {
    if !name.starts_with("TCA_") {
        return None;
    } else if name.ends_with("_CLASSID") {
        let ([_, qdisc], class) = (qdiscs(writer), class_number(writer));
        return Some(Value { ty: handle(&class, &qdisc, writer), is_nested: false });
    } else if name.ends_with("_LINK") || name.ends_with("_HASH") && reading.integer.is_some() {
        return Some(Value { ty: filter_handle(writer), is_nested: false });
    }
    let ty = match extensions(writer.source).find(|it| it.name == name) {
        Some(Extension { is_policer: true, .. }) => {
            let policer = ACTIONS.all(writer).into_iter().find(|it| it.name == "police")?;
            policer.options(attributes, writer)
        }
        Some(_) => {
            let any = attributes.kinds(&ACTIONS, unit, writer)?;
            actions("actions", &any, unit, attributes, writer)
        }
        None if reading.callees.contains("tcf_em_tree_validate") => matches(attributes, writer)?,
        None => return None,
    };
    Some(Value { ty, is_nested: true })
}

/// Declares a list of one or two actions, numbered from 1.
pub(super) fn actions<'a>(
    name: &str,
    action: &str,
    unit: UnitId,
    attributes: &mut Attributes<'a>,
    writer: &mut Writer<'a>,
) -> String {
    let more = seldom(
        "action",
        &["TCA_ACT_COOKIE", "TCA_ACT_FLAGS", "TCA_ACT_HW_STATS"],
        unit,
        attributes,
        writer,
    );
    let whole =
        writer.fixed_record(&format!("{name}_entry"), &[("action", action), ("more", &more)]);
    let [first, second] = ["1", "2"].map(|order| attribute(order, true, &whole, writer));
    writer.fixed_record(name, &[("first", &first), ("second", &format!("seldom[{second}]"))])
}

/// Declares a union that is usually empty, and occasionally holds one of the attributes in `names`.
pub(super) fn seldom<'a>(
    name: &str,
    names: &[&'a str],
    unit: UnitId,
    attributes: &mut Attributes<'a>,
    writer: &mut Writer<'a>,
) -> String {
    let known = names
        .iter()
        .filter_map(|it| Some((format!("rare_{it}"), attributes.named(unit, it, writer)?)));
    let options = Vec::from_iter([("none".into(), "void".into())].into_iter().chain(known));
    writer.record(&format!("{name}_extra"), Shape::Union(None), &options)
}

/// Declares a tree of extended matches (ematches). Each has a header, followed by the data that its
/// kind's `change` operation receives.
fn matches<'a>(attributes: &mut Attributes<'a>, writer: &mut Writer<'a>) -> Option<String> {
    let (source, mut options) = (writer.source, Vec::new());
    for table in source.tables("struct tcf_ematch_ops") {
        let mut reading = AttributeUsage::default();
        let measured =
            table.member("datalen").and_then(|it| it.strip_prefix("sizeof(")?.strip_suffix(')'));
        reading.data = measured.map(|ty| (table.unit, ty));
        if let Some(change) = source.member_of(table, "change")
            && let Some(data) = change.parameters.get(1)
        {
            reading.follow_content(source, &Site::whole(change, data.name.clone()));
        }
        let data =
            attributes.structured(&table.name, &reading, writer).map_or("void".into(), |it| it.ty);
        let Some(kind) = table.member("kind").and_then(|it| writer.constant(table.unit, it)) else {
            continue;
        };
        let kind = format!("const[{kind}, int16]");
        let fields = [
            ("id", "int16"),
            ("kind", &kind),
            ("flags", "int32[0:7]"),
            ("data", &data),
            ("more", "optional[array[int32, 1:4]]"),
        ];
        options.push((
            identifier(&table.name),
            writer.fixed_record(&format!("{}_match", table.name), &fields),
        ));
    }
    options.first()?;
    let any = writer.record("any_match", Shape::Union(None), &options);
    let [first, second] = ["1", "2"].map(|order| attribute(order, false, &any, writer));
    let both = writer.fixed_record("two_matches", &[("first", &first), ("second", &second)]);
    let [one, two] = [(1, first), (2, both)].map(|(count, list)| {
        let header = attribute("1", false, &format!("const[{count}, int32]"), writer);
        let list = attribute("2", true, &list, writer);
        writer.fixed_record("match_tree", &[("header", &header), ("list", &list)])
    });
    Some(writer.one_of("matches", &[("one", &one), ("two", &two)]))
}
