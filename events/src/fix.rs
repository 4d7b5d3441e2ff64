//! Upstream's commits as fixes of a bug.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Commit, CommitId, DecidedBy, is_default};

/// An upstream commit that is thought to fix a bug.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fix {
    pub commit: Commit,
    pub via: FixVia,
    /// The upstream commits to take before it, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prerequisites: Vec<Commit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FixVia {
    FixesTag,
    Bisect,
}

/// An upstream commit whose message says that it fixes the cause, or fixes such a fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaggedFix {
    #[serde(flatten)]
    pub commit: Commit,
    /// Whether the tree has it or a backport of it.
    pub applied: bool,
    /// The fix that it fixes.
    pub follows: Option<CommitId>,
}

/// How upstream is to be searched for a fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FixSearch {
    /// The upstream commit that is thought to have the defect: the cause, or else the merge base.
    pub since: CommitId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub merge_base: Option<CommitId>,
    /// Whether upstream lacks the cause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_own: bool,
    /// Whether `since` hides the crash, and is to be reverted on each commit that is tried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmasking: bool,
}

/// What reading a candidate shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    #[serde(flatten)]
    pub commit: Commit,
    pub masking: Option<Masking>,
    /// The model's, if there is one and its answer is of use.
    pub opinion: Option<Opinion>,
    /// Upstream's fixes of it that the tree lacks.
    pub follow_ups: Vec<Commit>,
}

/// How a commit stops a crash and leaves its defect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Masking {
    pub reason: String,
    pub decided_by: DecidedBy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Opinion {
    pub effect: Effect,
    pub reason: String,
}

/// What a commit does to a defect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Fixes,
    Masks,
    Unrelated,
    Unsure,
}
