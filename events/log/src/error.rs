//! Why the log or the artifact store could not be used.

use std::{fmt::Display, io, path::Path};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub kind: ErrorKind,
    pub cause: String,
    pub cure: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The server did not answer, or a setting or a file is wrong. Another try may succeed.
    Unavailable,
    /// The store does not have the artifact.
    Missing,
    /// Something that was stored cannot be read any more.
    Damaged,
    /// The private server's disk has too little room for the write.
    DiskFull,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Unavailable, cause: cause.into(), cure: cure.into() }
    }

    pub(crate) fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Whether another try in a moment may succeed.
    pub(crate) fn may_pass(&self) -> bool {
        self.kind == ErrorKind::Unavailable
    }

    pub(crate) fn nats<E: Display>(doing: &str) -> impl FnOnce(E) -> Self {
        move |error| {
            Self::new(
                format!("NATS could not {doing}: {error}"),
                "check that the server, or most of a cluster's, runs with JetStream on and that its disk is not full \
                 (a private server logs to nats/server.log in the home), then run the command again",
            )
        }
    }

    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| {
            let cause = format!("cannot use {}: {error}", path.display());
            match error.kind() {
                io::ErrorKind::StorageFull => {
                    Self::new(cause, "free some disk space and run the command again")
                        .of_kind(ErrorKind::DiskFull)
                }
                _ => Self::new(cause, "check that you own the directory and may write to it"),
            }
        }
    }
}
