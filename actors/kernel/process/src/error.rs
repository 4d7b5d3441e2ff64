//! What went wrong on this host, and the cure.

use abaci_messages::Text;
use std::{io, path::Path};

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: Text,
    pub cure: Text,
    /// Whether the same work is likely to succeed if it is started again at once.
    pub is_transient: bool,
}

pub type Result<T> = std::result::Result<T, Error>;

const FREE_SPACE: &str = "free some disk space, or put --cache on a larger disk, and run again";

impl Error {
    pub fn new(cause: Text, cure: Text) -> Self {
        Self { cause, cure, is_transient: false }
    }

    pub fn cancelled() -> Self {
        Self::new("the work was stopped", "run the command again")
    }

    pub fn disk_full(detail: impl std::fmt::Display) -> Self {
        Self::new(format!("the disk is full: {detail}"), FREE_SPACE)
    }

    /// For `map_err` on work with the file or directory at `path`.
    pub fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::disk_full(format!("cannot write {}", path.display()))
            }
            _ => Self::new(
                format!("cannot use {}: {error}", path.display()),
                "check that the path exists and that you may use it",
            ),
        }
    }

    /// The fault of the host that a tool's output shows, if it shows one.
    pub fn of_host(output: &str) -> Option<Self> {
        output.lines().find_map(|line| {
            let says = |phrases: &[&str]| phrases.iter().any(|phrase| line.contains(phrase));
            if says(&["No space left on device", "Disk quota exceeded", "Out of diskspace"]) {
                Some(Self::disk_full(line.trim()))
            } else if says(&[
                "Killed signal",
                "] Killed",
                "Cannot allocate memory",
                "out of memory",
            ]) {
                Some(Self::new(
                    format!("the host ran out of memory, or a tool was killed: {}", line.trim()),
                    "free some memory and run again",
                ))
            } else {
                None
            }
        })
    }
}
