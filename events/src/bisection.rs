//! The experiments of a search for a commit, and what they show.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Commit, CommitId, Overlay, Tally, is_default};

/// The source of a kernel that is tried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Specimen {
    /// Where the commit can be fetched.
    pub repo: String,
    pub commit: CommitId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlay: Option<Overlay>,
}

/// Runs of the reproducer on one kernel, which end at the first crash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    /// From 1, within one task's work on one bug.
    pub number: u32,
    pub specimen: Specimen,
    pub runs: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Observation {
    pub batch: u32,
    /// The runs that passed before its end.
    pub passed: u32,
    pub end: BatchEnd,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum BatchEnd {
    Passed,
    /// One more run gave the bug's crash.
    Crashed {
        title: String,
    },
    /// It gave a crash that is taken for the bug in another guise, though no rule is sure of that.
    Resembled {
        title: String,
    },
    Unrelated {
        title: String,
    },
    Hung,
    /// The kernel does not build or boot, or could not report the bug.
    Unusable {
        reason: String,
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
    /// Runs beyond the tally that ended in a hang or an unrelated crash.
    #[serde(default, skip_serializing_if = "is_default")]
    pub void_runs: u32,
    /// Why it cannot be tested, and the titles of its crashes where they are not the bug's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Crashes,
    Clean,
    /// It does not build or boot, or it crashes in an unrelated way: no evidence either way.
    Untestable,
}

/// A finished search for the commit where a kernel's behaviour changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bisection {
    pub finding: Finding,
    /// In a search for a fix, the first is of the newest commit.
    pub experiments: Vec<Experiment>,
    /// What was laid over each commit that was searched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlay: Option<Overlay>,
    /// Of the kernel under test with the cause reverted. Absent if the revert does not apply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revert: Option<Verdict>,
    /// The oldest commit that could be tested, if that has the defect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub older_than: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Finding {
    Commit {
        commit: Commit,
        /// The chance that it is the one, in millionths.
        confidence_ppm: u32,
    },
    Unknown {
        reason: String,
        /// The commits that remain, the likeliest first, where there are few.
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
