//! The C library that the executor and generated reproducers share. A reproducer gets only the
//! items that it uses.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

/// The library's files. A file may use the definitions in the files before it.
pub(crate) const FILES: [&str; 13] = [
    include_str!("c/delays.c"),
    include_str!("c/faults.c"),
    include_str!("c/netlink.c"),
    include_str!("c/pseudo.c"),
    include_str!("c/rings.c"),
    include_str!("c/pairs.c"),
    include_str!("c/world.c"),
    include_str!("c/requests.c"),
    include_str!("c/traffic.c"),
    include_str!("c/mounts.c"),
    include_str!("c/corruption.c"),
    include_str!("c/fuse.c"),
    include_str!("c/nodes.c"),
];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this module are valid")
}

static COMMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"(?s)/\*.*?\*/|//[^\n]*"));
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"\w+"));
/// Matches the name of the function, struct or variable that an unindented line defines.
static DEFINED: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(\w+)(?:\)?\(| \{|(?:\[\d+\])?(?: =|;))"));

/// One top-level item of a C file (a function, a type or some variables), with its comment.
struct Item<'a> {
    text: &'a str,
    defines: Vec<String>,
    uses: BTreeSet<String>,
}

fn words(code: &str) -> BTreeSet<String> {
    WORD.find_iter(&COMMENT.replace_all(code, "")).map(|word| word.as_str().to_owned()).collect()
}

impl<'a> Item<'a> {
    fn of(text: &'a str) -> Self {
        let (code, uses) = (COMMENT.replace_all(text, ""), words(text));
        let outer = code.lines().filter(|line| !line.starts_with([' ', '\t']));
        let mut defines: Vec<String> = match code.trim_start().starts_with("enum") {
            true => uses.iter().cloned().collect(),
            false => {
                outer.flat_map(|it| DEFINED.captures_iter(it)).map(|it| it[1].into()).collect()
            }
        };
        defines.retain(|it| it != "struct" && it != "enum" && !it.starts_with(char::is_numeric));
        Self { text, defines, uses }
    }
}

/// Splits a C file into items. An empty line ends an item, unless the next line starts with a tab.
fn items(file: &str) -> Vec<Item<'_>> {
    let is_end = |at: &usize| !file[at + 2..].starts_with('\t');
    let ends = file.match_indices("\n\n").map(|(at, _)| at).filter(is_end);
    let mut start = 0;
    let item = |end: usize| Item::of(file[std::mem::replace(&mut start, end)..end].trim());
    ends.chain([file.len()]).map(item).collect()
}

/// The library items that `code` uses, directly or indirectly, in an order that compiles.
pub(crate) fn needed_by(code: &str) -> String {
    let (mut used, mut kept) = (words(code), Vec::new());
    for file in FILES.iter().rev() {
        let before = kept.len();
        for item in items(file).into_iter().rev() {
            let is_header = item.text.starts_with("#include") && kept.len() > before;
            if is_header || item.defines.iter().any(|name| used.contains(name)) {
                used.extend(item.uses);
                kept.push(item.text);
            }
        }
    }
    kept.iter().rev().map(|text| format!("{text}\n\n")).collect()
}
