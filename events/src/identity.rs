//! How crashes are grouped into bugs, and who decided it.

use abaci_messages::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, BugId, CommitId, DecidedBy, EventId, Report, VariantId, is_default};

/// Whether two crashes come from the same defect.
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
    pub reason: Text,
    pub decided_by: DecidedBy,
}

/// The details of how a crash was filed under its bug.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Filing {
    #[serde(rename = "guise")]
    pub variant: VariantId,
    /// Set only for the bug's first crash of this variant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first: Option<FirstOfVariant>,
    /// Another bug that this bug is merged with, and that the task is already analysing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub analysed_as: Option<BugId>,
    /// For a regression, the commit in the task's tree that had fixed the bug.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fixed_in: Option<CommitId>,
    /// Whether the crash happened on a kernel other than the one under test.
    #[serde(rename = "is_elsewhere", default, skip_serializing_if = "is_default")]
    pub is_on_other_kernel: bool,
    #[serde(rename = "familiarity", default, skip_serializing_if = "is_default")]
    pub prior_status: crate::PriorStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FirstOfVariant {
    pub report: Report,
    pub log: Artifact,
    /// Why the variant belongs to the bug. `None` for the variant that opened the bug.
    pub judgement: Option<Judgement>,
}

/// One crash of a bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CrashInstance {
    pub crash: EventId,
    #[serde(rename = "guise")]
    pub variant: VariantId,
}

/// Crashes that are moved out of a bug into a new bug.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Split {
    pub into: BugId,
    pub title: String,
    #[serde(rename = "guises")]
    pub variants: Vec<VariantId>,
    /// If not empty, only these crashes move, and later crashes of the same variants stay with the
    /// old bug.
    pub crashes: Vec<EventId>,
    pub judgement: Judgement,
}
