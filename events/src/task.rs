//! What a user asks for, and the plan that is made of it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Artifact, BuildSpec, Campaign, CommitId, Language, Options, Proposal, Recipe, RepairPolicy,
    Stage, is_default,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub goal: Goal,
    /// The flags, each of which overrides the sentence.
    pub repo: Option<String>,
    /// A branch, tag or commit.
    pub revision: Option<String>,
    pub upstream: Option<Remote>,
    pub config: Option<Artifact>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Goal {
    /// Find defects.
    Fuzz { sentence: String, duration_secs: Option<u64> },
    /// Analyse a crash that was found elsewhere.
    Analyse {
        log: Artifact,
        reproducer: Option<Artifact>,
        #[serde(default, skip_serializing_if = "is_default")]
        language: Language,
    },
    /// Analyse the crash that a program gives. The options name the target.
    Provoke { reproducer: Artifact, language: Language },
    /// Open a pull request. To ask for that is to approve it.
    Publish { proposal: Proposal },
}

/// A revision of a repository, before it is looked up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Remote {
    pub repo: String,
    /// The repository's `HEAD` if absent.
    pub revision: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// Absent for a crash log that came with no repository.
    pub tree: Option<Tree>,
    /// How long to fuzz; absent for a submitted crash.
    pub duration_secs: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub campaign: Option<Campaign>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub repair: RepairPolicy,
}

/// The kernel under test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tree {
    pub tip: Pinned,
    pub upstream: Option<Pinned>,
    /// The directories and files that the task is about.
    pub paths: Vec<String>,
    pub recipe: Recipe,
}

impl Tree {
    /// How to build `commit` of the repository at `from` with this task's configuration.
    pub fn build_of(&self, from: &Pinned, commit: &CommitId) -> BuildSpec {
        BuildSpec {
            repo: from.repo.clone(),
            commit: commit.clone(),
            patch: None,
            recipe: self.recipe.clone(),
            overlay: None,
        }
    }

    pub fn tip_build(&self) -> BuildSpec {
        self.build_of(&self.tip, &self.tip.commit)
    }
}

/// A revision, and the commit that it named when the task was planned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pinned {
    pub repo: String,
    pub revision: String,
    pub commit: CommitId,
}

/// Why work stopped, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub stage: Stage,
    pub cause: String,
    pub cure: String,
    /// The full output of whatever failed.
    pub log: Option<Artifact>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} stage failed: {}", self.stage.name(), self.cause)
    }
}

/// A fuzzing campaign's totals so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FuzzStats {
    pub elapsed_ms: u64,
    pub executions: u64,
    /// Distinct edges between basic blocks of the target.
    pub edges: u64,
    /// Programs in the corpus.
    pub corpus: u64,
    pub crashes: u64,
    /// Guests that stopped answering and printed no report.
    pub hangs: u64,
    /// Those that reached the target. syzkaller does not tell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls: u64,
    /// Distinct basic blocks of the target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocks: u64,
}

impl FuzzStats {
    /// The totals of one round and of a later one. Coverage and the corpus are the later's, once it has begun.
    pub fn then(self, later: Self) -> Self {
        let last = if later.executions > 0 { later } else { self };
        let (edges, blocks, corpus) = (last.edges, last.blocks, last.corpus);
        Self {
            elapsed_ms: self.elapsed_ms + later.elapsed_ms,
            edges,
            blocks,
            corpus,
            ..self.beside(later)
        }
    }

    /// The totals of two engines that ran side by side. Coverage is that of the better.
    pub fn beside(self, other: Self) -> Self {
        Self {
            elapsed_ms: self.elapsed_ms.max(other.elapsed_ms),
            executions: self.executions + other.executions,
            edges: self.edges.max(other.edges),
            corpus: self.corpus + other.corpus,
            crashes: self.crashes + other.crashes,
            hangs: self.hangs + other.hangs,
            calls: self.calls + other.calls,
            blocks: self.blocks.max(other.blocks),
        }
    }
}
