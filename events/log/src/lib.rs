//! The system of record: an append-only JetStream stream, the job queues over it, a store of
//! artifacts, and a private server for when the user has none.

mod artifacts;
mod claims;
mod damage;
mod decoding;
mod error;
mod log;
mod mark;
mod private;
mod queue;
mod reader;
mod server;
mod snapshot;
mod space;
mod store;
mod sync;
mod watchdog;

pub use artifacts::{Artifacts, read_copy};
pub use claims::Stored;
pub use decoding::{Decoded, decoded};
pub use error::{Error, ErrorKind, Result};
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
