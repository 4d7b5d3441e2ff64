//! ABACI's storage: the event log (an append-only JetStream stream), the job queues on top of it,
//! the artifact store, and a private NATS server for users who have none.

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
mod signals;
mod snapshot;
mod space;
mod store;
mod sync;
mod watchdog;

pub use artifacts::{Artifacts, read_copy};
pub use claims::StoredArtifact;
pub use decoding::{Decoded, decoded};
pub use error::{Error, ErrorKind, Result};
pub use log::{Appended, Entry, Log};
pub use private::PrivateServer;
pub use queue::{LeasedMessage, Queue};
pub use server::{Access, Server, ServerVersion};
pub use snapshot::Snapshot;

/// A retry schedule that is long enough for a server restart or a leader election.
fn retries() -> backon::ExponentialBuilder {
    let first = std::time::Duration::from_millis(250);
    backon::ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(first * 8)
        .with_max_times(9)
}
