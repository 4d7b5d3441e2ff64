//! Chooses what to build and fuzz so that the lines that a patch series changes can run.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use abaci_csource::{Kind, Source, outline, words};
use abaci_git::split;
use abaci_process::Result;
use regex::Regex;

use crate::target::{Target, kconfig, module_paths, outermost, paths_changed_in, target};

/// The numbers of the changed lines of each file.
pub type ChangedLines = BTreeMap<String, BTreeSet<u32>>;

/// A header's users are searched by at most this many of its changed definitions.
const MAX_NAMES: usize = 50;

static OPTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(!\s*|ifndef\s+)?(?:(?:defined|IS_[A-Z]+)\s*\(?\s*)?\bCONFIG_(\w+)")
        .expect("valid")
});

/// The target for a change. `named` are further paths that the user has asked for. The target has no
/// paths if nothing that this architecture builds has changed.
pub fn target_of_change(
    source: &Source<'_>,
    changed: &ChangedLines,
    named: Vec<String>,
) -> Result<Target> {
    let files = Vec::from_iter(changed.keys().cloned());
    let modules = paths_changed_in(source, &files)?;
    let mut paths = outermost(modules.iter().map(|it| widened(it)).chain(named).collect());
    let mut options = Vec::new();
    for (file, lines) in changed.iter().filter(|it| it.0.ends_with(".c") || it.0.ends_with(".h")) {
        let text = source.file(file).unwrap_or_default();
        options.extend(options_around(&text, lines));
        if file.ends_with(".h") && source.is_built(file) {
            paths.extend(users_of(source, &changed_definitions(&text, lines), &paths)?);
        }
    }
    let kconfig = kconfig(source);
    options.retain(|it| kconfig.symbols.contains_key(it));
    let mut target = target(source, outermost(paths), &[], &kconfig);
    target.options = kconfig.closure([target.options, options].concat());
    Ok(target)
}

/// The code of one file is often reached only through its neighbours, as that of a subsystem's core
/// is through its drivers. So a file stands for its directory, unless that holds unrelated code, as
/// the top directories and those directly under `drivers/` do.
fn widened(path: &str) -> String {
    let directory = split(path).0;
    let is_narrow = directory.matches('/').count() > usize::from(directory.starts_with("drivers/"));
    if path.ends_with(".c") && is_narrow && !path.starts_with("arch/") { directory } else { path }
        .to_owned()
}

/// The options that must be on for `lines` to be compiled, and those that they test.
fn options_around(text: &str, lines: &BTreeSet<u32>) -> BTreeSet<String> {
    // The options that a condition needs on, and those that it needs off.
    let tested = |line: &str| -> [Vec<String>; 2] {
        let (off, on): (Vec<_>, Vec<_>) =
            OPTION.captures_iter(line).partition(|it| it.get(1).is_some());
        [on, off].map(|all| all.iter().map(|it| it[2].trim_end_matches("_MODULE").into()).collect())
    };
    let (mut conditions, mut options) = (Vec::<[Vec<String>; 2]>::new(), BTreeSet::new());
    for (number, line) in (1..).zip(text.lines()) {
        match line.trim_start().strip_prefix('#').map(str::trim_start).unwrap_or_default() {
            it if it.starts_with("if") => conditions.push(tested(it)),
            it if it.starts_with("elif") => {
                conditions.last_mut().into_iter().for_each(|last| *last = tested(it))
            }
            it if it.starts_with("else") => {
                conditions.last_mut().into_iter().for_each(|last| last.reverse())
            }
            it if it.starts_with("endif") => drop(conditions.pop()),
            _ if !lines.contains(&number) => {}
            _ => {
                options.extend(conditions.iter().flat_map(|[on, _]| on.clone()));
                let [on, _] =
                    if line.contains("IS_ENABLED") { tested(line) } else { Default::default() };
                options.extend(on);
            }
        }
    }
    options
}

fn changed_definitions(text: &str, lines: &BTreeSet<u32>) -> Vec<String> {
    let items = outline(text.as_bytes()).items.into_iter();
    let changed = items
        .filter(|it| it.kind != Kind::Include && lines.range(it.lines.clone()).next().is_some());
    let names = changed.filter_map(|it| it.name.split(' ').next_back().map(str::to_owned));
    let is_word =
        |it: &String| !it.is_empty() && it.chars().all(|c| c.is_alphanumeric() || c == '_');
    names.filter(is_word).take(MAX_NAMES).collect()
}

/// The code that uses a header's `names` most, unless the code of `paths` uses one already. Most
/// drivers need hardware, so they come last.
fn users_of(source: &Source<'_>, names: &[String], paths: &[String]) -> Result<Vec<String>> {
    let uses =
        |text: String| words(text.as_bytes()).iter().any(|it| names.iter().any(|name| name == it));
    let mut own = paths.iter().flat_map(|it| source.c_files_under(it));
    if names.is_empty() || own.any(|file| source.file(file).is_some_and(uses)) {
        return Ok(Vec::new());
    }
    let pattern = format!(r"\b(?:{})\b", names.join("|"));
    for pathspecs in [&["*.c", ":!drivers", ":!sound", ":!arch"][..], &["*.c"]] {
        let mut counts = BTreeMap::<String, usize>::new();
        for (file, _) in source.grep(&pattern, pathspecs)? {
            *counts.entry(file).or_default() += 1;
        }
        if let Some((file, _)) = counts.into_iter().max_by_key(|it| it.1) {
            return Ok(module_paths(source, &file).iter().map(|it| widened(it)).collect());
        }
    }
    Ok(Vec::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_options_that_compile_a_changed_line_are_turned_on() {
        let text = "#ifdef CONFIG_A\na\n#else\nb\n#endif\n\
                    #ifndef CONFIG_B\nc\n#else\n\
                    # if IS_ENABLED(CONFIG_C) && !defined(CONFIG_D)\nd\n# endif\n#endif\n\
                    if (IS_ENABLED(CONFIG_E))\n";
        let options = |line| Vec::from_iter(options_around(text, &[line].into())).join(" ");
        assert_eq!([2, 4, 7, 10, 13].map(options), ["A", "", "", "B C", "E"]);
    }

    #[test]
    fn a_file_stands_for_its_directory_unless_that_is_a_collection() {
        let paths = ["net/core/sock.c", "drivers/net/tun.c", "mm/mmap.c", "drivers/usb/core/hub.c"];
        let expected = ["net/core", "drivers/net/tun.c", "mm/mmap.c", "drivers/usb/core"];
        assert_eq!(paths.map(widened), expected);
    }
}
