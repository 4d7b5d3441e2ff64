//! Kernel source trees: a git store, what its history says, and a work tree to build in.
//!
//! Everything here blocks. An [`Error`] is the host's or the request's fault; a commit that does
//! not build is a [`Broken`], which is a result.

mod error;
mod fixes;
mod history;
mod kconfig;
mod kernel_config;
mod makefile;
mod patch;
pub mod process;
mod slot;
mod store;
mod target;
#[cfg(test)]
mod testing;
pub mod tools;

pub use error::{Error, Result};
pub use fixes::Fixes;
pub use history::{Listed, Range, TooLong};
pub use kernel_config::Wanted;
pub use patch::{Change, Refusal};
pub use slot::{Broken, BrokenStep, Image, Slot};
pub use store::{Hash, Store, check_location, lock};
pub use target::Target;
