//! The jobs that lead from a built kernel to its crashes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Artifact, BuildSpec, Dropped, Export, FuzzStats, GuestWishes, Guests, Kernel, Reach, Unusable,
    is_default,
};

/// Derive syzlang for `paths`. It is BuildActor's job because it needs the tree and its compiler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Describe {
    pub spec: BuildSpec,
    pub paths: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub syscalls: Vec<String>,
    /// The user's files, as in [`Options`](crate::Options).
    #[serde(default, skip_serializing_if = "is_default")]
    pub given: Option<Artifact>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Described {
    Syzlang {
        /// What the built-in engine is to use.
        syzlang: Artifact,
        calls: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        target: Box<TargetFacts>,
    },
    Unusable(Unusable),
}

/// What else the build says of the target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TargetFacts {
    /// What came from the source, whether or not the user's files replace it.
    pub derived: Option<Artifact>,
    /// Where the target's functions and blocks are.
    pub blocks: Option<Artifact>,
    /// With its debugging information, for syzkaller.
    pub vmlinux: Option<Artifact>,
    pub dropped: Vec<Dropped>,
    pub notes: Vec<String>,
}

/// Boot the kernel, prove that the target gives coverage, and see what this host can fuzz it with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Survey {
    pub kernel: Kernel,
    pub syzlang: Artifact,
    pub derived: Option<Artifact>,
    pub blocks: Option<Artifact>,
    pub paths: Vec<String>,
    pub syscalls: Vec<String>,
    pub guests: GuestWishes,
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
    /// With the guest's own files in place of globs.
    pub syzlang: Artifact,
    /// With the addresses of modules too.
    pub blocks: Artifact,
    /// Why the built-in engine's first programs gave no coverage of the target, if they did not.
    pub unreached: Option<String>,
    pub export: Option<Export>,
    /// Its `enable_syscalls`. It is empty if no installation describes the target.
    pub syzkaller_calls: Vec<String>,
    /// What the installation has of the target, and what would give it more.
    pub syzkaller_note: Option<String>,
}

/// Ask the model for better descriptions, and fuzz briefly with each.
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
    /// With the blocks that each reached.
    Kept {
        syzlang: Artifact,
        before: u64,
        after: u64,
    },
    Rejected {
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FuzzSlice {
    pub kernel: Kernel,
    pub syzlang: Artifact,
    /// What the previous slice left.
    pub corpus: Option<Artifact>,
    pub so_far: FuzzStats,
    pub duration_ms: u64,
    /// Without one, there is one small guest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setting: Option<Setting>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Setting {
    pub guests: Guests,
    pub blocks: Artifact,
    /// The blocks that earlier slices reached.
    pub reached: Option<Artifact>,
    /// Whether the corpus is another task's.
    pub is_inherited: bool,
    pub fault_injection: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Fuzzed {
    Slice {
        corpus: Artifact,
        stats: FuzzStats,
        /// A JSON list of the low halves of the blocks' addresses.
        #[serde(default, skip_serializing_if = "is_default")]
        reached: Option<Artifact>,
        #[serde(default, skip_serializing_if = "is_default")]
        reach: Option<Reach>,
    },
    Unusable(Unusable),
}

/// Run syz-manager. The time counts from when it begins to fuzz.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SyzkallerSlice {
    pub kernel: Kernel,
    pub vmlinux: Artifact,
    pub calls: Vec<String>,
    /// A `corpus.db`.
    pub corpus: Option<Artifact>,
    pub so_far: FuzzStats,
    pub duration_ms: u64,
    pub setting: Setting,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SyzkallerRan(pub Fuzzed);
