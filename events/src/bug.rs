//! Crashes, and what is learnt about the defects behind them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, Check, Commit, CommitId, Report, is_default};

/// A crash as it was met.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Crash {
    /// The console output.
    pub log: Artifact,
    pub trigger: Option<Trigger>,
    /// The commit whose kernel crashed, if that is not the one under test.
    #[serde(default, skip_serializing_if = "is_default")]
    pub met_on: Option<CommitId>,
    /// Whether a job met it that was there for something else, such as the check of a patch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_incidental: bool,
}

impl Crash {
    /// One of the kernel under test, which its task was looking for.
    pub fn new(log: Artifact, trigger: Option<Trigger>) -> Self {
        Self { log, trigger, met_on: None, is_incidental: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Trigger {
    /// The built-in engine's programs since the guest was last clean, in order.
    Programs { programs: Artifact },
    /// A C program.
    C { source: Artifact },
    /// One syz program that is known to give the crash.
    Syz { program: Artifact },
    /// The syz programs that ran before it, as syz-manager logs them.
    SyzLog { programs: Artifact },
}

/// What a reproducer is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    #[default]
    C,
    Syz,
    /// Only as submitted: see [`Trigger::SyzLog`].
    SyzLog,
}

impl Trigger {
    pub fn of(language: Language, text: Artifact) -> Self {
        match language {
            Language::C => Self::C { source: text },
            Language::Syz => Self::Syz { program: text },
            Language::SyzLog => Self::SyzLog { programs: text },
        }
    }

    /// Its text, and the language of that unless it is the built-in engine's own.
    pub fn into_parts(self) -> (Option<Language>, Artifact) {
        match self {
            Self::Programs { programs } => (None, programs),
            Self::C { source } => (Some(Language::C), source),
            Self::Syz { program } => (Some(Language::Syz), program),
            Self::SyzLog { programs } => (Some(Language::SyzLog), programs),
        }
    }

    /// Whether someone has already seen it give the crash by itself.
    pub fn is_reproducer(&self) -> bool {
        matches!(self, Self::C { .. } | Self::Syz { .. })
    }
}

/// How many runs there were, and how many of them crashed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub runs: u32,
    pub crashes: u32,
}

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { runs: self.runs + other.runs, crashes: self.crashes + other.crashes }
    }
}

/// A program that was seen to crash the task's kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reproducer {
    pub source: Artifact,
    pub tally: Tally,
    /// The longest time from its start to the crash.
    pub slowest_ms: u64,
    /// The crash that it gave, and the console output.
    pub report: Report,
    pub log: Artifact,
    #[serde(default, skip_serializing_if = "is_default")]
    pub language: Language,
    /// The syz program that the C was made from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub syz: Option<Artifact>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PatchKind {
    Backport,
    Revert,
    /// By the model.
    Written,
    /// By a person.
    Given,
}

/// A patch that no stage of verification has rejected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    pub kind: PatchKind,
    /// The commit that it backports or reverts, or else the one that it makes of the tree.
    pub of: Commit,
    /// A mail that `git am` takes.
    pub mail: Artifact,
    /// The reproducer's runs on the patched kernel.
    pub tally: Tally,
    /// The upstream commits that the mail has before it, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prerequisites: Vec<Commit>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
    /// Why it is not known to keep the code's function.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unproven: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub recipients: Vec<String>,
}

impl Patch {
    /// A revert never is, since it takes away whatever its commit brought.
    pub fn is_verified(&self) -> bool {
        self.kind != PatchKind::Revert && self.unproven.is_none()
    }

    /// Whether it is taken to end its defect and no other. A doubt about what else a commit of
    /// upstream's does leaves that as it is.
    pub fn is_fix(&self) -> bool {
        self.kind == PatchKind::Backport || self.is_verified()
    }
}

/// A patch that was tried and failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    pub kind: PatchKind,
    pub of: Commit,
    /// Whether the bug's own crash was seen with the patch applied. If not, the patch failed in
    /// another way, and the commit may still be the fix.
    pub still_crashes: bool,
    pub reason: String,
}
