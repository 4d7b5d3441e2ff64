//! The jobs that lead from a built kernel to its crashes.

use abaci_messages::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Artifact, BuildSpec, ChangeCoverage, CommitId, DroppedOption, FuzzStats, GuestOptions, Guests,
    Kernel, SyzkallerExport, TargetCoverage, Unusable, is_default,
};

/// Derive syzlang descriptions for `paths`. The build actor runs this job, because it needs the
/// tree and its compiler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Describe {
    pub spec: BuildSpec,
    pub paths: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub syscalls: Vec<String>,
    /// The user's syzlang files, in the format of [`Options::syzlang`](crate::Options::syzlang).
    #[serde(default, skip_serializing_if = "is_default")]
    pub given: Option<Artifact>,
    /// The base of a series. The code that has changed since is marked for the fuzzer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Described {
    Syzlang {
        /// The descriptions that the built-in engine will use.
        syzlang: Artifact,
        calls: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        target: Box<TargetFacts>,
    },
    Unusable(Unusable),
}

/// Other information about the target that the build provides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetFacts {
    /// The descriptions derived from the source, even if the user's files replace them.
    pub derived: Option<Artifact>,
    /// The addresses of the target's functions and basic blocks.
    pub blocks: Option<Artifact>,
    /// The `vmlinux` with debug information, for syzkaller.
    pub vmlinux: Option<Artifact>,
    pub dropped: Vec<DroppedOption>,
    pub notes: Vec<Text>,
    /// The target's source files, with the lines on which its blocks start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lines: Option<Artifact>,
}

/// Boot the kernel, check that the target gives coverage, and find out which engines and guests
/// this host can fuzz it with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Survey {
    pub kernel: Kernel,
    pub syzlang: Artifact,
    pub derived: Option<Artifact>,
    pub blocks: Option<Artifact>,
    pub paths: Vec<String>,
    pub syscalls: Vec<String>,
    pub guests: GuestOptions,
    pub with_syzkaller: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Surveyed {
    Ready(Box<Readiness>),
    Unusable(Unusable),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Readiness {
    pub boot_ms: u64,
    pub kvm: bool,
    pub guests: Guests,
    /// The descriptions, with globs expanded to the files that exist in the guest.
    pub syzlang: Artifact,
    /// The addresses of the target's basic blocks, including those in loaded modules.
    pub blocks: Artifact,
    /// Why the built-in engine's first programs gave no coverage of the target, if they did not.
    pub unreached: Option<Text>,
    pub export: Option<SyzkallerExport>,
    /// The `enable_syscalls` list for syzkaller. It is empty if no syzkaller installation describes
    /// the target.
    pub syzkaller_calls: Vec<String>,
    /// How much of the target the installed syzkaller describes, and how to extend that.
    pub syzkaller_note: Option<Text>,
}

/// Ask the model for better descriptions, then fuzz briefly with the old and the new ones to
/// compare.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refine {
    pub spec: BuildSpec,
    pub paths: Vec<String>,
    pub kernel: Kernel,
    pub syzlang: Artifact,
    pub blocks: Artifact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Refined {
    /// The new descriptions are kept. `before` and `after` count the basic blocks that the old and
    /// the new descriptions reached.
    Kept {
        syzlang: Artifact,
        before: u64,
        after: u64,
    },
    Rejected {
        reason: Text,
    },
}

/// Fuzz with the built-in engine for `duration_ms`. A campaign is a series of such slices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FuzzSlice {
    pub kernel: Kernel,
    pub syzlang: Artifact,
    /// The corpus that the previous slice left.
    pub corpus: Option<Artifact>,
    pub so_far: FuzzStats,
    pub duration_ms: u64,
    /// If `None`, the slice runs on one small guest.
    #[serde(rename = "setting", default, skip_serializing_if = "is_default")]
    pub setup: Option<SliceSetup>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SliceSetup {
    pub guests: Guests,
    pub blocks: Artifact,
    /// The blocks that earlier slices reached.
    pub reached: Option<Artifact>,
    /// Whether the corpus comes from another task.
    pub is_inherited: bool,
    pub fault_injection: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub valid_images: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Fuzzed {
    Slice {
        corpus: Artifact,
        stats: FuzzStats,
        /// The basic blocks reached so far, as a JSON list of the low 32 bits of their addresses.
        #[serde(default, skip_serializing_if = "is_default")]
        reached: Option<Artifact>,
        #[serde(default, skip_serializing_if = "is_default")]
        reach: Option<TargetCoverage>,
    },
    Unusable(Unusable),
}

/// Run syz-manager for `duration_ms`, counted from when it starts fuzzing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SyzkallerSlice {
    pub kernel: Kernel,
    pub vmlinux: Artifact,
    pub calls: Vec<String>,
    /// syzkaller's `corpus.db`.
    pub corpus: Option<Artifact>,
    pub so_far: FuzzStats,
    pub duration_ms: u64,
    #[serde(rename = "setting")]
    pub setup: SliceSetup,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SyzkallerRan(pub Fuzzed);

/// Find out which of the lines that a series changes have run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MeasureChange {
    /// See [`TargetFacts::lines`].
    pub lines: Artifact,
    pub blocks: Artifact,
    /// The blocks that each engine has reached.
    pub reached: Vec<Artifact>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeMeasured(pub ChangeCoverage);
