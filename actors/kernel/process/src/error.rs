//! The error type of the kernel crates: what went wrong on this host, and how to fix it.

use std::{io, path::Path};

use abaci_messages::{Text, message};

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: Text,
    /// What a person should do about the error.
    pub cure: Text,
    /// Whether the same work is likely to succeed if it is started again at once.
    pub is_transient: bool,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(cause: Text, cure: Text) -> Self {
        Self { cause, cure, is_transient: false }
    }

    pub fn cancelled() -> Self {
        Self::new(message!(host_cancelled), message!(host_cancelled_cure))
    }

    pub fn disk_full(detail: Text) -> Self {
        Self::new(message!(host_disk_full, detail), message!(host_disk_full_cure))
    }

    /// Returns a function for `map_err` that converts an I/O error on the file or directory `path`.
    pub fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::disk_full(message!(host_cannot_write, path))
            }
            _ => Self::new(
                message!(host_cannot_use_path, path, error),
                message!(host_cannot_use_path_cure),
            ),
        }
    }

    /// Returns an error if a tool's output shows that the host ran out of disk space or memory.
    pub fn from_tool_output(output: &str) -> Option<Self> {
        output.lines().find_map(|line| {
            let says = |phrases: &[&str]| phrases.iter().any(|phrase| line.contains(phrase));
            if says(&["No space left on device", "Disk quota exceeded", "Out of diskspace"]) {
                Some(Self::disk_full(Text::verbatim(line.trim())))
            } else if says(&[
                "Killed signal",
                "] Killed",
                "Cannot allocate memory",
                "out of memory",
            ]) {
                Some(Self::new(
                    message!(host_out_of_memory, line = line.trim()),
                    message!(host_out_of_memory_cure),
                ))
            } else {
                None
            }
        })
    }
}
