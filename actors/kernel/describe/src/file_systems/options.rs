//! Reads a file system's mount options from its parameter tables.

use std::{collections::BTreeSet, sync::LazyLock};

use abaci_syzlang::string_literal;
use regex::Regex;

use crate::{
    regex,
    source::{Definition, Source, UnitId},
    types::Writer,
};

/// Matches an entry of a `fs_parameter_spec` table: its kind, name and token, and a table of words.
static PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"fsparam_(\w+)\s*\(\s*"([\w.-]+)"\s*,\s*(\w+)\s*(?:,\s*(\w+))?"#));
/// Matches an entry of the older `match_table_t`: its token, its text, and a conversion's letter.
static PATTERN: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"\{\s*(\w+)\s*,\s*"([\w.=:-]+)(?:%\w*?(\w))?"\s*\}"#));
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r#"^"([\w.:-]{1,24})"$"#));
/// Matches the options that ask the kernel to panic or warn at an error, which would look like a
/// crash, and those that only fill the console.
static UNWANTED: LazyLock<Regex> = LazyLock::new(|| regex(r"panic|warn|debug|verbose"));

/// The options that the VFS takes for every file system.
const COMMON: [&str; 4] = ["ro", "sync", "dirsync", "lazytime"];
/// The options whose values the executor supplies.
const SUPPLIED: [&str; 8] =
    ["source", "fd", "rootmode", "user_id", "group_id", "lowerdir", "upperdir", "workdir"];
const MAX_WORDS_PER_OPTION: usize = 12;

#[derive(Default)]
pub(super) struct MountOptions {
    names: BTreeSet<String>,
    /// Complete options, such as `nodelalloc` or `data=journal`.
    complete: BTreeSet<String>,
    /// The options that take a number, each with its `=`.
    numeric: BTreeSet<String>,
    /// Whether the tables are in the C file that registers the file system.
    pub(super) are_its_own: bool,
}

fn is_table(definition: &&Definition) -> bool {
    ["struct fs_parameter_spec", "match_table_t"].contains(&definition.ty.as_str())
}

fn words<'a>(strings: impl Iterator<Item = &'a String>) -> impl Iterator<Item = &'a str> {
    strings.filter_map(|it| Some(WORD.captures(it)?.get(1)?.as_str()))
}

impl MountOptions {
    /// Reads the tables of the C file `unit`, or those of the whole target if that file has none.
    pub(super) fn of(source: &Source, unit: UnitId) -> Self {
        let are_its_own = source.units[unit].definitions.iter().any(|it| is_table(&it));
        let mut options = Self { are_its_own, ..Self::default() };
        options.complete.extend(COMMON.map(String::from));
        let tables = source.definitions().filter(is_table);
        for table in tables.filter(|it| it.unit == unit || !are_its_own) {
            options.read_parameters(source, table);
            options.read_patterns(source, table);
        }
        for set in [&mut options.complete, &mut options.numeric] {
            set.retain(|it| !UNWANTED.is_match(it) && !SUPPLIED.contains(&name_of(it)));
        }
        options
    }

    fn read_parameters(&mut self, source: &Source, table: &Definition) {
        for entry in PARAMETER.captures_iter(&table.code.text) {
            let (name, token) = (&entry[2], &entry[3]);
            self.names.insert(name.into());
            match &entry[1] {
                "flag" => self.complete.extend([name.into()]),
                "flag_no" => self.complete.extend([name.into(), format!("no{name}")]),
                "bool" => self.add_values(name, ["0", "1"].into_iter()),
                "enum" => {
                    let values = entry.get(4).and_then(|it| source.find(table.unit, it.as_str()));
                    self.add_values(name, words(values.iter().flat_map(|it| &it.code.strings)));
                }
                kind if kind.starts_with("string") => self.add_text(source, table, name, token),
                _ => self.numeric.extend([format!("{name}=")]),
            }
        }
    }

    fn read_patterns(&mut self, source: &Source, table: &Definition) {
        for entry in PATTERN.captures_iter(&table.code.text) {
            let (token, text) = (&entry[1], &entry[2]);
            self.names.insert(name_of(text).into());
            match entry.get(3).map(|it| it.as_str()) {
                None => self.complete.extend([text.into()]),
                Some("s") => self.add_text(source, table, name_of(text), token),
                Some(_) => self.numeric.extend([text.into()]),
            }
        }
    }

    /// Adds an option that takes any text. Its likely values are the words in the `case` that
    /// handles its token, and in the functions that the `case` calls. With no such word, it is
    /// probably a size.
    fn add_text(&mut self, source: &Source, table: &Definition, name: &str, token: &str) {
        let functions = source.units[table.unit].definitions.iter();
        let cases = functions.flat_map(|it| it.cases.iter().map(move |case| (it, case)));
        let own = cases.filter(|(_, case)| case.label == token);
        let code = own.flat_map(|(function, case)| source.called((function, &case.code), 1));
        let values = Vec::from_iter(words(code.flat_map(|(_, code)| &code.strings)));
        self.numeric.extend(values.is_empty().then(|| format!("{name}=")));
        self.add_values(name, values.into_iter());
    }

    fn add_values<'a>(&mut self, name: &str, values: impl Iterator<Item = &'a str>) {
        let values = values.take(MAX_WORDS_PER_OPTION);
        self.complete.extend(values.map(|value| format!("{name}={value}")));
    }

    pub(super) fn takes(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Declares a list of a few options, each of which ends in a comma, and returns its type.
    pub(super) fn declare(&self, name: &str, writer: &mut Writer<'_>) -> String {
        let complete = self.complete.iter().map(|it| string_literal(&format!("{it},")));
        let complete = writer.set(&format!("{name}_complete_options"), &Vec::from_iter(complete));
        let complete = format!("stringnoz[{complete}]");
        if self.numeric.is_empty() {
            return format!("array[{complete}, 0:6]");
        }
        let numeric = Vec::from_iter(self.numeric.iter().map(|it| string_literal(it)));
        let numeric = format!("stringnoz[{}]", writer.set(&format!("{name}_numbers"), &numeric));
        let fields =
            [("name", &*numeric), ("value", "fmt[dec, int64]"), ("comma", "stringnoz[\",\"]")];
        let numeric = writer.fixed_record(&format!("{name}_numeric_option"), &fields);
        // Most numbers are refused, so a complete option is chosen three times as often.
        let kinds = [
            ("first", &*complete),
            ("second", &complete),
            ("third", &complete),
            ("number", &numeric),
        ];
        format!("array[{}, 0:6]", writer.one_of(&format!("{name}_option"), &kinds))
    }
}

fn name_of(option: &str) -> &str {
    option.split('=').next().unwrap_or_default()
}
