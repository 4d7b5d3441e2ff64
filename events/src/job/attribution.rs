//! The jobs that find the commit that introduced a bug, and the commit that fixes it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Trial, TrialResult};
use crate::{Artifact, Commit, CommitId, PinnedRevision, Review, TaggedFix, is_default};

/// List landmarks: ancestors of the tip that are worth testing as the good end of a bisection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListLandmarks {
    pub tip: PinnedRevision,
    pub upstream: Option<PinnedRevision>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Landmarks {
    /// The merge base with upstream, the tags before it, and the root commit, newest first.
    pub commits: Vec<CommitId>,
}

/// List the commits that `newest` has and `without` lacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListHistory {
    pub repos: Vec<PinnedRevision>,
    pub newest: CommitId,
    pub without: CommitId,
    /// Keep only the descendants of this commit.
    pub descending_from: Option<CommitId>,
    pub paths: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub leads: CrashLeads,
    /// A range with more commits than this is not listed. Rules before version 8 set no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit: Option<u32>,
}

/// What a crash report points to, before any bisection step has run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CrashLeads {
    pub functions: Vec<String>,
    pub files: Vec<String>,
    /// The files that the kernel in the first of [`ListHistory::repos`] is compiled from. See
    /// [`SymbolsKept::sources`](super::SymbolsKept::sources).
    pub sources: Option<Artifact>,
}

/// How close a commit's changes are to a crash, from furthest to closest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Hint {
    /// The commit changes no file that the kernel under test is compiled from.
    Inert,
    #[default]
    None,
    Target,
    File,
    Function,
}

/// A commit in an `abaci.history.listed` event. Parents come before their children.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryCommit {
    pub commit: CommitId,
    /// The indices, in the listing, of those of the commit's parents that are listed.
    pub parents: Vec<u32>,
    /// Whether the commit changes one of [`ListHistory::paths`].
    pub touches: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hint: Hint,
    /// The commit's parent, if the commit starts a side branch that forked before the listed range.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forks_from: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum HistoryListed {
    Listed {
        commits: u32,
        /// The commits with their parents and hints, as JSON. Rules before version 8 have
        /// `abaci.history.listed` events instead.
        #[serde(default, skip_serializing_if = "is_default")]
        listing: Option<Artifact>,
    },
    TooLong {
        commits: u32,
        limit: u32,
    },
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
    pub tip: PinnedRevision,
    pub upstream: PinnedRevision,
    pub cause: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FixesSearched {
    /// The upstream form of the cause commit: the commit itself, or the commit that it is a
    /// backport of.
    pub origin: Option<CommitId>,
    pub merge_base: Option<CommitId>,
    /// The commits of `chain` that the tip lacks.
    pub tagged: Vec<Commit>,
    /// The fixes of the cause commit, and the fixes of those fixes, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chain: Vec<TaggedFix>,
}

/// Review an upstream commit against the crash that it is thought to fix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewFix {
    pub commit: CommitId,
    pub tip: PinnedRevision,
    pub upstream: PinnedRevision,
    /// The console output of the crash.
    pub log: Artifact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FixReviewed(pub Review);
