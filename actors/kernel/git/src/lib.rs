//! The git store, and queries on its history: commit ranges, upstream fixes, backports and reverts.
//!
//! A user's own repository is never modified.

mod backport;
mod big_change;
mod edits;
mod features;
mod fetch;
mod fixes;
mod hints;
mod history;
mod landmarks;
mod mailbox;
mod mails;
mod message;
mod mining;
mod overlaps;
mod patch;
mod paths;
mod provenance;
mod snapshot;
mod store;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod unmerged;
mod work_tree;

pub use backport::{
    Applies, BackportOptions, Backported, Backports, MessageTemplate, Series, SeriesOptions,
};
pub use big_change::{ChangedFile, Hunk};
pub use fetch::{FetchProgress, Fetcher};
pub use fixes::{Comparison, Fixes, MissingFix, MissingFixes, Reason, UpstreamFix};
pub use hints::{Hint, HintInputs};
pub use history::{CommitRange, ListedCommit, RangeTooLong};
pub use mailbox::Author;
pub use mails::{Mail, MailedSeries};
pub use mining::CommitWithDiff;
pub use overlaps::Overlap;
pub use patch::{Change, ChangeError, Overlay};
pub use paths::{is_under, join, split, walk};
pub use provenance::{OwnCode, Provenance};
pub use store::{Hash, Store, changed_in, check_location, digest, lock};
pub use unmerged::current_checkout;
pub use work_tree::WorkTree;
