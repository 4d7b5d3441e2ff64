//! Kernel source trees: a git store, what its history says, and a work tree to build in.
//!
//! Everything here blocks. An [`Error`] is the host's or the request's fault; a commit that does
//! not build is a [`Broken`], which is a result.

mod adaptation;
mod changes;
mod compiled;
mod error;
mod expression;
mod files;
mod fixes;
mod functions;
mod hints;
mod history;
mod judges;
mod kbuild;
mod kconfig;
mod kernel_config;
mod lacks;
mod mailbox;
mod maintainers;
mod makefile;
mod masking;
mod message;
mod mining;
mod naming;
mod outline;
mod patch;
mod platform;
mod prepared;
mod prerequisites;
pub mod process;
mod provenance;
mod slot;
mod snapshot;
mod store;
mod surface;
mod target;
#[cfg(test)]
mod testing;
pub mod tools;
mod work_tree;

pub use adaptation::{Adaptation, BuildRule, Digits, Variable, Version};
pub use changes::{Changes, integer};
pub use compiled::BlindSpot;
pub use error::{Error, Result};
pub use files::Source;
pub use fixes::{Fixes, Tagged};
pub use functions::Definition;
pub use hints::{Hint, Leads};
pub use history::{Listed, Range, TooLong};
pub use judges::{Inspection, Judge, Opinion};
pub use kbuild::{Broken, BrokenStep};
pub use kernel_config::{Dropped, Wanted};
pub use lacks::Lack;
pub use mailbox::Author;
pub use maintainers::Upkeep;
pub use mining::Mined;
pub use naming::{Candidate, Named, Names, Question};
pub use outline::{Item, Kind, Outline, outline, source_name, words};
pub use patch::{Change, Overlay, Refusal};
pub use platform::{Arch, Compiler, Platform};
pub use prepared::Prepared;
pub use prerequisites::{Needs, Series};
pub use provenance::{OwnCode, Provenance};
pub use slot::{Image, Slot};
pub use store::{Hash, Store, changed_in, check_location, lock};
pub use surface::is_network;
pub use target::{Target, common_paths};
pub use work_tree::WorkTree;
