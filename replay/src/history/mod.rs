//! The log as a file: writing an export, reading one, auditing it, and tracing the causes of a
//! result.

mod audit;
mod authority;
mod chain;
mod export;
mod lines;
mod why;

pub use audit::{Audit, Lost, Salvage, Stretch, audit};
pub use chain::{Chain, Divergence};
pub use export::{Exporter, restored, was_lost};
pub use lines::{Line, read, read_strictly};
pub use why::{Act, Experiment, ModelTranscript, Question, Step, Why, why};
