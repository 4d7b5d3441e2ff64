//! Netlink attributes, from the target's tables of `struct nla_policy`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::Regex;

use super::{
    regex,
    source::{Definition, Source, UnitId},
    types::{BYTES, Shape, Writer, literal},
};

const ATTRIBUTE: &str = "type netlink_attribute[KIND, IS_NESTED, VALUE] {
\tlength\toffsetof[end, int16]
\tkind\tconst[KIND, int16:15]
\tis_nested\tconst[IS_NESTED, int16:1]
\tvalue\tVALUE
\tend\tvoid
} [packed, align[4]]";
/// Few, so that two messages often name one object.
const NAMES: [&str; 3] = ["a", "b", "lo"];
const DEEPEST: usize = 3;
const MOST_WORDS: usize = 64;
/// How far from a handler its attributes are looked for.
const STEPS: usize = 3;

static KIND: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"NLA_(?:[US](?<bits>8|16|32|64)|BE(?<big>16|32)|(?<other>MSECS|[US]INT|FLAG|(?:NUL_)?STRING|NESTED_ARRAY|NESTED|POLICY_ETH_ADDR))",
    )
});
static CHILD: LazyLock<Regex> =
    LazyLock::new(|| regex(r"NLA_POLICY_NESTED(?:_ARRAY)?\(\s*(?<policy>\w+)"));
static SIZE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?:\.len\s*=|_LEN\()\s*(?:sizeof\((?<type>[\w ]+)\)|(?<length>\w+))"));

type Name<'a> = (UnitId, &'a str);

pub(super) struct Policies<'a> {
    all: Vec<&'a Definition>,
    /// The attributes that are read with the high byte first.
    big_endian: BTreeSet<&'a str>,
    /// The policy that each nested attribute is parsed with, where one call names both.
    parsed_with: BTreeMap<&'a str, &'a Definition>,
    /// The syzlang for each policy at each depth, and with no name for any policy.
    written: BTreeMap<(Option<Name<'a>>, usize), String>,
}

/// Each attribute's name, and the text of its rule.
fn rules(policy: &Definition) -> impl Iterator<Item = (&str, &str)> {
    let members = policy.members.iter();
    members.filter_map(|(name, rule)| Some((name.strip_prefix('[')?.strip_suffix(']')?, &**rule)))
}

impl<'a> Policies<'a> {
    pub(super) fn of(source: &'a Source) -> Self {
        let is_policy = |it: &&Definition| it.ty == "struct nla_policy";
        let (mut big_endian, mut parsed_with) = (BTreeSet::new(), BTreeMap::new());
        for scope in source.definitions() {
            for call in scope.code.calls.iter().filter(|call| call.callee.starts_with("nla_")) {
                let index = |it: &'a String| it.split_once('[')?.1.strip_suffix(']');
                let Some(attribute) = call.arguments.iter().find_map(index) else { continue };
                if call.callee.starts_with("nla_get_be") {
                    big_endian.insert(attribute);
                }
                let mut named = call.arguments.iter().filter_map(|it| source.find(scope.unit, it));
                parsed_with.extend(named.find(is_policy).map(|policy| (attribute, policy)));
            }
        }
        let all = source.definitions().filter(is_policy).collect();
        Self { all, big_endian, parsed_with, written: BTreeMap::new() }
    }

    /// Those of `policy` that the handlers mention, or else all of them.
    pub(super) fn attributes(
        &mut self,
        name: &str,
        policy: Option<&'a Definition>,
        handlers: &[&'a Definition],
        writer: &mut Writer<'a>,
    ) -> String {
        let reached = handlers.iter().flat_map(|it| writer.source.called(it.whole(), STEPS));
        let mentioned: BTreeSet<&str> =
            reached.flat_map(|(_, code)| &code.names).map(String::as_str).collect();
        let is_mentioned = |rule: &(&str, &str)| mentioned.contains(rule.0);
        let Some(policy) = policy.filter(|it| rules(it).any(|it| is_mentioned(&it))) else {
            return self.whole(policy, 0, writer);
        };
        let options = self.options(policy, rules(policy).filter(is_mentioned), 0, writer);
        list(&format!("{name}_attribute"), &options, writer)
    }

    /// With no policy, the attributes of any one of the target's.
    fn whole(
        &mut self,
        policy: Option<&'a Definition>,
        depth: usize,
        writer: &mut Writer<'a>,
    ) -> String {
        let key = (policy.map(|it| (it.unit, &*it.name)), depth);
        if depth >= DEEPEST || policy.is_none() && self.all.is_empty() {
            return "array[int32]".into();
        } else if let Some(written) = self.written.get(&key) {
            return written.clone();
        }
        let written = if let Some(policy) = policy {
            let options = self.options(policy, rules(policy), depth, writer);
            list(&format!("{}_{depth}", policy.name), &options, writer)
        } else {
            let each = self.all.clone().into_iter().enumerate();
            let each =
                each.map(|(at, it)| (format!("policy{at}"), self.whole(Some(it), depth, writer)));
            let each: Vec<_> = each.collect();
            writer.record(&format!("any_policy_{depth}"), Shape::Union(None), &each)
        };
        self.written.insert(key, written.clone());
        written
    }

    fn options(
        &mut self,
        policy: &'a Definition,
        rules: impl Iterator<Item = (&'a str, &'a str)>,
        depth: usize,
        writer: &mut Writer<'a>,
    ) -> Vec<(String, String)> {
        let mut options = BTreeMap::new();
        for (name, rule) in rules {
            let (value, is_nested) = self.value(policy.unit, name, rule, depth, writer);
            let Some(kind) = writer.constant(policy.unit, name) else { continue };
            let attribute = attribute(&kind, is_nested, &value, writer);
            options.insert(format!("a_{}", super::identifier(name)), attribute);
        }
        options.into_iter().collect()
    }

    /// With whether it holds attributes.
    fn value(
        &mut self,
        unit: UnitId,
        name: &str,
        rule: &str,
        depth: usize,
        writer: &mut Writer<'a>,
    ) -> (String, bool) {
        let (kind, child) = (KIND.captures(rule), CHILD.captures(rule));
        let part = |name| Some(kind.as_ref()?.name(name)?.as_str());
        let declared = child.as_ref().and_then(|it| writer.source.find(unit, &it["policy"]));
        let parsed = self.parsed_with.get(name).copied();
        if child.is_some()
            || parsed.is_some()
            || part("other").is_some_and(|it| it.starts_with("NESTED"))
        {
            let inner = self.whole(declared.or(parsed), depth + 1, writer);
            let elements = format!("array[{}]", attribute("1", true, &inner, writer));
            return (if rule.contains("NESTED_ARRAY") { elements } else { inner }, true);
        }
        let value = match (part("bits"), part("big"), part("other")) {
            (Some("32"), ..) if name.ends_with("INDEX") => "int32[0:4]".into(),
            (Some(bits), ..) if bits != "8" && self.big_endian.contains(name) => {
                format!("int{bits}be")
            }
            (Some(bits), ..) => format!("int{bits}"),
            (_, Some(bits), _) => format!("int{bits}be"),
            (.., Some("FLAG")) => "void".into(),
            (.., Some("STRING" | "NUL_STRING")) => text(writer),
            (.., Some("POLICY_ETH_ADDR")) => "array[int8, 6]".into(),
            (.., Some(_)) => "int64".into(),
            _ => sized(unit, name, rule, writer).unwrap_or(BYTES.into()),
        };
        (value, false)
    }
}

pub(super) fn attribute(
    kind: &str,
    is_nested: bool,
    value: &str,
    writer: &mut Writer<'_>,
) -> String {
    writer.set("netlink_names", &NAMES.map(literal));
    let template = writer.declare("netlink_attribute", ATTRIBUTE);
    format!("{template}[{kind}, {}, {value}]", u8::from(is_nested))
}

fn list(name: &str, options: &[(String, String)], writer: &mut Writer<'_>) -> String {
    if options.is_empty() {
        return "array[int32]".into();
    }
    format!("array[{}]", writer.record(name, Shape::Union(None), options))
}

/// A name that a program chooses, or one by which the target knows a part of itself.
fn text(writer: &mut Writer<'_>) -> String {
    let members = writer.source.definitions().flat_map(|it| &it.members);
    let words = members.filter(|(member, value)| {
        let word = value.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        ["name", "kind", "id"].contains(&&**member)
            && word.is_some_and(|it| super::identifier(it) == it)
    });
    let words: BTreeSet<String> = words.map(|(_, value)| value.clone()).collect();
    let words: Vec<_> = words.into_iter().take(MOST_WORDS).collect();
    let mut options = vec![("chosen".to_owned(), "string[netlink_names]".to_owned())];
    if !words.is_empty() {
        options.push(("known".into(), format!("string[{}]", writer.set("netlink_words", &words))));
    }
    writer.record("netlink_text", Shape::Union(None), &options)
}

fn sized(unit: UnitId, name: &str, rule: &str, writer: &mut Writer<'_>) -> Option<String> {
    let size = SIZE.captures(rule)?;
    if let Some(ty) = size.name("type") {
        let ty = writer.compiler.ty(unit, ty.as_str())?;
        return Some(writer.convert(&ty, name));
    }
    let length =
        writer.compiler.number(unit, &size["length"]).filter(|it| (1..=256).contains(it))?;
    Some(format!("array[int8, {length}]"))
}
