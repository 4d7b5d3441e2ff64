//! Patches on their way to a verdict, and from there to a forge.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, Bisection, BugId, CommitId, PatchKind, Pinned, Tally, Tree, is_default};

/// The operator's limits, as they were when a task was planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RepairPolicy {
    /// How often the model may try for one patch, and what it may use on one bug.
    pub attempts: u32,
    pub tokens: u64,
    pub publishing: Publishing,
}

impl Default for RepairPolicy {
    fn default() -> Self {
        Self { attempts: 5, tokens: 150_000, publishing: Publishing::Never }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Publishing {
    /// The tree has no forge.
    Never,
    OnApproval,
    Automatic,
}

/// What a task that is only to repair a bug, or to test patches for it, takes as known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RepairInputs {
    /// An earlier task's, so that its kernels serve again.
    pub tree: Option<Tree>,
    pub programs: Option<Programs>,
    pub cause: Option<Bisection>,
    /// If there are any, nothing else is tried.
    pub patches: Vec<GivenPatch>,
}

/// A corpus of the built-in engine, with the descriptions that it is written in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Programs {
    pub syzlang: Artifact,
    pub corpus: Artifact,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GivenPatch {
    /// Of its file.
    pub name: String,
    pub text: Artifact,
}

/// What every patch for one bug is held against.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Workspace {
    pub commit: CommitId,
    pub config: Artifact,
    pub toolchain: String,
    /// The reproducer's record on that kernel, and the clean runs that it takes to clear a patch.
    pub tally: Tally,
    pub runs: u32,
    pub programs: Option<Programs>,
}

/// All that the model is shown, or a person in its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Dossier {
    /// The likeliest culprit first.
    pub functions: Vec<FunctionName>,
    pub similar_fixes: Vec<SimilarFix>,
    /// The report and the code, as text.
    pub text: Artifact,
    /// The same with where each piece lies, as JSON.
    pub code: Artifact,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FunctionName {
    pub name: String,
    pub file: String,
}

/// An entry of the pattern library.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SimilarFix {
    pub commit: CommitId,
    pub subject: String,
    pub similarity_ppm: u32,
    /// Its description and diff.
    pub text: Artifact,
}

/// In the order in which they are made.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum CheckKind {
    /// The model's reply gives a patch.
    Answer,
    Applies,
    Masking,
    Compiles,
    Detectors,
    Warnings,
    Sparse,
    Coccinelle,
    Checkpatch,
    Reviewer,
    Reproducer,
    /// Other ways to the same crash.
    Variants,
    Results,
    Coverage,
    Fuzzing,
    Leaks,
    /// The operator's.
    Test,
}

impl CheckKind {
    /// The stage of verification, from 1 to 3.
    pub fn stage(self) -> u8 {
        1 + u8::from(self >= Self::Reproducer) + u8::from(self > Self::Reproducer)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Passed,
    /// It found something that does not reject the patch.
    Noted,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub kind: CheckKind,
    pub grade: Grade,
    /// What was done and what came of it, on one line.
    pub summary: String,
    /// The diagnostics in full.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: Option<Artifact>,
}

impl Check {
    pub fn new(kind: CheckKind, grade: Grade, summary: impl AsRef<str>) -> Self {
        let summary = summary.as_ref().replace(char::is_control, " ").chars().take(600).collect();
        Self { kind, grade, summary, log: None }
    }

    pub fn logged(self, log: impl Into<Option<Artifact>>) -> Self {
        Self { log: log.into(), ..self }
    }
}

impl std::fmt::Display for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = format!("{:?} {:?}", self.kind, self.grade).to_lowercase();
        write!(f, "{name}: {}", self.summary)
    }
}

/// One patch, as far as it got through the stages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub name: String,
    pub kind: PatchKind,
    /// The commit that it backports or reverts.
    pub of: Option<CommitId>,
    /// Whether the model wrote it.
    pub is_models: bool,
    pub mail: Option<Artifact>,
    pub checks: Vec<Check>,
    /// As in [`Patch::unproven`](crate::Patch::unproven).
    pub unproven: Option<String>,
    /// What the model used to write it and to review it.
    pub tokens: u64,
}

impl Attempt {
    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.grade == Grade::Failed)
    }
}

/// A pull request that is yet to be opened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Proposal {
    pub bug: BugId,
    pub onto: Pinned,
    pub mail: Artifact,
    pub title: String,
    /// In Markdown.
    pub body: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequest {
    pub url: String,
    pub branch: String,
    pub mail: Artifact,
    /// Whether the forge had it already.
    pub was_open: bool,
}
