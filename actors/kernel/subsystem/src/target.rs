//! From paths, changes or functions to a target: its code, its options and its system calls.

use std::{collections::BTreeSet, sync::LazyLock};

use abaci_csource::Source;
use abaci_git::{is_under, join, split};
use abaci_kbuild::{Kconfig, read_makefile};
use abaci_process::{Arch, Error, Result};
use regex::Regex;

use crate::surface;

/// The paths are passed to make in one argument, which Linux limits to 128 KB.
const MOST_PATHS: usize = 1500;

pub(crate) static SYSCALL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^SYSCALL_DEFINE\d\(\s*(\w+)").expect("valid"));

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// Directories and C files.
    pub paths: Vec<String>,
    /// Kconfig symbols without `CONFIG_`, with what they depend on.
    pub options: Vec<String>,
    /// Further symbols, which give its calls something to work on.
    pub surface: Vec<String>,
    /// Those that it defines and that the architecture has.
    pub syscalls: Vec<String>,
}

impl Target {
    /// Its own options and those of its surface, in order of name.
    pub fn all_options(&self) -> Vec<String> {
        BTreeSet::from_iter(self.options.iter().chain(&self.surface).cloned()).into_iter().collect()
    }
}

pub(crate) fn kconfig(source: &Source<'_>) -> Kconfig {
    Kconfig::read(source.arch, &|path| source.file(path))
}

/// The code around the first of `functions` that the tree defines, with the options that
/// build all of them.
pub fn target_defining(source: &Source<'_>, functions: &[String]) -> Result<Target> {
    // A name that many files use for a static function points at none of them.
    let files = source.files_defining(functions)?.into_iter().filter(|files| files.len() <= 2);
    let files: Vec<String> = files.flatten().collect();
    if files.is_empty() {
        return Ok(Target::default());
    }
    let paths = files.first().map(|file| whole(source, file)).unwrap_or_default();
    Ok(target(source, paths, &files, &kconfig(source)))
}

/// The modules that have one of `files`. A header counts for the C beside it.
pub fn paths_changed_in(source: &Source<'_>, files: &[String]) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for file in files {
        let code = match file.strip_suffix(".h") {
            Some(stem) => format!("{stem}.c"),
            None => file.clone(),
        };
        if source.c_files.binary_search(&code).is_ok() {
            paths.extend(whole(source, &code));
        } else if file.ends_with(".h") && !file.starts_with("arch/") {
            let directory = split(file).0;
            let has_code = source.c_files_under(directory).any(|it| split(it).0 == directory);
            paths.extend(has_code.then(|| directory.to_owned()));
        }
    }
    let paths = outermost(paths);
    if paths.len() > MOST_PATHS {
        return Err(Error::new(
            format!("{} parts of the kernel changed, and the limit is {MOST_PATHS}", paths.len()),
            "name a subsystem too, or two revisions that are nearer each other",
        ));
    }
    Ok(paths)
}

/// A C file stands for the whole module that it is part of.
pub(crate) fn whole(source: &Source<'_>, path: &str) -> Vec<String> {
    let (directory, name) = split(path);
    let Some(object) = name.strip_suffix(".c").map(|stem| format!("{stem}.o")) else {
        return vec![path.to_owned()];
    };
    let makefile = read_makefile(source, directory);
    let modules =
        makefile.0.iter().filter(|line| line.list == "obj").flat_map(|line| &line.members);
    let mut parts = modules.map(|module| makefile.parts_of(module));
    let parts = parts.find(|parts| parts.contains(&object.as_str())).unwrap_or(vec![&object]);
    let mut files: BTreeSet<String> = parts.iter().map(|it| source_of(directory, it)).collect();
    files.retain(|file| source.c_files.binary_search(file).is_ok());
    if source.c_files_under(directory).all(|file| files.contains(file)) {
        return vec![directory.to_owned()];
    }
    files.into_iter().collect()
}

/// The options on the way from the top Makefile down to `path`.
pub(crate) fn options_to(source: &Source<'_>, path: &str) -> Vec<String> {
    let mut options = Vec::new();
    let mut member = path.strip_suffix(".c").map_or(format!("{path}/"), |it| format!("{it}.o"));
    // A Makefile may list what lies several directories below it.
    let mut directory = path;
    while !directory.is_empty() {
        let (parent, name) = split(directory);
        directory = parent;
        let relative = member[directory.len()..].trim_start_matches('/');
        let makefile = read_makefile(source, directory);
        if let Some(own) =
            makefile.options_for(relative).or(makefile.options_for(&format!("{name}/")))
        {
            options.extend(own);
            member = format!("{directory}/");
        }
    }
    options
}

/// `also` is built too, but is not part of the target.
pub(crate) fn target(
    source: &Source<'_>,
    paths: Vec<String>,
    also: &[String],
    kconfig: &Kconfig,
) -> Target {
    let (mut options, mut surface, mut syscalls) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for path in paths.iter().chain(also) {
        options.extend(options_to(source, path));
        let below = source.c_files_under(path).filter(|file| file != path);
        for directory in below.map(|file| split(file).0).collect::<BTreeSet<_>>() {
            // An option that only sets compiler flags mostly turns debugging messages on.
            let lines = read_makefile(source, directory).0.into_iter();
            let own = lines.filter(|it| !it.list.ends_with("ccflags")).flat_map(|it| it.options);
            options.extend(own.filter(|it| !it.ends_with("_TEST") && !it.contains("KUNIT")));
        }
    }
    for path in paths.iter().flat_map(|it| source.c_files_under(it)) {
        let Some(code) = source.file(path) else { continue };
        surface.extend(surface::options(path, &code, kconfig));
        syscalls.extend(SYSCALL.captures_iter(&code).map(|found| found[1].to_owned()));
    }
    if let Some(table) = syscall_table(source) {
        syscalls.retain(|name| table.contains(name));
    }
    let options = kconfig.closure(options);
    let mut surface = kconfig.closure(surface.into_iter().collect());
    surface.retain(|option| !options.contains(option));
    Target { paths, options, surface, syscalls: syscalls.into_iter().collect() }
}

/// The names of the architecture's system calls, and of the functions that serve them.
pub(crate) fn syscall_table(source: &Source<'_>) -> Option<BTreeSet<String>> {
    let text = match source.arch {
        Arch::X86_64 => source.file("arch/x86/entry/syscalls/syscall_64.tbl"),
        Arch::Arm64 => source.file("include/uapi/asm-generic/unistd.h"),
    }?;
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter_map(|word| word.trim_start_matches("__x64_").strip_prefix("sys_"));
    Some(names.map(str::to_owned).collect())
}

/// `paths` in order, without those that lie in another.
pub(crate) fn outermost(paths: Vec<String>) -> Vec<String> {
    let all = BTreeSet::from_iter(paths);
    let is_inner = |path: &String| path.match_indices('/').any(|(at, _)| all.contains(&path[..at]));
    all.iter().filter(|path| !is_inner(path)).cloned().collect()
}

/// The code that is in both.
pub fn common_paths(these: &[String], those: &[String]) -> Vec<String> {
    let inside = |these: &[String], those: &[String]| -> Vec<String> {
        let is_inside = |path: &&String| those.iter().any(|outer| is_under(path, outer));
        these.iter().filter(is_inside).cloned().collect()
    };
    outermost([inside(these, those), inside(those, these)].concat())
}

pub(crate) fn source_of(directory: &str, member: &str) -> String {
    join(
        directory,
        &member.strip_suffix(".o").map_or(member.to_owned(), |stem| format!("{stem}.c")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::naming::tests::*;

    #[test]
    fn functions_lead_to_their_module() {
        let (sample, commit) = tree();
        let source = Source::of_commit(&sample.store, commit, Arch::X86_64).unwrap();
        let target = target_defining(&source, &list("px_send px_take ring_enter"));
        assert_eq!(
            shown(target),
            "drivers/net/a.c drivers/net/b.c with NET NETDEVICES PIPE_X RING"
        );
    }

    #[test]
    fn a_target_has_its_system_calls_and_what_they_work_on() {
        let (sample, commit) = tree();
        let target = target_in(&sample, commit, "io_ring").unwrap();
        assert_eq!(
            (target.syscalls, target.surface),
            (list("ring_wait"), list("BLOCK VIRTIO_BLK"))
        );
    }

    #[test]
    fn a_change_stands_for_its_module() {
        let (sample, old) = tree();
        let files = [("drivers/net/b.c", ""), ("io_ring/x.h", ""), ("tools/io_ring/bench.c", "1")];
        let new = sample.commit("change", &files);
        let source = Source::of_commit(&sample.store, new, Arch::X86_64).unwrap();
        let paths =
            crate::paths_changed_in(&source, &sample.store.changed(old, new).unwrap()).unwrap();
        assert_eq!(paths, list("drivers/net/a.c drivers/net/b.c io_ring"));
    }
}
