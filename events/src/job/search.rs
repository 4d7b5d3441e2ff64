//! The jobs that choose the next step of a bisection, or of the search inside a big commit.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CrashLeads;
use crate::{Artifact, CommitId, PartFound, PatchKind, PinnedRevision, Tally, is_default};

/// Choose the next step of a bisection. The step depends only on this request, the listing and the
/// diffs of its commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChooseStep {
    /// The repository from which the listed commits can be fetched.
    pub repo: String,
    /// See [`HistoryListed::Listed`](super::HistoryListed::Listed).
    pub listing: Artifact,
    pub search: SearchState,
}

/// What a bisection assumes, and what it has seen so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SearchState {
    pub direction: Direction,
    /// The test's record on the commit that is known to fail.
    pub measured: Tally,
    pub costs: Costs,
    /// The prior probability that every commit of the range fails, in parts per million.
    pub outside_ppm: u32,
    /// Whether a revert will check the answer. The search then relies on its hints, and tests fewer
    /// of the commits after the answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expects_revert: bool,
    /// Whether the test is a user's command. Any failure of it counts, so false failures are likely,
    /// and a skip may cost little. A kernel's crash counts only if it is recognised as the bug's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_command: bool,
    pub tried: Vec<Tried>,
    /// The revisions that are being tested now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pending: Vec<Revision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// Find where the test starts failing. The last commit is known to fail.
    Cause,
    /// Find where the test stops failing. The start of the range is known to fail.
    Fix,
}

/// Costs, in units of one run of the test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Costs {
    /// The cost of building a new commit.
    pub build: u32,
    /// The cost of starting a batch of runs on any commit.
    pub start: u32,
}

/// The code that a bisection tests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    pub commit: CommitId,
    /// A clean commit that is merged in first, because `commit` may lack the fix of an older
    /// failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merged_with: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tried {
    #[serde(flatten)]
    pub revision: Revision,
    /// `None` if the revision cannot be tested.
    pub tally: Option<Tally>,
}

/// A place is an index in the listing, in which the oldest commit is at 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum StepChosen {
    /// Run the test until it fails, at most `runs` times.
    Run { revision: Revision, place: Option<u32>, runs: u32 },
    /// Nothing is worth starting until a pending batch ends.
    Wait,
    /// `places` has the tested and the found commits that lie in the listing.
    End { end: SearchEnd, places: BTreeMap<CommitId, u32> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum SearchEnd {
    Found {
        commit: CommitId,
        confidence_ppm: u32,
        /// A clean commit that comes after an earlier failure and before `commit`.
        clean_between: Option<CommitId>,
    },
    /// Every commit fails, even the start of the range.
    Outside,
    Remaining {
        count: u32,
        /// The first few of the remaining commits, the likeliest first.
        suspects: Vec<CommitId>,
        /// Whether one of the remaining answers is that every commit fails.
        may_be_outside: bool,
        obstacle: Obstacle,
    },
}

/// Why a bisection cannot tell its remaining commits apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// Each commit that would tell them apart was tried, and cannot be tested.
    Untestable,
    /// So many of those commits in a row cannot be tested that the others were not tried.
    BrokenStretch,
    /// The search reached its limit of runs or of commits.
    Limit,
}

/// Choose the next set of hunks to test, in the search inside a big commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChoosePart {
    /// Whether the hunks are backported or reverted.
    pub kind: PatchKind,
    pub of: CommitId,
    /// The repository from which the commit `of` can be fetched.
    pub repo: String,
    pub onto: PinnedRevision,
    /// A commit that changes existing files in fewer hunks than this is not searched.
    pub min_hunks: u32,
    /// The crash's title, for the commit message.
    pub title: String,
    /// The functions and the files are in order, the likeliest first.
    pub leads: CrashLeads,
    pub paths: Vec<String>,
    pub tried: Vec<PartTried>,
    /// Whether another kernel may be built.
    pub may_build: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartTried {
    pub mail: Artifact,
    pub is_clean: bool,
    /// The output of the build, if the patch does not compile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_build: Option<Artifact>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum PartChosen {
    SmallCommit,
    Try {
        mail: Artifact,
    },
    /// `hunks` is how many there were to choose from.
    End {
        hunks: u32,
        found: Option<PartFound>,
    },
}
