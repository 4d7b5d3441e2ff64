//! The jobs that write, test and publish a patch.

use abaci_messages::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Trial, TrialResult};
use crate::{
    Arch, Artifact, Attempt, BuildSpec, Check, Commit, FunctionName, Kernel, Language,
    PinnedRevision, Proposal, PullRequest, Report, SeriesVerdict, SimilarFix, Unusable, is_default,
};

/// Run a program that was submitted without a crash log, to see which crash it gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Provoke {
    pub kernel: Kernel,
    pub source: Artifact,
    pub language: Language,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Provoked(pub TrialResult);

/// The bug to repair, and the tree to patch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RepairTarget {
    pub onto: PinnedRevision,
    pub arch: Arch,
    /// The reproducer's report, with files and lines.
    pub report: Artifact,
    pub cause: Option<Commit>,
    /// Upstream's fix, if the patch is to be a backport of it.
    pub fix: Option<PinnedRevision>,
}

/// Find the suspect functions, and the code that they depend on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gather(pub RepairTarget);

/// The fields mean the same as in [`RepairContext`](crate::RepairContext).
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
    pub tip: PinnedRevision,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retrieved {
    pub fixes: Vec<SimilarFix>,
}

/// Ask the model for a patch in one question. This occurs only in logs of rules versions up to 8.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WritePatch {
    #[serde(rename = "assignment")]
    pub target: RepairTarget,
    pub code: Artifact,
    pub reproducer: Artifact,
    pub similar_fixes: Vec<SimilarFix>,
    /// The attempts that have failed, oldest first.
    pub earlier: Vec<Attempt>,
    pub tokens_left: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PatchWritten {
    pub reply: ModelReply,
    pub tokens: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum ModelReply {
    Mail {
        mail: Artifact,
    },
    /// The model's answer holds no usable patch. Another attempt may do better.
    Unusable {
        reason: Text,
    },
    /// There is no model, it cannot be reached, or the token budget is used up.
    Unanswered {
        reason: Text,
    },
}

/// Apply a diff, a mail or a patch series, and analyse what it changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReadPatch {
    pub text: Artifact,
    /// The commit subject to use, in English, for a diff that has none.
    pub name: Text,
    pub onto: PinnedRevision,
    /// The crash's stack.
    pub frames: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum PatchRead {
    Applies(AppliedPatch),
    DoesNotApply { reason: Text },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AppliedPatch {
    /// The last commit that applying the patch creates.
    pub commit: Commit,
    /// The patch in mailbox format, as git writes it.
    pub mail: Artifact,
    /// Set if the patch hides the crash without fixing the defect, and says how.
    pub masking: Option<Text>,
    pub changes: Changes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    pub files: Vec<String>,
    pub functions: Vec<FunctionName>,
    /// How many branches and calls the removed lines contain.
    pub branches_removed: u32,
    /// The numeric constants in the added lines, in decimal.
    pub constants: Vec<String>,
    /// Whether the patch adds a loop, or a call that waits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adds_wait: bool,
}

/// Find the new diagnostics that a patch causes in the compiler, sparse, Coccinelle and checkpatch.
/// The build actor runs this job, because it needs the tree and its generated headers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inspect {
    pub spec: BuildSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inspected {
    pub checks: Vec<Check>,
    /// The patch's recipients, from the tree's `get_maintainer.pl`.
    pub recipients: Vec<String>,
}

/// Ask each of the worker's reviewer models to review a patch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewPatch {
    pub mail: Artifact,
    pub onto: PinnedRevision,
    /// The console output of the crash.
    pub log: Artifact,
    #[serde(default, skip_serializing_if = "is_default")]
    pub arch: Arch,
    /// Whether a model or a person wrote the patch, so that upstream has not reviewed it. If no
    /// reviewer is set, the worker's model then reviews it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_new_code: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PatchReviewed {
    pub checks: Vec<Check>,
    pub tokens: u64,
}

/// Record how the corpus behaves on the unpatched kernel. If there is no corpus, fuzz first to get
/// one.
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
    Nothing { reason: Text },
}

/// Check a patch for regressions. This is the third stage of verification.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Regress {
    /// How to run the reproducer on the patched kernel.
    pub trial: Trial,
    pub report: Report,
    pub unpatched: Kernel,
    pub tip: PinnedRevision,
    pub baseline: Baseline,
    pub changes: Changes,
    /// Whether only a crash with the reproducer's own title counts as this bug. This is set for
    /// upstream fixes, because triage splits off any other crash that survives such a fix.
    pub is_exact: bool,
    /// The patch, as a mailbox. Rules before version 9 did not give it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mail: Option<Artifact>,
}

/// Find the options that build the KUnit suites for the changed code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindKunit {
    pub onto: PinnedRevision,
    pub arch: Arch,
    pub mail: Artifact,
    pub changes: Changes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KunitFound {
    pub options: Vec<String>,
}

/// Boot a kernel that has KUnit suites built in, and read their results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunKunit {
    pub kernel: Kernel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum KunitRan {
    Results {
        passed: u32,
        /// Each is `suite.case`.
        failed: Vec<String>,
        log: Artifact,
    },
    /// The kernel does not build, or does not survive its suites.
    Unusable(Unusable),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Regressed {
    pub checks: Vec<Check>,
    /// Whether a program or a test other than the reproducer ran the code that was changed.
    pub is_exercised: bool,
    /// What could not be checked, if that leaves the patch unproven.
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubt: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OpenPullRequest(pub Proposal);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Published {
    Opened(PullRequest),
    Refused { cause: Text, cure: Text },
}

/// Put the verdict on a series on its pull request, as a comment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PostVerdict {
    pub repo: String,
    pub pull_request: u64,
    pub verdict: SeriesVerdict,
    /// The last patch, if the task got as far as its plan.
    pub tip: Option<Commit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum VerdictPosted {
    Posted,
    Refused { cause: Text, cure: Text },
}
