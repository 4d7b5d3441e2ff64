//! Syzlang, syzkaller's language for describing system calls.

mod built_in;
mod constants;
mod export;
mod library;
mod parse;
mod print;
mod resolve;
mod select;
#[cfg(test)]
mod tests;
mod types;

pub use export::Export;
pub use library::{FileError, LeftOut, Library};
pub use types::Descriptions;
pub(crate) use types::*;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct SyntaxError {
    pub line: usize,
    pub problem: String,
}

impl Descriptions {
    /// Each constant, and each call's `__NR_` number, must be given by a `define`.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let (descriptions, problems) = Library::parse(text)?.resolve(false, false);
        problems.into_iter().next().map_or(Ok(descriptions), |(_, problem)| Err(problem.error))
    }
}
