//! Collects the headers that a subsystem's C files include, and the names that each file declares
//! privately.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::LazyLock,
};

use regex::Regex;

use super::{regex, source::UnitId};

static INCLUDE: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?m)^#\s*include\s*(?:<([^>]+\.h)>|"([^"]+\.h)")"#));
static DEFINE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^#\s*define\s+(\w+)(\()?((?:.*\\\n)*.*)"));
/// Matches the tag of a struct or union, the constants of an enum, or the name of a typedef.
static DECLARED: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?m)\b(?:struct|union)\s+(\w+)\s*\{|\benum\b([\s\w]*\{[^}]*)\}|^(?:typedef\b.*\W|\} *)(\w+);",
    )
});
static COMMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"(?s)/\*.*?\*/|//[^\n]*|\\\n"));
static NAME: LazyLock<Regex> = LazyLock::new(|| regex(r#""[^"]*"|\b[A-Za-z_]\w*"#));
const MAX_MACRO_DEPTH: usize = 6;

#[derive(Default)]
pub(super) struct Headers {
    /// C code that includes each of the headers.
    pub(super) includes: String,
    seen: BTreeSet<String>,
    /// The names that each unit declares privately. A macro that has no parameters and is defined
    /// once also has its replacement text.
    own: Vec<BTreeMap<String, Option<String>>>,
}

impl Headers {
    pub(super) fn add_unit(&mut self, file: &Path, text: &str) {
        let text = COMMENT.replace_all(text, " ");
        for found in INCLUDE.captures_iter(&text) {
            let (_, [name]) = found.extract();
            let beside = Some(file.with_file_name(name)).filter(|it| it.is_file());
            let header = beside.map_or(format!("<{name}>"), |it| format!("\"{}\"", it.display()));
            if self.seen.insert(header.clone()) {
                self.includes +=
                    &format!("#if __has_include({header})\n#include {header}\n#endif\n");
            }
        }
        let mut own = BTreeMap::new();
        for found in DEFINE.captures_iter(&text) {
            let is_plain = found.get(2).is_none() && !own.contains_key(&found[1]);
            own.insert(found[1].to_owned(), is_plain.then(|| found[3].trim().to_owned()));
        }
        for (_, [names]) in DECLARED.captures_iter(&text).map(|found| found.extract()) {
            own.extend(NAME.find_iter(names).map(|name| (name.as_str().to_owned(), None)));
        }
        self.own.push(own);
    }

    /// Rewrites an expression of `unit` so that it needs only the headers, by expanding the unit's
    /// own macros. Returns `None` if it uses a private name that cannot be expanded.
    pub(super) fn translate(&self, unit: UnitId, expression: &str) -> Option<String> {
        self.expand(unit, expression, MAX_MACRO_DEPTH)
    }

    fn expand(&self, unit: UnitId, expression: &str, depth: usize) -> Option<String> {
        let (mut expanded, mut done) = (String::new(), 0);
        for name in NAME.find_iter(expression) {
            if let Some(meaning) = self.own[unit].get(name.as_str()) {
                expanded += &expression[done..name.start()];
                expanded += &self.expand(unit, meaning.as_ref()?, depth.checked_sub(1)?)?;
                done = name.end();
            }
        }
        Some(expanded + &expression[done..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn simple_macros_are_expanded_and_other_private_names_prevent_translation() {
        let text = "#define ONE 1 /* one */\n#define TWO (ONE + \\\n SHARED)\n#define F(x) x\n\
            #if A\n#define TWIN 1\n#else\n#define TWIN 2\n#endif\nenum { OWN };\nstruct own { int a; };";
        let mut headers = Headers::default();
        headers.add_unit(Path::new("a.c"), text);
        let translated = |expression| headers.translate(0, expression);
        assert_eq!(translated("TWO | \"ONE\"").unwrap(), "(1 +   SHARED) | \"ONE\"");
        assert_eq!(["F(1)", "TWIN", "OWN", "struct own"].map(translated), [None, None, None, None]);
    }
}
