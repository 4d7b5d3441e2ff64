//! Which crashes are one defect, and who says so.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, BugId, CommitId, DecidedBy, EventId, Report, VariantId, is_default};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Likeness {
    Same,
    Different,
    Unsure,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Judgement {
    pub verdict: Likeness,
    pub reason: String,
    pub decided_by: DecidedBy,
}

/// How a crash belongs to its bug.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Filing {
    pub guise: VariantId,
    /// Present for the bug's first crash in this guise.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first: Option<FirstOfGuise>,
    /// A bug that this one is merged with, and that the task already analyses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub analysed_as: Option<BugId>,
    /// For a regression, the commit of the task's tree that had fixed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fixed_in: Option<CommitId>,
    /// Whether it was met on another kernel than the one under test.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_elsewhere: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub familiarity: crate::Familiarity,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FirstOfGuise {
    pub report: Report,
    pub log: Artifact,
    /// Absent for the guise that opened the bug.
    pub judgement: Option<Judgement>,
}

/// One crash of a bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub crash: EventId,
    pub guise: VariantId,
}

/// Crashes that leave a bug for a new one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Split {
    pub into: BugId,
    pub title: String,
    pub guises: Vec<VariantId>,
    /// If there are any, only these leave, and later crashes in their guises do not follow them.
    pub crashes: Vec<EventId>,
    pub judgement: Judgement,
}
