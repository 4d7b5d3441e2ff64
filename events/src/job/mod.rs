//! Jobs, which are the work that the rules request from workers, and their outcomes.

mod agent;
mod attribution;
mod fuzzing;
mod repair;
mod search;
mod summaries;
mod triage;

use abaci_messages::Text;
pub use agent::*;
pub use attribution::*;
pub use fuzzing::*;
pub use repair::*;
use schemars::JsonSchema;
pub use search::*;
use serde::{Deserialize, Serialize};
pub use summaries::checks_text;
pub use triage::*;

use crate::{
    Artifact, BugId, BuildSpec, Card, Commit, CommitId, Kernel, Language, PatchKind,
    PinnedRevision, Plan, Question, Report, Request, Source, Stage, Unusable, is_default,
};

/// Ties a kind of job to its queue and to the type of its outcome.
pub trait Job: Into<Work> {
    type Output: Into<Outcome>;

    fn output(outcome: &Outcome) -> Option<&Self::Output>;
}

/// Defines all jobs, and gives each actor an enum of its own jobs. The compiler then reports any
/// job that an actor does not handle.
macro_rules! jobs {
    ($($actor:ident does $own:ident { $($job:ident on $stage:ident gives $output:ident;)* })*) => {
        define_work! { $($($job on $stage gives $output;)*)* }

        $(
            pub enum $own {
                $($job(Box<$job>),)*
            }

            impl TryFrom<Work> for $own {
                type Error = Work;

                fn try_from(work: Work) -> Result<Self, Work> {
                    match work {
                        $(Work::$job(job) => Ok(Self::$job(job)),)*
                        other => Err(other),
                    }
                }
            }

            $(const _: () = assert!(matches!(Stage::$stage.actor(), Source::$actor));)*
        )*
    };
}

macro_rules! define_work {
    ($($job:ident on $stage:ident gives $output:ident;)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum Work {
            $($job(Box<$job>),)*
        }

        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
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
    Intent does IntentJob {
        MakePlan on Plan gives Planned;
    }
    Build does BuildJob {
        Build on Build gives Built;
        Describe on Build gives Described;
        KeepSymbols on Build gives SymbolsKept;
        Inspect on Build gives Inspected;
    }
    Fuzz does FuzzJob {
        Survey on Fuzz gives Surveyed;
        Refine on Fuzz gives Refined;
        FuzzSlice on Fuzz gives Fuzzed;
        SyzkallerSlice on Fuzz gives SyzkallerRan;
        MeasureChange on Fuzz gives ChangeMeasured;
    }
    Triage does TriageJob {
        ReadReport on Triage gives ReportRead;
        Judge on Triage gives Judged;
        FindFix on Triage gives FixInTree;
        Locate on Triage gives Located;
        Trace on Triage gives Traced;
        Reproduce on Reproduce gives Reproduced;
        Provoke on Reproduce gives Provoked;
        TryOnBase on Reproduce gives TriedOnBase;
        Retest on Reproduce gives Retested;
        CrossCheck on Reproduce gives CrossChecked;
        Recheck on Reproduce gives Rechecked;
    }
    Bisect does BisectJob {
        ListLandmarks on Bisect gives Landmarks;
        ListHistory on Bisect gives HistoryListed;
        ChooseStep on Bisect gives StepChosen;
        Probe on Bisect gives Probed;
        LookUp on Bisect gives LookedUp;
    }
    FixMatch does FixMatchJob {
        SearchFixes on FixMatch gives FixesSearched;
        ReviewFix on FixMatch gives FixReviewed;
    }
    Repair does RepairJob {
        MakePatch on Repair gives PatchMade;
        ChoosePart on Repair gives PartChosen;
        Gather on Repair gives Gathered;
        Retrieve on Repair gives Retrieved;
        WritePatch on Repair gives PatchWritten;
        TakeTurn on Repair gives TurnTaken;
        UseTool on Repair gives ToolUsed;
        Observe on Repair gives Observed;
        ReadPatch on Repair gives PatchRead;
        ReviewPatch on Repair gives PatchReviewed;
        Verify on Repair gives Verified;
        RecordBaseline on Repair gives Baseline;
        Regress on Repair gives Regressed;
        FindKunit on Repair gives KunitFound;
        RunKunit on Repair gives KunitRan;
        OpenPullRequest on Repair gives Published;
        PostVerdict on Repair gives VerdictPosted;
    }
    Notify does NotifyJob {
        Deliver on Notify gives Delivered;
    }
}

impl Outcome {
    /// For a slice of fuzzing, its engine and its result.
    pub fn fuzzed(&self) -> Option<(crate::Engine, &Fuzzed)> {
        match self {
            Self::FuzzSlice(it) => Some((crate::Engine::Builtin, it)),
            Self::SyzkallerSlice(it) => Some((crate::Engine::Syzkaller, &it.0)),
            _ => None,
        }
    }
}

impl Work {
    /// For a slice of fuzzing, the engine's totals before the slice starts.
    pub fn so_far(&self) -> Option<crate::FuzzStats> {
        match self {
            Self::FuzzSlice(slice) => Some(slice.so_far),
            Self::SyzkallerSlice(slice) => Some(slice.so_far),
            _ => None,
        }
    }

    /// The work as canonical JSON, which is identical on every host. The job id is derived from it.
    pub fn canonical(&self) -> String {
        let mut value = serde_json::json!(self);
        value.sort_all_objects();
        value.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MakePlan {
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Planned {
    /// The plan is empty if `question` is set.
    pub plan: Plan,
    #[serde(default, skip_serializing_if = "is_default")]
    pub question: Option<Question>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Build {
    pub spec: BuildSpec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Built {
    Kernel {
        kernel: Kernel,
        /// Identifies the compiler, the linker, and the builder's own additions to the
        /// configuration and the image.
        toolchain: String,
        /// Whether an earlier job's kernel was reused, so that nothing was built.
        reused: bool,
    },
    Unusable(Unusable),
}

/// Run a reproducer from a clean guest until it crashes, or `runs` times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    pub bug: BugId,
    pub kernel: Kernel,
    pub source: Artifact,
    pub runs: u32,
    /// How long the crash took on the kernel where it was measured.
    pub slowest_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub language: Language,
    /// Distinguishes a further batch of runs on one kernel from earlier ones, so that it gets its
    /// own job id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MakePatch {
    pub kind: PatchKind,
    pub of: CommitId,
    /// The repository from which the commit `of` can be fetched.
    pub repo: String,
    pub onto: PinnedRevision,
    /// The crash's title, for the commit message.
    pub title: String,
    #[serde(rename = "needs", default, skip_serializing_if = "is_default")]
    pub prerequisites: Prerequisites,
}

/// What is known about the upstream commits that must be applied before a backport.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prerequisites {
    pub known: Vec<CommitId>,
    /// The output of a build that failed with only the `known` commits applied.
    pub failed_build: Option<Artifact>,
    /// Commits that must never be used as prerequisites.
    #[serde(rename = "shunned")]
    pub excluded: Vec<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum PatchMade {
    Mail {
        mail: Artifact,
        /// The commits that precede the requested commit in `mail`.
        #[serde(default, skip_serializing_if = "is_default")]
        prerequisites: Vec<Commit>,
    },
    DoesNotApply {
        reason: Text,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verify(pub Trial);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verified(pub TrialResult);

/// Post a card to the worker's webhook. The address is a secret, so it is not in the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deliver {
    pub card: Card,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Delivered {
    /// The card is queued for the webhook with this target name.
    Queued {
        target: String,
        card: crate::Card,
    },
    /// The webhook accepted the card. This occurs only in logs of rules version 5, where the job
    /// itself posted the card.
    Accepted {
        status: u16,
    },
    Refused {
        reason: Text,
    },
    NoWebhook,
}
