//! Parses the head of a file-scope declaration: the tokens before its brace or semicolon.

use super::lexer::{Class, Token};

/// Annotations such as `__printf(1, 2)`, without their leading underscores. They take arguments
/// like a function, but are never the name of the function being defined.
const ANNOTATIONS: [&str; 14] = [
    "attribute",
    "acquire",
    "release",
    "must_hold",
    "must_not_hold",
    "printf",
    "scanf",
    "align",
    "section",
    "alloc_size",
    "copy",
    "context",
    "diagnose_as",
    "nonnull",
];
const OPERATORS: [&str; 6] = ["typeof", "__typeof__", "__typeof", "asm", "__asm__", "_Alignas"];

/// The tokens of a declaration that have been read so far.
pub(super) struct Head<'a> {
    pub(super) text: &'a [u8],
    pub(super) tokens: &'a [Token],
}

fn is_annotation(word: &str) -> bool {
    let Some(rest) = word.strip_prefix("__") else { return OPERATORS.contains(&word) };
    let rest =
        rest.trim_start_matches("cond_").trim_start_matches("assume_").trim_start_matches("re_");
    let is_form_of = |name: &&str| {
        rest.strip_prefix(name)
            .is_some_and(|end| matches!(end, "" | "s" | "ed" | "__" | "s_shared"))
    };
    OPERATORS.contains(&word) || word == "__realloc_size" || ANNOTATIONS.iter().any(is_form_of)
}

impl<'a> Head<'a> {
    fn word(&self, at: usize) -> Option<&'a str> {
        let token = self.tokens.get(at).filter(|it| it.class == Class::Word)?;
        std::str::from_utf8(&self.text[token.span.clone()]).ok()
    }

    fn is(&self, at: usize, mark: u8) -> bool {
        self.tokens.get(at).is_some_and(|it| it.class == Class::Punctuation(mark))
    }

    /// The indices of the tokens outside all brackets. An outermost opening bracket counts as
    /// outside.
    fn outermost(&self) -> impl Iterator<Item = usize> + '_ {
        let mut depth = 0i32;
        (0..self.tokens.len()).filter(move |at| {
            let is_outside = depth <= 0;
            match self.tokens[*at].class {
                Class::Punctuation(b'(' | b'[' | b'{') => depth += 1,
                Class::Punctuation(b')' | b']' | b'}') => depth -= 1,
                _ => {}
            }
            is_outside
        })
    }

    /// The indices of the outermost words that are followed by `(`, excluding annotations.
    fn calls(&self) -> Vec<usize> {
        let is_call = |at: &usize| {
            self.is(at + 1, b'(') && self.word(*at).is_some_and(|it| !is_annotation(it))
        };
        self.outermost().filter(is_call).collect()
    }

    /// Whether the head is a single macro invocation. Such an invocation may end without a
    /// semicolon.
    pub(super) fn is_lone_macro(&self) -> bool {
        self.calls().first() == Some(&0) && self.outermost().count() == 2
    }

    /// Whether `word` is an annotation. An annotation after `name(...)` continues the same
    /// declaration.
    pub(super) fn is_annotation(word: &[u8]) -> bool {
        std::str::from_utf8(word).is_ok_and(is_annotation)
    }

    /// Called at an opening brace. Returns the function's name if the brace starts a function body.
    pub(super) fn function(&self) -> Option<String> {
        let (last, at) = (self.outermost().last()?, *self.calls().last()?);
        let is_tag = |at: usize| matches!(self.word(at), Some("struct" | "union" | "enum"));
        if self.outermost().any(|it| self.is(it, b'='))
            || (at..=last).any(|it| is_tag(it) && self.outermost().any(|own| own == it))
        {
            return None;
        }
        let name = self.word(at)?;
        // The function returns a function pointer, as in `void (*pick(int a))(int)`.
        if self.is(at + 2, b'*') {
            return (at + 2..self.tokens.len())
                .find(|it| self.is(it + 1, b'('))
                .and_then(|it| self.word(it))
                .map(str::to_owned);
        }
        let is_macro = !name.contains(|c: char| c.is_ascii_lowercase())
            && (0..at).all(|it| self.word(it) == Some("static"));
        let Some(first) = self.word(at + 2).filter(|_| is_macro) else { return Some(name.into()) };
        Some(match name.trim_end_matches(|c: char| c.is_ascii_digit()) {
            "SYSCALL_DEFINE" => format!("sys_{first}"),
            "COMPAT_SYSCALL_DEFINE" => format!("compat_sys_{first}"),
            _ => first.into(),
        })
    }

    /// The struct, union or enum tag that a complete declaration defines, or the name of its
    /// `typedef`.
    pub(super) fn type_name(&self) -> Option<&'a str> {
        if self.word(0) == Some("typedef") {
            let pointer = self.outermost().find(|at| self.is(*at, b'(') && self.is(at + 1, b'*'));
            return pointer.map_or_else(|| self.last_name(), |at| self.word(at + 2));
        }
        let brace = self.outermost().find(|at| self.is(*at, b'{') || self.is(*at, b'='))?;
        let tag =
            (0..brace).find(|at| matches!(self.word(*at), Some("struct" | "union" | "enum")))?;
        // An anonymous enum is named after its first member.
        self.is(brace, b'{')
            .then(|| self.word(if tag + 1 == brace { brace + 1 } else { brace - 1 }))?
    }

    /// The name of the variable that a complete declaration defines, directly or through a macro
    /// such as `DEFINE_MUTEX`.
    pub(super) fn variable(&self) -> Option<&'a str> {
        let end = self.outermost().find(|at| self.is(*at, b'=')).unwrap_or(self.tokens.len());
        let head = Head { text: self.text, tokens: &self.tokens[..end] };
        match head.calls().last() {
            None if head.word(0) != Some("extern")
                && end > 3 - usize::from(end < self.tokens.len()) =>
            {
                head.last_name()
            }
            Some(&at)
                if ["DEFINE_", "DECLARE_", "LIST_HEAD"]
                    .iter()
                    .any(|it| head.word(at).is_some_and(|name| name.contains(it))) =>
            {
                (at + 2..end)
                    .rev()
                    .filter(|it| head.is(it + 1, b')') || head.is(it + 1, b','))
                    .filter_map(|it| head.word(it))
                    .rfind(|word| {
                        word.contains(|c: char| c.is_ascii_lowercase())
                            && !matches!(*word, "int" | "long" | "bool")
                    })
            }
            _ => None,
        }
    }

    fn last_name(&self) -> Option<&'a str> {
        let words = Vec::from_iter(self.outermost().filter_map(|at| self.word(at)));
        words.iter().rfind(|it| !it.starts_with("__")).or(words.last()).copied()
    }
}
