//! Tests that build Linux and run it in QEMU.

pub(crate) mod attribution;
pub(crate) mod demo;
pub(crate) mod detectors;
pub(crate) mod end_to_end;
pub(crate) mod identity;
pub(crate) mod repair;
mod series;
pub(crate) mod targets;
pub(crate) mod verification;
pub(crate) mod workers;
