//! Builds a target (its code, Kconfig options and system calls) from paths, changed files or
//! function names.

use abaci_messages::message;
use std::{collections::BTreeSet, sync::LazyLock};

use abaci_csource::Source;
use abaci_git::{is_under, join, split};
use abaci_kbuild::{Kconfig, read_makefile};
use abaci_process::{Arch, Error, Result};
use regex::Regex;

use crate::surface;

/// The paths are passed to make in one argument, which Linux limits to 128 KB.
const MAX_PATHS: usize = 1500;

pub(crate) static SYSCALL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^SYSCALL_DEFINE\d\(\s*(\w+)").expect("valid"));

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// Directories and C files.
    pub paths: Vec<String>,
    /// The Kconfig symbols that build the target, and their dependencies, without `CONFIG_`.
    pub options: Vec<String>,
    /// More Kconfig symbols, which provide the objects that the target operates on, such as disks
    /// and sockets.
    pub surface: Vec<String>,
    /// The system calls that the target defines and that the architecture has.
    pub syscalls: Vec<String>,
}

impl Target {
    /// `options` and `surface` together, sorted by name.
    pub fn all_options(&self) -> Vec<String> {
        BTreeSet::from_iter(self.options.iter().chain(&self.surface).cloned()).into_iter().collect()
    }
}

pub(crate) fn kconfig(source: &Source<'_>) -> Kconfig {
    Kconfig::read(source.arch, &|path| source.file(path))
}

/// The target for a list of functions. Its paths are the module of the first function that the tree
/// defines, and its options build all the functions.
pub fn target_defining(source: &Source<'_>, functions: &[String]) -> Result<Target> {
    // Ignore a name that more than two files define, since it does not identify a file.
    let files = source.files_defining(functions)?.into_iter().filter(|files| files.len() <= 2);
    let files: Vec<String> = files.flatten().collect();
    if files.is_empty() {
        return Ok(Target::default());
    }
    let paths = files.first().map(|file| module_paths(source, file)).unwrap_or_default();
    Ok(target(source, paths, &files, &kconfig(source)))
}

/// The paths of the modules that contain any of `files`. A header counts as the C file of the same
/// name, or else as its directory.
pub fn paths_changed_in(source: &Source<'_>, files: &[String]) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for file in files {
        let code = match file.strip_suffix(".h") {
            Some(stem) => format!("{stem}.c"),
            None => file.clone(),
        };
        if source.c_files.binary_search(&code).is_ok() {
            paths.extend(module_paths(source, &code));
        } else if file.ends_with(".h") && !file.starts_with("arch/") {
            let directory = split(file).0;
            let has_code = source.c_files_under(directory).any(|it| split(it).0 == directory);
            paths.extend(has_code.then(|| directory.to_owned()));
        }
    }
    let paths = outermost(paths);
    if paths.len() > MAX_PATHS {
        return Err(Error::new(
            message!(source_too_many_changed_paths, count = paths.len(), limit = MAX_PATHS),
            message!(source_too_many_changed_paths_cure),
        ));
    }
    Ok(paths)
}

/// Expands a C file to all the C files of its module, or to their directory if the module fills it.
/// A directory is returned unchanged.
pub(crate) fn module_paths(source: &Source<'_>, path: &str) -> Vec<String> {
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

/// The options that the Makefiles require for `path` to be built, from its own directory up to the
/// top of the tree.
pub(crate) fn options_to_build(source: &Source<'_>, path: &str) -> Vec<String> {
    let mut options = Vec::new();
    let mut member = path.strip_suffix(".c").map_or(format!("{path}/"), |it| format!("{it}.o"));
    // Check every parent directory, because a Makefile may list a path several levels below it.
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

/// The directories whose code the Makefile of `directory` builds as its own, by including a
/// Makefile from them. That is how each architecture's KVM gets its common code.
fn included_directories(source: &Source<'_>, directory: &str) -> Vec<String> {
    let makefile = source.file(&join(directory, "Makefile")).unwrap_or_default();
    let files = makefile.lines().filter_map(|line| line.strip_prefix("include $(srctree)/"));
    let is_code = |other: &&str| {
        !is_under(other, directory)
            && !is_under(other, "scripts")
            && source.c_files_under(other).next().is_some()
    };
    files.map(|file| split(file).0).filter(is_code).map(str::to_owned).collect()
}

/// Whether an option builds the kernel's own tests. They run at every boot, where they take time
/// and may need more memory than a guest has.
fn is_self_test(option: &str) -> bool {
    ["_TEST", "_TESTS"].iter().any(|end| option.ends_with(end))
        || ["KUNIT", "SELFTEST"].iter().any(|word| option.contains(word))
}

/// Whether `directory` is a file system's, and `option` only lets it work with something that a
/// guest lacks, such as persistent memory, zoned disks or 32-bit programs. Such an option would
/// recompile the whole kernel, and no program could reach the code that it adds.
fn is_foreign(option: &str, directory: &str, kconfig: &Kconfig) -> bool {
    let is_declared_outside =
        kconfig.symbols.get(option).is_some_and(|it| !is_under(&it.file, "fs"));
    surface::file_system_directory(directory).is_some()
        && (is_declared_outside || option.ends_with("_DAX"))
}

/// Builds the target for `paths`. The options for `also_built` are enabled too, but those files are
/// not part of the target.
pub(crate) fn target(
    source: &Source<'_>,
    paths: Vec<String>,
    also_built: &[String],
    kconfig: &Kconfig,
) -> Target {
    let included = Vec::from_iter(paths.iter().flat_map(|it| included_directories(source, it)));
    let paths = if included.is_empty() { paths } else { outermost([paths, included].concat()) };
    let (mut options, mut surface, mut syscalls) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for path in paths.iter().chain(also_built) {
        options.extend(options_to_build(source, path));
        let below = source.c_files_under(path).filter(|file| file != path);
        for directory in below.map(|file| split(file).0).collect::<BTreeSet<_>>() {
            // An option that only sets compiler flags mostly turns debugging messages on.
            let lines = read_makefile(source, directory).0.into_iter();
            let own = lines.filter(|it| !it.list.ends_with("ccflags")).flat_map(|it| it.options);
            let is_wanted = |it: &String| !is_self_test(it) && !is_foreign(it, directory, kconfig);
            options.extend(own.filter(is_wanted));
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

/// The architecture's system calls, by the names of their `sys_` functions without that prefix.
pub(crate) fn syscall_table(source: &Source<'_>) -> Option<BTreeSet<String>> {
    let text = match source.arch {
        Arch::X86_64 => source.file("arch/x86/entry/syscalls/syscall_64.tbl"),
        Arch::Arm64 => source.file("include/uapi/asm-generic/unistd.h"),
    }?;
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter_map(|word| word.trim_start_matches("__x64_").strip_prefix("sys_"));
    Some(names.map(str::to_owned).collect())
}

/// Sorts `paths`, and drops each path that is inside another.
pub(crate) fn outermost(paths: Vec<String>) -> Vec<String> {
    let all = BTreeSet::from_iter(paths);
    let is_inner = |path: &String| path.match_indices('/').any(|(at, _)| all.contains(&path[..at]));
    all.iter().filter(|path| !is_inner(path)).cloned().collect()
}

/// The paths that both lists cover. Where one path contains another, the inner one is returned.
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
            shown(Ok(target.unwrap())),
            "drivers/net/a.c drivers/net/b.c with NET NETDEVICES PIPE_X RING"
        );
    }

    #[test]
    fn a_target_has_its_system_calls_and_surface_options() {
        let (sample, commit) = tree();
        let target = target_in(&sample, commit, "io_ring").unwrap();
        assert_eq!(
            (target.syscalls, target.surface),
            (list("ring_wait"), list("BLOCK VIRTIO_BLK"))
        );
    }

    #[test]
    fn a_changed_file_selects_its_whole_module() {
        let (sample, old) = tree();
        let files = [("drivers/net/b.c", ""), ("io_ring/x.h", ""), ("tools/io_ring/bench.c", "1")];
        let new = sample.commit("change", &files);
        let source = Source::of_commit(&sample.store, new, Arch::X86_64).unwrap();
        let paths =
            crate::paths_changed_in(&source, &sample.store.changed(old, new).unwrap()).unwrap();
        assert_eq!(paths, list("drivers/net/a.c drivers/net/b.c io_ring"));
    }

    #[test]
    fn a_directory_brings_the_code_whose_makefile_it_includes() {
        let (sample, _) = tree();
        let makefile =
            "include $(srctree)/virt/ring/Makefile.ring\ninclude $(srctree)/scripts/Makefile.lib\n";
        let files = [("io_ring/Makefile", makefile), ("virt/ring/a.c", ""), ("scripts/b.c", "")];
        let target = target_in(&sample, sample.commit("share", &files), "io_ring").unwrap();
        assert_eq!(target.paths, list("io_ring virt/ring"));
    }

    #[test]
    fn a_file_system_does_not_get_the_options_of_hardware_that_guests_lack() {
        let file = |path: &str| {
            Some(match path {
                "Kconfig" => "config ZONED\n\tbool \"Z\"\nsource \"fs/Kconfig\"\n".to_owned(),
                _ => "config QUOTA\n\tbool \"Q\"\nconfig FS_DAX\n\tbool \"D\"\n".to_owned(),
            })
        };
        let kconfig = Kconfig::read(Arch::X86_64, &file);
        let foreign = |at| ["QUOTA", "ZONED", "FS_DAX"].map(|it| is_foreign(it, at, &kconfig));
        assert_eq!(
            [foreign("fs/ours"), foreign("drivers/ours")],
            [[false, true, true], [false; 3]]
        );
    }

    #[test]
    fn self_tests_are_told_from_drivers_that_exist_for_testing() {
        let options =
            ["A_KUNIT_TEST", "A_RUN_SANITY_TESTS", "A_SELFTEST", "A_TEST_DRIVERS", "A_ACL"];
        assert_eq!(options.map(is_self_test), [true, true, true, false, false]);
    }
}
