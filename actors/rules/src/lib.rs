//! What each actor decides, as pure functions of the log. Each actor has one folder.
//!
//! Nothing here does I/O, reads a clock, draws a random number or iterates a hash map. Rules read
//! like straight-line procedures: [`Decisions::ask`] gives a job's outcome if the log has it, and
//! otherwise requests the job and returns `None`, so `?` means "wait". Deciding again after any
//! prefix of the log therefore picks up where that prefix ends, and recovery needs no code.

mod all_rules;
pub mod bisect;
pub mod build;
mod decide;
mod evidence;
pub mod fixmatch;
pub mod fuzz;
pub mod identity;
pub mod intent;
pub mod notify;
pub mod repair;
mod shared_steps;
#[cfg(test)]
mod simulation;
pub mod state;
pub mod triage;

pub use all_rules::AllRules;
pub use decide::{Decision, Decisions, Rules, decide};
pub use evidence::odds::needs_another_run;
pub use intent::request::Wishes;
pub use state::{
    board::Board,
    case::Case,
    crash::CrashState,
    jobs::{JobState, Progress},
    rounds::Rounds,
    task::{Ending, TaskState},
};
pub use triage::{
    priority::Priority,
    registry::{CrashVariant, Entry, Registry, Scope},
};

/// Recorded in each event. It rises when a release would decide otherwise on the same facts. The rules
/// keep nothing of earlier versions: an open task simply goes on under the new ones.
pub const RULES_VERSION: u32 = 6;

/// Each earlier version of the rules that was released, with the commit of the last release that had it.
pub const EARLIER_RULES: &[(u32, &str)] = &[(5, "ade72458c2005a006b75e5df566562dfb627c8c3")];
