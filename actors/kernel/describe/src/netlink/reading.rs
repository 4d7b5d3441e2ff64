//! Follows a netlink attribute through the code that reads it, to infer what it holds.

use std::{collections::BTreeSet, ops::Range, sync::LazyLock};

use regex::Regex;

use super::attributes::Table;
use crate::{
    regex,
    source::{Assignment, Definition, Invocation, Source, UnitId, is_constant},
};

const MAX_DEPTH: usize = 5;
static INTEGER_GETTER: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^nla_get_(?:[us]|(be)|le)(8|16|32|64)"));
static CAST: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:\([\w\s]+\*\s*\)\s*)+"));

/// An expression, with the range of a function in which it refers to the same value.
pub(super) struct Site<'a> {
    pub(super) function: &'a Definition,
    pub(super) range: Range<usize>,
    pub(super) expression: String,
}

impl<'a> Site<'a> {
    pub(super) fn whole(function: &'a Definition, expression: String) -> Self {
        Self { function, range: function.code.range.clone(), expression }
    }

    fn is(&self, text: &str) -> bool {
        text.ends_with(&self.expression) && CAST.replace(text, "") == self.expression
    }

    fn wrapped(&self, function: &str) -> Self {
        let expression = format!("{function}({})", self.expression);
        Self { function: self.function, range: self.range.clone(), expression }
    }

    /// The calls that the expression is passed to, each with the argument's index.
    fn calls(&self) -> impl Iterator<Item = (&'a Invocation, usize)> {
        let calls = self.function.code.calls.iter().filter(|call| self.range.contains(&call.at));
        calls.filter_map(|call| Some((call, call.arguments.iter().position(|it| self.is(it))?)))
    }

    fn assignments(&self) -> impl Iterator<Item = &'a Assignment> {
        self.function.code.assignments.iter().filter(|it| self.range.contains(&it.at))
    }

    /// The variables that the expression is assigned to, each valid until its next assignment.
    fn aliases(&self) -> impl Iterator<Item = Site<'a>> {
        let code = &self.function.code;
        self.assignments().filter(|it| self.is(&it.value)).map(move |given| {
            let next =
                code.assignments.iter().find(|it| it.at > given.at && it.place == given.place);
            let range = given.at..next.map_or(code.range.end, |it| it.at);
            Site { function: self.function, range, expression: given.place.clone() }
        })
    }

    /// The callee's parameter that receives argument `at`, if the callee is defined in the target.
    fn callee_parameter(
        &self,
        source: &'a Source,
        call: &Invocation,
        at: usize,
    ) -> Option<Site<'a>> {
        let callee = source.find(self.function.unit, &call.callee)?;
        Some(Site::whole(callee, callee.parameters.get(at)?.name.clone()))
    }

    /// The type that the expression points at, if it is a variable of a specific type (not `void`,
    /// bytes or `struct nlattr`).
    fn pointee(&self) -> Option<(UnitId, &'a str)> {
        let variable = self.function.variable(&self.expression)?;
        let is_specific = !["void", "char", "u8", "struct nlattr"].contains(&&*variable.ty);
        is_specific.then_some((self.function.unit, &variable.ty))
    }
}

/// How the kernel's code reads one attribute.
#[derive(Default)]
pub(super) struct AttributeUsage<'a> {
    /// If the attribute is read as an integer: its size in bytes, and whether it is big-endian.
    pub(super) integer: Option<(u64, bool)>,
    /// The constants that the attribute's value is tested against.
    pub(super) constants: BTreeSet<(UnitId, String)>,
    pub(super) is_text: bool,
    /// The C type of the attribute's payload. With `is_repeated`, the payload is an array of that
    /// type.
    pub(super) data: Option<(UnitId, &'a str)>,
    pub(super) is_repeated: bool,
    /// The nested attributes. With `follows_data`, they come after `data` in the payload.
    pub(super) table: Option<Table<'a>>,
    pub(super) follows_data: bool,
    /// If the attribute is a list, what each element holds. `element_kinds` has the attribute types
    /// that the elements may have.
    pub(super) element: Option<Box<AttributeUsage<'a>>>,
    pub(super) element_kinds: BTreeSet<(UnitId, &'a str)>,
    /// The functions that the attribute is passed to.
    pub(super) callees: BTreeSet<&'a str>,
}

impl<'a> AttributeUsage<'a> {
    pub(super) fn follow(&mut self, source: &'a Source, site: &Site<'a>) {
        self.attribute(source, site, MAX_DEPTH);
    }

    /// Like `follow`, for an expression that points at an attribute's payload.
    pub(super) fn follow_content(&mut self, source: &'a Source, site: &Site<'a>) {
        self.content(source, site, MAX_DEPTH);
    }

    fn attribute(&mut self, source: &'a Source, site: &Site<'a>, depth: usize) {
        let Some(depth) = depth.checked_sub(1) else { return };
        site.aliases().for_each(|alias| self.attribute(source, &alias, depth));
        for (call, at) in site.calls() {
            self.callees.insert(&call.callee);
            match call.callee.as_str() {
                "nla_data" => self.content(source, &site.wrapped("nla_data"), depth + 1),
                "nla_len" => {
                    let divided = format!("nla_len({}) / sizeof", site.expression);
                    self.is_repeated |= site.function.code.text.contains(&divided);
                }
                "nla_memcpy" => self.copied_to(site, &call.arguments[0]),
                "nla_get_in_addr" => self.data = Some((site.function.unit, "struct in_addr")),
                "nla_get_in6_addr" => self.data = Some((site.function.unit, "struct in6_addr")),
                name if name.starts_with("nla_str") => self.is_text = true,
                name if name.starts_with("nla_for_each") => self.list(source, site, call, depth),
                name => {
                    if let Some(found) = INTEGER_GETTER.captures(name) {
                        let size = found[2].parse().unwrap_or(32) / 8;
                        self.integer.get_or_insert((size, found.get(1).is_some()));
                        self.value(source, &site.wrapped(name));
                    } else if !self.record_parse(source, site, call)
                        && let Some(parameter) = site.callee_parameter(source, call, at)
                    {
                        self.attribute(source, &parameter, depth);
                    }
                }
            }
        }
    }

    fn content(&mut self, source: &'a Source, site: &Site<'a>, depth: usize) {
        let Some(depth) = depth.checked_sub(1) else { return };
        self.data = self.data.or(site.pointee());
        site.aliases().for_each(|alias| self.content(source, &alias, depth));
        for (call, at) in site.calls() {
            match (call.callee.as_str(), at) {
                ("memcpy", 1) => self.copied_to(site, &call.arguments[0]),
                ("strlen" | "strcmp" | "strscpy" | "strcpy", _) => self.is_text = true,
                (name, _) if name.starts_with("nla_for_each") => {
                    self.list(source, site, call, depth)
                }
                _ if self.record_parse(source, site, call) => {}
                _ => site
                    .callee_parameter(source, call, at)
                    .iter()
                    .for_each(|it| self.content(source, it, depth)),
            }
        }
    }

    fn copied_to(&mut self, site: &Site<'a>, place: &str) {
        self.data = self.data.or(Site::whole(site.function, place.replace('&', "")).pointee());
    }

    /// If `call` parses nested attributes, as `parse(table, MAX, attribute, policy)` does, records
    /// the table and returns true.
    fn record_parse(&mut self, source: &'a Source, site: &Site<'a>, call: &'a Invocation) -> bool {
        let named = call.arguments.iter().filter_map(|it| source.find(site.function.unit, it));
        let policy = named.into_iter().find(|it| it.ty == "struct nla_policy");
        if policy.is_none() && !call.callee.starts_with("nla_parse") {
            return false;
        }
        let prefix = call.arguments.iter().find_map(|it| it.strip_suffix("MAX"));
        self.follows_data |= call.arguments.iter().any(|it| it.starts_with("sizeof"));
        let table = self.table.get_or_insert(Table { policy, prefix, readers: Vec::new() });
        table.policy = table.policy.or(policy);
        table.readers.push(site.function);
        true
    }

    /// Follows the element variable of a loop such as `nla_for_each_nested(element, attribute,
    /// rest)`.
    fn list(&mut self, source: &'a Source, site: &Site<'a>, call: &Invocation, depth: usize) {
        let (function, range) = (site.function, call.at + 1..site.function.code.range.end);
        let element = Site { function, range, expression: call.arguments[0].clone() };
        let kinds = kinds_tested(function, &element.expression).into_iter();
        self.element_kinds.extend(kinds.map(|kind| (function.unit, kind)));
        self.element.get_or_insert_default().attribute(source, &element, depth);
    }

    /// Records the constants that an integer is tested against, directly or in the field that
    /// stores it.
    fn value(&mut self, source: &'a Source, site: &Site<'a>) {
        let function = site.function;
        let stored = site.assignments().filter(|it| it.value.contains(&site.expression));
        let places: Vec<&str> = stored.map(|it| it.place.as_str()).collect();
        let is_it = |subject: &str| subject.contains(&site.expression) || places.contains(&subject);
        let tests = function.tests.iter().filter(|(subject, _)| is_it(subject));
        self.constants.extend(tests.map(|(_, constant)| (function.unit, constant.clone())));
        for (variable, field) in places.iter().filter_map(|place| place.split_once("->")) {
            let owner = function.variable(variable).map(|it| it.ty.trim_start_matches("struct "));
            let tested =
                source.usage.constants.get(&format!("{}.{field}", owner.unwrap_or_default()));
            self.constants.extend(tested.into_iter().flatten().cloned());
        }
    }
}

/// Returns `a` if `expression` is `nla_type(a)`, or a variable of `function` that was set to that.
pub(super) fn nla_type_argument<'a>(
    function: &'a Definition,
    expression: &'a str,
) -> Option<&'a str> {
    let values = function.code.assignments.iter().filter(|it| it.place == expression);
    let mut values = [expression].into_iter().chain(values.map(|it| it.value.as_str()));
    values.find_map(|it| Some(it.strip_prefix("nla_type(")?.trim_end_matches(')')))
}

fn kinds_tested<'a>(function: &'a Definition, attribute: &str) -> Vec<&'a str> {
    let tests =
        function.tests.iter().filter(|(it, _)| nla_type_argument(function, it) == Some(attribute));
    tests.map(|(_, kind)| kind.as_str()).filter(|kind| is_constant(kind)).collect()
}
