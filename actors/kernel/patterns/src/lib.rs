//! A library of accepted fixes, searched by a crash's stack, words and kind of damage.
//!
//! The library is derived from git histories and the event log, so it can be deleted and rebuilt.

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

/// An accepted fix. Patterns are stored as JSON, so fields may be added but not changed or removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern {
    pub commit: String,
    pub subject: String,
    /// The commit message's body, without any quoted crash report and without trailers.
    pub description: String,
    pub patch: String,
    /// The commit date, as Unix time.
    pub time: i64,
    pub keys: Keys,
}
