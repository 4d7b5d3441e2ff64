//! Jobs: the effects that rules ask for, and the outcome of each.

mod fuzzing;
mod triage;

pub use fuzzing::*;
use serde::{Deserialize, Serialize};
pub use triage::*;

use crate::{
    Artifact, BugId, BuildSpec, Card, Commit, CommitId, Kernel, Language, PatchKind, Pinned, Plan,
    Question, Report, Request, Stage, Unusable, is_default,
};

/// Ties a kind of job to its queue and to the type of its outcome.
pub trait Job: Into<Work> {
    type Output: Into<Outcome>;

    fn output(outcome: &Outcome) -> Option<&Self::Output>;
}

macro_rules! jobs {
    ($($job:ident on $stage:ident gives $output:ident;)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum Work {
            $($job(Box<$job>),)*
        }

        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum Outcome {
            $($job(Box<$output>),)*
        }

        impl Work {
            pub fn stage(&self) -> Stage {
                match self {
                    $(Self::$job(_) => Stage::$stage,)*
                }
            }
        }

        $(
            impl From<$job> for Work {
                fn from(job: $job) -> Self {
                    Self::$job(Box::new(job))
                }
            }

            impl Job for $job {
                type Output = $output;

                fn output(outcome: &Outcome) -> Option<&$output> {
                    match outcome {
                        Outcome::$job(output) => Some(output),
                        _ => None,
                    }
                }
            }

            impl From<$output> for Outcome {
                fn from(output: $output) -> Self {
                    Self::$job(Box::new(output))
                }
            }
        )*
    };
}

jobs! {
    MakePlan on Plan gives Planned;
    Build on Build gives Built;
    Describe on Build gives Described;
    KeepSymbols on Build gives SymbolsKept;
    Survey on Fuzz gives Surveyed;
    Refine on Fuzz gives Refined;
    FuzzSlice on Fuzz gives Fuzzed;
    SyzkallerSlice on Fuzz gives SyzkallerRan;
    ReadReport on Triage gives ReportRead;
    Judge on Triage gives Judged;
    FindFix on Triage gives FixInTree;
    Locate on Triage gives Located;
    Trace on Triage gives Traced;
    Reproduce on Reproduce gives Reproduced;
    Retest on Reproduce gives Retested;
    CrossCheck on Reproduce gives CrossChecked;
    ListLandmarks on Bisect gives Landmarks;
    ListHistory on Bisect gives HistoryListed;
    Probe on Bisect gives Probed;
    LookUp on Bisect gives LookedUp;
    SearchFixes on FixMatch gives FixesSearched;
    MakePatch on Repair gives PatchMade;
    Verify on Repair gives Verified;
    Deliver on Notify gives Delivered;
}

impl Work {
    /// The same text on every host for the same work, from which its job id is derived.
    pub fn canonical(&self) -> String {
        let mut value = serde_json::json!(self);
        value.sort_all_objects();
        value.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MakePlan {
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Planned {
    /// It is empty if there is a question.
    pub plan: Plan,
    #[serde(default, skip_serializing_if = "is_default")]
    pub question: Option<Question>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub spec: BuildSpec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Built {
    Kernel {
        kernel: Kernel,
        /// The compiler, the linker and the builder's own additions to the configuration and image.
        toolchain: String,
        /// Whether an earlier job's kernel was taken, so that nothing was built.
        reused: bool,
    },
    Unusable(Unusable),
}

/// List the commits behind a tip that are worth trying as the clean end of a bisection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListLandmarks {
    pub tip: Pinned,
    pub upstream: Option<Pinned>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Landmarks {
    /// The merge base with upstream, the tags behind it and the first commit; newest first.
    pub commits: Vec<CommitId>,
}

/// List the commits that `newest` has and `without` lacks, in `HistoryListed` events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListHistory {
    pub repos: Vec<Pinned>,
    pub newest: CommitId,
    pub without: CommitId,
    /// Keep only the descendants of this commit.
    pub descending_from: Option<CommitId>,
    pub paths: Vec<String>,
}

/// A commit in a listing, which puts parents before their children.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryCommit {
    pub commit: CommitId,
    /// The positions of those parents that are in the listing.
    pub parents: Vec<u32>,
    /// Whether it changes one of the job's paths.
    pub touches: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum HistoryListed {
    Listed { commits: u32 },
    TooLong { commits: u32, limit: u32 },
}

/// Run a reproducer from a clean guest until it crashes, or `runs` times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub bug: BugId,
    pub kernel: Kernel,
    pub source: Artifact,
    pub runs: u32,
    /// How long the crash took on the kernel where it was measured.
    pub slowest_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub language: Language,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum TrialResult {
    Clean {
        runs: u32,
    },
    /// The last of the runs crashed.
    Crashed {
        runs: u32,
        report: Report,
        log: Artifact,
    },
    /// In the last of the runs, the guest stopped answering and printed no report.
    Hung {
        runs: u32,
        log: Artifact,
    },
    Unusable(Unusable),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe(pub Trial);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probed(pub TrialResult);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LookUp {
    pub repo: String,
    pub commit: CommitId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LookedUp(pub Commit);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SearchFixes {
    pub tip: Pinned,
    pub upstream: Pinned,
    pub cause: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FixesSearched {
    /// The cause as upstream knows it: itself, or the commit that it is a backport of.
    pub origin: Option<CommitId>,
    pub merge_base: Option<CommitId>,
    /// The upstream commits that name the cause in a `Fixes:` tag and that the tip lacks, oldest first.
    pub tagged: Vec<Commit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MakePatch {
    pub kind: PatchKind,
    pub of: CommitId,
    /// Where `of` can be fetched.
    pub repo: String,
    pub onto: Pinned,
    /// The crash's title, for the message.
    pub title: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum PatchMade {
    Mail { mail: Artifact },
    DoesNotApply { reason: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verify(pub Trial);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verified(pub TrialResult);

/// Post a card to the worker's webhook. The address is a secret, so it is not in the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deliver {
    pub card: Card,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Delivered {
    Accepted { status: u16 },
    Refused { reason: String },
    NoWebhook,
}
