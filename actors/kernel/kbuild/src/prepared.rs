//! A user's source with generated headers and kbuild's commands beside it, and nothing compiled.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use abaci_csource::Source;
use abaci_git::{digest, lock, split};
use abaci_process::{Cancel, Error, Result, run};

use crate::{
    BrokenStep, Wanted,
    make::{self, Kbuild, Stop, write},
};

/// What a build inside the tree leaves there, and what would shadow ours.
const GENERATED: [&str; 4] = [".config", "include/config", "include/generated", "Module.symvers"];

/// Saves each object's command as kbuild would, in place of running it.
const SAVE: &str = "$(file >$(dot-target).cmd,cmd := $(cmd_cc_o_c))";

const ALWAYS_BUILT: &str = "kernel/fork.c";

/// Exclusive use of the two directories, for as long as this lives.
pub struct Prepared {
    /// Links to the user's files.
    pub source: PathBuf,
    pub objects: PathBuf,
    _lock: File,
}

impl Prepared {
    /// `tree` is only read. It needs no git or `.config`, and may have been built in.
    pub fn new(tree: &Path, cache: &Path, wanted: &Wanted<'_>, cancel: &Cancel) -> Result<Self> {
        let tree = fs::canonicalize(tree).map_err(Error::file(tree))?;
        let name = digest(tree.as_os_str().as_encoded_bytes());
        let directory =
            make::directory(cache, &format!("prepared/{name:.12}{}", wanted.platform.suffix()))?;
        let _lock = lock(&directory.join("lock"), cancel)?;
        let (source, objects) = (directory.join("source"), make::directory(&directory, "objects")?);
        let _ = fs::remove_dir_all(&source);
        let own = format!("arch/{}/include/generated", wanted.platform.arch.directory());
        let hidden: Vec<&Path> = GENERATED.iter().map(Path::new).chain([own.as_ref()]).collect();
        mirror(&tree, &source, Path::new(""), &hidden).map_err(Error::file(&source))?;

        let kbuild = Kbuild { source: &source, objects: &objects, wanted, cancel };
        kbuild.check_tools()?;
        kbuild.add_background_coverage()?;
        let code = Source::of_directory(&tree, wanted.platform.arch, cancel)?;
        let c_files = wanted.coverage.iter().flat_map(|path| code.c_files_under(path));
        match prepare(&kbuild, &c_files.map(str::to_owned).collect::<Vec<_>>()) {
            Ok(()) => Ok(Self { source, objects, _lock }),
            Err(Stop::Error(error)) => Err(error),
            Err(Stop::Broken(broken)) => Err(Error::new(
                format!("the headers of {} cannot be prepared: {}", tree.display(), broken.reason),
                "give a whole kernel tree in which `make prepare` works",
            )),
        }
    }
}

/// Links all of `tree` but `hidden` into `mirror`.
fn mirror(tree: &Path, into: &Path, at: &Path, hidden: &[&Path]) -> std::io::Result<()> {
    fs::create_dir(into.join(at))?;
    for entry in fs::read_dir(tree.join(at))? {
        let path = at.join(entry?.file_name());
        if path == Path::new("Makefile") {
            // Make finds the tree by the real path of this file.
            fs::copy(tree.join(&path), into.join(&path))?;
        } else if !hidden.iter().any(|it| it.starts_with(&path)) {
            symlink(tree.join(&path), into.join(&path))?;
        } else if !hidden.contains(&path.as_path()) {
            mirror(tree, into, &path, hidden)?;
        }
    }
    Ok(())
}

fn prepare(kbuild: &Kbuild<'_>, c_files: &[String]) -> std::result::Result<(), Stop> {
    let (record, fragment) = (kbuild.objects.join("abaci.configured"), kbuild.wanted.fragment());
    if fs::read_to_string(&record).ok().as_ref() != Some(&fragment) {
        write(&record, "")?;
        kbuild.configure()?;
    }
    // These tools take longer to build than all the rest, and only work on objects.
    let unneeded = ["CONFIG_OBJTOOL=", "CONFIG_STACK_VALIDATION=", "CONFIG_UNWINDER_ORC="];
    kbuild.make(BrokenStep::Compile, &[&[&make::jobs(), "prepare"], &unneeded[..]].concat())?;
    write(&record, &fragment)?;
    let goal =
        |path: &String| path.strip_suffix(".c").map_or(format!("{path}/"), |it| format!("{it}.o"));
    let paths = kbuild.wanted.coverage;
    // Make also expands the rule to export it, in whatever directory a recipe runs.
    let saved = paths.iter().map(String::as_str).chain([ALWAYS_BUILT]);
    let rule = format!(
        "rule_cc_o_c={}true",
        Wanted::for_paths(saved, &format!("$(if $(filter %.o,$@),{SAVE})"))
    );
    for goals in [vec![goal(&ALWAYS_BUILT.into())], paths.iter().map(goal).collect()] {
        let mut make = kbuild.command();
        make.args(["--keep-going", &rule]).args(unneeded).args(goals);
        // It fails where it would archive the objects, by which time the commands are saved.
        run(&mut make, b"", kbuild.cancel)?;
    }
    Ok(borrow_command(kbuild, c_files)?)
}

/// Code that no Makefile has yet, or that Kconfig leaves out here, is compiled as any other is.
fn borrow_command(kbuild: &Kbuild<'_>, c_files: &[String]) -> Result<()> {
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
