//! When clean runs count as evidence that a defect is absent.

pub(crate) mod blindness;
pub(crate) mod odds;
