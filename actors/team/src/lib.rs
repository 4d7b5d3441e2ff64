//! What a server knows about its users: who may see and do what, and what is still to be sent to them.
//!
//! Every permission is decided in `permissions.rs`. Nothing here does I/O.

mod idempotency;
mod load;
mod masking;
pub mod outbox;
mod permissions;
mod roster;
mod server_state;

pub use idempotency::{KeyedRequest, KeyedRequests};
pub use load::{ActorLoad, ChannelLoad, Load, Queue, Running, Worker};
pub use permissions::{Denial, Right, View, Viewer};
pub use roster::Roster;
pub use server_state::ServerState;
