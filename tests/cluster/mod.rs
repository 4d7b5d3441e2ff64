//! Workers, NATS servers and disks that fail.

mod access;
mod durability;
mod faults;
pub(crate) mod nodes;
mod workers;
