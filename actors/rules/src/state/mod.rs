//! The state that all actors share, folded from the log: tasks, with their jobs, crashes and cases.

pub(crate) mod advice;
pub(crate) mod board;
pub(crate) mod case;
pub(crate) mod crash;
pub mod experiments;
pub(crate) mod jobs;
pub(crate) mod pending;
pub(crate) mod rounds;
pub(crate) mod task;
