//! Configures and builds kernels in the worker's own work tree, and runs static checks on patches.
//!
//! A commit that does not build is a [`Broken`], which is a result and not an error.

mod adaptation;
mod compiled;
mod expression;
mod kconfig;
mod kernel_config;
mod make;
mod makefile;
mod prepared;
mod slot;
mod static_checks;

pub use adaptation::{Adaptation, BuildRule, Digits, Variable, Version, adaptation};
pub use compiled::BlindSpot;
pub use kconfig::Kconfig;
pub use kernel_config::{Dropped, Wanted};
pub use make::{Broken, BrokenStep};
pub use makefile::{Makefile, read_makefile};
pub use prepared::Prepared;
pub use slot::{Image, Slot};
pub use static_checks::{Inspection, Judge, Opinion};
