//! Tests of the commands on a single host. None of these tests builds Linux.

pub(crate) mod attribution;
pub(crate) mod audit;
pub(crate) mod backporting;
mod backup;
pub(crate) mod console_logs;
pub(crate) mod damage;
pub(crate) mod failures;
pub(crate) mod grouping;
pub(crate) mod histories;
pub(crate) mod inputs;
pub(crate) mod layout;
pub(crate) mod log;
pub(crate) mod patterns;
pub(crate) mod planning;
pub(crate) mod pull_requests;
pub(crate) mod repair;
pub(crate) mod series;
pub(crate) mod storage;
pub(crate) mod webhook;
