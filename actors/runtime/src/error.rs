//! The error for a job that could not be done. It says nothing about the kernel under test.

use std::{io, path::Path};

use abaci_messages::Text;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: Text,
    pub cure: Text,
    /// Whether the job is worth restarting at once, for example because QEMU itself crashed.
    pub is_transient: bool,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(cause: Text, cure: Text) -> Self {
        Self { cause, cure, is_transient: false }
    }

    pub fn cancelled() -> Self {
        abaci_process::Error::cancelled().into()
    }

    /// Returns a function for `map_err` that converts an I/O error on the file or directory `path`.
    pub fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |error| abaci_process::Error::file(path)(error).into()
    }
}

impl From<abaci_process::Error> for Error {
    fn from(abaci_process::Error { cause, cure, is_transient }: abaci_process::Error) -> Self {
        Self { cause, cure, is_transient }
    }
}

/// A kernel crate may call back into a job, and must then return the job's error as its own type.
impl From<Error> for abaci_process::Error {
    fn from(Error { cause, cure, is_transient }: Error) -> Self {
        Self { cause, cure, is_transient }
    }
}

impl From<abaci_log::Error> for Error {
    fn from(error: abaci_log::Error) -> Self {
        Self::new(error.cause, error.cure)
    }
}
