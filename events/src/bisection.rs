//! The experiments of a bisection, and their results.

use abaci_messages::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Commit, CommitId, Overlay, Tally, is_default};

/// The source code of a kernel that a bisection tests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KernelSource {
    /// The repository from which the commit can be fetched.
    pub repo: String,
    pub commit: CommitId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlay: Option<Overlay>,
}

/// A series of reproducer runs on one kernel. It stops at the first crash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    /// Batches are numbered from 1 within one task's analysis of one bug.
    pub number: u32,
    #[serde(rename = "specimen")]
    pub kernel_source: KernelSource,
    pub runs: u32,
}

/// The result of a [`Batch`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Observation {
    pub batch: u32,
    /// How many runs passed before the batch ended.
    pub passed: u32,
    pub end: BatchEnd,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum BatchEnd {
    Passed,
    /// The last run gave the bug's crash.
    Crashed {
        title: String,
    },
    /// The last run gave a crash that is treated as another variant of the bug, although no rule
    /// can confirm that.
    Resembled {
        title: String,
    },
    Unrelated {
        title: String,
    },
    Hung,
    /// The kernel does not build or boot, or lacks the detector that would report the bug.
    Unusable {
        reason: Text,
        /// Whether the reason is that the overlay does not apply to the commit.
        #[serde(default, skip_serializing_if = "is_default")]
        is_conflict: bool,
    },
}

/// All the runs on one kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Experiment {
    pub commit: CommitId,
    pub verdict: Verdict,
    pub tally: Tally,
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlay: Option<Overlay>,
    /// How many runs ended in a hang or an unrelated crash. `tally` does not count them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub void_runs: u32,
    /// Why the kernel cannot be tested, and the titles of any crashes that differ from the bug's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Crashes,
    Clean,
    /// The kernel does not build or boot, or crashes in an unrelated way, so it gives no evidence.
    Untestable,
}

/// A finished search for the commit where a kernel's behaviour changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bisection {
    pub finding: Finding,
    /// In a bisection for a fix, the first experiment tests the newest commit.
    pub experiments: Vec<Experiment>,
    /// The change that was applied on top of each commit in the bisected range.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlay: Option<Overlay>,
    /// The verdict on the kernel under test with the cause commit reverted. `None` if the revert
    /// does not apply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revert: Option<Verdict>,
    /// The oldest commit that could be tested, if it already has the bug.
    #[serde(default, skip_serializing_if = "is_default")]
    pub older_than: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Finding {
    Commit {
        commit: Commit,
        /// The probability that this is the right commit, in parts per million.
        confidence_ppm: u32,
    },
    Unknown {
        reason: Text,
        /// The remaining candidate commits, most likely first. Listed only if there are few.
        suspects: Vec<CommitId>,
    },
}

impl Bisection {
    pub fn commit(&self) -> Option<&Commit> {
        match &self.finding {
            Finding::Commit { commit, .. } => Some(commit),
            Finding::Unknown { .. } => None,
        }
    }
}
