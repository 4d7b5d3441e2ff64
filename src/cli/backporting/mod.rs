//! What `abaci fixes`, `abaci decline` and `abaci backport` share.

mod declined;
mod filters;
mod trees;

pub use declined::Declined;
pub use filters::{Filters, ReasonKind};
pub use trees::{OpenTrees, TreeFlags, Trees};
