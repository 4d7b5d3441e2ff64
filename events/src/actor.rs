//! Who writes events, and the queues that they take jobs from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The writer of an event: one of the eight actors, or a person, by whichever [`Door`](crate::Door).
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Source {
    #[serde(rename = "/abaci/cli")]
    Cli,
    #[serde(rename = "/abaci/intent")]
    Intent,
    #[serde(rename = "/abaci/build")]
    Build,
    #[serde(rename = "/abaci/fuzz")]
    Fuzz,
    #[serde(rename = "/abaci/triage")]
    Triage,
    #[serde(rename = "/abaci/bisect")]
    Bisect,
    #[serde(rename = "/abaci/fixmatch")]
    FixMatch,
    #[serde(rename = "/abaci/repair")]
    Repair,
    #[serde(rename = "/abaci/notify")]
    Notify,
    /// A writer that a later release added.
    #[serde(other, rename = "/abaci/unknown")]
    Unknown,
}

/// A stage of the work. Each has a queue of jobs, which one actor serves.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Plan,
    Build,
    Fuzz,
    /// Apart from `Reproduce`, so that a new crash is titled while an old one is being reduced.
    Triage,
    Reproduce,
    Bisect,
    FixMatch,
    Repair,
    Notify,
}

impl Stage {
    pub const ALL: [Self; 9] = [
        Self::Plan,
        Self::Build,
        Self::Fuzz,
        Self::Triage,
        Self::Reproduce,
        Self::Bisect,
        Self::FixMatch,
        Self::Repair,
        Self::Notify,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Build => "build",
            Self::Fuzz => "fuzz",
            Self::Triage => "triage",
            Self::Reproduce => "reproduce",
            Self::Bisect => "bisect",
            Self::FixMatch => "fixmatch",
            Self::Repair => "repair",
            Self::Notify => "notify",
        }
    }

    /// The actor that serves this stage's queue.
    pub fn actor(self) -> Source {
        match self {
            Self::Plan => Source::Intent,
            Self::Build => Source::Build,
            Self::Fuzz => Source::Fuzz,
            Self::Triage | Self::Reproduce => Source::Triage,
            Self::Bisect => Source::Bisect,
            Self::FixMatch => Source::FixMatch,
            Self::Repair => Source::Repair,
            Self::Notify => Source::Notify,
        }
    }
}
