//! Finds the part of a kernel that a user names: its files, its options and its system calls.

mod changed;
mod configured;
mod kunit;
mod naming;
mod needed_resources;
mod selftests;
mod surface;
mod target;

pub use changed::{ChangedLines, target_of_change};
pub use configured::Configured;
pub use kunit::kunit_options;
pub use naming::{Candidate, NameResolver, Question, Resolved, Strength};
pub use needed_resources::{NeededResources, is_second_view};
pub use selftests::{SELFTESTS, Selftest, selftests};
pub use surface::{file_system_directory, is_network};
pub use target::{Target, common_paths, paths_changed_in, target_defining};
