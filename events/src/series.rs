//! A patch series that is tested before it is merged, and the verdict on it.

use abaci_messages::{Text, message};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, BugId, Commit, CommitId, Failure, SourceLine, is_default};

/// Asks for a verdict on a series.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SeriesRequest {
    pub source: SeriesSource,
    /// The number of the pull request that gets the verdict as a comment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pull_request: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SeriesSource {
    /// The commits that the request's revision has and `base` lacks. In `base`, `HEAD` means that
    /// revision.
    Commits { base: String },
    /// Mails to apply to the request's revision. If it has none, their `base-commit` line counts.
    Mailbox { mails: Artifact },
    /// A diff of the user's own work tree against the request's revision.
    Uncommitted { diff: Artifact },
}

/// The patches between a base and the tip of a [`Tree`](crate::Tree).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Series {
    pub base: Commit,
    /// The patches, oldest first.
    pub patches: Vec<Commit>,
    /// A git pack of the patches, if ABACI has made their commits and no repository has them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pack: Option<Artifact>,
    /// Whether the patches came as mail, and so may only be built in a sandbox.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_untrusted: bool,
}

impl Series {
    pub const MAX_PATCHES: usize = 100;

    pub fn patch(&self, commit: &CommitId) -> Option<SeriesPatch> {
        let (number, patch) = (1..).zip(&self.patches).find(|(_, it)| it.commit == *commit)?;
        Some(SeriesPatch {
            number,
            of: self.patches.len() as u32,
            subject: patch.subject.clone(),
            commit: self.pack.is_none().then(|| commit.clone()),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SeriesPatch {
    /// Patches are numbered from 1. `of` is how many the series has.
    pub number: u32,
    pub of: u32,
    pub subject: String,
    /// The patch's commit, if the repository has one.
    pub commit: Option<CommitId>,
}

impl SeriesPatch {
    pub fn text(&self) -> Text {
        let Self { number, of, subject, commit } = self;
        match commit {
            Some(it) => message!(series_patch_with_hash, number, of, commit = it.short(), subject),
            None => message!(series_patch, number, of, subject),
        }
    }
}

display_as_text!(SeriesPatch);

/// Whether the base of a series has a bug.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum OnBase {
    Crashes,
    /// The reproducer gave no crash in this many runs.
    Clean {
        runs: u32,
    },
    Unknown {
        reason: Text,
    },
}

impl OnBase {
    pub fn text(&self) -> Text {
        match self {
            Self::Crashes => message!(series_base_crashes),
            Self::Clean { runs } => message!(series_base_clean, runs),
            Self::Unknown { reason } => message!(series_base_unknown, reason),
        }
    }
}

/// Which of the statements that a series changes have run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeCoverage {
    /// How many changed lines are inside functions and hold code. `ran` counts those that ran.
    pub lines: u32,
    pub ran: u32,
    /// The first hundred stretches of the other lines.
    pub missed: Vec<MissedLines>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MissedLines {
    pub file: String,
    pub first: u32,
    pub last: u32,
}

impl std::fmt::Display for MissedLines {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.first == self.last {
            true => write!(f, "{}:{}", self.file, self.first),
            false => write!(f, "{}:{}-{}", self.file, self.first, self.last),
        }
    }
}

abaci_messages::verbatim_arguments!(MissedLines);

impl ChangeCoverage {
    pub fn text(&self) -> Text {
        match *self {
            Self { lines: 0, .. } => message!(series_changes_no_statement),
            Self { lines, ran, .. } => {
                message!(series_lines_ran, ran, lines, percent = 100 * ran / lines)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SeriesResult {
    NewDefects,
    Clean,
    NotTestable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SeriesVerdict {
    pub result: SeriesResult,
    /// Why the series is not testable.
    pub reason: Option<Text>,
    /// The bugs that the series has and its base lacks.
    pub defects: Vec<NewDefect>,
    /// The bugs that do not count against the series, because its base has them or they are muted.
    pub old_bugs: Vec<BugId>,
    /// The bugs for which no experiment has shown whether the base has them.
    pub undecided: Vec<BugId>,
    pub coverage: Option<ChangeCoverage>,
    /// What ended the task early.
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NewDefect {
    pub bug: BugId,
    pub title: String,
    /// The patch that brings the defect. It is null if bisection found no single patch.
    pub patch: Option<SeriesPatch>,
    /// Where the crash is.
    pub place: Option<SourceLine>,
}

impl NewDefect {
    pub fn text(&self) -> Text {
        match &self.patch {
            Some(patch) => message!(series_defect, title = self.title, patch),
            None => message!(series_defect_of_unknown_patch, title = self.title),
        }
    }
}

impl SeriesVerdict {
    /// The verdict in one sentence.
    pub fn text(&self) -> Text {
        match self.result {
            SeriesResult::NewDefects => message!(series_new_defects, count = self.defects.len()),
            SeriesResult::Clean => {
                message!(series_clean, coverage = self.coverage.clone().unwrap_or_default().text())
            }
            SeriesResult::NotTestable => {
                message!(series_not_testable, reason = self.reason.clone().unwrap_or_default())
            }
        }
    }

    /// The evidence, one sentence for each fact. It may be published, so the bugs that the base has
    /// or may have are only counted.
    pub fn details(&self) -> Vec<Text> {
        let mut lines = Vec::from_iter(self.defects.iter().map(NewDefect::text));
        lines.extend(self.failure.as_ref().map(|it| it.cure.clone()));
        if let Some(coverage) = &self.coverage {
            let is_news = self.result != SeriesResult::Clean && coverage.lines > 0;
            lines.extend(is_news.then(|| coverage.text()));
            let missed = &coverage.missed;
            lines.extend((!missed.is_empty()).then(|| message!(series_missed, lines = missed)));
        }
        let (old, undecided) = (self.old_bugs.len(), self.undecided.len());
        lines.extend((old > 0).then(|| message!(series_old_bugs, count = old)));
        if undecided > 0 && (self.result == SeriesResult::NewDefects || self.failure.is_some()) {
            lines.push(message!(series_undecided, count = undecided));
        }
        lines
    }
}

display_as_text!(SeriesVerdict);
