//! A kernel tree to read: a commit in the store, or a plain directory.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use abaci_git::{Hash, Store, is_under, join, split};
use abaci_process::{Arch, Cancel, Error, Result, run};

/// Top-level directories whose C is not part of a running kernel.
const NOT_KERNEL: [&str; 6] = ["Documentation", "include", "samples", "scripts", "tools", "usr"];

/// A kernel's source, as far as one architecture builds it. It is only ever read.
pub struct Source<'a> {
    place: Place<'a>,
    pub arch: Arch,
    /// In order of name.
    pub c_files: Vec<String>,
}

enum Place<'a> {
    Commit { store: &'a Store, repo: git2::Repository, commit: Hash },
    Directory(PathBuf, Cancel),
}

/// A file's text with Unix line ends, whatever a checkout on another system made of them.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

impl<'a> Source<'a> {
    pub fn of_commit(store: &'a Store, commit: Hash, arch: Arch) -> Result<Self> {
        let files = store.read(&["ls-tree", "-r", "--name-only", &commit.to_string()])?;
        let place = Place::Commit { store, repo: store.objects()?, commit };
        let source = Self::new(place, arch, files.lines().map(str::to_owned).collect());
        source.checked(&format!("commit {commit}"), "a kernel repository and one of its branches")
    }

    /// For reading files by name and searching them. It may be only a part of a tree.
    pub fn unlisted(root: &Path, arch: Arch, cancel: &Cancel) -> Result<Self> {
        fs::read_dir(root).map_err(Error::file(root))?;
        Ok(Self::new(Place::Directory(root.into(), cancel.clone()), arch, Vec::new()))
    }

    pub fn of_directory(root: &Path, arch: Arch, cancel: &Cancel) -> Result<Self> {
        let source = Self::unlisted(root, arch, cancel)?;
        let source = source.checked(&root.display().to_string(), "the top of a kernel tree")?;
        let (mut files, mut pending) = (Vec::new(), vec![String::new()]);
        while let Some(directory) = pending.pop() {
            for entry in fs::read_dir(root.join(&directory)).into_iter().flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                let path = join(&directory, &name);
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    files.push(path);
                } else if !name.starts_with('.') && !NOT_KERNEL.contains(&path.as_str()) {
                    pending.push(path);
                }
            }
        }
        Ok(Self::new(source.place, arch, files))
    }

    fn new(place: Place<'a>, arch: Arch, mut c_files: Vec<String>) -> Self {
        // A build in the tree leaves a `.mod.c` beside each module.
        c_files.retain(|it| it.ends_with(".c") && !it.ends_with(".mod.c") && is_built(it, arch));
        c_files.sort();
        Self { place, arch, c_files }
    }

    fn checked(self, name: &str, wanted: &str) -> Result<Self> {
        if self.file("Kconfig").is_some() && self.file("Makefile").is_some() {
            return Ok(self);
        }
        let cause = format!("{name} is not a Linux tree: it has no top-level Kconfig and Makefile");
        Err(Error::new(cause, format!("name {wanted}")))
    }

    pub fn file(&self, path: &str) -> Option<String> {
        Some(text(&self.bytes(path)?))
    }

    pub fn bytes(&self, path: &str) -> Option<Vec<u8>> {
        match &self.place {
            Place::Directory(root, _) => fs::read(root.join(path)).ok(),
            Place::Commit { repo, commit, .. } => {
                let entry = repo.find_commit(*commit).ok()?.tree().ok()?.get_path(Path::new(path));
                Some(repo.find_blob(entry.ok()?.id()).ok()?.content().into())
            }
        }
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// The C files that are, or are below, `path`.
    pub fn c_files_under<'s>(&'s self, path: &'s str) -> impl Iterator<Item = &'s str> {
        let from = &self.c_files[self.c_files.partition_point(|file| file.as_str() < path)..];
        let similar = from.iter().map(String::as_str).take_while(move |it| it.starts_with(path));
        similar.filter(move |file| is_under(file, path))
    }

    /// The C files in the directory of `file`, in order of name.
    pub fn c_files_beside(&self, file: &str) -> Vec<String> {
        let directory = split(file).0;
        let mut found = match &self.place {
            Place::Directory(root, _) => {
                let entries = fs::read_dir(root.join(directory)).into_iter().flatten().flatten();
                Vec::from_iter(entries.map(|it| join(directory, &it.file_name().to_string_lossy())))
            }
            Place::Commit { .. } => self.c_files_under(directory).map(str::to_owned).collect(),
        };
        found.retain(|it| it.ends_with(".c") && split(it).0 == directory);
        found.sort();
        found
    }

    /// The file and text of each line that matches, in the files that git's `pathspecs` take.
    pub fn grep(&self, pattern: &str, pathspecs: &[&str]) -> Result<Vec<(String, String)>> {
        let search = ["grep", "-I", "-P", "-z", "-e", pattern];
        let (found, prefix) = match &self.place {
            Place::Commit { store, commit, .. } => {
                let commit = commit.to_string();
                (store.attempt(&[&search, &[&commit, "--"][..], pathspecs].concat())?, commit + ":")
            }
            Place::Directory(root, cancel) => {
                let mut git = Command::new("git");
                // With no repository in sight, no configuration of one applies.
                git.current_dir(root).env("GIT_DIR", "/dev/null");
                git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
                git.args(search).args(["--no-index", "--"]).args(pathspecs);
                (run(&mut git, b"", cancel)?, String::new())
            }
        };
        let found = found.text();
        let lines = found.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once('\0'));
        let lines = lines.filter(|(file, _)| is_built(file, self.arch));
        Ok(lines.map(|(file, line)| (file.to_owned(), line.to_owned())).collect())
    }
}

fn is_built(file: &str, arch: Arch) -> bool {
    let mut parts = file.split('/');
    match parts.next().unwrap_or_default() {
        "arch" => parts.next() == Some(arch.directory()),
        "include" => file.ends_with(".h"),
        top => !NOT_KERNEL.contains(&top),
    }
}
