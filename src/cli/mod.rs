//! The command line. `commands/` has one file for each command, and the rest is what they share.

pub(crate) mod backporting;
mod bisector;
pub(crate) mod ci_reports;
pub(crate) mod client;
pub(crate) mod commands;
pub(crate) mod connection;
pub(crate) mod correction;
pub(crate) mod follow;
pub(crate) mod history;
pub(crate) mod home;
pub(crate) mod progress;
pub(crate) mod remote;
pub(crate) mod repair_task;
pub(crate) mod request;
pub(crate) mod restore;
pub(crate) mod series;
pub(crate) mod webhook;
