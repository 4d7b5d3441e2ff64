//! The jobs that parse crashes, tell them apart, reproduce them and locate them in the source.

use abaci_messages::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Trial, TrialResult};
use crate::{
    Arch, Artifact, BugId, BuildSpec, CommitId, Judgement, Kernel, Location, PinnedRevision,
    Provenance, Report, Reproducer, Trigger, Unusable, is_default,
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
    /// Why the rules could not decide the question.
    pub doubt: Text,
    /// The revision from which to read the source code.
    pub tip: Option<PinnedRevision>,
    pub arch: Arch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Judged {
    /// `None` if there is no model, or if its answer could not be used.
    pub judgement: Option<Judgement>,
}

/// Look for a fix, or a backport of it, in a tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindFix {
    pub tip: PinnedRevision,
    /// The repository from which the fix can be fetched.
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
    /// The paths of the files that the kernel was compiled from, one per line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Option<Artifact>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SymbolFile {
    /// The module's name, or `None` for `vmlinux`.
    pub module: Option<String>,
    pub elf: Artifact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Locate {
    pub log: Artifact,
    pub tip: PinnedRevision,
    pub upstream: Option<PinnedRevision>,
    pub arch: Arch,
    pub symbols: Vec<SymbolFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Located(pub Location);

/// Find out whether a commit of the tree is upstream's, a backport, or the tree's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trace {
    pub commit: CommitId,
    pub tip: PinnedRevision,
    pub upstream: PinnedRevision,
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
    No { reason: Text },
    Unusable(Unusable),
}

/// Try to reproduce another crash of a bug on the kernel that has the bug's fix. Any other crashes
/// seen during this job are not filed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retest(pub Reproduce);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retested(pub Reproduced);

/// Run one bug's reproducer on a kernel that has the fix for another bug.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CrossCheck(pub Trial);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CrossChecked(pub TrialResult);

/// Run an open bug's reproducer on a later commit of its branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recheck(pub Trial);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rechecked(pub TrialResult);

/// Run the programs that preceded a crash on the base of a series, without reducing them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TryOnBase {
    pub bug: BugId,
    pub kernel: Kernel,
    pub programs: Artifact,
    pub report: Report,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TriedOnBase {
    /// The console output, if the base gave the same crash. Its absence proves nothing.
    pub log: Option<Artifact>,
}
