//! Checks the layout of the source tree: each actor has its own folders, and the top-level modules
//! of a crate do not import each other in a cycle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use abaci_events::ACTORS;
use regex::Regex;

/// The root files of the two crates that have one folder for each actor.
const ACTOR_CRATES: [&str; 2] = ["actors/src/lib.rs", "actors/rules/src/lib.rs"];

/// For each top-level module of a crate, the other top-level modules that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Splits Rust source into tokens, leaving out comments, literals and test modules.
fn tokenize(source: &str) -> Vec<&str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let test_module = r"#\[cfg\(test\)\]\s*(?:pub\S* )?mod \w+(?:;| \{(?s:.*?)\n\}\n)";
        let literal = r##"r#"(?s:.*?)"#|r"[^"]*"|"(?:[^"\\]|\\(?s:.))*"|'\\?"'"##;
        Regex::new(&format!(r"{test_module}|//.*|{literal}|(?<token>\w+|::|\S)")).unwrap()
    });
    TOKEN.captures_iter(source).filter_map(|it| Some(it.name("token")?.as_str())).collect()
}

/// Consumes a path such as `a::{b, c::D as E}` and returns each full path that it names. An alias
/// becomes the last segment.
fn take_paths<'a>(tokens: &mut &[&'a str]) -> Vec<Vec<&'a str>> {
    let first = *tokens.split_off_first().unwrap();
    if first == "{" {
        let mut paths = Vec::new();
        while tokens[0] != "}" {
            paths.extend(take_paths(tokens));
            *tokens = tokens.strip_prefix(&[","]).unwrap_or(tokens);
        }
        tokens.split_off_first();
        return paths;
    }
    if !matches!(tokens.first(), Some(&"::" | &"as")) {
        return vec![vec![first]];
    }
    tokens.split_off_first();
    take_paths(tokens).into_iter().map(|rest| [vec![first], rest].concat()).collect()
}

/// Returns the names directly under the crate root that these tokens refer to. `depth` is the number
/// of `super::` steps from their module to the root.
fn root_names<'a>(mut tokens: &[&'a str], depth: usize) -> Vec<&'a str> {
    let mut names = Vec::new();
    while let [first, second, ..] = tokens {
        if !matches!((*first, *second), ("crate" | "super", "::")) {
            tokens = &tokens[1..];
            continue;
        }
        for path in take_paths(&mut tokens) {
            let steps_up = path.iter().take_while(|it| **it == "super").count();
            if path[0] == "crate" || steps_up == depth {
                names.extend(path.get(steps_up.max(1)));
            }
        }
    }
    names
}

fn declared_modules<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    tokens.windows(3).filter(|it| it[0] == "mod" && it[2] == ";").map(|it| it[1]).collect()
}

/// Returns the names under the crate root that the module at `path` or its submodules refer to.
fn names_used_by(path: &Path, depth: usize) -> BTreeSet<String> {
    let source = fs::read_to_string(path.with_extension("rs"))
        .or_else(|_| fs::read_to_string(path.join("mod.rs")))
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let tokens = tokenize(&source);
    let mut names: BTreeSet<_> = root_names(&tokens, depth).into_iter().map(String::from).collect();
    for module in declared_modules(&tokens) {
        names.extend(names_used_by(&path.join(module), depth + 1));
    }
    names
}

/// Reads the imports of the crate with this root file. An item that the root re-exports counts as
/// part of the module that defines it.
fn imports(root: &str) -> Imports {
    let root = in_checkout(root);
    let source = fs::read_to_string(&root).unwrap();
    let tokens = tokenize(&source);
    let modules = declared_modules(&tokens);
    let mut module_of = BTreeMap::from_iter(modules.iter().map(|it| (*it, *it)));
    for at in (0..tokens.len()).filter(|at| tokens[*at] == "use") {
        for path in take_paths(&mut &tokens[at + 1..]) {
            let module = path.iter().find(|it| !matches!(**it, "crate" | "self"));
            if let Some(module) = module.filter(|it| modules.contains(it)) {
                module_of.insert(path[path.len() - 1], module);
            }
        }
    }
    let imports_of = |module: &str| {
        let names = names_used_by(&root.with_file_name(module), 1);
        let imported = names.iter().filter_map(|name| module_of.get(name.as_str()));
        imported.filter(|it| **it != module).map(|it| it.to_string()).collect()
    };
    let imports: Imports = modules.iter().map(|it| (it.to_string(), imports_of(it))).collect();
    assert!(imports.values().any(|it| !it.is_empty()), "found no import in {}", root.display());
    imports
}

/// Extends the import chain `chain` until it reaches a module twice, and returns that cycle.
fn find_cycle<'a>(imports: &'a Imports, chain: &[&'a str]) -> Option<Vec<&'a str>> {
    imports[*chain.last()?].iter().find_map(|next| {
        let longer = [chain, &[next.as_str()]].concat();
        match chain.iter().position(|it| it == next) {
            Some(start) => Some(longer[start..].to_vec()),
            None => find_cycle(imports, &longer),
        }
    })
}

#[test]
fn top_level_modules_have_no_import_cycle() {
    let mut cycles = BTreeSet::new();
    for root in ACTOR_CRATES.into_iter().chain(["src/main.rs"]) {
        let imports = imports(root);
        let found = imports.keys().filter_map(|module| find_cycle(&imports, &[module]));
        cycles.extend(found.map(|cycle| format!("{root}: {}", cycle.join(" -> "))));
    }
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn each_actor_has_a_folder_in_both_crates_and_imports_no_other_actor() {
    let actors = BTreeSet::from_iter(ACTORS.iter().map(|it| it.name().to_owned()));
    for root in ACTOR_CRATES {
        let imports = imports(root);
        for actor in &actors {
            let folder = in_checkout(root).with_file_name(actor);
            assert!(folder.is_dir(), "{} is missing", folder.display());
            let others = Vec::from_iter(imports[actor].intersection(&actors));
            assert!(others.is_empty(), "{} imports {others:?}", folder.display());
        }
    }
}

#[test]
fn the_import_reader_finds_grouped_relative_and_inline_paths_and_skips_the_rest() {
    let source = r#"use crate::{a::{B, C as D}, e};
use super::{super::f, sibling};
// crate::comment
fn run() { crate::g::call::<u8>("crate::string", '"'); }
#[cfg(test)]
mod tests {
    use crate::test_only;
}
"#;
    assert_eq!(root_names(&tokenize(source), 2), ["a", "a", "e", "f", "g"]);

    let edges = [("a", "b"), ("b", "c"), ("c", "b")];
    let imports = Imports::from(edges.map(|(from, to)| (from.into(), [to.into()].into())));
    assert_eq!(find_cycle(&imports, &["a"]), Some(vec!["b", "c", "b"]));
}
