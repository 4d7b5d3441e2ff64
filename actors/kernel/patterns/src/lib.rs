//! A library of accepted fixes, searched by a crash's stack, words and kind of damage.
//!
//! It is an index of what histories and the log hold, so it can be deleted and built again.

mod day;
mod index;
mod keys;
mod mining;
mod search;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use day::Day;
pub use index::Library;
pub use keys::Keys;
pub use mining::Update;
pub use search::{Match, Query, THRESHOLD};

/// It is stored, so its format only grows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern {
    pub commit: String,
    pub subject: String,
    /// The message without its report and trailers.
    pub description: String,
    pub patch: String,
    /// When it was committed, in seconds since 1970.
    pub time: i64,
    pub keys: Keys,
}
