//! The jobs that find the commit which brought a bug, and the one which ends it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Trial, TrialResult};
use crate::{Artifact, Commit, CommitId, Pinned, Review, TaggedFix, is_default};

/// List the commits behind a tip that are worth trying as the clean end of a bisection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListLandmarks {
    pub tip: Pinned,
    pub upstream: Option<Pinned>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Landmarks {
    /// The merge base with upstream, the tags behind it and the first commit; newest first.
    pub commits: Vec<CommitId>,
}

/// List the commits that `newest` has and `without` lacks, in `HistoryListed` events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListHistory {
    pub repos: Vec<Pinned>,
    pub newest: CommitId,
    pub without: CommitId,
    /// Keep only the descendants of this commit.
    pub descending_from: Option<CommitId>,
    pub paths: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub leads: Leads,
}

/// What is known of a crash before any experiment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Leads {
    pub functions: Vec<String>,
    pub files: Vec<String>,
    /// As in [`SymbolsKept::sources`](super::SymbolsKept), of the first of the listing's `repos`.
    pub sources: Option<Artifact>,
}

/// How near a commit's changes are to a crash, from the furthest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Hint {
    /// It changes nothing that the kernel under test is compiled from.
    Inert,
    #[default]
    None,
    Target,
    File,
    Function,
}

/// A commit in a listing, which puts parents before their children.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryCommit {
    pub commit: CommitId,
    /// The positions of those parents that are in the listing.
    pub parents: Vec<u32>,
    /// Whether it changes one of the job's paths.
    pub touches: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hint: Hint,
    /// Its parent, if it starts a branch that left from further back than the listing does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forks_from: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum HistoryListed {
    Listed { commits: u32 },
    TooLong { commits: u32, limit: u32 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Probe(pub Trial);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Probed(pub TrialResult);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LookUp {
    pub repo: String,
    pub commit: CommitId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LookedUp(pub Commit);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SearchFixes {
    pub tip: Pinned,
    pub upstream: Pinned,
    pub cause: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FixesSearched {
    /// The cause as upstream knows it: itself, or the commit that it is a backport of.
    pub origin: Option<CommitId>,
    pub merge_base: Option<CommitId>,
    /// Those of `chain` that the tip lacks.
    pub tagged: Vec<Commit>,
    /// The cause's fixes and theirs, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chain: Vec<TaggedFix>,
}

/// Read an upstream commit beside the crash that it is thought to fix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewFix {
    pub commit: CommitId,
    pub tip: Pinned,
    pub upstream: Pinned,
    /// The console output of the crash.
    pub log: Artifact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FixReviewed(pub Review);
