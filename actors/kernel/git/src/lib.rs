//! The git store, and what its histories say: ranges, upstream fixes, backports and reverts.
//!
//! A user's own repository is only read.

mod fixes;
mod hints;
mod history;
mod mailbox;
mod message;
mod mining;
mod patch;
mod paths;
mod prerequisites;
mod provenance;
mod snapshot;
mod store;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod work_tree;

pub use fixes::{Fixes, Tagged};
pub use hints::{Hint, Leads};
pub use history::{Listed, Range, TooLong};
pub use mailbox::Author;
pub use mining::Mined;
pub use patch::{Change, Overlay, Refusal};
pub use paths::{is_under, join, split, walk};
pub use prerequisites::{Needs, Series};
pub use provenance::{OwnCode, Provenance};
pub use store::{Hash, Store, changed_in, check_location, digest, lock};
pub use work_tree::WorkTree;
