//! Child processes, the tools that a host must have, and the architectures and compilers.
//!
//! Everything in the kernel crates blocks. An [`Error`] is a fault of the host or of the request. It
//! is never evidence about a kernel.

mod child;
mod error;
mod platform;
pub mod tools;

pub use child::{Cancel, Group, Output, run};
pub use error::{Error, Result};
pub use platform::{Arch, Compiler, Platform};
