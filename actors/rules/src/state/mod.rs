//! The state that all actors share, folded from the event log.
//!
//! `shared_state.rs` holds all tasks. A task (`task.rs`) has jobs, crashes and cases. A case
//! (`case.rs`) is one task's analysis of one bug. `task_events.rs` applies events to a task.

pub(crate) mod advice;
pub(crate) mod case;
pub(crate) mod crash;
pub mod experiments;
pub(crate) mod format_1;
pub(crate) mod jobs;
pub(crate) mod pending;
pub(crate) mod rounds;
pub(crate) mod shared_state;
pub(crate) mod task;
mod task_events;
mod task_regrouping;
pub(crate) mod verdict;
