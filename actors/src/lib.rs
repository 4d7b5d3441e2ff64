//! The eight actors. Each is the one [`Runtime`] loop around its own rules and its own jobs, and
//! none knows of another: all that passes between them is in the log.

mod aim;
mod bisect;
mod build;
pub mod convert;
mod crew;
mod describe;
mod fixmatch;
mod forge;
mod fuzz;
mod guests;
mod host;
mod http;
mod inspect;
mod intent;
mod job;
mod judge;
mod locate;
mod model;
mod notify;
mod presence;
#[cfg(test)]
mod recovery;
mod repair;
mod reproduce;
mod review;
mod runtime;
mod triage;
mod trial;
mod worker;

pub use aim::{Adviser, Aim, aim};
pub use crew::Crew;
pub use describe::check_syzlang;
pub use forge::{ForgeKind, ForgeSettings};
pub use host::Host;
pub use judge::Doubt;
pub use locate::{Located, locate};
pub use model::{Journal, Model, ModelSettings, Transcript, Unlogged};
pub use notify::Webhook;
pub use repair::{GuestTest, RepairSettings, TreeSettings, Window, hints};
