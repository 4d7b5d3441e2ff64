//! How a target is fuzzed: with which engine and guests, and what a model was asked on the way.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Arch, Artifact, Compiler, Conversation, Following, Pinned, RepairInputs, Round, is_default,
};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    #[default]
    Builtin,
    Syzkaller,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EngineChoice {
    /// syzkaller where it describes the target, with the built-in engine if there are guests enough.
    #[default]
    Auto,
    Builtin,
    Syzkaller,
    Both,
}

/// What a request's flags say beyond its tree. Each overrides the sentence.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Options {
    pub arch: Option<Arch>,
    pub compiler: Option<Compiler>,
    pub engine: Option<EngineChoice>,
    pub fault_injection: bool,
    /// Paths or names.
    pub targets: Vec<String>,
    /// A JSON list of [`SyzlangFile`], for the built-in engine in place of what is derived.
    pub syzlang: Option<Artifact>,
    /// The `corpus.db` of a syzkaller workdir.
    pub syzkaller_corpus: Option<Artifact>,
    pub guests: GuestWishes,
    /// Start with no corpus from earlier tasks.
    pub fresh: bool,
    /// Group the crashes, and reproduce none.
    pub no_analysis: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub errand: Option<Box<RepairInputs>>,
    /// Once the plan is made, wait for a person to confirm it.
    #[serde(skip_serializing_if = "is_default")]
    pub confirm: bool,
    /// Take more submitted crashes until the task is closed.
    #[serde(skip_serializing_if = "is_default")]
    pub collects: bool,
    /// The repository that a server found for the name in the request. Submitted crashes are filed
    /// under it, even if the plan fails.
    #[serde(skip_serializing_if = "is_default")]
    pub resolved_repo: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub conversation: Option<Conversation>,
    /// Fuzz in rounds, each on the branch's newest commit, for as long as the request says or for ever.
    #[serde(skip_serializing_if = "is_default")]
    pub following: Option<Following>,
    #[serde(skip_serializing_if = "is_default")]
    pub round: Option<Box<Round>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SyzlangFile {
    pub name: String,
    pub text: String,
    /// Whether all its calls are wanted. From the other files, those of the target are picked.
    pub is_named: bool,
}

/// What is absent is worked out from the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GuestWishes {
    pub count: Option<u32>,
    pub cpus: Option<u32>,
    pub memory_mb: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Guests {
    pub count: u32,
    pub cpus: u32,
    pub memory_mb: u32,
    /// How many more guests the built-in engine has, each with one CPU and that CPU's share of memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub small: u32,
}

/// The part of a plan that is about fuzzing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Campaign {
    pub engine: EngineChoice,
    /// Those that the target defines.
    pub syscalls: Vec<String>,
    /// The target is what changed after this.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<Pinned>,
    /// The parts of the plan that the request left open.
    pub defaulted: Vec<Part>,
    /// Words of the sentence that named nothing.
    pub ignored: Vec<String>,
    /// What found the target.
    pub decided_by: DecidedBy,
    /// Whether a model is to try for better descriptions.
    pub refines: bool,
    /// The parts of the target that the built-in engine cannot get far in, by their source.
    #[serde(skip_serializing_if = "is_default")]
    pub obstacles: Vec<Obstacle>,
}

/// Why programs cannot reach some of a target's code, and what would let them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Obstacle {
    pub cause: String,
    pub cure: String,
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}; {}", self.cause, self.cure)
    }
}

/// How much of a target the programs of one engine have run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reach {
    /// In basic blocks.
    pub covered: u32,
    pub blocks: u32,
    /// The files with the most blocks that have not run, from the largest down.
    pub unreached: Vec<Unreached>,
    /// The directories in which almost nothing has run.
    pub obstacles: Vec<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Unreached {
    pub file: String,
    /// How many of its blocks have not run.
    pub blocks: u32,
}

impl Reach {
    /// It is rounded down.
    pub fn percent(&self) -> u64 {
        100 * u64::from(self.covered) / u64::from(self.blocks.max(1))
    }

    /// Such as `a/b.c (700), a/c.c (300)`.
    pub fn unreached_list(&self) -> String {
        let files = self.unreached.iter().map(|it| format!("{} ({})", it.file, it.blocks));
        Vec::from_iter(files).join(", ")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Repo,
    Branch,
    Arch,
    Compiler,
    Duration,
    Engine,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DecidedBy {
    #[default]
    Rules,
    Model,
    Experiment,
    Person,
}

/// What the user must settle before there is a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    pub text: String,
    /// The likeliest first.
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    pub paths: Vec<String>,
    /// What the tree calls it.
    pub about: Option<String>,
}

impl std::fmt::Display for Candidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.paths.first().map_or("", String::as_str))?;
        if self.paths.len() > 1 {
            write!(f, " and {} more", self.paths.len() - 1)?;
        }
        self.about.iter().try_for_each(|about| write!(f, " ({about})"))
    }
}

impl Question {
    pub fn cure(&self) -> String {
        let candidates: String =
            self.candidates.iter().map(|it| format!("\n         {it}")).collect();
        match candidates.is_empty() {
            true => {
                "name a subsystem, directory, C file, Kconfig option or system call of the tree"
                    .into()
            }
            false => format!(
                "which do you mean? Give its path in the sentence or with --target:{candidates}"
            ),
        }
    }
}

/// An option that was asked for and that the kernel lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Dropped {
    pub option: String,
    pub reason: String,
}

/// Descriptions in the form that a syzkaller checkout takes in `sys/linux`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Export {
    /// The constants' file has `.const` after this.
    pub file_name: String,
    pub descriptions: Artifact,
    pub constants: Artifact,
}

/// One request to a model, and what came of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exchange {
    /// The name of the schema that the answer was to follow.
    pub purpose: String,
    pub model: String,
    /// The two bodies. No header or address is kept.
    pub request: Artifact,
    pub response: Option<Artifact>,
    pub tokens: u64,
    /// Why the answer was of no use.
    pub problem: Option<String>,
}
