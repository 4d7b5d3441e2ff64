//! Derives syzlang descriptions from kernel source, and fuzzes a guest with them.
//!
//! The two halves share nothing but the text: the engine knows no interface that it has not read.

mod blocks;
mod describe;
mod engine;
mod syzlang;

pub use blocks::{BlockMap, Covered};
pub use describe::{NothingToFuzz, c_files, complete_constants, describe, function_source};
pub use engine::{
    Broken, Campaign, Comparison, Corpus, Counts, Found, Fuzzer, News, Reach, Recording, Replay,
    Results, find_files,
};
pub use syzlang::{Descriptions, Export, FileError, LeftOut, Library, SyntaxError};
