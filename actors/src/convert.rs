//! Between the kernel crates' types and those of the log, which do not know each other.

use std::fmt::Display;

use abaci_events::{Commit, CommitId, Report};
use abaci_fuzz::Descriptions;
use abaci_tree::{Error, Hash, Result, Store};

pub(crate) fn hash(commit: &CommitId) -> Result<Hash> {
    commit.as_str().parse().map_err(|_| not_sha1())
}

pub(crate) fn commit_id(hash: Hash) -> Result<CommitId> {
    hash.to_string().try_into().map_err(|_| not_sha1())
}

fn not_sha1() -> Error {
    Error::new("a commit's name is not a SHA-1 hash", "use a repository in git's default format")
}

pub(crate) fn commit(store: &Store, hash: Hash) -> Result<Commit> {
    Ok(Commit { commit: commit_id(hash)?, subject: store.subject(hash)? })
}

pub(crate) fn report(report: abaci_report::Report) -> Report {
    let abaci_report::Report { title, kind, frames, allocated, freed, corrupted } = report;
    Report { title, kind, frames, allocated, freed, corrupted }
}

pub(crate) fn descriptions(syzlang: &[u8]) -> Result<Descriptions> {
    Descriptions::parse(&String::from_utf8_lossy(syzlang)).map_err(unreadable("the descriptions"))
}

/// For `map_err` on reading an artifact that an earlier job wrote.
pub(crate) fn unreadable<E: Display>(what: &str) -> impl FnOnce(E) -> Error {
    move |error| {
        Error::new(
            format!("{what} cannot be read: {error}"),
            "use the release of ABACI that began this task, or a later one",
        )
    }
}
