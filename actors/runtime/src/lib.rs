//! The loop that every actor runs, with its workers, queues and leases.
//!
//! This crate knows no particular actor. Each actor supplies a [`JobRunner`], which names the
//! actor's rules and does its jobs.

mod actor;
mod cancels;
mod context;
mod error;
mod heartbeat;
mod job;
mod log_feed;
mod open_jobs;
mod presence;
mod runner;
mod scheduler;
mod settings;
mod supervisor;
mod upgrade;
mod worker;

pub use context::{ActorContext, WorkerIdentity};
pub use error::{Error, Result};
pub use job::RunningJob;
pub use runner::{Effect, JobRunner};
pub use settings::WorkerSettings;
pub use supervisor::Supervisor;
