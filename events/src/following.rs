//! Campaigns that follow a branch. Such a campaign fuzzes in rounds, and each round is a separate
//! task.

use abaci_messages::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, BlindSpot, BugId, CommitId, Language, Plan, Tally, TaskId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RoundSchedule {
    /// How long a round fuzzes.
    pub round_secs: u64,
    /// The time from the start of one round to the start of the next. If `None`, rounds run back to
    /// back.
    pub every_secs: Option<u64>,
}

impl RoundSchedule {
    pub const DEFAULT_ROUND_SECS: u64 = 600;
    pub const MIN_ROUND_SECS: u64 = 5;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Round {
    /// The task that follows the branch.
    pub of: TaskId,
    /// Rounds are numbered from 1.
    pub number: u32,
    /// The plan of the task that follows the branch. Each round resolves its revisions again.
    pub plan: Plan,
}

/// What was known about a bug when a task hit it. A task does less work for a bug that is not new.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PriorStatus {
    #[default]
    New,
    /// An earlier round hit the bug but did not finish analysing it.
    Retried,
    /// Another round has analysed the bug, or is analysing it.
    Known,
    Muted,
}

/// An open bug, with everything needed to run its reproducer on a later commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OpenBug {
    pub bug: BugId,
    pub source: Artifact,
    pub language: Language,
    pub tally: Tally,
    pub slowest_ms: u64,
    /// The detectors that were missing from the kernel on which the bug was reproduced.
    pub blind_spots: Vec<BlindSpot>,
}

/// The result of running an open bug's reproducer on a later commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecheckResult {
    pub commit: CommitId,
    pub tally: Tally,
    /// If set, why the runs do not show whether the bug is still present.
    pub doubt: Option<Text>,
}
