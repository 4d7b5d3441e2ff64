//! The types of the event log: ids, the envelope, event types and subjects.
//!
//! These types are stored, so they must stay compatible: a new field needs a serde default, and no
//! JSON name or meaning may change. Events hold integers and never floats, so that an event has the
//! same digest on every host.

/// Implements `Display` (in English) and `ToArgument` for a type that has a `text()` method.
macro_rules! display_as_text {
    ($type:ty) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.text(), f)
            }
        }

        impl abaci_messages::ToArgument for $type {
            fn to_argument(&self) -> abaci_messages::Argument {
                abaci_messages::Argument::Text(self.text())
            }
        }
    };
}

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
mod heartbeat;
mod id;
mod idempotency;
mod identity;
pub mod job;
mod kernel;
mod labels;
mod narrowing;
mod record;
mod repair;
mod report;
mod schema;
mod series;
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
pub use heartbeat::*;
pub use id::*;
pub use idempotency::*;
pub use identity::*;
pub use kernel::*;
pub use narrowing::*;
pub use record::*;
pub use repair::*;
pub use report::*;
pub use schema::*;
pub use series::*;
pub use subject::*;
pub use task::*;
pub use team::*;

/// Used with `skip_serializing_if`. Omitting a new field when it has its default value keeps the
/// JSON of older jobs unchanged, and job ids are derived from that JSON.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
