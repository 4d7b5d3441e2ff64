//! Lists the definitions in a C file, each with its exact byte range.
//!
//! Kernel code is not valid C until it is preprocessed, so a full parser fails on annotations and
//! on function bodies that vary by `#ifdef`. This module only counts brackets. It reads each branch
//! of an `#if`, until a branch leaves a bracket or a declaration open.

mod head;
mod lexer;

use std::ops::{Range, RangeInclusive};

use head::Head;
use lexer::{Class, Lexer, Token};

/// A declaration with this many tokens before its brace is not treated as a function.
const MAX_HEAD_TOKENS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Function,
    Type,
    Macro,
    Variable,
    Include,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub kind: Kind,
    /// `SYSCALL_DEFINE1(x, ...)` is named `sys_x`. The name of an include keeps its quotes or angle
    /// brackets.
    pub name: String,
    pub span: Range<usize>,
    /// Line numbers start at 1.
    pub lines: RangeInclusive<u32>,
}

#[derive(Default)]
pub struct Outline {
    /// The items, ordered by where they end in the file.
    pub items: Vec<Item>,
    /// Whether the text closes every bracket and `#if` that it opens, and does not end in the
    /// middle of a declaration.
    pub is_complete: bool,
}

/// An `#if` whose `#endif` has not been reached yet.
struct Condition {
    depth: u32,
    /// How many tokens of the current declaration had been read when the `#if` began.
    pending: usize,
    is_read: bool,
    /// Whether to skip the remaining branches. This is set once a branch leaves a bracket or a
    /// declaration open, since the other branches would open it again. It is also set inside a
    /// skipped branch.
    skips_rest: bool,
}

struct Reader<'a> {
    text: &'a [u8],
    found: Vec<(Kind, String, Range<usize>)>,
    conditions: Vec<Condition>,
    /// The tokens of the current declaration. Of the contents of its braces, only the first word is
    /// kept.
    pending: Vec<Token>,
    depth: u32,
    parentheses: u32,
    function: Option<String>,
    is_unbalanced: bool,
}

/// Maps a symbol in a stack trace to its name in an outline, by removing the prefixes that the
/// system call and BPF helper macros add.
pub fn source_name(symbol: &str) -> &str {
    let wrappers = ["__x64_", "__ia32_", "__arm64_", "__se_", "__do_"];
    let call = wrappers.iter().find_map(|it| symbol.strip_prefix(it));
    let call = call.filter(|it| it.starts_with("sys_") || it.starts_with("compat_sys_"));
    call.or(symbol.strip_prefix("____").filter(|it| it.starts_with("bpf_"))).unwrap_or(symbol)
}

/// The identifiers, keywords and numbers in C code, excluding comments and literals. They are in
/// source order, except that the words of preprocessor directives come last.
pub fn words(text: &[u8]) -> Vec<&str> {
    let mut words = Vec::new();
    let mut pending = vec![(text, true)];
    while let Some((text, is_outer)) = pending.pop() {
        for Token { class, span } in Lexer::new(text) {
            match class {
                Class::Word => words.extend(std::str::from_utf8(&text[span])),
                Class::Directive if is_outer => pending.push((&text[span][1..], false)),
                _ => {}
            }
        }
    }
    words
}

/// The numbers of the lines that have a word outside comments, literals and directives.
pub fn lines_with_words(text: &[u8]) -> std::collections::BTreeSet<u32> {
    let ends = Vec::from_iter(memchr::memchr_iter(b'\n', text));
    let words = Lexer::new(text).filter(|it| it.class == Class::Word);
    words.map(|it| ends.partition_point(|end| *end < it.span.start) as u32 + 1).collect()
}

pub fn outline(text: &[u8]) -> Outline {
    let (found, conditions, pending, depth, parentheses, function, is_unbalanced) =
        Default::default();
    let mut reader =
        Reader { text, found, conditions, pending, depth, parentheses, function, is_unbalanced };
    for token in Lexer::new(text) {
        if token.class == Class::Directive {
            reader.directive(token.span);
        } else if reader.is_reading() {
            reader.token(token);
        }
    }
    let ends = Vec::from_iter(memchr::memchr_iter(b'\n', text));
    let line = |at: usize| ends.partition_point(|end| *end < at) as u32 + 1;
    let item = |(kind, name, span): (_, _, Range<usize>)| Item {
        kind,
        name,
        lines: line(span.start)..=line(span.end - 1),
        span,
    };
    let is_complete =
        !reader.is_unbalanced && reader.pending.is_empty() && reader.conditions.is_empty();
    Outline { items: reader.found.into_iter().map(item).collect(), is_complete }
}

impl Reader<'_> {
    fn is_reading(&self) -> bool {
        self.conditions.last().is_none_or(|it| it.is_read)
    }

    fn directive(&mut self, mut span: Range<usize>) {
        span.end = span.start + self.text[span.clone()].trim_ascii_end().len();
        let rest = &self.text[span.start + 1..span.end];
        let mut tokens = Lexer::new(rest).map(|it| &rest[it.span]);
        let (name, first) = (tokens.next().unwrap_or_default(), tokens.next().unwrap_or_default());
        let (depth, pending, is_reading) = (self.depth, self.pending.len(), self.is_reading());
        let is_never = first == b"0" && tokens.next().is_none();
        match (name, self.conditions.last_mut()) {
            (b"if" | b"ifdef" | b"ifndef", _) => {
                let is_read = is_reading && !is_never;
                self.conditions.push(Condition {
                    depth,
                    pending,
                    is_read,
                    skips_rest: !is_reading,
                });
            }
            (b"else" | b"elif" | b"elifdef" | b"elifndef", Some(open)) => {
                open.skips_rest |=
                    open.is_read && (open.depth != depth || depth == 0 && open.pending != pending);
                open.is_read = !open.skips_rest && !is_never;
            }
            (b"endif", Some(_)) => drop(self.conditions.pop()),
            (b"else" | b"elif" | b"endif", None) => self.is_unbalanced = true,
            (b"define", _) if is_reading => {
                self.found.push((Kind::Macro, String::from_utf8_lossy(first).into(), span));
            }
            (b"include", _) if is_reading => {
                let line = String::from_utf8_lossy(rest);
                let header =
                    line.split_once("include").and_then(|it| it.1.split_whitespace().next());
                self.found.push((Kind::Include, header.unwrap_or_default().into(), span));
            }
            _ => {}
        }
    }

    fn head(&self) -> Head<'_> {
        Head { text: self.text, tokens: &self.pending }
    }

    fn token(&mut self, token: Token) {
        if self.depth > 0 {
            return self.within_braces(token);
        }
        let starts_line = token.span.start == 0 || self.text[token.span.start - 1] == b'\n';
        if token.class == Class::Word
            && starts_line
            && self.parentheses == 0
            && self.pending.last().is_some_and(|it| it.class == Class::Punctuation(b')'))
            && self.pending.len() < MAX_HEAD_TOKENS
            && !Head::is_annotation(&self.text[token.span.clone()])
            && self.head().is_lone_macro()
        {
            self.pending.clear();
        }
        match token.class {
            Class::Punctuation(b'(') => self.parentheses += 1,
            Class::Punctuation(b')') => self.parentheses = self.parentheses.saturating_sub(1),
            Class::Punctuation(b'{') => {
                let may_be_function = self.parentheses == 0 && self.pending.len() < MAX_HEAD_TOKENS;
                (self.function, self.depth) =
                    (may_be_function.then(|| self.head().function()).flatten(), 1);
            }
            Class::Punctuation(b'}') => return self.is_unbalanced = true,
            _ => {}
        }
        let (is_end, end) =
            (token.class == Class::Punctuation(b';') && self.parentheses == 0, token.span.end);
        self.pending.push(token);
        if is_end {
            let head = self.head();
            let named = head
                .type_name()
                .map(|it| (Kind::Type, it))
                .or_else(|| Some((Kind::Variable, head.variable()?)));
            let named = named.map(|(kind, name)| (kind, name.to_owned()));
            self.finish(named, end);
        }
    }

    fn within_braces(&mut self, token: Token) {
        match token.class {
            Class::Punctuation(b'{') => self.depth += 1,
            Class::Punctuation(b'}') => self.depth -= 1,
            // Keep the first member, because an anonymous enum is named after it.
            Class::Word
                if self.pending.last().is_some_and(|it| it.class == Class::Punctuation(b'{')) =>
            {
                self.pending.push(token.clone())
            }
            _ => {}
        }
        if self.depth == 0 {
            match self.function.take() {
                Some(name) => self.finish(Some((Kind::Function, name)), token.span.end),
                None => self.pending.push(token),
            }
        }
    }

    fn finish(&mut self, named: Option<(Kind, String)>, end: usize) {
        let start = self.pending.first().map_or(end - 1, |it| it.span.start);
        self.found.extend(named.map(|(kind, name)| (kind, name, start..end)));
        self.pending.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str, kind: Kind) -> Vec<String> {
        outline(text.as_bytes())
            .items
            .into_iter()
            .filter(|it| it.kind == kind)
            .map(|it| it.name)
            .collect()
    }

    #[test]
    fn whole_functions_are_found_despite_kernel_idioms() {
        for (before, function, name) in [
            ("", "static __printf(1, 2) void __init say(const char *f, ...)\n{\n}", "say"),
            (
                "",
                "static void *\nstart(struct seq *s)\n\t__acquires(a) __must_hold(b)\n{\n}",
                "start",
            ),
            ("", "SYSCALL_DEFINE2(peek, int, a, long, b)\n{\n\treturn '}';\n}", "sys_peek"),
            ("", "COMPAT_SYSCALL_DEFINE0(peek)\n{ /* { */ puts(\"{\\\"\"); }", "compat_sys_peek"),
            ("", "BPF_CALL_1(bpf_peek, u64, a)\n__releases(x)\n{\n}", "bpf_peek"),
            ("MAKE_SHOW(size)\nMAKE_SHOW(age)\n\n", "struct a *get(void) { return 0; }", "get"),
            ("", "static void (*pick(int a))(int)\n{\n}", "pick"),
            (
                "",
                "int __copy_it(void)\n{\n#ifdef A\n\tif (a) {\n#else\n\tif (b) {\n#endif\n\t}\n}",
                "__copy_it",
            ),
            ("#if 0\nit's {\n#endif\n#define OPEN { \\\n {\n", "int f(void)\r\n{\r\n}", "f"),
            ("#ifdef A\n", "int f(int a)\n#else\nint f(void)\n#endif\n{\n}", "f"),
            ("\u{feff}", "int f(void) {}", "f"),
        ] {
            let text = format!("{before}{function}\nstatic struct ops table = {{ .f = f }};\n");
            let Outline { items, is_complete } = outline(text.as_bytes());
            let found = items.iter().filter(|it| it.kind == Kind::Function);
            let found = Vec::from_iter(found.map(|it| (&*it.name, &text[it.span.clone()])));
            assert_eq!((found, is_complete), (vec![(name, function)], true));
        }
    }

    #[test]
    fn ifdef_variants_types_macros_variables_and_includes_are_found() {
        let text = "#include <linux/a.h> /* why */\n#define N 4\nstruct box;\nstruct box { int a[N]; } __aligned(8);\n\
                    typedef struct { int a; } pair_t;\ntypedef int (*hook_t)(int);\nenum { RED, BLUE };\n\
                    static int count __read_mostly;\nstatic DEFINE_MUTEX(lock);\nint table[N] = { 1 };\nint f(void);\n\
                    #ifdef A\nint f(void) { return 1; }\n#else\nint f(void) { return 0; }\n#endif\n";
        assert_eq!(names(text, Kind::Function), ["f", "f"]);
        assert_eq!(names(text, Kind::Type), ["box", "pair_t", "hook_t", "RED"]);
        assert_eq!(names(text, Kind::Variable), ["count", "lock", "table"]);
        assert_eq!(
            [names(text, Kind::Macro), names(text, Kind::Include)],
            [["N"], ["<linux/a.h>"]]
        );
    }

    #[test]
    fn text_truncated_anywhere_is_reported_as_incomplete() {
        let text = "int f(int a)\n{\n#if A\n\treturn g(\"\\\"\", '\\'');\n#endif\n}";
        assert!((1..text.len()).all(|end| !outline(&text.as_bytes()[..end]).is_complete));
        assert!(!outline(b"int f(void) {} }").is_complete);
    }
}
