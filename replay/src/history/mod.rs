//! The log as a file: writing an export, reading one, auditing it, and asking it why.

mod audit;
mod chain;
mod export;
mod lines;
mod why;

pub use audit::{Audit, audit};
pub use chain::{Chain, Divergence};
pub use export::{Exporter, restored};
pub use lines::{Line, read};
pub use why::{Act, Experiment, Question, Step, Told, Why, why};
