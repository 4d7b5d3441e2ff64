//! Paths within a source tree, written as git writes them.

use std::{fs, path::Path};

/// Whether `path` is `outer` or lies inside it.
pub fn is_under(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Splits a path into its directory and its file name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Calls `each` for every entry under `directory`, at any depth, that is not a directory.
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
