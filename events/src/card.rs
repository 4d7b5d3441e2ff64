//! Cards: short notifications about a task's progress.

use abaci_messages::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::BugId;

/// A notification in plain text. The code that displays it must escape it for HTML or Markdown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Card {
    pub kind: CardKind,
    pub bug: Option<BugId>,
    pub title: Text,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fact {
    pub label: Text,
    pub value: Text,
}
