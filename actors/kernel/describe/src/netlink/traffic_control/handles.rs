//! The numbers by which messages name qdiscs, classes, filters and actions.

use crate::{netlink::kinds::Kind, types::Writer};

pub(super) fn numbers(values: &[&str]) -> Vec<String> {
    values.iter().map(|it| it.to_string()).collect()
}

/// The resources for the major number of a handle: one for any qdisc, and one for qdiscs that
/// accept filters.
pub(super) fn qdiscs(writer: &mut Writer<'_>) -> [String; 2] {
    let any = writer.chosen("qdisc", "chosen16", &[]);
    [any.clone(), writer.chosen("qdisc_with_filters", &any, &[])]
}

pub(super) fn qdisc_of(kind: &Kind<'_>, writer: &mut Writer<'_>) -> String {
    let classes = writer.source.member_of(kind.table, "cl_ops");
    let takes_filters = classes.is_some_and(|it| it.member("tcf_block").is_some());
    let base = qdiscs(writer)[usize::from(takes_filters)].clone();
    let values =
        if is_ingress(kind) { numbers(&["0xffff"]) } else { numbers(&["1", "2", "3", "4", "5"]) };
    writer.chosen(&format!("qdisc_{}", kind.name), &base, &values)
}

pub(super) fn is_ingress(kind: &Kind<'_>) -> bool {
    kind.table.member("ingress_block_set").is_some()
}

pub(super) fn class_number(writer: &mut Writer<'_>) -> String {
    writer.chosen("class_number", "chosen16", &numbers(&["1", "1", "2", "3"]))
}

/// The resource for a filter's handle. Its values are 0 (any), small numbers, a u32 hash table, and
/// an entry of u32's first table.
pub(super) fn filter_handle(writer: &mut Writer<'_>) -> String {
    writer.chosen(
        "filter_handle",
        "chosen32",
        &numbers(&["0", "0", "1", "2", "0x100000", "0x80000800"]),
    )
}

pub(super) fn action_of(kind: &str, writer: &mut Writer<'_>) -> String {
    writer.chosen(&format!("action_{kind}"), "action_index", &numbers(&["1", "2"]))
}

pub(super) fn handle(minor: &str, major: &str, writer: &mut Writer<'_>) -> String {
    writer.fixed_record("tc_handle", &[("minor", minor), ("major", major)])
}
