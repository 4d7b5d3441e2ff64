//! From text to declarations, with no name looked up yet.

use std::sync::LazyLock;

use regex::Regex;

use super::SyntaxError;

const DEEPEST: usize = 32;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"#[^\n]*|"[^"\n]*"|`[^`\n]*`|<[^>\n]*>|-?[[:word:]$]+|\n|[^\s\u{feff}]"#)
        .expect("the pattern is valid")
});

/// `head`, `head:upper` or `head[arguments]`. Strings keep their quotes.
#[derive(Clone, Debug)]
pub(super) struct Term<'a> {
    pub(super) line: usize,
    pub(super) head: &'a str,
    pub(super) upper: Option<&'a str>,
    pub(super) arguments: Vec<Term<'a>>,
}

#[derive(Debug)]
pub(super) struct Member<'a> {
    pub(super) name: &'a str,
    pub(super) ty: Term<'a>,
    pub(super) attributes: Vec<Term<'a>>,
}

#[derive(Debug)]
pub(super) struct Declaration<'a> {
    pub(super) name: Term<'a>,
    pub(super) body: Body<'a>,
}

#[derive(Debug)]
pub(super) enum Body<'a> {
    Define(Term<'a>),
    Resource(Term<'a>),
    Set(Vec<Term<'a>>),
    Record { is_union: bool, members: Vec<Member<'a>>, attributes: Vec<Term<'a>> },
    Call { parameters: Vec<Member<'a>>, returns: Option<Term<'a>> },
}

type Result<T> = std::result::Result<T, SyntaxError>;

impl Term<'_> {
    pub(super) fn error<T>(&self, problem: impl Into<String>) -> Result<T> {
        Err(SyntaxError { line: self.line, problem: problem.into() })
    }
}

pub(super) fn parse(text: &str) -> Result<Vec<Declaration<'_>>> {
    let tokens = TOKEN.find_iter(text).map(|token| token.as_str());
    let mut tokens: Vec<&str> = tokens.filter(|token| !token.starts_with('#')).collect();
    tokens.reverse();
    let mut parser = Parser { tokens, line: 1 };
    let mut declarations = Vec::new();
    while !parser.tokens.is_empty() {
        if !parser.take("\n") {
            declarations.extend(parser.declaration()?);
        }
    }
    Ok(declarations)
}

struct Parser<'a> {
    /// The next is last.
    tokens: Vec<&'a str>,
    line: usize,
}

impl<'a> Parser<'a> {
    fn declaration(&mut self) -> Result<Option<Declaration<'a>>> {
        let mut name = self.word()?;
        let body = match name.head {
            "include" | "incdir" | "meta" => {
                while self.tokens.pop_if(|token| *token != "\n").is_some() {}
                return Ok(None);
            }
            "define" => {
                name = self.word()?;
                Body::Define(self.word()?)
            }
            "resource" => {
                name = self.word()?;
                self.expect("[")?;
                let base = self.term(0)?;
                self.expect("]")?;
                if self.take(":") {
                    self.list(Self::word)?;
                }
                Body::Resource(base)
            }
            _ if self.take("=") => Body::Set(self.list(Self::word)?),
            _ if self.take("{") => self.record("}")?,
            _ if self.take("[") => self.record("]")?,
            _ => self.call()?,
        };
        if !self.tokens.is_empty() && !self.is_next("\n") {
            return self.error("expected the end of the line");
        }
        Ok(Some(Declaration { name, body }))
    }

    fn call(&mut self) -> Result<Body<'a>> {
        self.expect("(")?;
        let parameters = if self.is_next(")") { Vec::new() } else { self.list(Self::member)? };
        self.expect(")")?;
        let has_result = !self.tokens.is_empty() && !self.is_next("\n") && !self.is_next("(");
        let returns = has_result.then(|| self.word()).transpose()?;
        self.enclosed("(", ")", 0)?;
        Ok(Body::Call { parameters, returns })
    }

    fn record(&mut self, close: &str) -> Result<Body<'a>> {
        let mut members = Vec::new();
        while !self.take(close) {
            if !self.take("\n") {
                members.push(self.member()?);
            }
        }
        Ok(Body::Record {
            is_union: close == "]",
            members,
            attributes: self.enclosed("[", "]", 0)?,
        })
    }

    fn member(&mut self) -> Result<Member<'a>> {
        let (name, ty) = (self.word()?.head, self.term(0)?);
        Ok(Member { name, ty, attributes: self.enclosed("(", ")", 0)? })
    }

    fn term(&mut self, depth: usize) -> Result<Term<'a>> {
        if depth > DEEPEST {
            return self.error(format!("types are nested more than {DEEPEST} deep"));
        }
        let mut term = self.word()?;
        if self.take(":") {
            term.upper = Some(self.word()?.head);
        }
        term.arguments = self.enclosed("[", "]", depth + 1)?;
        Ok(term)
    }

    /// The terms between `open` and `close`, or none if `open` is not next.
    fn enclosed(&mut self, open: &str, close: &str, depth: usize) -> Result<Vec<Term<'a>>> {
        if !self.take(open) {
            return Ok(Vec::new());
        }
        let terms = self.list(|parser| parser.term(depth))?;
        self.expect(close).map(|()| terms)
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn word(&mut self) -> Result<Term<'a>> {
        let is_word = |token: &mut &str| token.len() > 1 || token.contains(char::is_alphanumeric);
        match self.tokens.pop_if(is_word) {
            Some(head) => Ok(Term { line: self.line, head, upper: None, arguments: Vec::new() }),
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
