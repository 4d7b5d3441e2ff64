//! Kinds of object that are registered with an operations table, such as qdiscs and link types. A
//! message names the kind in one attribute, and holds that kind's options in another.

use abaci_syzlang::{identifier, string_literal};

use super::{
    attributes::{Attributes, Table},
    reading::{AttributeUsage, Site},
};
use crate::{
    source::{Definition, Source},
    types::Writer,
};

pub(super) struct Registry {
    /// The C type of the operations tables. Their member `member` holds the kind's name or number.
    table: &'static str,
    member: &'static str,
    /// The attribute that names the kind, and the attribute that holds its options.
    pub(super) attributes: [&'static str; 2],
    /// The table members whose functions receive the options.
    readers: &'static [&'static str],
}

pub(super) const QDISCS: Registry = Registry {
    table: "struct Qdisc_ops",
    member: "id",
    attributes: ["TCA_KIND", "TCA_OPTIONS"],
    readers: &["init"],
};
pub(super) const FILTERS: Registry = Registry {
    table: "struct tcf_proto_ops",
    member: "kind",
    attributes: ["TCA_KIND", "TCA_OPTIONS"],
    readers: &["change"],
};
pub(super) const ACTIONS: Registry = Registry {
    table: "struct tc_action_ops",
    member: "kind",
    attributes: ["TCA_ACT_KIND", "TCA_ACT_OPTIONS"],
    readers: &["init"],
};
pub(super) const LINKS: Registry = Registry {
    table: "struct rtnl_link_ops",
    member: "kind",
    attributes: ["IFLA_INFO_KIND", "IFLA_INFO_DATA"],
    readers: &["validate", "newlink"],
};
pub(super) const EXPRESSIONS: Registry = Registry {
    table: "struct nft_expr_type",
    member: "name",
    attributes: ["NFTA_EXPR_NAME", "NFTA_EXPR_DATA"],
    readers: &["select_ops", "ops"],
};
/// The registries whose two attributes may appear in any policy.
pub(super) const NESTED: [Registry; 4] = [
    ACTIONS,
    LINKS,
    EXPRESSIONS,
    Registry {
        table: "struct nft_object_type",
        member: "type",
        attributes: ["NFTA_OBJ_TYPE", "NFTA_OBJ_DATA"],
        readers: &["select_ops", "ops"],
    },
];

pub(super) struct Kind<'a> {
    pub(super) table: &'a Definition,
    pub(super) name: String,
    /// The syzlang type for the value of the attribute that names this kind.
    pub(super) key: String,
    readers: Vec<&'a Definition>,
}

impl Registry {
    pub(super) fn all<'a>(&self, writer: &mut Writer<'a>) -> Vec<Kind<'a>> {
        let source = writer.source;
        let kind = |table: &'a Definition| {
            let named = table.member(self.member)?;
            let (name, key) = if self.member == "type" {
                let number = writer.constant(table.unit, named)?;
                (named.to_owned(), format!("const[{number}, int32be]"))
            } else {
                let name = writer.compiler.text(table.unit, named)?;
                (name.clone(), format!("string[{}]", string_literal(&name)))
            };
            // A member may name a further table, whose `init` then reads the options.
            let readers = self.readers.iter().filter_map(|it| source.member_of(table, it));
            let readers = readers.map(|it| source.member_of(it, "init").unwrap_or(it)).collect();
            Some(Kind { table, name, key, readers })
        };
        source.tables(self.table).filter_map(kind).collect()
    }
}

/// Infers how `functions` read their options. Each receives either the options attribute itself or
/// the array of the message's attributes.
pub(super) fn options_read_by<'a>(
    functions: &[&'a Definition],
    source: &'a Source,
) -> AttributeUsage<'a> {
    let mut reading = AttributeUsage::default();
    for function in functions {
        let Some(given) = function.parameters.iter().find(|it| it.ty == "struct nlattr") else {
            continue;
        };
        let expression = match given.pointers {
            1 => given.name.clone(),
            _ => format!("{}[TCA_OPTIONS]", given.name),
        };
        reading.follow(source, &Site::whole(function, expression));
    }
    reading
}

impl<'a> Kind<'a> {
    /// Returns this kind with the options that its `change` operation reads, or `None` if it has no
    /// such operation.
    pub(super) fn changed(&self, source: &'a Source) -> Option<Self> {
        let readers = vec![source.member_of(self.table, "change")?];
        Some(Self { table: self.table, name: self.name.clone(), key: self.key.clone(), readers })
    }

    pub(super) fn options(
        &self,
        attributes: &mut Attributes<'a>,
        writer: &mut Writer<'a>,
    ) -> String {
        let name = format!("{}_options", identifier(&self.table.name));
        if let Some(policy) = writer.source.member_of(self.table, "policy") {
            let table = Table { policy: Some(policy), readers: self.readers.clone(), prefix: None };
            return attributes.list(&name, &table, writer);
        }
        let reading = options_read_by(&self.readers, writer.source);
        attributes.structured(&name, &reading, writer).map_or("void".into(), |it| it.ty)
    }
}
