//! The eight actors. Each is the one [`Runtime`] loop around its own rules and its own jobs, and
//! none knows of another: all that passes between them is in the log.

mod bisect;
mod build;
mod convert;
mod crew;
mod fixmatch;
mod fuzz;
mod intent;
mod job;
mod notify;
#[cfg(test)]
mod recovery;
mod repair;
mod runtime;
mod triage;
mod trial;
mod worker;

pub use crew::{Crew, Host};
pub use notify::Webhook;
