//! The eight actors. Each is the one [`Runtime`] loop around its own rules and its own jobs, and
//! none knows of another: all that passes between them is in the log.

mod agenda;
mod aim;
mod bisect;
mod build;
mod cancels;
pub mod convert;
mod courier;
mod crew;
mod describe;
mod dingtalk;
mod feed;
mod fixmatch;
mod folding;
mod forge;
mod fuzz;
mod guests;
mod host;
mod housekeeping;
pub mod http;
mod inspect;
mod intent;
mod job;
mod judge;
mod locate;
mod mirror;
mod model;
mod notify;
mod presence;
#[cfg(test)]
mod recovery;
mod repair;
mod reproduce;
mod review;
mod runtime;
mod signing;
mod triage;
mod trial;
mod turns;
mod worker;

pub use abaci_rules::ACTORS;
pub use aim::{Adviser, Aim, aim};
pub use courier::{Courier, TargetKind, TargetSettings};
pub use crew::Crew;
pub use describe::check_syzlang;
pub use dingtalk::{Inbound, LARGEST_MESSAGE, Robot, RobotMode, RobotSettings};
pub use folding::state;
pub use forge::{ForgeKind, ForgeSettings};
pub use host::{Host, StandIn, WorkerSettings};
pub use housekeeping::{Collected, StorageSettings, collect_artifacts, collect_cache};
pub use judge::Doubt;
pub use locate::{Located, locate};
pub use mirror::{Draft, Mirror};
pub use model::{Journal, Model, ModelSettings, Transcript, Unlogged};
pub use notify::Webhook;
pub use repair::{GuestTest, RepairSettings, TreeSettings, Window, hints};
