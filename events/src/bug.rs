//! Crashes, reproducers and patches.

use abaci_messages::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, Check, Commit, CommitId, Report, is_default};

/// A crash as it was observed, before triage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Crash {
    /// The console output.
    pub log: Artifact,
    pub trigger: Option<Trigger>,
    /// The commit whose kernel crashed, if that is not the one under test.
    #[serde(rename = "met_on", default, skip_serializing_if = "is_default")]
    pub seen_on: Option<CommitId>,
    /// Whether the crash happened during a job with another purpose, such as checking a patch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_incidental: bool,
}

impl Crash {
    /// A crash of the kernel under test, found by a job whose purpose is to find crashes.
    pub fn new(log: Artifact, trigger: Option<Trigger>) -> Self {
        Self { log, trigger, seen_on: None, is_incidental: false }
    }
}

/// The programs that ran before a crash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Trigger {
    /// The programs that the built-in engine ran since the guest was last in a clean state, in
    /// order.
    Programs { programs: Artifact },
    /// A C program.
    C { source: Artifact },
    /// One syz program that is known to give the crash.
    Syz { program: Artifact },
    /// The syz programs that ran before the crash, in syz-manager's log format.
    SyzLog { programs: Artifact },
}

/// The language that a reproducer is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    #[default]
    C,
    Syz,
    /// A syz-manager log. Only submitted crashes use it: see [`Trigger::SyzLog`].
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

    /// Returns the trigger's language and text. The built-in engine's programs have no
    /// [`Language`].
    pub fn into_parts(self) -> (Option<Language>, Artifact) {
        match self {
            Self::Programs { programs } => (None, programs),
            Self::C { source } => (Some(Language::C), source),
            Self::Syz { program } => (Some(Language::Syz), program),
            Self::SyzLog { programs } => (Some(Language::SyzLog), programs),
        }
    }

    /// Whether the trigger is a single program that is already known to give the crash.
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
    /// The longest time from the start of a run to the crash.
    pub slowest_ms: u64,
    /// The report of the reproducer's crash. `log` is the console output.
    pub report: Report,
    pub log: Artifact,
    #[serde(default, skip_serializing_if = "is_default")]
    pub language: Language,
    /// The syz program from which the C source was generated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub syz: Option<Artifact>,
    /// Whether the program corrupts a file system's image, and did not crash without doing so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub corrupts_image: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PatchKind {
    Backport,
    Revert,
    /// The model wrote the patch.
    Written,
    /// A person supplied the patch.
    Given,
}

/// A patch that no stage of verification has rejected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    pub kind: PatchKind,
    /// The commit that the patch backports or reverts. For other patches, and for a part of a big
    /// commit, the commit that results from applying the patch to the tree.
    pub of: Commit,
    /// The patch in mailbox format, for `git am`.
    pub mail: Artifact,
    /// The reproducer's runs on the patched kernel.
    pub tally: Tally,
    /// The upstream commits that precede the patch in `mail`, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prerequisites: Vec<Commit>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
    /// Why the patch is not proven to preserve the behaviour of the code that it changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unproven: Option<Text>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub recipients: Vec<String>,
}

impl Patch {
    /// A revert never counts as verified, because it also removes whatever its commit was meant to
    /// add.
    pub fn is_verified(&self) -> bool {
        self.kind != PatchKind::Revert && self.unproven.is_none()
    }

    /// Whether the patch is trusted to fix this bug without hiding others. A backport counts even
    /// if there are doubts about the other effects of the upstream commit.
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
    pub reason: Text,
}
