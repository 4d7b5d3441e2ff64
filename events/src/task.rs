//! A user's request, and the plan that is made from it.

use abaci_messages::{Text, message};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Artifact, BuildSpec, Campaign, CommitId, Language, Options, Proposal, Recipe, RepairPolicy,
    Series, Stage, is_default,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub goal: Goal,
    /// The repository to test. This and the following fields come from flags, which override the
    /// sentence.
    pub repo: Option<String>,
    /// A branch, tag or commit.
    pub revision: Option<String>,
    pub upstream: Option<RemoteRevision>,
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
    /// Open a pull request. Making this request counts as approving the pull request.
    Publish { proposal: Proposal },
}

/// A revision of a repository that has not been resolved to a commit yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RemoteRevision {
    pub repo: String,
    /// `None` means the repository's `HEAD`.
    pub revision: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// `None` for a crash log that was submitted without a repository.
    pub tree: Option<Tree>,
    /// How long to fuzz. `None` for a submitted crash.
    pub duration_secs: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub campaign: Option<Campaign>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub repair: RepairPolicy,
}

/// The kernel under test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tree {
    pub tip: PinnedRevision,
    pub upstream: Option<PinnedRevision>,
    /// The directories and files that the task is about.
    pub paths: Vec<String>,
    pub recipe: Recipe,
    /// The unmerged patches that `tip` ends with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub series: Option<Box<Series>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub names: TreeNames,
}

/// What people call a tree. Plans of rules before version 10 have none of this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TreeNames {
    /// The names of the tree and of its upstream, in the settings or among the built-in trees.
    pub tree: Option<String>,
    pub upstream: Option<String>,
    /// The kernel's version, such as `6.12.0-rc3`.
    pub version: Option<String>,
}

impl Tree {
    /// How to build `commit` of the repository at `from` with this task's configuration.
    pub fn build_of(&self, from: &PinnedRevision, commit: &CommitId) -> BuildSpec {
        BuildSpec {
            repo: from.repo.clone(),
            commit: commit.clone(),
            patch: None,
            recipe: self.recipe.clone(),
            overlay: None,
            maps_blocks: false,
            is_untrusted: self.series.as_ref().is_some_and(|it| it.is_untrusted),
        }
    }

    pub fn tip_build(&self) -> BuildSpec {
        self.build_of(&self.tip, &self.tip.commit)
    }
}

/// A revision, and the commit that it named when the task was planned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PinnedRevision {
    pub repo: String,
    pub revision: String,
    pub commit: CommitId,
}

/// Why work stopped, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub stage: Stage,
    pub cause: Text,
    pub cure: Text,
    /// The full output of whatever failed.
    pub log: Option<Artifact>,
}

impl Failure {
    /// Names the stage and the cause, but not the cure.
    pub fn text(&self) -> Text {
        message!(event_stage_failed, stage = self.stage.name(), cause = self.cause)
    }
}

display_as_text!(Failure);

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
    /// How many system calls reached the target's code. syzkaller does not report this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls: u64,
    /// Distinct basic blocks of the target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocks: u64,
}

impl FuzzStats {
    /// Adds the totals of a later round. Coverage and corpus size come from the later round, once
    /// it has run a program.
    pub fn followed_by(self, later: Self) -> Self {
        let last = if later.executions > 0 { later } else { self };
        let (edges, blocks, corpus) = (last.edges, last.blocks, last.corpus);
        Self {
            elapsed_ms: self.elapsed_ms + later.elapsed_ms,
            edges,
            blocks,
            corpus,
            ..self.combined_with(later)
        }
    }

    /// Adds the totals of another engine that ran at the same time. Coverage is the higher of the
    /// two.
    pub fn combined_with(self, other: Self) -> Self {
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
