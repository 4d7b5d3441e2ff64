//! Running it for good: audits, backups, storage, workers and clusters.

mod access;
mod audit;
mod backup;
mod cluster;
mod faults;
mod histories;
mod nats;
mod real_workers;
mod storage;
mod workers;

pub use nats::Nats;
