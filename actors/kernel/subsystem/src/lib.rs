//! Finds the part of a kernel that a user names: its files, its options and its system calls.

mod lacks;
mod naming;
mod surface;
mod target;

pub use lacks::{Lack, lacks};
pub use naming::{Candidate, Named, Names, Question};
pub use surface::is_network;
pub use target::{Target, common_paths, paths_changed_in, target_defining};
