//! When clean runs count as evidence that a defect is absent.
//!
//! There must be enough runs (`run_counts.rs`), and the kernel must still have the detector that
//! reported the defect (`detectors.rs`).

pub(crate) mod detectors;
pub(crate) mod run_counts;
