//! A kernel tree to read: a commit in the store, or a plain directory.

use abaci_messages::{Text, message};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use abaci_git::{Hash, Store, is_under, join, split};
use abaci_process::{Arch, Cancel, Error, Result, run};

/// Top-level directories whose C is not part of a running kernel.
const NOT_KERNEL: [&str; 6] = ["Documentation", "include", "samples", "scripts", "tools", "usr"];

/// A read-only view of a kernel's source, limited to the files that one architecture can build.
pub struct Source<'a> {
    location: Location<'a>,
    pub arch: Arch,
    /// The paths of the C files, sorted.
    pub c_files: Vec<String>,
}

enum Location<'a> {
    Commit { store: &'a Store, repo: git2::Repository, commit: Hash },
    Directory(PathBuf, Cancel),
}

/// Decodes a file as UTF-8, and removes the byte order mark and CRLF line ends that a checkout on
/// Windows may have added.
pub fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

impl<'a> Source<'a> {
    pub fn of_commit(store: &'a Store, commit: Hash, arch: Arch) -> Result<Self> {
        let files = store.read(&["ls-tree", "-r", "--name-only", &commit.to_string()])?;
        let location = Location::Commit { store, repo: store.objects()?, commit };
        let source = Self::new(location, arch, files.lines().map(str::to_owned).collect());
        source.require_linux_tree(
            message!(source_commit_not_linux, commit = commit.to_string()),
            message!(source_commit_not_linux_cure),
        )
    }

    /// Opens a directory without listing its files, so `c_files` is empty. Files can still be read
    /// by name and searched. The directory may hold only a part of a kernel tree.
    pub fn without_listing(root: &Path, arch: Arch, cancel: &Cancel) -> Result<Self> {
        fs::read_dir(root).map_err(Error::file(root))?;
        Ok(Self::new(Location::Directory(root.into(), cancel.clone()), arch, Vec::new()))
    }

    pub fn of_directory(root: &Path, arch: Arch, cancel: &Cancel) -> Result<Self> {
        let source = Self::without_listing(root, arch, cancel)?;
        let source = source.require_linux_tree(
            message!(source_directory_not_linux, path = root),
            message!(source_directory_not_linux_cure),
        )?;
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
        Ok(Self::new(source.location, arch, files))
    }

    fn new(location: Location<'a>, arch: Arch, mut c_files: Vec<String>) -> Self {
        // An in-tree build leaves a generated `.mod.c` file beside each module.
        c_files.retain(|it| it.ends_with(".c") && !it.ends_with(".mod.c") && is_built(it, arch));
        c_files.sort();
        Self { location, arch, c_files }
    }

    fn require_linux_tree(self, cause: Text, cure: Text) -> Result<Self> {
        if self.file("Kconfig").is_some() && self.file("Makefile").is_some() {
            return Ok(self);
        }
        Err(Error::new(cause, cure))
    }

    pub fn file(&self, path: &str) -> Option<String> {
        Some(decode_text(&self.bytes(path)?))
    }

    pub fn bytes(&self, path: &str) -> Option<Vec<u8>> {
        match &self.location {
            Location::Directory(root, _) => fs::read(root.join(path)).ok(),
            Location::Commit { repo, commit, .. } => {
                let entry = repo.find_commit(*commit).ok()?.tree().ok()?.get_path(Path::new(path));
                Some(repo.find_blob(entry.ok()?.id()).ok()?.content().into())
            }
        }
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Whether a C file or a header may be part of this architecture's kernel.
    pub fn is_built(&self, file: &str) -> bool {
        is_built(file, self.arch)
    }

    /// The C files below the directory `path`, or `path` itself if it is a C file.
    pub fn c_files_under<'s>(&'s self, path: &'s str) -> impl Iterator<Item = &'s str> {
        let from = &self.c_files[self.c_files.partition_point(|file| file.as_str() < path)..];
        let similar = from.iter().map(String::as_str).take_while(move |it| it.starts_with(path));
        similar.filter(move |file| is_under(file, path))
    }

    /// The C files in the same directory as `file`, sorted.
    pub fn c_files_beside(&self, file: &str) -> Vec<String> {
        let directory = split(file).0;
        let mut found = match &self.location {
            Location::Directory(root, _) => {
                let entries = fs::read_dir(root.join(directory)).into_iter().flatten().flatten();
                Vec::from_iter(entries.map(|it| join(directory, &it.file_name().to_string_lossy())))
            }
            Location::Commit { .. } => self.c_files_under(directory).map(str::to_owned).collect(),
        };
        found.retain(|it| it.ends_with(".c") && split(it).0 == directory);
        found.sort();
        found
    }

    /// The file name and text of each line that matches `pattern`, in the files under git's
    /// `pathspecs` that this architecture's kernel is built from.
    pub fn grep(&self, pattern: &str, pathspecs: &[&str]) -> Result<Vec<(String, String)>> {
        let mut lines = self.grep_all(pattern, pathspecs)?;
        lines.retain(|(file, _)| is_built(file, self.arch));
        Ok(lines)
    }

    /// Like [`Self::grep`], but in any file, such as a document.
    pub fn grep_all(&self, pattern: &str, pathspecs: &[&str]) -> Result<Vec<(String, String)>> {
        let search = ["grep", "-I", "-P", "-z", "-e", pattern];
        let (found, prefix) = match &self.location {
            Location::Commit { store, commit, .. } => {
                let commit = commit.to_string();
                (store.try_run(&[&search, &[&commit, "--"][..], pathspecs].concat())?, commit + ":")
            }
            Location::Directory(root, cancel) => {
                let mut git = Command::new("git");
                // Hide any enclosing repository from git, so that its configuration does not apply.
                git.current_dir(root).env("GIT_DIR", "/dev/null");
                git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
                git.args(search).args(["--no-index", "--"]).args(pathspecs);
                (run(&mut git, b"", cancel)?, String::new())
            }
        };
        let found = found.text();
        let lines = found.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once('\0'));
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
