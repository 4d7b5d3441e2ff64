//! Describes qdiscs, classes, filters and actions. Each kind gets its own message, and handles tie
//! the messages together.

mod handles;
mod options;

use abaci_syzlang::identifier;
use handles::{
    action_of, class_number, filter_handle, handle, is_ingress, numbers, qdisc_of, qdiscs,
};
use options::{actions, seldom};

use super::{
    Attributes, Message, NETLINK_ROUTE, Purpose,
    attributes::attribute,
    kinds::{self, ACTIONS, FILTERS, Kind, QDISCS},
    routing::Handlers,
};
use crate::{
    source::UnitId,
    types::{Shape, Writer},
};
pub(super) use options::{extensions, value};

/// These values are fixed by the kernel's UAPI.
const TCA_KIND: &str = "1";
const TCA_OPTIONS: &str = "2";
const TCA_ACT_TAB: &str = "1";
const TCA_ACT_INDEX: &str = "3";
const TCA_MATCHALL_ACT: &str = "2";
const ZERO: &str = "const[0, int32]";

/// One type of message, with what its variants have in common.
struct Request<'a, 'w> {
    kind: String,
    unit: UnitId,
    purpose: Purpose,
    attributes: &'w mut Attributes<'a>,
    writer: &'w mut Writer<'a>,
}

/// Describes a traffic control message. Returns false if the message is not one.
pub(super) fn describe<'a>(
    handlers: &Handlers<'a>,
    attributes: &mut Attributes<'a>,
    writer: &mut Writer<'a>,
) -> bool {
    let Some((verb, object)) =
        handlers.kind.strip_prefix("RTM_").and_then(|it| it.split_at_checked(3))
    else {
        return false;
    };
    let kind = writer.constant(handlers.unit, handlers.kind).unwrap_or("0".into());
    let mut request =
        Request { kind, unit: handlers.unit, purpose: handlers.purpose(), attributes, writer };
    match (verb, object) {
        ("NEW", "QDISC") => request.new_qdiscs(),
        ("NEW", "TCLASS") => request.new_classes(),
        ("NEW", "TFILTER") => request.new_filters(),
        ("NEW", "CHAIN") => request.new_chains(),
        ("NEW", "ACTION") => request.new_actions(),
        (_, "QDISC" | "TCLASS") => {
            request.existing_qdisc_or_class(handlers.kind, object == "TCLASS")
        }
        (_, "TFILTER" | "CHAIN") => request.existing_filter(handlers.kind),
        (_, "ACTION") => request.existing_action(handlers.kind),
        _ => return false,
    }
    true
}

impl<'a> Request<'a, '_> {
    fn send(&mut self, name: &str, header: String, attributes: &[(&str, &str)]) {
        let attributes = self.writer.fixed_record(&format!("{name}_attributes"), attributes);
        let kind = format!("const[{}, int16]", self.kind);
        Message { kind, purpose: self.purpose, header, attributes }.send(
            name,
            NETLINK_ROUTE,
            self.writer,
        );
    }

    /// Declares a `struct tcmsg`.
    fn header(&mut self, handle: &str, parent: &str, info: &str) -> String {
        self.header_on("device_index", handle, parent, info)
    }

    fn header_on(&mut self, device: &str, handle: &str, parent: &str, info: &str) -> String {
        let device = self.writer.network(device);
        let fields = [
            ("family", ZERO),
            ("device", &device),
            ("handle", handle),
            ("parent", parent),
            ("info", info),
        ];
        self.writer.fixed_record("tc_header", &fields)
    }

    fn seldom(&mut self, name: &str, names: &[&'a str]) -> String {
        seldom(name, names, self.unit, self.attributes, self.writer)
    }

    fn send_kind(
        &mut self,
        name: &str,
        header: String,
        kind: &Kind<'a>,
        options: &str,
        more: &str,
    ) {
        let key = attribute(TCA_KIND, false, &kind.key, self.writer);
        let options = format!("likely[{}]", attribute(TCA_OPTIONS, true, options, self.writer));
        self.send(name, header, &[("kind", &key), ("options", &options), ("more", more)]);
    }

    /// The parent of a qdisc: the root of a device, or a class of one of its qdiscs.
    fn place(&mut self) -> String {
        let ([qdisc, _], class) = (qdiscs(self.writer), class_number(self.writer));
        let (root, class) = ("const[-1, int32]", handle(&class, &qdisc, self.writer));
        self.writer.one_of("qdisc_place", &[("root", root), ("root_too", root), ("class", &class)])
    }

    fn new_qdiscs(&mut self) {
        let more = self
            .seldom("qdisc", &["TCA_RATE", "TCA_STAB", "TCA_INGRESS_BLOCK", "TCA_EGRESS_BLOCK"]);
        for kind in QDISCS.all(self.writer) {
            let (qdisc, options) =
                (qdisc_of(&kind, self.writer), kind.options(self.attributes, self.writer));
            let [new, old] = [&format!("{qdisc} (inout)"), &qdisc]
                .map(|it| handle("const[0, int16]", it, self.writer));
            let place =
                if is_ingress(&kind) { "const[0xfffffff1, int32]".into() } else { self.place() };
            let device = if is_ingress(&kind) { "receiving_device_index" } else { "device_index" };
            let header = self.header_on(device, &new, &place, ZERO);
            self.send_kind(&format!("new_{qdisc}"), header, &kind, &options, &more);
            if let Some(kind) = kind.changed(self.writer.source) {
                let (header, options) =
                    (self.header(&old, ZERO, ZERO), kind.options(self.attributes, self.writer));
                self.send_kind(&format!("change_{qdisc}"), header, &kind, &options, &more);
            }
        }
        // Most qdisc code runs only when packets queue up, so send frames with a class id as their
        // priority.
        let ([qdisc, _], class) = (qdiscs(self.writer), class_number(self.writer));
        let rest = format!(
            "(device device_index, frame ptr[in, ether_frame], size bytesize[frame], by_peer const[0], minor {class}, major {qdisc})"
        );
        self.writer.pseudo_call("syz_transmit_frame", "through_qdisc", rest);
    }

    fn new_classes(&mut self) {
        let (source, more) = (self.writer.source, self.seldom("class", &["TCA_RATE"]));
        for kind in QDISCS.all(self.writer) {
            let classes = source.member_of(kind.table, "cl_ops");
            let Some(change) = classes.and_then(|it| source.member_of(it, "change")) else {
                continue;
            };
            let name = format!("class_of_{}", identifier(&kind.name));
            let reading = kinds::options_read_by(&[change], source);
            let options = self.attributes.structured(&name, &reading, self.writer);
            let (qdisc, class) = (qdisc_of(&kind, self.writer), class_number(self.writer));
            let own = handle(&class, &qdisc, self.writer);
            let parent = handle("likely_zero[int16, int16[1:3]]", &qdisc, self.writer);
            let header = self.header(&own, &parent, ZERO);
            self.send_kind(&name, header, &kind, &options.map_or("void".into(), |it| it.ty), &more);
        }
    }

    fn existing_qdisc_or_class(&mut self, name: &str, is_class: bool) {
        let ([qdisc, _], class) = (qdiscs(self.writer), class_number(self.writer));
        let own = handle(if is_class { &class } else { "const[0, int16]" }, &qdisc, self.writer);
        let place = if is_class { ZERO.into() } else { self.place() };
        let header = self.header(&own, &place, ZERO);
        let more = self.seldom("dump", &["TCA_DUMP_INVISIBLE"]);
        self.send(name, header, &[("more", &more)]);
    }

    /// Declares the header of a filter message. A filter is identified by its priority within one
    /// qdisc or class.
    fn filter_header(&mut self, priority: &str) -> String {
        let writer = &mut *self.writer;
        let ([_, qdisc], protocols) =
            (qdiscs(writer), numbers(&["3", "3", "3", "3", "3", "3", "0x800", "0x86dd"]));
        // The minor numbers select the qdisc itself, the ingress or egress side of clsact, or a
        // class.
        let minor = writer.chosen(
            "filter_place",
            "chosen16",
            &numbers(&["0", "0", "0", "0", "0xfff2", "0xfff3", "1"]),
        );
        let own =
            filter_handle(writer) + if priority.ends_with("(inout)") { " (inout)" } else { "" };
        let protocol = writer.chosen("filter_protocol", "chosen16be", &protocols);
        let info =
            writer.fixed_record("filter_info", &[("protocol", &protocol), ("priority", priority)]);
        let parent = handle(&minor, &qdisc, writer);
        self.header(&own, &parent, &info)
    }

    fn new_filters(&mut self) {
        let (any, more) = (
            self.writer.chosen("filter", "chosen16", &[]),
            self.seldom("filter", &["TCA_RATE", "TCA_CHAIN"]),
        );
        for kind in FILTERS.all(self.writer) {
            let filter = self.writer.chosen(
                &format!("filter_{}", kind.name),
                &any,
                &numbers(&["1", "2", "3", "4"]),
            );
            let options = kind.options(self.attributes, self.writer);
            for (verb, priority) in [("new", &format!("{filter} (inout)")), ("change", &filter)] {
                let header = self.filter_header(priority);
                self.send_kind(&format!("{verb}_{filter}"), header, &kind, &options, &more);
            }
        }
        // An action runs only from a filter. The matchall filter passes every packet to it.
        for (kind, action) in self.attributes.each_kind(&ACTIONS, self.unit, self.writer) {
            let filter =
                self.writer.chosen("filter_with_action", &any, &numbers(&["1", "2", "3", "4"]));
            let (name, header) =
                (format!("filter_with_{kind}"), self.filter_header(&format!("{filter} (inout)")));
            let list = actions(
                &format!("new_action_{kind}"),
                &action,
                self.unit,
                self.attributes,
                self.writer,
            );
            let options = attribute(
                TCA_OPTIONS,
                true,
                &attribute(TCA_MATCHALL_ACT, true, &list, self.writer),
                self.writer,
            );
            let key = attribute(TCA_KIND, false, "string[\"matchall\"]", self.writer);
            self.send(&name, header, &[("kind", &key), ("options", &options)]);
        }
        // Filters run only when a packet arrives. The last argument exists only to make the program
        // create a filter first.
        let rest = format!(
            "(device device_index, frame ptr[in, ether_frame], size bytesize[frame], filter {any})"
        );
        self.writer.pseudo_call("syz_pass_frame", "through_filter", rest);
    }

    fn chain(&mut self) -> String {
        self.attributes
            .named(self.unit, "TCA_CHAIN", self.writer)
            .map_or("void".into(), |it| format!("optional[{it}]"))
    }

    fn new_chains(&mut self) {
        let (header, chain) = (self.filter_header("const[0, int16]"), self.chain());
        self.send("new_chain", header.clone(), &[("chain", &chain)]);
        for kind in
            FILTERS.all(self.writer).iter().filter(|it| it.table.member("tmplt_create").is_some())
        {
            let options = kind.options(self.attributes, self.writer);
            self.send_kind(
                &format!("new_chain_{}", kind.name),
                header.clone(),
                kind,
                &options,
                &chain,
            );
        }
    }

    fn existing_filter(&mut self, name: &str) {
        let any = self.writer.chosen("filter", "chosen16", &[]);
        let header = self.filter_header(&format!("likely_zero[int16, {any}]"));
        let own = self.filter_header(&any);
        let header =
            self.writer.one_of("old_filter", &[("one", &own), ("one_too", &own), ("all", &header)]);
        let more = self.seldom("old_filter", &["TCA_CHAIN", "TCA_DUMP_FLAGS"]);
        self.send(name, header, &[("more", &more)]);
    }

    fn new_actions(&mut self) {
        for (kind, action) in self.attributes.each_kind(&ACTIONS, self.unit, self.writer) {
            // The kernel ignores TCA_ACT_INDEX here. It comes first so that the index in the
            // options then takes the same value.
            let index = format!("{} (inout)", action_of(&kind, self.writer));
            let index = self.writer.fixed_record("new_action_index", &[("index", &index)]);
            let index = attribute(TCA_ACT_INDEX, false, &index, self.writer);
            let name = format!("lone_action_{kind}");
            let action = self.writer.fixed_record(&name, &[("index", &index), ("action", &action)]);
            let name = format!("new_action_{kind}");
            let list = actions(&name, &action, self.unit, self.attributes, self.writer);
            let list = attribute(TCA_ACT_TAB, true, &list, self.writer);
            self.send(&name, ZERO.into(), &[("actions", &list)]);
        }
    }

    fn existing_action(&mut self, name: &str) {
        let mut lists = Vec::new();
        for kind in ACTIONS.all(self.writer) {
            let (name, writer) = (identifier(&kind.name), &mut *self.writer);
            let key = attribute(TCA_KIND, false, &kind.key, writer);
            let index = attribute(TCA_ACT_INDEX, false, &action_of(&name, writer), writer);
            let action = writer.fixed_record("old_action", &[("kind", &key), ("index", &index)]);
            let [first, second, third] =
                ["1", "2", "3"].map(|order| attribute(order, true, &action, writer));
            let [second, third] = [second, third].map(|it| format!("optional[{it}]"));
            let all = [("first", &*first), ("second", &second), ("third", &third)];
            lists.push((format!("of_{name}"), writer.fixed_record("old_actions", &all)));
        }
        if lists.is_empty() {
            return;
        }
        let list = self.writer.record("old_actions_of_a_kind", Shape::Union(None), &lists);
        let list = attribute(TCA_ACT_TAB, true, &list, self.writer);
        let more = self.seldom("old_action", &["TCA_ROOT_FLAGS", "TCA_ROOT_TIME_DELTA"]);
        self.send(name, ZERO.into(), &[("actions", &list), ("more", &more)]);
    }
}
