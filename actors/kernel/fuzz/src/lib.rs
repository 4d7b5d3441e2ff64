//! Derives syzlang descriptions from kernel source, and fuzzes a guest with them.
//!
//! The two halves share nothing but the text: the engine knows no interface that it has not read.

mod describe;
mod engine;
mod syzlang;

pub use describe::{NothingToFuzz, describe};
pub use engine::{Corpus, Counts, Found, Fuzzer};
pub use syzlang::{Descriptions, SyntaxError};
