//! Why the log or the artifact store could not be used.

use std::{fmt::Display, io, path::Path};

use abaci_messages::{Text, message};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub kind: ErrorKind,
    pub cause: Text,
    pub cure: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The server did not answer, or a setting or a file is wrong. A retry may succeed.
    Unavailable,
    /// The store does not have the artifact.
    Missing,
    /// Something that was stored cannot be read any more.
    Damaged,
    /// The private server's disk has too little free space for the write.
    DiskFull,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(cause: Text, cure: Text) -> Self {
        Self { kind: ErrorKind::Unavailable, cause, cure }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Whether a retry in a moment may succeed.
    pub(crate) fn is_retryable(&self) -> bool {
        self.kind == ErrorKind::Unavailable
    }

    /// Returns a function for `map_err` that converts an error of the NATS client.
    pub(crate) fn nats<E: Display>(operation: Operation) -> impl FnOnce(E) -> Self {
        move |error| operation.failed(Text::verbatim(error))
    }

    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| {
            let cause = message!(store_cannot_use_path, path, error);
            match error.kind() {
                io::ErrorKind::StorageFull => {
                    Self::new(cause, message!(store_free_space_cure)).with_kind(ErrorKind::DiskFull)
                }
                _ => Self::new(cause, message!(store_check_directory_cure)),
            }
        }
    }
}

/// A NATS operation, which an error names if it fails.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    OpenLog,
    ReadLog,
    Append,
    Import,
    OpenQueue,
    InspectQueue,
    PullJob,
    OpenArtifacts,
    StoreArtifact,
    ReadArtifact,
    FindArtifact,
    UpdateArtifact,
    ListArtifacts,
    RemoveArtifact,
}

impl Operation {
    pub(crate) fn failed(self, reason: Text) -> Error {
        let operation = match self {
            Self::OpenLog => message!(store_operation_open_log),
            Self::ReadLog => message!(store_operation_read_log),
            Self::Append => message!(store_operation_append),
            Self::Import => message!(store_operation_import),
            Self::OpenQueue => message!(store_operation_open_queue),
            Self::InspectQueue => message!(store_operation_inspect_queue),
            Self::PullJob => message!(store_operation_pull_job),
            Self::OpenArtifacts => message!(store_operation_open_artifacts),
            Self::StoreArtifact => message!(store_operation_store_artifact),
            Self::ReadArtifact => message!(store_operation_read_artifact),
            Self::FindArtifact => message!(store_operation_find_artifact),
            Self::UpdateArtifact => message!(store_operation_update_artifact),
            Self::ListArtifacts => message!(store_operation_list_artifacts),
            Self::RemoveArtifact => message!(store_operation_remove_artifact),
        };
        Error::new(message!(store_nats_failed, operation, reason), message!(store_nats_failed_cure))
    }
}
