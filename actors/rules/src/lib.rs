//! What each actor decides, as pure functions of the event log. Each actor has one folder.
//!
//! Where to find a decision:
//!
//! - Which commit a bisection tests next: `bisect/search/next_commit.rs`. A job runs that code,
//!   because the commit graph is too large for the log.
//! - Whether two crashes are the same defect: [`identity::compare`], which `triage/filing.rs`
//!   calls.
//! - Whether a patch is accepted or rejected: `repair/verification.rs`.
//! - What a user's sentence asks for: `intent/sentence/`.
//! - Which fuzzing engines run: [`fuzz::engines`].
//! - What the verdict on a patch series is: `state/verdict.rs`.
//! - Which upstream fix is tried next: `fixmatch/mod.rs`.
//!
//! The actors share `state/` (the state rebuilt from the log), `identity/`, `evidence/` (when clean
//! runs prove something), `decide.rs` and `shared_steps.rs`. No actor's folder imports another's.
//!
//! Nothing here does I/O, reads a clock, draws a random number or iterates a hash map. Rules read
//! like straight-line procedures: [`Decisions::ask`] returns a job's outcome if the log has it.
//! Otherwise it requests the job and returns `None`, so `?` means "wait". After a restart, the
//! rules replay the log and continue where it ends, so there is no separate code for recovery.

mod all_rules;
pub mod bisect;
pub mod build;
mod decide;
mod evidence;
pub mod fixmatch;
pub mod fuzz;
pub mod identity;
pub mod intent;
mod lists;
pub mod notify;
pub mod repair;
mod shared_steps;
#[cfg(test)]
mod simulation;
pub mod state;
pub mod triage;

pub use all_rules::{AllRules, waits_for};
pub use decide::{Decision, Decisions, Rules, decide};
pub use evidence::run_counts::needs_another_run;
pub use intent::request::ResolvedRequest;
pub use lists::abridged;
pub use state::{
    case::Case,
    crash::CrashState,
    jobs::{JobState, Progress},
    rounds::Rounds,
    shared_state::SharedState,
    task::{Ending, TaskState},
};
pub use triage::{
    priority::Priority,
    registry::{CrashVariant, Entry, Registry, Scope},
};

/// The version of the rules, which every event records. Raise it when a release would decide
/// differently on the same facts. Earlier versions are not kept: an open task continues under the
/// new rules.
pub const RULES_VERSION: u32 = 10;

/// Each earlier version of the rules that was released, with the commit of the last release that
/// had it.
pub const EARLIER_RULES: &[(u32, &str)] = &[
    (5, "ade72458c2005a006b75e5df566562dfb627c8c3"),
    (6, "21e2061e0e1f9aa16bd63f7afb2337a0a8b6b059"),
    (7, "167761050102aca284b602fa486ab7b07da71aa7"),
    (8, "2e4d6e110ea853aa223b691b772bc2133fd613f4"),
    (9, "18b54564780364ec7b6c20a722066e93adccf711"),
];
