//! Paths within a source tree, written as git writes them.

use std::{fs, path::Path};

pub fn is_under(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A path's directory and name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Shows `each` all that is under `directory` and is no directory itself.
pub fn walk(directory: &Path, mut each: impl FnMut(fs::DirEntry)) {
    let mut directories = vec![directory.to_owned()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                directories.push(entry.path());
            } else {
                each(entry);
            }
        }
    }
}

pub fn join(directory: &str, name: &str) -> String {
    format!("{directory}/{name}").trim_matches('/').to_owned()
}
