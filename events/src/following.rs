//! Campaigns that follow a branch. Each fuzzes in rounds, and each round is a task of its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, BlindSpot, BugId, CommitId, Language, Plan, Tally, TaskId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Following {
    /// How long a round fuzzes.
    pub round_secs: u64,
    /// From the start of one round to that of the next. Without it there is no rest between them.
    pub every_secs: Option<u64>,
}

impl Following {
    pub const USUAL_ROUND_SECS: u64 = 600;
    pub const SHORTEST_ROUND_SECS: u64 = 5;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Round {
    /// The task that follows the branch.
    pub of: TaskId,
    /// From 1.
    pub number: u32,
    /// That task's, whose revisions are to be looked up again.
    pub plan: Plan,
}

/// Why a task does less for a bug than for one that it has just met.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Familiarity {
    #[default]
    New,
    /// An earlier round met it and did not get to its end.
    Retried,
    /// Another round has analysed it, or is doing so.
    Known,
    Muted,
}

/// An open bug, with what it takes to try it on a later commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OpenBug {
    pub bug: BugId,
    pub source: Artifact,
    pub language: Language,
    pub tally: Tally,
    pub slowest_ms: u64,
    /// Of the kernel that it was reproduced on.
    pub blind_spots: Vec<BlindSpot>,
}

/// What came of running an open bug's reproducer on a later commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Checkup {
    pub commit: CommitId,
    pub tally: Tally,
    /// Why the runs say nothing either way.
    pub doubt: Option<String>,
}
