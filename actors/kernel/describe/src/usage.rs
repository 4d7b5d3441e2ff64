//! Infers the purpose of integer fields from how the code uses fields of the same name.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::Regex;
use tree_sitter::Node;

use super::{
    regex,
    source::{Definition, Invocation, Scoped, SourceText, UnitId, descendants},
};

static FIELD: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^[&(\s]*(?:\([^()]*\)\s*)*(\w+)(?:(?:\.|->)(\w+))+[)\s]*$"));
static CONSTANT: LazyLock<Regex> = LazyLock::new(|| regex(r"\b[A-Z][A-Z0-9_]{2,}\b"));
pub(super) static LOOKS_UP: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?:^|_)(?:find|lookup|load|remove|erase|obtain|get|by_id|from_id)(?:_|$)")
});
/// Matches the functions that allocate an id for an object.
pub(super) static ALLOCATES_ID: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^(?:(?:idr|ida|xa)_(?:alloc|simple_get)|find_(?:first|next)_zero_bit)")
});

#[derive(Default)]
pub(super) struct Usage {
    /// Fields by which an object is looked up.
    pub(super) keys: BTreeSet<String>,
    /// Fields that hold a user-space address.
    pub(super) addresses: BTreeSet<String>,
    /// Maps an address field to the field that says how many bytes to copy.
    pub(super) lengths: BTreeMap<String, String>,
    /// The constants that each field is tested against, keyed by both `field` and `type.field`.
    pub(super) constants: BTreeMap<String, BTreeSet<(UnitId, String)>>,
}

/// Returns `variable` and `field` from an expression such as `variable.a->field`, ignoring casts.
fn field(expression: &str) -> Option<(&str, &str)> {
    let found = FIELD.captures(expression)?;
    Some((found.get(1)?.as_str(), found.get(2)?.as_str()))
}

fn field_name(expression: &str) -> Option<String> {
    let inner = expression.strip_prefix("u64_to_user_ptr").unwrap_or(expression);
    field(inner).map(|(_, name)| name.into())
}

/// The fields that the kernel writes while it handles one call.
#[derive(Default)]
pub(super) struct Outputs {
    /// Pairs of a struct's name and a field's name.
    pub(super) fields: BTreeSet<(String, String)>,
    /// Whether the call allocates an id for an object.
    pub(super) allocates_id: bool,
}

impl Outputs {
    pub(super) fn of(code: &[Scoped<'_>]) -> Self {
        let mut outputs = Self::default();
        for (scope, code) in code {
            let is_numbering = |call: &&Invocation| ALLOCATES_ID.is_match(&call.callee);
            outputs.allocates_id |= code.calls.iter().any(|call| is_numbering(&call));
            let passing =
                code.calls.iter().filter(|call| call.callee == "put_user" || is_numbering(call));
            let written =
                code.assigned.iter().chain(passing.filter_map(|call| call.arguments.get(1)));
            outputs.fields.extend(written.filter_map(|place| {
                let (variable, name) = field(place)?;
                Some((
                    scope.variable(variable)?.ty.trim_start_matches("struct ").into(),
                    name.into(),
                ))
            }));
        }
        outputs
    }
}

impl Usage {
    /// Records how `function` uses fields. Returns each expression that it tests against a
    /// constant, with that constant.
    pub(super) fn read(
        &mut self,
        text: SourceText<'_>,
        node: Node<'_>,
        function: &Definition,
        unit: UnitId,
    ) -> Vec<(String, String)> {
        let mut tests = Vec::new();
        let mut tested = |subject: &str, against: &str| {
            let constants =
                CONSTANT.find_iter(against).map(|it| it.as_str()).filter(|it| *it != "NULL");
            tests.extend(constants.map(|it| (subject.to_owned(), it.to_owned())));
        };
        for node in descendants(node) {
            let part = |name| text.field(node, name);
            match node.kind() {
                "subscript_expression" => self.keys.extend(field_name(part("index"))),
                "cast_expression" if part("type").contains('*') => {
                    self.addresses.extend(field_name(text.of(node)));
                }
                "binary_expression" if ["&", "==", "!="].contains(&part("operator")) => {
                    tested(part("left"), part("right"));
                }
                _ => {}
            }
        }
        for case in &function.cases {
            tested(&case.subject, &case.label);
        }
        for call in &function.code.calls {
            let fields = || call.arguments.iter().filter_map(|it| field_name(it));
            match (call.callee.as_str(), &call.arguments[..]) {
                ("u64_to_user_ptr", _) => self.addresses.extend(fields()),
                ("copy_from_user", [_, user, length])
                | ("copy_to_user", [user, _, length])
                | ("memdup_user" | "memdup_user_nul" | "strndup_user", [user, length]) => {
                    self.lengths.extend(field_name(user).zip(field_name(length)));
                }
                (callee, _) if LOOKS_UP.is_match(callee) && callee != "get_user" => {
                    self.keys.extend(fields());
                }
                _ => {}
            }
        }
        for (subject, constant) in &tests {
            let (variable, name) = field(subject).unwrap_or(("", subject));
            let owner = function.variable(variable).map(|it| it.ty.trim_start_matches("struct "));
            for key in [name.to_owned()].into_iter().chain(owner.map(|it| format!("{it}.{name}"))) {
                self.constants.entry(key).or_default().insert((unit, constant.clone()));
            }
        }
        tests
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.keys.extend(other.keys);
        self.addresses.extend(other.addresses);
        self.lengths.extend(other.lengths);
        for (name, constants) in other.constants {
            self.constants.entry(name).or_default().extend(constants);
        }
    }
}
