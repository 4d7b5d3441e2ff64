//! The headers of a subsystem's files, and what each file declares for itself alone.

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
/// The tag of a struct, the constants of an enum, or the name of a type.
static DECLARED: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?m)\b(?:struct|union)\s+(\w+)\s*\{|\benum\b([\s\w]*\{[^}]*)\}|^(?:typedef\b.*\W|\} *)(\w+);",
    )
});
static COMMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"(?s)/\*.*?\*/|//[^\n]*|\\\n"));
static NAME: LazyLock<Regex> = LazyLock::new(|| regex(r#""[^"]*"|\b[A-Za-z_]\w*"#));
const DEEPEST_MACRO: usize = 6;

#[derive(Default)]
pub(super) struct Headers {
    /// C that includes each of them.
    pub(super) includes: String,
    seen: BTreeSet<String>,
    /// For each unit, its own names. A plain macro that is defined once comes with its text.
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

    /// An expression of one unit in the words of the headers alone, if it can be put so.
    pub(super) fn translate(&self, unit: UnitId, expression: &str) -> Option<String> {
        self.expand(unit, expression, DEEPEST_MACRO)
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
    fn plain_macros_are_written_out_and_other_names_of_a_file_stay_with_it() {
        let text = "#define ONE 1 /* one */\n#define TWO (ONE + \\\n SHARED)\n#define F(x) x\n\
            #if A\n#define TWIN 1\n#else\n#define TWIN 2\n#endif\nenum { OWN };\nstruct own { int a; };";
        let mut headers = Headers::default();
        headers.add_unit(Path::new("a.c"), text);
        let translated = |expression| headers.translate(0, expression);
        assert_eq!(translated("TWO | \"ONE\"").unwrap(), "(1 +   SHARED) | \"ONE\"");
        assert_eq!(["F(1)", "TWIN", "OWN", "struct own"].map(translated), [None, None, None, None]);
    }
}
