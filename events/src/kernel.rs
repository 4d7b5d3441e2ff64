//! Kernels: how one is specified, and what building it gives.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, CommitId, is_default};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Arch {
    #[default]
    #[serde(rename = "x86_64")]
    X86_64,
    #[serde(rename = "arm64")]
    Arm64,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Compiler {
    #[default]
    Gcc,
    Clang,
}

impl Arch {
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "arm64",
        }
    }
}

/// How a `.config` is made for any commit.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Recipe {
    pub arch: Arch,
    /// The user's own configuration. Without one, all that is not asked for is off.
    pub base: Option<Artifact>,
    /// The Kconfig symbols that the target needs, without `CONFIG_`.
    pub options: Vec<String>,
    /// The paths that KCOV instruments.
    pub coverage: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub compiler: Compiler,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fault_injection: bool,
    /// Whether it has the network and the rest that syzkaller needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub syzkaller: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct BuildSpec {
    /// Where a worker that lacks the commit can fetch it.
    pub repo: String,
    pub commit: CommitId,
    /// A patch to apply on top of the commit.
    pub patch: Option<Artifact>,
    pub recipe: Recipe,
    /// It goes between the commit and the patch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlay: Option<Overlay>,
}

/// A change that is laid over a commit before it is built.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Overlay {
    pub kind: OverlayKind,
    /// Where the commit can be fetched.
    pub repo: String,
    pub commit: CommitId,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum OverlayKind {
    Pick,
    Revert,
    Merge,
}

impl std::fmt::Display for Overlay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let done = match self.kind {
            OverlayKind::Pick => "applied",
            OverlayKind::Revert => "reverted",
            OverlayKind::Merge => "merged",
        };
        write!(f, "with {} {done}", self.commit.short())
    }
}

/// All that a guest needs to boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Kernel {
    pub arch: Arch,
    pub image: Artifact,
    pub initramfs: Artifact,
    /// The final `.config`.
    pub config: Artifact,
    /// Of the executor in the initramfs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub blind_spots: Vec<BlindSpot>,
    /// Where the target's blocks are, in one that has a patch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocks: Option<Artifact>,
}

/// A detector that a kernel lacks, everywhere or in one file of the target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BlindSpot {
    /// Its Kconfig symbol, without `CONFIG_`.
    pub detector: String,
    pub file: Option<String>,
}

/// Why a commit gives no kernel to run. It is a fact about the commit, not about the worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Unusable {
    pub step: UnusableStep,
    pub reason: String,
    pub log: Option<Artifact>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnusableStep {
    Patch,
    Configure,
    Compile,
    Boot,
    /// It runs, but the target offers nothing that can be fuzzed.
    Target,
    /// The engine that was asked for cannot fuzz it.
    Engine,
}

/// A commit as people know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Commit {
    pub commit: CommitId,
    pub subject: String,
}

impl std::fmt::Display for Commit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (\"{}\")", self.commit.short(), self.subject)
    }
}
