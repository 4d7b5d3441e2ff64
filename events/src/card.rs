//! What people are told.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::BugId;

/// A notice in plain text. Whoever shows it escapes it for their medium.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Card {
    pub kind: CardKind,
    pub bug: Option<BugId>,
    pub title: String,
    pub facts: Vec<Fact>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum CardKind {
    TaskStarted,
    CrashFound,
    CauseLocated,
    FixProposed,
}

impl CardKind {
    pub fn heading(self) -> &'static str {
        match self {
            Self::TaskStarted => "Task started",
            Self::CrashFound => "Crash found",
            Self::CauseLocated => "Cause located",
            Self::FixProposed => "Fix proposed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fact {
    pub label: String,
    pub value: String,
}
