//! Running it for good: audits, backups, storage, workers and clusters.

mod access;
mod audit;
mod backup;
mod cluster;
mod damage;
mod disk;
mod durability;
mod faults;
mod histories;
mod nats;
mod pull_requests;
mod real_workers;
mod storage;
mod workers;

pub use audit::export;
pub use nats::{Nats, certify};
