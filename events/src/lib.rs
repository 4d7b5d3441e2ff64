//! The vocabulary of the log: ids, the envelope, event types and subjects.
//!
//! Everything here is stored, so it only grows: a new field needs a serde default, and no name or
//! meaning changes. Events hold integers and no floats, so that a digest is the same on every host.

mod actor;
mod bisection;
mod bug;
mod campaign;
mod card;
mod chat;
mod delivery;
mod envelope;
mod event;
mod fix;
mod following;
mod id;
mod idempotency;
mod identity;
pub mod job;
mod kernel;
mod record;
mod repair;
mod report;
mod schema;
mod subject;
mod task;
mod team;
mod unique_keys;

pub use actor::*;
pub use bisection::*;
pub use bug::*;
pub use campaign::*;
pub use card::*;
pub use chat::*;
pub use delivery::*;
pub use envelope::*;
pub use event::*;
pub use fix::*;
pub use following::*;
pub use id::*;
pub use idempotency::*;
pub use identity::*;
pub use kernel::*;
pub use record::*;
pub use repair::*;
pub use report::*;
pub use schema::*;
pub use subject::*;
pub use task::*;
pub use team::*;

/// A field that is left out at its default keeps the text of older jobs, and so their ids.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
