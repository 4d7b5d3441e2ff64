//! A built syzkaller checkout, and which calls it knows.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use abaci_process::{Arch, Error, Result, tools};
use abaci_syzlang::{Descriptions, Export, Library};

pub const SETUP_GUIDE: &str = "https://github.com/google/syzkaller/blob/master/docs/linux/setup.md";

#[derive(Clone, Debug)]
pub struct Installation {
    root: PathBuf,
}

/// Whether an installation has some derived descriptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Absent,
    /// Its file of that name is from another version of the target.
    Different,
    /// It has the file, and has not been built since.
    Unbuilt,
    Built,
}

/// The descriptions and constants in a directory, in order of name. syzkaller leaves its automatic
/// descriptions out unless it is told otherwise, and so does this.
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
                format!(
                    "{} is not a built syzkaller checkout: it has no {}",
                    root.display(),
                    missing.display()
                ),
                format!("build it as {SETUP_GUIDE} says, and give the top of the checkout"),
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

    /// Where its descriptions are, and where derived ones go.
    pub fn descriptions(&self) -> PathBuf {
        self.root.join("sys/linux")
    }

    pub(crate) fn manager(&self) -> PathBuf {
        self.root.join("bin/syz-manager")
    }

    /// One of the programs that run in a guest.
    pub fn guest_program(&self, name: &str, arch: Arch) -> Result<Vec<u8>> {
        let path = self.root.join(format!("bin/linux_{}/{name}", arch.debian_name()));
        fs::read(&path).map_err(|error| {
            Error::new(
                format!("syzkaller is not built for {}: {}: {error}", arch.name(), path.display()),
                format!("build it with TARGETARCH={}, as {SETUP_GUIDE} says", arch.debian_name()),
            )
        })
    }

    /// The calls that it was built with, which its executor has as plain strings. Its text files
    /// may have changed since.
    fn built_calls(&self, arch: Arch) -> Result<BTreeSet<String>> {
        let executor = self.guest_program("syz-executor", arch)?;
        let strings = executor.split(|byte| *byte == 0).filter_map(|it| str::from_utf8(it).ok());
        // The linker keeps one copy of a string that is the end of another.
        let reversed = strings.filter(|it| it.len() > 2).map(|it| it.chars().rev().collect());
        Ok(reversed.collect())
    }

    /// A plain name in `enable_syscalls` also enables its variants. These are the ones not meant.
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
        Ok(match export.calls.iter().all(|call| has(&built, call)) {
            true => Presence::Built,
            false if text.replace('\r', "") == export.descriptions => Presence::Unbuilt,
            false => Presence::Different,
        })
    }

    /// Its `enable_syscalls` for a target: from its own descriptions, and from the derived ones
    /// that it has been given. It is empty if it describes nothing of the target.
    pub fn calls_for(
        &self,
        syscalls: &[String],
        derived: &Descriptions,
        export: Option<&Export>,
        arch: Arch,
    ) -> Result<Vec<String>> {
        let (built, mut library) = (self.built_calls(arch)?, Library::default());
        for path in description_files(&self.descriptions())? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let text = fs::read(&path).map_err(Error::file(&path))?;
            // A file in a syntax that is newer than ours costs only its own calls.
            let _ = library.add(&name, &String::from_utf8_lossy(&text), arch);
        }
        let is_its_own = |call: &str, _| has(&built, call) && !call.contains("$abaci_");
        let mut calls = library.select(syscalls, derived, is_its_own);
        let given = export.iter().flat_map(|export| &export.calls);
        calls.extend(given.filter(|call| has(&built, call)).cloned());
        Ok(calls)
    }
}

fn has(built: &BTreeSet<String>, call: &str) -> bool {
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
        assert!(Installation::at(root.path()).unwrap_err().cure.contains(SETUP_GUIDE));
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
        write("bin/linux_amd64/syz-executor", "\0wait\0wait$abaci_a\0");
        assert_eq!(state(), (Presence::Built, "wait wait$abaci_a".into()));
        assert_eq!(
            installation.unwanted_variants(&["wait".into()], arch).unwrap(),
            ["wait$abaci_a"]
        );
        let error = installation.guest_program("syz-executor", Arch::Arm64).unwrap_err();
        assert!(error.cure.contains("TARGETARCH=arm64"));
    }
}
