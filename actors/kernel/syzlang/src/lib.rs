//! Syzlang, syzkaller's language for describing system calls.

mod built_in;
mod combine;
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
pub use names::{
    COMPANION, FAMILY_CALL, NETLINK_GENERIC, NETLINK_SOCKET, blob_type, identifier, string_literal,
};
pub use types::*;

/// A mistake in syzlang text. Like a compiler's output, its details are not translated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct SyntaxError {
    pub line: usize,
    pub problem: String,
}

abaci_messages::verbatim_arguments!(SyntaxError, FileError);

impl Descriptions {
    /// Parses a self-contained text, in which a `define` gives the value of each constant and each
    /// call's `__NR_` number. Any call that cannot be resolved is an error.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let (descriptions, problems) = Library::parse(text)?.resolve(false, false);
        problems.into_iter().next().map_or(Ok(descriptions), |(_, problem)| Err(problem.into()))
    }
}
