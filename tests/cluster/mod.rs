//! Tests in which workers, NATS servers and disks fail.

mod access;
mod durability;
mod faults;
mod missing_actors;
pub(crate) mod nodes;
mod workers;
