//! What each actor decides, as pure functions of the log.
//!
//! Nothing here does I/O, reads a clock, draws a random number or iterates a hash map. Rules read
//! like straight-line procedures: [`Decisions::ask`] gives a job's outcome if the log has it, and
//! otherwise requests the job and returns `None`, so `?` means "wait". Deciding again after any
//! prefix of the log therefore picks up where that prefix ends, and recovery needs no code.

mod advice;
pub mod bisect;
mod blindness;
mod board;
pub mod build;
mod case;
mod crash;
mod decide;
pub mod fixmatch;
pub mod fuzz;
pub mod identity;
pub mod intent;
mod jobs;
mod notebook;
pub mod notify;
mod odds;
mod panel;
pub mod priority;
mod registry;
pub mod repair;
mod rounds;
pub mod search;
pub mod sentence;
#[cfg(test)]
mod simulation;
mod task;
pub mod triage;
mod wishes;

pub use board::Board;
pub use case::Case;
pub use crash::CrashState;
pub use decide::{Decision, Decisions, Rules, decide};
pub use jobs::{JobState, Progress};
pub use odds::needs_another_run;
pub use panel::{ACTORS, Panel};
pub use registry::{Entry, Guise, Registry, Scope};
pub use rounds::Rounds;
pub use task::{Ending, TaskState};
pub use wishes::Wishes;

/// Recorded in each event. It rises when a release would decide otherwise on the same facts.
pub const RULES_VERSION: u32 = 6;
/// The first version that was released. A task is decided under the version that it was requested
/// under, which the recorded histories hold the rules to.
pub const OLDEST_RULES: u32 = 5;
