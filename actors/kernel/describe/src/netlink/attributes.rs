//! Netlink attributes, from the target's tables of `struct nla_policy` and from the code that
//! reads each attribute.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use abaci_syzlang::identifier;
use regex::Regex;

use super::{
    kinds, nftables,
    plain::{is_scalar, object_name, plain},
    reading::{AttributeUsage, Site, nla_type_argument},
    traffic_control,
};
use crate::{
    regex,
    source::{Definition, Source, UnitId, is_constant},
    types::{Shape, Writer},
};

const MAX_DEPTH: usize = 8;
/// How many calls deep from a handler to search for the attributes that it reads.
const SEARCH_DEPTH: usize = 3;
/// Up to this many optional attributes each get a field. With more, they form an array of a union.
const MAX_OPTIONAL_FIELDS: usize = 12;

static NESTED_POLICY: LazyLock<Regex> =
    LazyLock::new(|| regex(r"NLA_POLICY_NESTED(?:_ARRAY)?\(\s*(?<policy>\w+)"));
/// Matches the attributes that say which device a message is about. A message is useless without
/// them.
static SUBJECT: LazyLock<Regex> = LazyLock::new(|| regex(r"_HEADER$|DEV_INDEX$|_IFINDEX$"));
/// Matches the attributes that identify an object by number rather than by name.
static NUMERIC_ID: LazyLock<Regex> = LazyLock::new(|| regex(r"_(?:HANDLE|POSITION|ID)$"));

/// What is known about the attributes at one nesting level.
pub(super) struct Table<'a> {
    pub(super) policy: Option<&'a Definition>,
    /// The common prefix of the attributes' names.
    pub(super) prefix: Option<&'a str>,
    /// The functions that first read these attributes.
    pub(super) readers: Vec<&'a Definition>,
}

#[derive(Clone)]
pub(super) struct Value {
    pub(super) ty: String,
    pub(super) is_nested: bool,
}

/// An attribute of a table, with the text of its rule in the policy.
#[derive(Clone, Copy)]
pub(super) struct Rule<'a> {
    pub(super) unit: UnitId,
    pub(super) name: &'a str,
    pub(super) text: &'a str,
}

pub(super) struct Attributes<'a> {
    source: &'a Source,
    /// Where each attribute is read.
    sites: BTreeMap<&'a str, Vec<Site<'a>>>,
    /// The attributes that some policy has a rule for.
    in_policy: BTreeSet<&'a str>,
    /// The kinds of named object that messages create, such as `TABLE`.
    objects: BTreeSet<&'a str>,
    /// Each attribute's value. The entry is `None` during conversion, since an attribute may
    /// contain itself.
    written: BTreeMap<&'a str, Option<Value>>,
    depth: usize,
}

fn rules(policy: &Definition) -> impl Iterator<Item = Rule<'_>> {
    policy.members.iter().filter_map(|(name, text)| {
        Some(Rule { unit: policy.unit, name: name.strip_prefix('[')?.strip_suffix(']')?, text })
    })
}

pub(super) fn attribute(
    kind: &str,
    is_nested: bool,
    value: &str,
    writer: &mut Writer<'_>,
) -> String {
    writer.network(&format!("netlink_attribute[{kind}, {}, {value}]", u8::from(is_nested)))
}

impl<'a> Attributes<'a> {
    pub(super) fn of(source: &'a Source) -> Self {
        let mut sites: BTreeMap<&str, Vec<Site<'_>>> = BTreeMap::new();
        for function in source.definitions() {
            for (expression, name) in BTreeSet::from_iter(&function.code.subscripts) {
                sites.entry(name).or_default().push(Site::whole(function, expression.clone()));
            }
            for case in function.cases.iter().filter(|case| is_constant(&case.label)) {
                let Some(attribute) = nla_type_argument(function, &case.subject) else { continue };
                let site =
                    Site { function, range: case.code.range.clone(), expression: attribute.into() };
                sites.entry(&case.label).or_default().push(site);
            }
        }
        let in_policy =
            source.tables("struct nla_policy").flat_map(rules).map(|it| it.name).collect();
        let (objects, written, depth) = Default::default();
        Self { source, sites, in_policy, objects, written, depth }
    }

    /// Records the kinds of object that `messages` create. For example, `NEWTABLE` creates the
    /// objects that `*_TABLE` attributes refer to.
    pub(super) fn record_object_kinds(&mut self, messages: impl Iterator<Item = &'a str>) {
        self.objects.extend(messages.filter_map(|name| Some(name.split_once("_NEW")?.1)));
    }

    /// The kind of object that an attribute names.
    fn object(&self, rule: Rule<'_>) -> Option<&'a str> {
        let word = rule.name.trim_end_matches("_NAME").rsplit('_').next()?;
        self.objects.get(word).copied().filter(|_| rule.text.contains("STRING"))
    }

    /// Declares the attributes of one message. A policy may serve many messages, so only the
    /// attributes that the handlers mention are kept.
    pub(super) fn of_message(
        &mut self,
        name: &str,
        policy: Option<&'a Definition>,
        handlers: &[&'a Definition],
        writer: &mut Writer<'a>,
    ) -> String {
        let source = self.source;
        let reached = |steps| handlers.iter().flat_map(move |it| source.called(it.whole(), steps));
        let mentioned: BTreeSet<&str> =
            reached(SEARCH_DEPTH).flat_map(|it| &it.1.names).map(String::as_str).collect();
        let table = Table { policy, prefix: None, readers: reached(1).map(|it| it.0).collect() };
        let mut rules = self.rules(&table);
        if rules.iter().any(|it| mentioned.contains(it.name)) {
            rules.retain(|it| mentioned.contains(it.name) || SUBJECT.is_match(it.name));
        }
        if rules.is_empty() {
            return writer.network("optional[any_body]");
        }
        self.attribute_struct(name, rules, &table, Some(name), writer)
    }

    pub(super) fn list(
        &mut self,
        name: &str,
        table: &Table<'a>,
        writer: &mut Writer<'a>,
    ) -> String {
        self.attribute_struct(name, self.rules(table), table, None, writer)
    }

    /// The attributes in the table's policy, plus those that its readers use although no policy
    /// lists them.
    fn rules(&self, table: &Table<'a>) -> Vec<Rule<'a>> {
        let mut own: Vec<Rule<'a>> = table.policy.into_iter().flat_map(rules).collect();
        let first = own.first().map_or("", |it| it.name);
        let mut stems = first.rmatch_indices('_').map(|(at, _)| &first[..=at]);
        let shared = stems.find(|stem| own.iter().all(|it| it.name.starts_with(stem)));
        if let Some(prefix) = table.prefix.or(shared).filter(|it| it.len() > 1) {
            let units: BTreeSet<UnitId> = table.readers.iter().map(|it| it.unit).collect();
            let read = self
                .sites
                .iter()
                .flat_map(|(name, sites)| sites.iter().map(|it| (*name, it.function.unit)));
            let more =
                read.chain(traffic_control::extensions(self.source).map(|it| (it.name, it.unit)));
            let more = more.filter(|(name, unit)| {
                name.starts_with(prefix)
                    && units.contains(unit)
                    && (table.policy.is_none() || !self.in_policy.contains(name))
            });
            own.extend(BTreeMap::from_iter(more).into_iter().map(|(name, unit)| Rule {
                unit,
                name,
                text: "",
            }));
        }
        let mut seen = BTreeSet::new();
        own.retain(|it| {
            let is_empty = it.name.ends_with("_UNSPEC") || it.name.ends_with("_PAD");
            !is_empty && !it.text.contains("NLA_REJECT") && seen.insert(it.name)
        });
        own
    }

    /// Declares a struct of the required attributes and the optional ones. `message` is the
    /// message's name if these are its top-level attributes.
    fn attribute_struct(
        &mut self,
        name: &str,
        mut rules: Vec<Rule<'a>>,
        table: &Table<'a>,
        message: Option<&str>,
        writer: &mut Writer<'a>,
    ) -> String {
        // A helper that receives the parsed attributes may check for required ones on its caller's
        // behalf.
        let takes_table = |it: &&Definition| {
            it.parameters.iter().any(|it| it.ty == "struct nlattr" && it.pointers > 1)
        };
        let helpers = table.readers.iter().filter_map(|reader| {
            let called = self.source.called(reader.whole(), 1).into_iter().skip(1);
            let helpers = Vec::from_iter(called.map(|it| it.0).filter(takes_table));
            // If there are several helpers, ignore them, since each may serve a different case.
            helpers.first().copied().filter(|_| helpers.len() == 1 && message.is_none())
        });
        let requirements = table.readers.iter().copied().chain(helpers).flat_map(|function| {
            let value = |need| function.code.assignments.iter().find(|it| it.place == need);
            function
                .required
                .iter()
                .map(move |need| value(need.as_str()).map_or(need, |it| &it.value))
        });
        let needed: BTreeSet<&str> =
            requirements.filter_map(|it| it.trim_end_matches(']').rsplit('[').next()).collect();
        let (mut fields, mut optional) = (Vec::new(), Vec::<(String, String)>::new());
        for registry in &kinds::NESTED {
            if registry.attributes.iter().all(|name| rules.iter().any(|it| it.name == *name))
                && let Some(kinds) = self.kinds(registry, rules[0].unit, writer)
            {
                rules.retain(|it| !registry.attributes.contains(&it.name));
                fields.push(("kind".to_owned(), kinds));
            }
        }
        for rule in rules {
            let object = self.object(rule);
            let value = match object {
                Some(object) => {
                    let creates = message.is_some_and(|it| it.ends_with(&format!("_NEW{object}")));
                    Value { ty: object_name(object, creates, writer), is_nested: false }
                }
                None => self.value(rule, writer),
            };
            let Some(kind) = writer.constant(rule.unit, rule.name) else { continue };
            let (field, ty) = (
                format!("a_{}", identifier(rule.name)),
                attribute(&kind, value.is_nested, &value.ty, writer),
            );
            if needed.contains(rule.name)
                || SUBJECT.is_match(rule.name)
                || object.and(message).is_some()
            {
                fields.push((field, format!("likely[{ty}]")));
            } else if rule.name.ends_with("_FD")
                || !self.objects.is_empty() && NUMERIC_ID.is_match(rule.name)
            {
                // Seldom send this attribute: a valid value is a descriptor from another subsystem,
                // or an id that the kernel assigned.
                fields.push((field, format!("seldom[{ty}]")));
            } else if let Some((_, length)) = optional.pop_if(|it| it.0 == format!("{field}_LEN")) {
                let parts = [("length", &*length), ("value", &*ty)];
                optional.push((field, writer.fixed_record(rule.name, &parts)));
            } else {
                optional.push((field, ty));
            }
        }
        if optional.len() > MAX_OPTIONAL_FIELDS {
            let any = writer.record(&format!("{name}_attribute"), Shape::Union(None), &optional);
            fields.push(("others".into(), format!("array[{any}]")));
        } else {
            fields
                .extend(optional.into_iter().map(|(field, ty)| (field, format!("optional[{ty}]"))));
        }
        if fields.is_empty() {
            return "array[int32]".into();
        }
        writer.record(&format!("{name}_attributes"), Shape::Struct, &fields)
    }

    /// For each registered kind, returns its name and a struct of its kind and options attributes.
    pub(super) fn each_kind(
        &mut self,
        registry: &kinds::Registry,
        unit: UnitId,
        writer: &mut Writer<'a>,
    ) -> Vec<(String, String)> {
        let numbers = registry.attributes.map(|name| writer.constant(unit, name));
        let mut each = Vec::new();
        for kind in registry.all(writer) {
            let options = kind.options(self, writer);
            let [Some(key), Some(data)] = &numbers else { continue };
            let key = attribute(key, false, &kind.key, writer);
            let options = format!("likely[{}]", attribute(data, true, &options, writer));
            let name = identifier(&kind.table.name);
            each.push((
                identifier(&kind.name),
                writer.fixed_record(&name, &[("kind", &key), ("options", &options)]),
            ));
        }
        each
    }

    pub(super) fn kinds(
        &mut self,
        registry: &kinds::Registry,
        unit: UnitId,
        writer: &mut Writer<'a>,
    ) -> Option<String> {
        let each = self.each_kind(registry, unit, writer).into_iter().enumerate();
        let options = Vec::from_iter(each.map(|(at, (name, ty))| (format!("k{at}_{name}"), ty)));
        let name = format!("any_{}", registry.attributes[0]);
        (!options.is_empty()).then(|| writer.record(&name, Shape::Union(None), &options))
    }

    /// The syzlang for the attribute `name`, when the caller has no policy for it. Any policy's
    /// rule for that name is used.
    pub(super) fn named(
        &mut self,
        unit: UnitId,
        name: &'a str,
        writer: &mut Writer<'a>,
    ) -> Option<String> {
        let mut known = self.source.tables("struct nla_policy").flat_map(rules);
        let rule = known.find(|it| it.name == name).unwrap_or(Rule { unit, name, text: "" });
        let value = self.value(rule, writer);
        Some(attribute(&writer.constant(unit, name)?, value.is_nested, &value.ty, writer))
    }

    fn value(&mut self, rule: Rule<'a>, writer: &mut Writer<'a>) -> Value {
        let known = self.written.get(rule.name).cloned();
        if let Some(known) = known.or((self.depth >= MAX_DEPTH).then_some(None)) {
            return known.unwrap_or(Value { ty: "array[int32]".into(), is_nested: true });
        }
        let mut reading = AttributeUsage::default();
        for site in self.sites.get(rule.name).into_iter().flatten() {
            reading.follow(self.source, site);
        }
        let child = NESTED_POLICY
            .captures(rule.text)
            .and_then(|it| self.source.find(rule.unit, &it["policy"]));
        if let Some(child) =
            child.filter(|_| !rule.text.contains("NESTED_ARRAY") || reading.element.is_none())
        {
            let table = reading.table.get_or_insert(Table {
                policy: None,
                prefix: None,
                readers: Vec::new(),
            });
            table.policy = Some(child);
        }
        self.written.insert(rule.name, None);
        self.depth += 1;
        let mut value = traffic_control::value(rule.unit, rule.name, &reading, self, writer)
            .or_else(|| nftables::value(rule.unit, rule.name, &reading, self, writer))
            .or_else(|| {
                self.structured(rule.name, &reading, writer)
                    .filter(|it| it.is_nested || !is_scalar(rule))
            })
            .unwrap_or_else(|| plain(rule, &reading, writer));
        if rule.text.contains("NESTED_ARRAY") && reading.element.is_none() {
            value.ty = format!("array[{}]", attribute("1", true, &value.ty, writer));
        }
        self.depth -= 1;
        self.written.insert(rule.name, Some(value.clone()));
        value
    }

    /// The value of an attribute that is read as a struct, as nested attributes or as a list.
    pub(super) fn structured(
        &mut self,
        name: &str,
        reading: &AttributeUsage<'a>,
        writer: &mut Writer<'a>,
    ) -> Option<Value> {
        let data = reading.data.and_then(|(unit, ty)| {
            let ty = writer.compiler.ty(unit, ty)?;
            let (one, size) = (writer.convert(&ty, name), ty.size());
            let is_repeated = reading.is_repeated && writer.is_fixed(&ty);
            Some((if is_repeated { format!("array[{one}, 1:3]") } else { one }, size))
        });
        let table = reading.table.as_ref().filter(|it| !self.rules(it).is_empty());
        let nested = match (table, &reading.element) {
            (Some(table), _) => self.list(name, table, writer),
            (None, Some(element)) => self.elements(name, reading, element, writer),
            (None, None) => return data.map(|(ty, _)| Value { ty, is_nested: false }),
        };
        let Some((data, size)) = data.filter(|_| reading.follows_data) else {
            return Some(Value { ty: nested, is_nested: true });
        };
        let padding = format!("array[const[0, int8], {}]", size.next_multiple_of(4) - size);
        let mut fields = vec![("data", &*data), ("attributes", &nested)];
        fields.splice(1..1, (size % 4 != 0).then_some(("padding", &*padding)));
        Some(Value { ty: writer.fixed_record(name, &fields), is_nested: false })
    }

    fn elements(
        &mut self,
        name: &str,
        list: &AttributeUsage<'a>,
        element: &AttributeUsage<'a>,
        writer: &mut Writer<'a>,
    ) -> String {
        let mut options = Vec::new();
        for &(unit, kind) in list.element_kinds.iter().filter(|_| list.element_kinds.len() > 1) {
            options.extend(self.named(unit, kind, writer).map(|ty| (format!("a_{kind}"), ty)));
        }
        if !options.is_empty() {
            return format!(
                "array[{}]",
                writer.record(&format!("{name}_element"), Shape::Union(None), &options)
            );
        }
        let (unit, kind) = list.element_kinds.first().copied().unwrap_or((0, "1"));
        let value = self.structured(&format!("{name}_element"), element, writer);
        let value =
            value.unwrap_or_else(|| plain(Rule { unit, name: kind, text: "" }, element, writer));
        let kind = writer.constant(unit, kind).unwrap_or("1".into());
        format!("array[{}, 1:6]", attribute(&kind, value.is_nested, &value.ty, writer))
    }
}
