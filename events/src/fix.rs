//! Upstream commits that may fix a bug.

use abaci_messages::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Commit, CommitId, DecidedBy, is_default};

/// An upstream commit that is thought to fix a bug.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fix {
    pub commit: Commit,
    pub via: FixVia,
    /// The upstream commits to apply before the fix, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prerequisites: Vec<Commit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FixVia {
    FixesTag,
    Bisect,
}

/// An upstream commit whose message says that it fixes the cause commit, or that it fixes another
/// such fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaggedFix {
    #[serde(flatten)]
    pub commit: Commit,
    /// Whether the tree under test already has this commit or a backport of it.
    pub applied: bool,
    /// The earlier fix that this commit fixes.
    pub follows: Option<CommitId>,
}

/// How upstream is to be searched for a fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FixSearch {
    /// The upstream commit that is thought to have the defect: the cause, or else the merge base.
    pub since: CommitId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub merge_base: Option<CommitId>,
    /// Whether the cause commit exists only in the downstream tree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_own: bool,
    /// Whether `since` only hides the crash, and so must be reverted on each commit that is tested.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmasking: bool,
}

/// The result of reviewing the diff of a candidate fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    #[serde(flatten)]
    pub commit: Commit,
    pub masking: Option<Masking>,
    /// The model's opinion. `None` if there is no model or its answer could not be used.
    pub opinion: Option<Opinion>,
    /// Later upstream fixes of this commit that the tree lacks.
    pub follow_ups: Vec<Commit>,
}

/// How a commit hides a crash without fixing the defect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Masking {
    pub reason: Text,
    pub decided_by: DecidedBy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Opinion {
    pub effect: Effect,
    pub reason: Text,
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
