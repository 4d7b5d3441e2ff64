//! What each actor decides, as pure functions of the log.
//!
//! Nothing here does I/O, reads a clock, draws a random number or iterates a hash map. Rules read
//! like straight-line procedures: [`Decisions::ask`] gives a job's outcome if the log has it, and
//! otherwise requests the job and returns `None`, so `?` means "wait". Deciding again after any
//! prefix of the log therefore picks up where that prefix ends, and recovery needs no code.

pub mod bisect;
mod board;
pub mod build;
mod case;
mod decide;
pub mod fixmatch;
pub mod fuzz;
pub mod identity;
pub mod intent;
mod jobs;
pub mod notify;
mod odds;
pub mod priority;
mod registry;
pub mod repair;
mod search;
pub mod sentence;
#[cfg(test)]
mod simulation;
mod task;
pub mod triage;
mod wishes;

pub use board::Board;
pub use case::Case;
pub use decide::{Decision, Decisions, Rules, decide};
pub use jobs::{JobState, Progress};
pub use registry::{Entry, Guise, Registry, Scope};
pub use task::{CrashState, Ending, TaskState};
pub use wishes::Wishes;

/// Recorded in each event. It rises when a release would decide otherwise on the same facts.
pub const RULES_VERSION: u32 = 3;
