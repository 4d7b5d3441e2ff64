//! The tasks and bugs of the log, read once by a command or followed by a server.

pub(crate) mod folding;
pub(crate) mod mirror;
