//! A built syzkaller checkout, and which calls it knows.

use abaci_messages::message;
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use abaci_process::{Arch, Error, Result, tools};
use abaci_syzlang::{Descriptions, Export, Library};

pub const SETUP_GUIDE: &str = "https://github.com/google/syzkaller/blob/master/docs/linux/setup.md";
const CLOCK: &str = "clock_gettime";

#[derive(Clone, Debug)]
pub struct Installation {
    root: PathBuf,
}

/// Whether an installation contains the descriptions that ABACI derived for a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Absent,
    /// The installation has a file of that name, but from another version of the target.
    Different,
    /// The installation has the file, but has not been rebuilt since it was added.
    Unbuilt,
    Built,
}

/// The description and constant files in a directory, sorted by name. `auto.txt` is left out, as
/// syzkaller does by default.
pub fn description_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let files = fs::read_dir(directory).map_err(Error::file(directory))?.flatten();
    let is_wanted = |name: &str| {
        (name.ends_with(".txt") || name.ends_with(".const")) && !name.starts_with("auto.txt")
    };
    let files = files.filter(|file| is_wanted(&file.file_name().to_string_lossy()));
    Ok(files.map(|file| file.path()).collect::<BTreeSet<_>>().into_iter().collect())
}

impl Installation {
    pub fn at(root: &Path) -> Result<Self> {
        let installation = Self { root: std::path::absolute(root).map_err(Error::file(root))? };
        match [installation.manager(), installation.descriptions()].iter().find(|it| !it.exists()) {
            None => Ok(installation),
            Some(missing) => Err(Error::new(
                message!(syzkaller_checkout_not_built, root, missing),
                message!(syzkaller_checkout_not_built_cure, guide = SETUP_GUIDE),
            )),
        }
    }

    /// The checkout whose `bin/syz-manager` is on the path.
    pub fn on_path() -> Option<Self> {
        let manager = fs::canonicalize(tools::tool("syz-manager", "").locate().ok()?).ok()?;
        Self::at(manager.parent()?.parent()?).ok()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The directory of syzkaller's descriptions, where derived descriptions also go.
    pub fn descriptions(&self) -> PathBuf {
        self.root.join("sys/linux")
    }

    pub(crate) fn manager(&self) -> PathBuf {
        self.root.join("bin/syz-manager")
    }

    /// Reads one of the syzkaller programs that run in a guest, such as `syz-executor`.
    pub fn guest_program(&self, name: &str, arch: Arch) -> Result<Vec<u8>> {
        let path = self.root.join(format!("bin/linux_{}/{name}", arch.debian_name()));
        fs::read(&path).map_err(|error| {
            Error::new(
                message!(syzkaller_not_built_for_arch, arch = arch.name(), path, error),
                message!(
                    syzkaller_not_built_for_arch_cure,
                    debian_arch = arch.debian_name(),
                    guide = SETUP_GUIDE
                ),
            )
        })
    }

    /// The strings in the executor binary, each reversed. They include the names of the calls that
    /// it was built with. The description files are not used, because they may have changed since.
    fn built_calls(&self, arch: Arch) -> Result<BTreeSet<String>> {
        let executor = self.guest_program("syz-executor", arch)?;
        let strings = executor.split(|byte| *byte == 0).filter_map(|it| str::from_utf8(it).ok());
        // The linker merges a string that is a suffix of another. Reversed, that is a prefix
        // search.
        let reversed = strings.filter(|it| it.len() > 2).map(|it| it.chars().rev().collect());
        Ok(reversed.collect())
    }

    /// The variants to put in `disable_syscalls`. A plain name in `enable_syscalls` also enables
    /// all of its `$` variants, including those that are not in `calls`.
    pub(crate) fn unwanted_variants(&self, calls: &[String], arch: Arch) -> Result<Vec<String>> {
        let built =
            self.built_calls(arch)?.into_iter().map(|it| it.chars().rev().collect::<String>());
        let is_unwanted = |name: &String| {
            let call = name.split_once('$').map(|(call, _)| call);
            calls.iter().any(|it| Some(it.as_str()) == call) && !calls.contains(name)
        };
        Ok(built.filter(is_unwanted).collect())
    }

    pub fn presence(&self, export: &Export, arch: Arch) -> Result<Presence> {
        let Ok(text) = fs::read_to_string(self.descriptions().join(&export.file_name)) else {
            return Ok(Presence::Absent);
        };
        let built = self.built_calls(arch)?;
        Ok(match export.calls.iter().all(|call| has_call(&built, call)) {
            true => Presence::Built,
            false if text.replace('\r', "") == export.descriptions => Presence::Unbuilt,
            false => Presence::Different,
        })
    }

    /// All of the checkout's descriptions.
    pub fn library(&self, arch: Arch) -> Result<Library> {
        let mut library = Library::default();
        for path in description_files(&self.descriptions())? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let text = fs::read(&path).map_err(Error::file(&path))?;
            // If a file uses syntax that our parser does not know, only that file's calls are lost.
            let _ = library.add(&name, &String::from_utf8_lossy(&text), arch);
        }
        Ok(library)
    }

    /// The `enable_syscalls` list for a target, from syzkaller's own descriptions and from the
    /// derived ones that it was built with. The list is empty if none of them describes the target.
    pub fn calls_for(
        &self,
        syscalls: &[String],
        derived: &Descriptions,
        export: Option<&Export>,
        arch: Arch,
    ) -> Result<Vec<String>> {
        let (built, library) = (self.built_calls(arch)?, self.library(arch)?);
        let is_builtin = |call: &str, _| has_call(&built, call) && !call.contains("$abaci_");
        let mut calls = library.select(syscalls, derived, is_builtin);
        let given = export.iter().flat_map(|export| &export.calls);
        calls.extend(given.filter(|call| has_call(&built, call)).cloned());
        // syzkaller disables every call that takes a `timespec` unless it may read the clock.
        if !calls.is_empty() && !calls.iter().any(|it| it == CLOCK) && has_call(&built, CLOCK) {
            calls.push(CLOCK.into());
        }
        Ok(calls)
    }
}

fn has_call(built: &BTreeSet<String>, call: &str) -> bool {
    let reversed: String = call.chars().rev().collect();
    built.range(reversed.clone()..).next().is_some_and(|longer| longer.starts_with(&reversed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_descriptions_count_once_they_are_copied_in_and_built() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        };
        write("sys/linux/sys.txt", "wait()\nwait$unbuilt()\nfork()");
        write("sys/linux/sys.txt.const", "__NR_wait = 1\n__NR_fork = 2");
        assert!(Installation::at(root.path()).unwrap_err().cure.to_string().contains(SETUP_GUIDE));
        write("bin/syz-manager", "");
        write("bin/linux_amd64/syz-executor", "\0epoll_wait\0fork\0");
        let (installation, arch) = (Installation::at(root.path()).unwrap(), Arch::X86_64);
        let text = "define __NR_wait 1\nwait()";
        let export = Library::parse(text).unwrap().export("a.c", arch);
        let state = || {
            let derived = Descriptions::parse(text).unwrap();
            let calls = installation.calls_for(&["wait".into()], &derived, Some(&export), arch);
            (installation.presence(&export, arch).unwrap(), calls.unwrap().join(" "))
        };
        assert_eq!(state(), (Presence::Absent, "wait".into()));
        write("sys/linux/abaci_a.txt", &export.descriptions);
        assert_eq!(state(), (Presence::Unbuilt, "wait".into()));
        write("bin/linux_amd64/syz-executor", "\0wait\0wait$abaci_a\0clock_gettime\0");
        assert_eq!(state(), (Presence::Built, "wait wait$abaci_a clock_gettime".into()));
        assert_eq!(
            installation.unwanted_variants(&["wait".into()], arch).unwrap(),
            ["wait$abaci_a"]
        );
        let error = installation.guest_program("syz-executor", Arch::Arm64).unwrap_err();
        assert!(error.cure.to_string().contains("TARGETARCH=arm64"));
    }
}
