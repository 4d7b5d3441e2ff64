//! Parses syzlang text into declarations. Names are looked up later, in `resolve`.

use std::sync::LazyLock;

use regex::Regex;

use super::SyntaxError;

const MAX_NESTING_DEPTH: usize = 32;
/// The operators of a field's `if` condition, from the lowest precedence to the highest.
const OPERATORS: [&[&str]; 3] = [&["||"], &["==", "!="], &["&"]];

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?m)^(?:define|include|incdir)[ \t][^\n#]*|#[^\n]*|"[^"\n]*"|`[^`\n]*`|'[^\n]'|-?[[:word:]$]+|[=!]=|\|\||\n|[^\s\u{feff}]"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// A type or value of the form `head:colon:colon[arguments]`. A string keeps its quotes. In a
/// binary expression, the operator is the head and the operands are the arguments.
#[derive(Clone, Debug, Default)]
pub(super) struct Term {
    pub(super) line: usize,
    pub(super) head: String,
    pub(super) colons: Vec<String>,
    pub(super) arguments: Vec<Term>,
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub(super) name: String,
    pub(super) ty: Term,
    pub(super) attributes: Vec<Term>,
}

#[derive(Clone, Debug)]
pub(super) struct Declaration {
    /// The declared name. For a template, the term's arguments are the template's parameters.
    pub(super) name: Term,
    pub(super) body: Body,
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    /// A `define` line, with its value as a C expression.
    Define(String),
    /// An `include` line. The declaration's name is the path of the header.
    Include,
    /// A `meta` line. The declaration's name is the file attribute, such as `arches["amd64"]`.
    Meta,
    Resource {
        base: Term,
        special: Vec<Term>,
    },
    Set(Vec<Term>),
    Alias(Term),
    Record {
        is_union: bool,
        members: Vec<Member>,
        attributes: Vec<Term>,
    },
    Call {
        parameters: Vec<Member>,
        returns: Option<Term>,
        attributes: Vec<Term>,
    },
}

type Result<T> = std::result::Result<T, SyntaxError>;

impl Term {
    pub(super) fn word(head: &str) -> Self {
        Self { head: head.into(), ..Self::default() }
    }

    pub(super) fn is_operator(&self) -> bool {
        OPERATORS.iter().any(|level| level.contains(&self.head.as_str()))
    }

    /// Whether the term's first argument is the path of a field, rather than a declared name.
    pub(super) fn starts_with_path(&self) -> bool {
        let head = self.head.trim_end_matches(['2', '4', '8']);
        ["len", "bytesize", "bitsize", "offsetof", "value", "csum"].contains(&head)
    }

    /// Calls `visit` on this term and on every term inside it, except field paths.
    pub(super) fn walk(&mut self, visit: &mut impl FnMut(&mut Term)) {
        visit(self);
        let paths = usize::from(self.starts_with_path());
        self.arguments.iter_mut().skip(paths).for_each(|term| term.walk(visit));
    }
}

impl Declaration {
    pub(super) fn is_call(&self) -> bool {
        matches!(self.body, Body::Call { .. })
    }

    /// Calls `visit` on every term in the declaration's body.
    pub(super) fn walk(&mut self, visit: &mut impl FnMut(&mut Term)) {
        let (members, terms): (&mut [Member], Vec<&mut Term>) = match &mut self.body {
            Body::Define(_) | Body::Include | Body::Meta => return,
            Body::Resource { base, special } => {
                (&mut [], special.iter_mut().chain([base]).collect())
            }
            Body::Set(values) => (&mut [], values.iter_mut().collect()),
            Body::Alias(term) => (&mut [], vec![term]),
            Body::Record { members, attributes, .. } => (members, attributes.iter_mut().collect()),
            Body::Call { parameters, returns, .. } => (parameters, returns.iter_mut().collect()),
        };
        let of_members =
            members.iter_mut().flat_map(|it| it.attributes.iter_mut().chain([&mut it.ty]));
        of_members.chain(terms).for_each(|term| term.walk(visit));
    }
}

/// Parses one file, and numbers its lines from `first_line`.
pub(super) fn parse(text: &str, first_line: usize) -> Result<Vec<Declaration>> {
    let tokens = TOKEN.find_iter(text.trim_start_matches('\u{feff}')).map(|token| token.as_str());
    let mut tokens: Vec<&str> = tokens.filter(|token| !token.starts_with('#')).collect();
    tokens.reverse();
    let mut parser = Parser { tokens, line: first_line };
    let mut declarations = Vec::new();
    while !parser.tokens.is_empty() {
        if !parser.take("\n") {
            declarations.extend(parser.declaration()?);
        }
    }
    Ok(declarations)
}

struct Parser<'a> {
    /// The remaining tokens in reverse order, so that `pop` gives the next one.
    tokens: Vec<&'a str>,
    line: usize,
}

impl Parser<'_> {
    fn declaration(&mut self) -> Result<Option<Declaration>> {
        let mut name = self.word()?;
        let line = std::mem::take(&mut name.head);
        let (keyword, rest) = line.split_once([' ', '\t']).unwrap_or((&line, ""));
        let body = match keyword {
            "incdir" => return Ok(None),
            "include" => {
                name.head = rest.trim().trim_matches(['<', '>']).into();
                Body::Include
            }
            "define" => {
                let Some((defined, value)) = rest.trim().split_once([' ', '\t']) else {
                    return self.error("expected a name and its value");
                };
                name.head = defined.into();
                Body::Define(value.trim().into())
            }
            "meta" => {
                name = self.term(0)?;
                Body::Meta
            }
            "resource" => {
                name = self.word()?;
                self.expect("[")?;
                let base = self.term(0)?;
                self.expect("]")?;
                let special = if self.take(":") { self.list(Self::word)? } else { Vec::new() };
                Body::Resource { base, special }
            }
            "type" => {
                name = self.word()?;
                // A bracket at the end of the line opens a union.
                if self.tokens.iter().rev().nth(1) != Some(&"\n") {
                    name.arguments = self.enclosed("[", "]", 0)?;
                }
                self.record()?.map_or_else(|| self.term(0).map(Body::Alias), Ok)?
            }
            _ => {
                name.head.clone_from(&line);
                match self.take("=") {
                    true => Body::Set(self.list(Self::word)?),
                    false => self.record()?.map_or_else(|| self.call(), Ok)?,
                }
            }
        };
        if !self.tokens.is_empty() && !self.is_next("\n") {
            return self.error("expected the end of the line");
        }
        Ok(Some(Declaration { name, body }))
    }

    fn call(&mut self) -> Result<Body> {
        self.expect("(")?;
        let parameters = if self.is_next(")") { Vec::new() } else { self.list(Self::member)? };
        self.expect(")")?;
        let has_result = !self.tokens.is_empty() && !self.is_next("\n") && !self.is_next("(");
        let returns = has_result.then(|| self.term(0)).transpose()?;
        Ok(Body::Call { parameters, returns, attributes: self.enclosed("(", ")", 0)? })
    }

    fn record(&mut self) -> Result<Option<Body>> {
        let is_union = self.take("[");
        if !is_union && !self.take("{") {
            return Ok(None);
        }
        let mut members = Vec::new();
        while !self.take(if is_union { "]" } else { "}" }) {
            if !self.take("\n") {
                members.push(self.member()?);
            }
        }
        Ok(Some(Body::Record { is_union, members, attributes: self.enclosed("[", "]", 0)? }))
    }

    fn member(&mut self) -> Result<Member> {
        let (name, ty) = (self.word()?.head, self.term(0)?);
        Ok(Member { name, ty, attributes: self.enclosed("(", ")", 0)? })
    }

    fn expression(&mut self, level: usize, mut depth: usize) -> Result<Term> {
        let Some(operators) = OPERATORS.get(level) else { return self.term(depth) };
        let mut left = self.expression(level + 1, depth)?;
        while let Some(operator) = self.tokens.pop_if(|token| operators.contains(token)) {
            depth += 1;
            let arguments = vec![left, self.expression(level + 1, depth)?];
            left = Term { line: self.line, arguments, ..Term::word(operator) };
        }
        Ok(left)
    }

    fn term(&mut self, depth: usize) -> Result<Term> {
        if depth > MAX_NESTING_DEPTH {
            return self.error(format!("types are nested more than {MAX_NESTING_DEPTH} deep"));
        }
        if self.take("(") {
            let inner = self.expression(0, depth + 1)?;
            return self.expect(")").map(|()| inner);
        }
        let mut term = self.word()?;
        while self.take(":") {
            term.colons.push(self.word()?.head);
        }
        term.arguments = self.enclosed("[", "]", depth + 1)?;
        Ok(term)
    }

    /// Parses the terms between `open` and `close`. Returns no terms if the next token is not
    /// `open`.
    fn enclosed(&mut self, open: &str, close: &str, depth: usize) -> Result<Vec<Term>> {
        if !self.take(open) {
            return Ok(Vec::new());
        }
        let terms = self.list(|parser| parser.expression(0, depth))?;
        self.expect(close).map(|()| terms)
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn word(&mut self) -> Result<Term> {
        let is_word = |token: &mut &str| {
            token.contains(|c: char| c.is_alphanumeric() || c == '_')
                || token.len() > 1 && token.starts_with(['"', '`', '\''])
        };
        match self.tokens.pop_if(is_word) {
            Some(head) => Ok(Term { line: self.line, ..Term::word(head) }),
            None => self.error("expected a name, a number or a string"),
        }
    }

    fn is_next(&self, token: &str) -> bool {
        self.tokens.last() == Some(&token)
    }

    fn take(&mut self, token: &str) -> bool {
        let taken = self.tokens.pop_if(|next| *next == token).is_some();
        self.line += usize::from(taken && token == "\n");
        taken
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { self.error(format!("expected `{token}`")) }
    }

    fn error<T>(&self, problem: impl Into<String>) -> Result<T> {
        Err(SyntaxError { line: self.line, problem: problem.into() })
    }
}
