//! A bug as users and scripts see it.

use std::path::{Path, PathBuf};

use abaci_events::{
    Artifact, Bisection, BugId, Checkup, Commit, CommitId, Damage, Experiment, Finding, FixVia,
    Guilty, Language, PatchKind, Provenance, Rejection, Review, SourceFrame, TaggedFix, Tally,
    TaskId,
};
use abaci_rules::{
    Case, Priority,
    triage::priority::{self, Facts, Reason},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Cases, Grouping, Repair, State};

/// A field that is not known is null.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Bug {
    pub id: BugId,
    pub title: String,
    pub status: BugStatus,
    pub priority: Priority,
    pub crashes: usize,
    pub reproducer: Option<Saved>,
    pub cause: Option<CommitId>,
    /// The chance that the cause is right, from 0 to 1.
    pub confidence: Option<f64>,
    pub fix: Option<FixSummary>,
    pub patch: Option<Saved>,
    pub patch_kind: Option<PatchKind>,
    /// A revert stops the crash by removing what its commit did, so it is never a verified fix.
    pub verified: Option<bool>,
    #[serde(flatten)]
    pub details: Details,
}

/// The evidence behind a bug's fields.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Details {
    pub kind: String,
    pub frames: Vec<String>,
    pub allocated: Vec<String>,
    pub freed: Vec<String>,
    pub damage: Damage,
    /// The sum of its reasons' points.
    pub priority_score: u32,
    pub priority_reasons: Vec<Reason>,
    /// The report alone, and its stack, with files and lines where they are known.
    pub report: Option<Saved>,
    pub stack: Vec<SourceFrame>,
    #[serde(flatten)]
    pub guilty: Guilty,
    #[serde(flatten)]
    pub grouping: Grouping,
    /// Why it is muted.
    pub muted: Option<String>,
    /// The commit by which it is called fixed.
    pub fixed_by: Option<CommitId>,
    /// The last time that a round ran its reproducer.
    pub checkup: Option<Checkup>,
    pub repo: Option<String>,
    pub tasks: Vec<TaskId>,
    /// The console output of a crash.
    pub log: Option<Saved>,
    /// The syz program that the reproducer was made from.
    pub syz_reproducer: Option<Saved>,
    pub reproducer_runs: Option<Tally>,
    /// The share of those runs that crashed, from 0 to 1.
    pub crash_rate: Option<f64>,
    pub cause_subject: Option<String>,
    pub cause_provenance: Option<Provenance>,
    pub cause_bisection: Option<Bisection>,
    /// What came of reverting the cause on the kernel under test.
    pub cause_check: Option<String>,
    /// The commits that remain where there is no one cause, the likeliest first.
    pub suspects: Vec<CommitId>,
    /// Upstream's fixes of the cause by their messages, and theirs.
    pub tagged_fixes: Vec<TaggedFix>,
    pub reviews: Vec<Review>,
    /// The commits that stop the crash and are not recommended, and the search that found the first.
    pub masking: Vec<Review>,
    pub masked_bisection: Option<Bisection>,
    pub fix_bisection: Option<Bisection>,
    /// What to merge, and why.
    pub advice: Option<String>,
    /// Every kernel that its searches have tried so far.
    pub experiments: Vec<Experiment>,
    pub rejected_patches: Vec<Rejection>,
    pub patch_runs: Option<Tally>,
    #[serde(flatten)]
    pub repair: Repair,
    /// Why there is no reproducer, cause, fix or patch.
    pub notes: Vec<String>,
}

/// In the order in which a bug passes through them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum BugStatus {
    New,
    Unreproduced,
    Reproduced,
    CauseFound,
    /// No fix is known, and reverting the cause stops the crash.
    Stopgap,
    /// A patch stops the crash, and is not known to keep the code's function.
    Patched,
    FixFound,
    FixVerified,
    /// A person has said so, or its fix has been seen in the tree.
    Fixed,
}

impl BugStatus {
    pub const ALL: [Self; 9] = [
        Self::New,
        Self::Unreproduced,
        Self::Reproduced,
        Self::CauseFound,
        Self::Stopgap,
        Self::Patched,
        Self::FixFound,
        Self::FixVerified,
        Self::Fixed,
    ];
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FixSummary {
    pub commit: CommitId,
    pub via: FixVia,
    pub subject: String,
    /// The upstream commits to take before it and after it, oldest first.
    pub prerequisites: Vec<Commit>,
    pub follow_ups: Vec<Commit>,
}

/// An artifact, and the file where users get it. In JSON it is the path.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String", description = "The path of a file, or over HTTP its URL.")]
pub struct Saved {
    pub artifact: Artifact,
    pub path: PathBuf,
}

impl Saved {
    /// The digest is in the name, so a path never changes its content.
    pub(crate) fn new(directory: &Path, stem: &str, extension: &str, artifact: &Artifact) -> Self {
        let path = directory.join(format!("{stem}-{}.{extension}", artifact.sha256.short()));
        Self { artifact: artifact.clone(), path }
    }

    pub(crate) fn patch(directory: &Path, kind: PatchKind, mail: &Artifact) -> Self {
        Self::new(directory, &format!("{kind:?}").to_lowercase(), "patch", mail)
    }
}

impl Serialize for Saved {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.path.display())
    }
}

pub fn status(case: &Case) -> BugStatus {
    match &case.patch {
        Some(patch) if patch.is_verified() => BugStatus::FixVerified,
        _ if case.fix().is_some() => BugStatus::FixFound,
        Some(patch) if patch.kind == PatchKind::Revert => BugStatus::Stopgap,
        Some(_) => BugStatus::Patched,
        None if case.cause_commit().is_some() => BugStatus::CauseFound,
        None if case.reproducer.is_some() => BugStatus::Reproduced,
        None if case.unreproduced.is_some() => BugStatus::Unreproduced,
        None => BugStatus::New,
    }
}

/// A bug is shown by the case for which this is greatest.
pub fn advance(case: &Case, root: BugId) -> impl Ord + use<> {
    (status(case), !case.is_idle(), case.bug == root)
}

fn tasks(cases: &Cases<'_>) -> Vec<TaskId> {
    let mut tasks: Vec<TaskId> = cases.iter().map(|(task, _)| task.leader()).collect();
    tasks.sort();
    tasks.dedup();
    tasks
}

/// Why a bug matters. One that has just been opened has no case yet.
pub fn reasons(state: &State, id: BugId, cases: &Cases<'_>) -> Vec<Reason> {
    let (registry, family) = (&state.registry, &state.registry.family(id));
    if registry.is_fixed(id) {
        return Vec::new();
    }
    let guises = family.iter().flat_map(|entry| registry.guises_of(entry));
    let reports = &Vec::from_iter(guises.map(|guise| &guise.report));
    let mut furthest: Vec<&Case> = cases.iter().rev().map(|(_, case)| *case).collect();
    furthest.sort_by_cached_key(|case| std::cmp::Reverse(status(case)));
    let tasks = tasks(cases).len().max(1);
    priority::reasons(&Facts { family, reports, cases: &furthest, tasks, now_ms: state.now_ms })
}

impl Bug {
    /// `all` are the cases of `id` and of the bugs merged into it. With `only`, the rest count for
    /// its priority alone.
    pub fn of(
        state: &State,
        id: BugId,
        all: &Cases<'_>,
        only: Option<TaskId>,
        results: &Path,
    ) -> Option<Self> {
        let (registry, family) = (&state.registry, state.registry.family(id));
        let cases: Cases<'_> = all
            .iter()
            .copied()
            .filter(|(task, _)| only.is_none_or(|it| it == task.id || it == task.leader()))
            .collect();
        let &(task, case) = cases.iter().max_by_key(|(_, case)| advance(case, id))?;
        let report = &family.iter().flat_map(|entry| registry.guises_of(entry)).next()?.report;
        let is_fixed = registry.is_fixed(id);
        let priority_reasons = reasons(state, id, all);
        let priority_score = priority_reasons.iter().map(|reason| reason.points).sum();
        let location = case
            .location
            .as_ref()
            .or_else(|| cases.iter().find_map(|(_, case)| case.location.as_ref()));
        let directory = results.join(id.to_string());
        let saved = |stem, extension, artifact| Saved::new(&directory, stem, extension, artifact);

        let (reproducer, patch) = (case.reproducer.as_ref(), case.patch.as_ref());
        let (confidence, unknown_cause, suspects) = match case.cause.as_ref().map(|it| &it.finding)
        {
            Some(Finding::Commit { confidence_ppm, .. }) => {
                (Some(f64::from(*confidence_ppm) / 1e6), None, Vec::new())
            }
            Some(Finding::Unknown { reason, suspects }) => (None, Some(reason), suspects.clone()),
            None => (None, None, Vec::new()),
        };
        let published = state.published(id);
        let pull_request = published.and_then(|it| Some(it.as_ref().ok()?.url.clone()));
        let refusal = published
            .and_then(|it| it.as_ref().err())
            .map(|it| format!("{}; {}", it.cause, it.cure));
        let notes = [
            ("no reproducer", case.unreproduced.as_ref()),
            ("no cause", unknown_cause),
            ("no backport", case.exhausted.as_ref().filter(|_| case.abandoned.is_none())),
            ("no written patch", case.unwritten.as_ref().filter(|_| case.abandoned.is_none())),
            ("no patch", case.abandoned.as_ref()),
            ("no pull request", refusal.as_ref()),
        ];
        let notes = notes.into_iter().filter_map(|(what, why)| Some(format!("{what}: {}", why?)));
        let first_log = task.crashes_of(case.bug).next().map(|crash| &crash.crash.log);
        let details = Details {
            kind: report.kind.clone(),
            frames: report.frames.clone(),
            allocated: report.allocated.clone(),
            freed: report.freed.clone(),
            damage: report.clues.damage,
            priority_score,
            priority_reasons,
            report: location.map(|it| saved("report", "txt", &it.report)),
            stack: location.map(|it| it.stack.clone()).unwrap_or_default(),
            guilty: location.map(|it| it.guilty.clone()).unwrap_or_default(),
            grouping: Grouping::of(registry, &family, &cases, &directory),
            muted: registry.muted(id).map(str::to_owned),
            fixed_by: family
                .iter()
                .filter_map(|it| it.marked_fixed.clone())
                .max()
                .and_then(|it| it.1)
                .filter(|_| is_fixed),
            checkup: family.iter().find_map(|it| it.checkup.clone()),
            repo: family[0].scope.1.clone(),
            tasks: tasks(&cases),
            log: reproducer.map(|it| &it.log).or(first_log).map(|log| saved("console", "log", log)),
            syz_reproducer: reproducer
                .and_then(|it| it.syz.as_ref())
                .map(|it| saved("reproducer", "syz", it)),
            reproducer_runs: reproducer.map(|it| it.tally),
            crash_rate: reproducer
                .map(|it| f64::from(it.tally.crashes) / f64::from(it.tally.runs.max(1))),
            cause_provenance: case.provenance,
            cause_subject: case.cause_commit().map(|it| it.subject.clone()),
            cause_bisection: case.cause.clone(),
            cause_check: case.revert_shows().map(str::to_owned),
            suspects,
            tagged_fixes: case.tagged.clone().unwrap_or_default(),
            reviews: case.reviews.clone(),
            masking: case.maskings().cloned().collect(),
            masked_bisection: case.masked_bisection.clone(),
            fix_bisection: case.fix_bisection.clone(),
            advice: case.advice(),
            experiments: case.experiments(),
            rejected_patches: case.rejections.clone(),
            patch_runs: patch.map(|it| it.tally),
            repair: Repair::of(case, pull_request, &directory),
            notes: notes.collect(),
        };
        Some(Self {
            id,
            title: report.title.clone(),
            status: if is_fixed { BugStatus::Fixed } else { status(case) },
            priority: Priority::of(priority_score),
            crashes: cases.iter().map(|(_, case)| case.crashes.len()).sum(),
            reproducer: reproducer.map(|it| {
                saved(
                    "reproducer",
                    if it.language == Language::C { "c" } else { "syz" },
                    &it.source,
                )
            }),
            cause: case.cause_commit().map(|it| it.commit.clone()),
            confidence,
            fix: case.fix().map(|fix| {
                let Commit { commit, subject } = fix.commit;
                let follow_ups =
                    case.review(&commit).map(|it| it.follow_ups.clone()).unwrap_or_default();
                FixSummary {
                    commit,
                    via: fix.via,
                    subject,
                    prerequisites: fix.prerequisites,
                    follow_ups,
                }
            }),
            patch: patch.map(|it| Saved::patch(&directory, it.kind, &it.mail)),
            patch_kind: patch.map(|it| it.kind),
            verified: patch.map(|it| it.is_verified()),
            details,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &Saved> {
        let Details { log, syz_reproducer, report, grouping, .. } = &self.details;
        let files =
            [&self.reproducer, &self.patch, log, syz_reproducer, report].into_iter().flatten();
        files
            .chain(grouping.guises.iter().map(|guise| &guise.log))
            .chain(self.details.repair.files())
    }
}
