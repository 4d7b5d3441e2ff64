//! The jobs of the eight actors, one folder for each. Their decisions are in `abaci-rules`, in
//! folders of the same names.
//!
//! No actor imports another. Everything that passes between them is in the log.

mod bisect;
mod build;
pub mod common;
mod fixmatch;
mod fuzz;
mod host;
mod intent;
mod log_view;
pub mod notify;
mod repair;
mod start;
mod storage;
mod triage;

pub use build::describe::check_syzlang;
pub use host::{
    Host, StandIn,
    repair_settings::{RepairSettings, TreeSettings},
    storage_settings::StorageSettings,
};
pub use intent::target::{Adviser, Aim, aim};
pub use log_view::{
    folding::state,
    mirror::{Draft, Mirror},
};
pub use notify::courier::Courier;
pub use repair::{Window, hints};
pub use start::{start_for_all_tasks, start_for_task};
pub use storage::{Collected, artifacts::collect_artifacts, collect_cache};
pub use triage::{
    judge::Doubt,
    locate::{Located, locate},
};
