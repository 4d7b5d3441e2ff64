//! Finds the part of a kernel that a user names: its files, its options and its system calls.

mod missing_resources;
mod naming;
mod surface;
mod target;

pub use missing_resources::{MissingResource, missing_resources};
pub use naming::{Candidate, NameResolver, Question, Resolved};
pub use surface::is_network;
pub use target::{Target, common_paths, paths_changed_in, target_defining};
