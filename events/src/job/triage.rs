//! The jobs that read crashes, tell them apart, reproduce them and find them in the source.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Trial, TrialResult};
use crate::{
    Arch, Artifact, BugId, BuildSpec, CommitId, Judgement, Kernel, Location, Pinned, Provenance,
    Report, Reproducer, Trigger, Unusable, is_default,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReadReport {
    pub log: Artifact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportRead {
    pub report: Option<Report>,
}

/// Ask the worker's model whether two logs show one defect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Judge {
    pub logs: [Artifact; 2],
    /// What the rules could not settle.
    pub doubt: String,
    /// Where the code is.
    pub tip: Option<Pinned>,
    pub arch: Arch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Judged {
    /// Absent if there is no model, or its answer is of no use.
    pub judgement: Option<Judgement>,
}

/// Look for a fix, or a backport of it, in a tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindFix {
    pub tip: Pinned,
    /// Where the fix can be fetched.
    pub repo: String,
    pub fix: CommitId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FixInTree {
    pub commit: Option<CommitId>,
}

/// Keep a kernel's debugging information, so that any worker can symbolise its reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeepSymbols {
    pub spec: BuildSpec,
    pub kernel: Kernel,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SymbolsKept {
    pub files: Vec<SymbolFile>,
    /// The paths of the files that it was compiled from, one a line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Option<Artifact>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SymbolFile {
    /// Absent for `vmlinux`.
    pub module: Option<String>,
    pub elf: Artifact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Locate {
    pub log: Artifact,
    pub tip: Pinned,
    pub upstream: Option<Pinned>,
    pub arch: Arch,
    pub symbols: Vec<SymbolFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Located(pub Location);

/// Find out whether a commit of the tree is upstream's, a backport, or the tree's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trace {
    pub commit: CommitId,
    pub tip: Pinned,
    pub upstream: Pinned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traced(pub Provenance);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reproduce {
    pub bug: BugId,
    pub kernel: Kernel,
    pub trigger: Trigger,
    pub report: Report,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Reproduced {
    Confirmed { reproducer: Reproducer },
    No { reason: String },
    Unusable(Unusable),
}

/// Try one of a bug's other crashes on the kernel that has its fix. What else crashes is not filed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retest(pub Reproduce);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retested(pub Reproduced);

/// Run one bug's reproducer on the kernel that has another's fix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CrossCheck(pub Trial);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CrossChecked(pub TrialResult);

/// Run an open bug's reproducer on a later commit of its branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recheck(pub Trial);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rechecked(pub TrialResult);
