//! Parses the target's C files without the preprocessor, so that macros keep their names.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::LazyLock,
};

use regex::{Captures, Regex};
use tree_sitter::{Node, Parser};

use super::{regex, usage::Usage};

/// Kernel annotations such as `__user`, which are not valid C until the preprocessor removes them.
static ANNOTATION: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"\b(?:__(?:user|force|iomem|rcu|percpu|init|exit|initdata|initconst|ro_after_init|cold|used|read_mostly|maybe_unused|always_unused|always_inline|must_check|cacheline_aligned)|noinline|asmlinkage|__net_init|__net_exit)\b|\b__(?:must_hold|acquires|releases)\([^()]*\)",
    )
});
static SYSCALL: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^SYSCALL_DEFINE\d\((\w+)([^(){}]*)\)"));

/// Loop macros. The parser reads them as function calls, so they need a semicolon after them.
static LOOP: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\b(?:nla_for_each_\w+|for_each_cmsghdr)\((?:[^()]|\([^()]*\))*\)"));
/// Matches a test that a value is missing, such as `!x` or `x == NULL`.
static MISSING_TEST: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^(?:!\s*([\w>.\[\]-]+)|([\w>.\[\]-]+) == NULL|\w+_REQ_ATTR_CHECK\([^()]*,\s*(\w+))$")
});

/// `SYSCALL_DEFINE` is rewritten as a function that has this prefix before the system call's name.
pub(super) const SYSCALL_PREFIX: &str = "syscall__";

/// The index of a C file (a translation unit) among the target's files.
pub(super) type UnitId = usize;

pub(super) struct Source {
    pub(super) units: Vec<Unit>,
    pub(super) usage: Usage,
    /// Maps a name to its definitions, each as a unit and an index into that unit's `definitions`.
    defined: BTreeMap<String, Vec<(UnitId, usize)>>,
    mentioned: BTreeSet<String>,
}

pub(super) struct Unit {
    pub(super) definitions: Vec<Definition>,
    /// The macro invocations outside any function.
    pub(super) macro_calls: Vec<Invocation>,
    usage: Usage,
}

/// A function, or a variable with an initialiser.
#[derive(Default)]
pub(super) struct Definition {
    pub(super) unit: UnitId,
    pub(super) name: String,
    /// The type of the variable, or the return type of the function.
    pub(super) ty: String,
    pub(super) parameters: Vec<Variable>,
    pub(super) locals: Vec<Variable>,
    pub(super) cases: Vec<Case>,
    /// Each expression that the function tests against a named constant, with that constant.
    pub(super) tests: Vec<(String, String)>,
    /// The expressions that the function always requires: it fails if one of them is zero or
    /// `NULL`.
    pub(super) required: Vec<String>,
    /// A variable's designated initialisers, at any depth.
    pub(super) members: Vec<(String, String)>,
    pub(super) code: Code,
    /// The part of the function that is outside every `case`.
    pub(super) common: Code,
}

pub(super) struct Variable {
    pub(super) name: String,
    /// The base type, without pointer levels or array dimensions.
    pub(super) ty: String,
    pub(super) pointers: usize,
}

/// A `case`, or an `if` that tests for equality.
pub(super) struct Case {
    pub(super) subject: String,
    pub(super) label: String,
    /// True for a `case` label, and false for an `if`.
    pub(super) is_label: bool,
    pub(super) code: Code,
}

#[derive(Default)]
pub(super) struct Code {
    /// The byte range of this code in its file. Offsets are used only to compare positions.
    pub(super) range: Range<usize>,
    pub(super) text: String,
    pub(super) names: Vec<String>,
    pub(super) strings: Vec<String>,
    pub(super) calls: Vec<Invocation>,
    /// The left-hand side of each assignment.
    pub(super) assigned: Vec<String>,
    pub(super) assignments: Vec<Assignment>,
    /// Each expression such as `table[CONSTANT]`, with the constant.
    pub(super) subscripts: Vec<(String, String)>,
}

/// An assignment to a variable or a field, or the initialisation of a variable.
pub(super) struct Assignment {
    pub(super) place: String,
    pub(super) value: String,
    pub(super) at: usize,
}

pub(super) struct Invocation {
    pub(super) callee: String,
    pub(super) arguments: Vec<String>,
    pub(super) at: usize,
}

/// A piece of code, with the definition whose variables are in scope there.
pub(super) type Scoped<'a> = (&'a Definition, &'a Code);

/// One element of an array of structs: its first member, and all members up to the next element.
pub(super) struct Entry<'a> {
    pub(super) name: &'a str,
    pub(super) value: &'a str,
    pub(super) members: &'a [(String, String)],
}

impl<'a> Entry<'a> {
    pub(super) fn member(&self, name: &str) -> Option<&'a str> {
        self.members.iter().find(|it| it.0 == name && it.1 != "NULL").map(|it| it.1.as_str())
    }
}

impl Source {
    pub(super) fn new(mut units: Vec<Unit>) -> Self {
        let (mut usage, mut defined) = (Usage::default(), BTreeMap::<_, Vec<_>>::new());
        for (id, unit) in units.iter_mut().enumerate() {
            usage.merge(std::mem::take(&mut unit.usage));
            for (at, definition) in unit.definitions.iter().enumerate() {
                defined.entry(definition.name.clone()).or_default().push((id, at));
            }
        }
        let names = units.iter().flat_map(|it| &it.definitions).flat_map(|it| &it.code.names);
        let mentioned = BTreeSet::from_iter(names).into_iter().cloned().collect();
        Self { units, usage, defined, mentioned }
    }

    pub(super) fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.units.iter().flat_map(|unit| &unit.definitions)
    }

    /// Every call, with the function that makes it.
    pub(super) fn calls(&self) -> impl Iterator<Item = (&Definition, &Invocation)> {
        self.definitions().flat_map(|it| it.code.calls.iter().map(move |call| (it, call)))
    }

    /// Whether any of the target's code uses `name`.
    pub(super) fn mentions(&self, name: &str) -> bool {
        self.mentioned.contains(name)
    }

    /// The variables of type `ty` that have designated initialisers, such as operations tables.
    pub(super) fn tables<'a>(&'a self, ty: &'a str) -> impl Iterator<Item = &'a Definition> {
        self.definitions().filter(move |it| it.ty == ty && !it.members.is_empty())
    }

    /// The function or the table that a member of `table` names.
    pub(super) fn member_of(&self, table: &Definition, member: &str) -> Option<&Definition> {
        self.find(table.unit, table.member(member)?)
    }

    /// Finds the definition of `name`, preferring one in `unit`. If `#ifdef` branches define the
    /// name twice, the longer definition is taken, since the other is a stub.
    pub(super) fn find(&self, unit: UnitId, name: &str) -> Option<&Definition> {
        let places = self.defined.get(name.trim_start_matches('&'))?.iter();
        let found = places.map(|(unit, at)| &self.units[*unit].definitions[*at]);
        found.max_by_key(|it| (it.unit == unit, it.code.names.len()))
    }

    /// Returns `start`, then the definitions that it names, and so on for `depth` steps, nearest
    /// first.
    pub(super) fn reach<'a>(&'a self, start: Scoped<'a>, depth: usize) -> Vec<Scoped<'a>> {
        // Skip operations tables, because a file that this code creates is described separately.
        self.reach_through(start, depth, |it| !it.ty.ends_with("_operations"))
    }

    /// Like `reach`, but does not follow tables, because a table leads from any operation to all
    /// the others.
    pub(super) fn called<'a>(&'a self, start: Scoped<'a>, depth: usize) -> Vec<Scoped<'a>> {
        self.reach_through(start, depth, |it| it.members.is_empty())
    }

    fn reach_through<'a>(
        &'a self,
        start: Scoped<'a>,
        depth: usize,
        is_open: fn(&&Definition) -> bool,
    ) -> Vec<Scoped<'a>> {
        let mut seen = BTreeSet::from([(start.0.unit, &start.0.name)]);
        let (mut reached, mut done) = (vec![start], 0);
        for _ in 0..depth {
            for at in std::mem::replace(&mut done, reached.len())..reached.len() {
                let (scope, code) = reached[at];
                let named = code.names.iter().filter_map(|name| self.find(scope.unit, name));
                let new = named.filter(is_open).filter(|it| seen.insert((it.unit, &it.name)));
                reached.extend(new.map(Definition::whole));
            }
        }
        reached
    }
}

impl Definition {
    pub(super) fn whole(&self) -> Scoped<'_> {
        (self, &self.code)
    }

    pub(super) fn member(&self, name: &str) -> Option<&str> {
        let mut values = self.members.iter().filter(|(member, _)| member == name);
        values.find(|(_, value)| value != "NULL").map(|(_, value)| value.as_str())
    }

    /// Splits an array of structs into its elements. Each begins at a member whose name satisfies
    /// `starts`.
    pub(super) fn entries(&self, starts: impl Fn(&str) -> bool + Copy) -> Vec<Entry<'_>> {
        let entries = self.members.chunk_by(|_, next| !starts(&next.0));
        let entries = entries.filter(|members| starts(&members[0].0));
        entries
            .map(|members| Entry { name: &members[0].0, value: &members[0].1, members })
            .collect()
    }

    pub(super) fn variable(&self, name: &str) -> Option<&Variable> {
        self.locals.iter().chain(&self.parameters).find(|variable| variable.name == name)
    }
}

/// Whether an expression is a single upper-case identifier.
pub(super) fn is_constant(expression: &str) -> bool {
    expression.starts_with(|c: char| c.is_ascii_uppercase())
        && expression.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

/// Yields `node` and every node inside it, in source order.
pub(super) fn descendants(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let mut pending = vec![node];
    std::iter::from_fn(move || {
        let node = pending.pop()?;
        let children: Vec<Node<'_>> = node.named_children(&mut node.walk()).collect();
        pending.extend(children.into_iter().rev());
        Some(node)
    })
}

/// One file's source text, from which the text of its syntax nodes is read.
#[derive(Clone, Copy)]
pub(super) struct SourceText<'a>(&'a str);

impl<'a> SourceText<'a> {
    pub(super) fn of(self, node: Node<'_>) -> &'a str {
        self.0.get(node.byte_range()).unwrap_or_default()
    }

    pub(super) fn field(self, node: Node<'_>, name: &str) -> &'a str {
        node.child_by_field_name(name).map_or("", |child| self.of(child))
    }

    pub(super) fn invocation(self, call: Node<'_>) -> Option<Invocation> {
        let list = call.child_by_field_name("arguments")?;
        let mut cursor = list.walk();
        let arguments = list.named_children(&mut cursor).filter(|it| it.kind() != "comment");
        let arguments = arguments.map(|it| self.of(it).to_owned()).collect();
        Some(Invocation {
            callee: self.field(call, "function").into(),
            arguments,
            at: call.start_byte(),
        })
    }

    fn code(self, node: Node<'_>) -> Code {
        self.code_without(node, "")
    }

    fn code_without(self, node: Node<'_>, kind: &str) -> Code {
        let (mut code, mut skipped_to) = (Code::default(), 0);
        code.range = node.byte_range();
        code.text = if kind.is_empty() { self.of(node).into() } else { String::new() };
        for node in descendants(node) {
            let at = node.start_byte();
            match node.kind() {
                _ if at < skipped_to => {}
                it if it == kind => skipped_to = node.end_byte(),
                "assignment_expression" => {
                    let (left, right) = (self.field(node, "left"), self.field(node, "right"));
                    code.assigned.push(left.into());
                    code.assignments.push(Assignment {
                        place: left.into(),
                        value: right.into(),
                        at,
                    });
                }
                "init_declarator" => {
                    let name = self.field(node, "declarator").trim_start_matches(['*', ' ']);
                    let value = self.field(node, "value").into();
                    code.assignments.push(Assignment { place: name.into(), value, at });
                }
                "subscript_expression" => {
                    let index = self.field(node, "index").trim_end_matches(" - 1");
                    if is_constant(index) {
                        code.subscripts.push((self.of(node).into(), index.into()));
                    }
                }
                "identifier" => code.names.push(self.of(node).into()),
                "string_literal" => code.strings.push(self.of(node).into()),
                "call_expression" => code.calls.extend(self.invocation(node)),
                _ => {}
            }
        }
        code
    }

    /// Each variable of a declaration, with its declarator.
    fn variables(self, declaration: Node<'a>) -> Vec<(Variable, Node<'a>)> {
        let ty = self.field(declaration, "type").split_whitespace().collect::<Vec<_>>().join(" ");
        let variable = |declarator: Node<'a>| {
            let name = descendants(declarator).find(|it| it.kind() == "identifier")?;
            let pointers =
                self.0.get(declarator.start_byte()..name.start_byte())?.matches('*').count();
            Some((Variable { name: self.of(name).into(), ty: ty.clone(), pointers }, declarator))
        };
        let mut cursor = declaration.walk();
        declaration.children_by_field_name("declarator", &mut cursor).filter_map(variable).collect()
    }

    fn function(self, node: Node<'a>) -> Option<Definition> {
        let (Variable { name, ty, .. }, declarator) = self.variables(node).pop()?;
        let body = node.child_by_field_name("body")?;
        let declared = |within, kind| {
            let declarations = descendants(within).filter(|it| it.kind() == kind);
            declarations.flat_map(|it| self.variables(it)).map(|(it, _)| it).collect()
        };
        Some(Definition {
            name,
            ty,
            parameters: declared(declarator, "parameter_declaration"),
            locals: declared(body, "declaration"),
            cases: descendants(body).flat_map(|node| self.cases(node)).collect(),
            required: body
                .named_children(&mut body.walk())
                .flat_map(|it| self.required(it))
                .collect(),
            code: self.code(body),
            common: self.code_without(body, "case_statement"),
            ..Definition::default()
        })
    }

    /// The expressions that a guard requires: `a` and `b` for `if (!a || b == NULL) return
    /// -EINVAL;`.
    fn required(self, statement: Node<'a>) -> Vec<String> {
        let outcome = self.field(statement, "consequence");
        if statement.kind() != "if_statement"
            || !["-E", "goto "].iter().any(|it| outcome.contains(it))
        {
            return Vec::new();
        }
        let tests = self.field(statement, "condition").split("||");
        let absent = tests
            .filter_map(|it| MISSING_TEST.captures(it.trim_matches(['(', ')', ' ', '\t', '\n'])));
        absent.filter_map(|it| Some(it.iter().skip(1).flatten().next()?.as_str().into())).collect()
    }

    fn cases(self, node: Node<'a>) -> Vec<Case> {
        let case = |subject: &str, label: &str, body| Case {
            subject: subject.trim_matches(['(', ')', ' ']).into(),
            label: label.into(),
            is_label: node.kind() == "case_statement",
            code: self.code(body),
        };
        match (node.kind(), node.child_by_field_name("condition")) {
            ("case_statement", _) if node.child_by_field_name("value").is_some() => {
                let mut outer = std::iter::successors(node.parent(), Node::parent);
                let switch = outer.find(|it| it.kind() == "switch_statement");
                // A label with no statements falls through to the statements of the next label.
                let mut labels = std::iter::successors(Some(node), Node::next_named_sibling);
                let body = labels.find(|it| it.named_child_count() > 1).unwrap_or(node);
                let subject = switch.map_or("", |switch| self.field(switch, "condition"));
                vec![case(subject, self.field(node, "value"), body)]
            }
            ("if_statement", Some(condition)) => {
                let tests = descendants(condition).filter(|it| self.field(*it, "operator") == "==");
                let body = node.child_by_field_name("consequence").unwrap_or(node);
                tests
                    .map(|it| case(self.field(it, "left"), self.field(it, "right"), body))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    fn initialised(self, declaration: Node<'a>) -> Vec<Definition> {
        let definition = |(Variable { name, ty, .. }, declarator): (Variable, Node<'a>)| {
            let value = declarator.child_by_field_name("value")?;
            let pairs = descendants(value).filter(|it| it.kind() == "initializer_pair");
            let member = |it| {
                let name = self.field(it, "designator").trim_start_matches('.');
                (name.to_owned(), self.field(it, "value").to_owned())
            };
            let (members, code) = (pairs.map(member).collect(), self.code(value));
            Some(Definition { name, ty, members, code, ..Definition::default() })
        };
        self.variables(declaration).into_iter().filter_map(definition).collect()
    }
}

/// Removes `#if`, `#else` and `#endif` lines inside initialisers, where the parser cannot handle
/// them. The code of both branches is kept.
fn strip_conditionals_in_initialisers(text: &str) -> String {
    let mut is_inside = false;
    let kept = text.split_inclusive('\n').filter(|line| {
        if !line.starts_with(['#', ' ', '\t', '\n']) {
            is_inside = line.trim_end().ends_with("= {");
        }
        !(is_inside && ["#if", "#el", "#endif"].iter().any(|it| line.starts_with(it)))
    });
    kept.collect()
}

impl Unit {
    pub(super) fn parse(text: &str, id: UnitId) -> Self {
        static MACRO_CALL: LazyLock<Regex> = LazyLock::new(|| {
            regex(r"(?m)^(?:static\s+)?([A-Z][A-Z0-9_]+|module_param\w*)\(([^;{}]*)\);")
        });
        let text = strip_conditionals_in_initialisers(text);
        let text = ANNOTATION.replace_all(&text, "");
        let text = LOOP.replace_all(&text, "$0;");
        let text = SYSCALL.replace_all(&text, |found: &Captures<'_>| {
            let words: Vec<&str> = found[2].split(',').skip(1).collect();
            let parameters: Vec<String> = words.chunks(2).map(|pair| pair.join(" ")).collect();
            format!("long {SYSCALL_PREFIX}{}({})", &found[1], parameters.join(","))
        });
        let macro_calls = MACRO_CALL.captures_iter(&text).map(|found| Invocation {
            callee: found[1].into(),
            arguments: found[2].split(',').map(|it| it.trim().to_owned()).collect(),
            at: 0,
        });
        let mut unit = Self {
            definitions: Vec::new(),
            macro_calls: macro_calls.collect(),
            usage: Usage::default(),
        };

        // Remove top-level macro invocations, or the parser would merge each with the next
        // definition.
        let text = MACRO_CALL.replace_all(&text, "");
        let mut parser = Parser::new();
        let language = parser.set_language(&tree_sitter_c::LANGUAGE.into());
        let Some(tree) = language.ok().and_then(|()| parser.parse(&*text, None)) else {
            return unit;
        };
        let (text, mut function_end) = (SourceText(&text), 0);
        for node in descendants(tree.root_node()) {
            match node.kind() {
                "function_definition" if node.start_byte() >= function_end => {
                    let Some(mut function) = text.function(node) else { continue };
                    function_end = node.end_byte();
                    function.tests = unit.usage.read(text, node, &function, id);
                    unit.definitions.push(function);
                }
                "declaration" if node.start_byte() >= function_end => {
                    unit.definitions.extend(text.initialised(node));
                }
                _ => {}
            }
        }
        unit.definitions.iter_mut().for_each(|definition| definition.unit = id);
        unit
    }
}
