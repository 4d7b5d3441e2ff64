//! Syzlang, syzkaller's language for describing system calls.

pub use names::{
    COMPANION, FAMILY_CALL, NETLINK_GENERIC, NETLINK_SOCKET, identifier, string_literal,
};
mod built_in;
mod constants;
mod export;
mod library;
mod names;
mod parse;
mod print;
mod resolve;
mod select;
#[cfg(test)]
mod tests;
mod types;

pub use export::Export;
pub use library::{FileError, LeftOut, Library};
pub use types::*;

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
