//! The system of record: an append-only JetStream stream, the job queues over it, a store of
//! artifacts, and a private server for when the user has none.

mod artifacts;
mod decoding;
mod log;
mod private;
mod queue;
mod reader;
mod server;
mod snapshot;

pub use artifacts::{Artifacts, Stored};
pub use decoding::{Decoded, decoded};
pub use log::{Appended, Entry, Log};
pub use private::PrivateServer;
pub use queue::{Delivery, Queue};
pub use server::{Access, Release, Server};
pub use snapshot::Snapshot;

/// Retries that outlast a restart of the server, or the election of a new leader.
fn patience() -> backon::ExponentialBuilder {
    let first = std::time::Duration::from_millis(250);
    backon::ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(first * 8)
        .with_max_times(9)
}

/// The log or the artifact store could not be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: String,
    pub cure: String,
}

pub type Result<T> = std::result::Result<T, Error>;

const MISSING: &str = "is not in the store";

impl Error {
    /// Whether it is that of an artifact which the store does not have.
    pub fn is_missing(&self) -> bool {
        self.cause.ends_with(MISSING)
    }

    fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { cause: cause.into(), cure: cure.into() }
    }

    fn nats<E: std::fmt::Display>(doing: &str) -> impl FnOnce(E) -> Self {
        move |error| {
            Self::new(
                format!("NATS could not {doing}: {error}"),
                "check that the server, or most of a cluster's, runs with JetStream on and that its disk is not full \
                 (a private server logs to nats/server.log in the home), then run the command again",
            )
        }
    }

    fn file(path: &std::path::Path) -> impl FnOnce(std::io::Error) -> Self {
        move |error| {
            let cure = match error.kind() {
                std::io::ErrorKind::StorageFull => "free some disk space and run the command again",
                _ => "check that you own the directory and may write to it",
            };
            Self::new(format!("cannot use {}: {error}", path.display()), cure)
        }
    }
}
