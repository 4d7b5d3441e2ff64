//! The jobs that write a patch, put it to the test and publish it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Trial, TrialResult};
use crate::{
    Arch, Artifact, Attempt, BuildSpec, Check, Commit, FunctionName, Kernel, Language, Pinned,
    Proposal, PullRequest, Report, SimilarFix, is_default,
};

/// Run a program that came with no log, for the crash that it gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Provoke {
    pub kernel: Kernel,
    pub source: Artifact,
    pub language: Language,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Provoked(pub TrialResult);

/// What is to be repaired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Assignment {
    pub onto: Pinned,
    pub arch: Arch,
    /// The reproducer's report, with files and lines.
    pub report: Artifact,
    pub cause: Option<Commit>,
    /// Upstream's fix, if the patch is to be a backport of it.
    pub fix: Option<Pinned>,
}

/// Find the functions at fault, and the code that they need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gather(pub Assignment);

/// As in a [`Dossier`](crate::Dossier).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gathered {
    pub functions: Vec<FunctionName>,
    pub text: Artifact,
    pub code: Artifact,
}

/// Search the worker's pattern library.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retrieve {
    pub report: Report,
    pub tip: Pinned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retrieved {
    pub fixes: Vec<SimilarFix>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WritePatch {
    pub assignment: Assignment,
    pub code: Artifact,
    pub reproducer: Artifact,
    pub similar_fixes: Vec<SimilarFix>,
    /// The attempts that have failed, oldest first.
    pub earlier: Vec<Attempt>,
    pub tokens_left: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PatchWritten {
    pub reply: Reply,
    pub tokens: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Reply {
    Mail {
        mail: Artifact,
    },
    /// The model answered, and may do better.
    Unusable {
        reason: String,
    },
    /// There is no model, it cannot be reached, or the tokens are used.
    Unanswered {
        reason: String,
    },
}

/// Apply a diff, a mail or a series, and read what it does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReadPatch {
    pub text: Artifact,
    /// The subject of a diff that has none.
    pub name: String,
    pub onto: Pinned,
    /// The crash's stack.
    pub frames: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum PatchRead {
    Applies(Reading),
    DoesNotApply { reason: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    /// The last of the commits that it makes.
    pub commit: Commit,
    /// As git writes it.
    pub mail: Artifact,
    /// How it hides the crash and leaves the defect, if it does.
    pub masking: Option<String>,
    pub changes: Changes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    pub files: Vec<String>,
    pub functions: Vec<FunctionName>,
    /// The branches and calls in the lines that it takes out.
    pub branches_removed: u32,
    /// The numbers in the lines that it adds, in decimal.
    pub constants: Vec<String>,
}

/// Ask the compiler, sparse, Coccinelle and checkpatch what a patch adds. It is BuildActor's job
/// because it needs the tree and its generated headers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inspect {
    pub spec: BuildSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inspected {
    pub checks: Vec<Check>,
    /// From the tree's `get_maintainer.pl`.
    pub recipients: Vec<String>,
}

/// Ask each of the worker's reviewer models.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewPatch {
    pub mail: Artifact,
    pub onto: Pinned,
    /// The console output of the crash.
    pub log: Artifact,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PatchReviewed {
    pub checks: Vec<Check>,
    pub tokens: u64,
}

/// Record what programs do on the kernel under test. Without a corpus, it fuzzes for one first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RecordBaseline {
    pub kernel: Kernel,
    pub syzlang: Artifact,
    pub blocks: Artifact,
    pub corpus: Option<Artifact>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Baseline {
    Recorded { recording: Artifact, syzlang: Artifact },
    Nothing { reason: String },
}

/// The third stage of verification.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Regress {
    /// The reproducer on the patched kernel.
    pub trial: Trial,
    pub report: Report,
    pub unpatched: Kernel,
    pub tip: Pinned,
    pub baseline: Baseline,
    pub changes: Changes,
    /// Whether only a crash with the reproducer's own title counts as the bug's. Triage splits off
    /// the others that outlast a fix of upstream's.
    pub is_exact: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Regressed {
    pub checks: Vec<Check>,
    /// Whether a program or a test other than the reproducer ran the code that was changed.
    pub is_exercised: bool,
    /// What could not be checked, if that leaves the patch unproven.
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubt: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OpenPullRequest(pub Proposal);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Published {
    Opened(PullRequest),
    Refused { cause: String, cure: String },
}
