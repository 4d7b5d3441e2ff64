//! Prepares a user's source tree for analysis: generates its headers and saves kbuild's compiler
//! commands, without building the kernel.

use abaci_messages::message;
use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use abaci_csource::Source;
use abaci_git::{digest, lock, split};
use abaci_process::{Cancel, Error, Result, run};

use crate::{
    BuildStep, KernelSpec,
    make::{self, BuildError, Kbuild, write},
};

/// Files that an in-tree build leaves behind. They are hidden from make, because they would shadow
/// the files generated in the object directory.
const GENERATED: [&str; 4] = [".config", "include/config", "include/generated", "Module.symvers"];

/// A make expression that writes an object's compiler command to its `.cmd` file, as kbuild does,
/// but does not run the command.
const SAVE_COMMAND: &str = "$(file >$(dot-target).cmd,cmd := $(cmd_cc_o_c))";

const ALWAYS_BUILT: &str = "kernel/fork.c";

/// A prepared source directory and its object directory. Both stay locked until this value is
/// dropped.
pub struct PreparedTree {
    /// A mirror of the user's tree, made of symbolic links.
    pub source: PathBuf,
    pub objects: PathBuf,
    _lock: File,
}

impl PreparedTree {
    /// Prepares `tree` in the cache, without writing to the tree. The tree needs no git repository
    /// or `.config`, and may contain an earlier in-tree build.
    pub fn new(tree: &Path, cache: &Path, spec: &KernelSpec<'_>, cancel: &Cancel) -> Result<Self> {
        let tree = fs::canonicalize(tree).map_err(Error::file(tree))?;
        let name = digest(tree.as_os_str().as_encoded_bytes());
        let directory = make::directory(
            cache,
            &format!("prepared/{name:.12}{}", spec.platform.directory_suffix()),
        )?;
        let _lock = lock(&directory.join("lock"), cancel)?;
        let (source, objects) = (directory.join("source"), make::directory(&directory, "objects")?);
        let _ = fs::remove_dir_all(&source);
        let own = format!("arch/{}/include/generated", spec.platform.arch.directory());
        let hidden: Vec<&Path> = GENERATED.iter().map(Path::new).chain([own.as_ref()]).collect();
        mirror(&tree, &source, Path::new(""), &hidden).map_err(Error::file(&source))?;

        let kbuild = Kbuild { source: &source, objects: &objects, spec, cancel };
        kbuild.check_tools()?;
        kbuild.add_background_coverage()?;
        let code = Source::of_directory(&tree, spec.platform.arch, cancel)?;
        let c_files = spec.coverage.iter().flat_map(|path| code.c_files_under(path));
        match prepare(&kbuild, &c_files.map(str::to_owned).collect::<Vec<_>>()) {
            Ok(()) => Ok(Self { source, objects, _lock }),
            Err(BuildError::Host(error)) => Err(error),
            Err(BuildError::Failure(failure)) => Err(Error::new(
                message!(kbuild_cannot_prepare_headers, tree, reason = failure.reason),
                message!(kbuild_cannot_prepare_headers_cure),
            )),
        }
    }
}

/// Mirrors the directory `at` of `tree` under `into` with symbolic links, leaving out the paths in
/// `hidden`.
fn mirror(tree: &Path, into: &Path, at: &Path, hidden: &[&Path]) -> std::io::Result<()> {
    fs::create_dir(into.join(at))?;
    for entry in fs::read_dir(tree.join(at))? {
        let path = at.join(entry?.file_name());
        if path == Path::new("Makefile") {
            // Copy the top Makefile, because kbuild locates the source tree by that file's real
            // path.
            fs::copy(tree.join(&path), into.join(&path))?;
        } else if !hidden.iter().any(|it| it.starts_with(&path)) {
            symlink(tree.join(&path), into.join(&path))?;
        } else if !hidden.contains(&path.as_path()) {
            mirror(tree, into, &path, hidden)?;
        }
    }
    Ok(())
}

fn prepare(kbuild: &Kbuild<'_>, c_files: &[String]) -> std::result::Result<(), BuildError> {
    let (record, fragment) = (kbuild.objects.join("abaci.configured"), kbuild.spec.fragment());
    if fs::read_to_string(&record).ok().as_ref() != Some(&fragment) {
        write(&record, "")?;
        kbuild.configure()?;
    }
    // Skip objtool. It takes longer to build than everything else here, and only processes object
    // files.
    let unneeded = ["CONFIG_OBJTOOL=", "CONFIG_STACK_VALIDATION=", "CONFIG_UNWINDER_ORC="];
    kbuild.make(BuildStep::Compile, &[&[&make::jobs(), "prepare"], &unneeded[..]].concat())?;
    write(&record, &fragment)?;
    let goal =
        |path: &String| path.strip_suffix(".c").map_or(format!("{path}/"), |it| format!("{it}.o"));
    let paths = kbuild.spec.coverage;
    // Save commands only for `.o` targets. Make also expands this rule to export it to each recipe,
    // in whatever directory the recipe runs.
    let saved = paths.iter().map(String::as_str).chain([ALWAYS_BUILT]);
    let rule = format!(
        "rule_cc_o_c={}true",
        KernelSpec::for_paths(saved, &format!("$(if $(filter %.o,$@),{SAVE_COMMAND})"))
    );
    for goals in [vec![goal(&ALWAYS_BUILT.into())], paths.iter().map(goal).collect()] {
        let mut make = kbuild.command();
        make.args(["--keep-going", &rule]).args(unneeded).args(goals);
        // Ignore make's exit status. It fails when it archives the missing objects, but the
        // commands have been saved by then.
        run(&mut make, b"", kbuild.cancel)?;
    }
    Ok(save_fallback_commands(kbuild, c_files)?)
}

/// If kbuild saved no command for any of `c_files`, gives each a copy of the command for
/// `kernel/fork.c`. This covers code that no Makefile lists yet, or that Kconfig leaves out.
fn save_fallback_commands(kbuild: &Kbuild<'_>, c_files: &[String]) -> Result<()> {
    let stem = |file: &str| split(file).1.trim_end_matches(".c").to_owned();
    let saved =
        |file: &str| kbuild.objects.join(file).with_file_name(format!(".{}.o.cmd", stem(file)));
    if c_files.iter().any(|file| saved(file).exists()) {
        return Ok(());
    }
    let command = fs::read_to_string(saved(ALWAYS_BUILT)).unwrap_or_default();
    for file in c_files {
        make::directory(kbuild.objects, split(file).0)?;
        let own = format!("\"{}\"", stem(file).replace('-', "_"));
        write(&saved(file), &command.replace(&format!("\"{}\"", stem(ALWAYS_BUILT)), &own))?;
    }
    Ok(())
}
