//! Reads a kernel's source without compiling it: C definitions, diffs and MAINTAINERS.

mod changes;
mod functions;
pub mod maintainers;
mod masking;
mod moved_lines;
mod outline;
pub mod source;
mod unchecked_reader;

pub use changes::{Changes, changes, parse_integer};
pub use functions::Definition;
pub use maintainers::Entry;
pub use masking::masking_reason;
pub use moved_lines::MovedLines;
pub use outline::{Item, Kind, Outline, lines_with_words, outline, source_name, words};
pub use source::{Source, decode_text};
pub use unchecked_reader::{UncheckedReader, unchecked_reader};
