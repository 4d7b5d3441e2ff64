//! A bug as users and scripts see it.

use abaci_messages::{Text, message};
use std::path::{Path, PathBuf};

use abaci_events::{
    Artifact, Bisection, BugId, Commit, CommitId, Damage, Experiment, Finding, FixVia, GuiltyFile,
    Language, Narrowing, OnBase, PatchKind, Provenance, RecheckResult, Rejection, Review,
    SourceFrame, TaggedFix, Tally, TaskId,
};
use abaci_rules::{
    Case, Priority, TaskState,
    triage::priority::{self, Facts, Reason},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Cases, Grouping, Repair, State, TestedTree};

/// A field that is not known is null.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Bug {
    pub id: BugId,
    pub title: String,
    pub status: BugStatus,
    pub priority: Priority,
    pub crashes: usize,
    pub reproducer: Option<ArtifactFile>,
    pub cause: Option<CommitId>,
    /// The chance that the cause is right, from 0 to 1.
    pub confidence: Option<f64>,
    pub fix: Option<FixSummary>,
    pub patch: Option<ArtifactFile>,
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
    /// The sum of the points in `priority_reasons`.
    pub priority_score: u32,
    pub priority_reasons: Vec<Reason>,
    /// The crash report, cut out of its log. It and `stack` have files and lines where those are
    /// known.
    pub report: Option<ArtifactFile>,
    pub stack: Vec<SourceFrame>,
    #[serde(flatten)]
    pub guilty: GuiltyFile,
    #[serde(flatten)]
    pub grouping: Grouping,
    /// The reason that was given for muting the bug.
    pub muted: Option<Text>,
    /// The commit that closed the bug.
    pub fixed_by: Option<CommitId>,
    /// The result of the last round that ran the bug's reproducer.
    pub checkup: Option<RecheckResult>,
    pub repo: Option<String>,
    pub tree: Option<TestedTree>,
    pub tasks: Vec<TaskId>,
    /// The console output of a crash.
    pub log: Option<ArtifactFile>,
    /// The syz program that the reproducer was made from.
    pub syz_reproducer: Option<ArtifactFile>,
    pub reproducer_runs: Option<Tally>,
    /// Whether any program was run to reproduce the bug. A log that came alone gives none to run.
    pub reproduction_tried: bool,
    /// If a task has tested a series, whether the base of that series has the bug.
    pub on_base: Option<OnBase>,
    /// Whether the reproducer crashes only if it first corrupts a file system's image.
    pub needs_corrupted_image: bool,
    /// The share of `reproducer_runs` that crashed, from 0 to 1.
    pub crash_rate: Option<f64>,
    pub cause_subject: Option<String>,
    pub cause_provenance: Option<Provenance>,
    pub cause_bisection: Option<Bisection>,
    /// The result of reverting the cause on the kernel under test.
    pub cause_check: Option<Text>,
    /// If bisection found no single cause, the commits that remain, the likeliest first.
    pub suspects: Vec<CommitId>,
    /// The upstream commits whose tags say that they fix the cause, and the fixes of those.
    pub tagged_fixes: Vec<TaggedFix>,
    pub reviews: Vec<Review>,
    /// The commits that only hide the crash. `masked_bisection` is the search that found the first.
    pub masking: Vec<Review>,
    pub masked_bisection: Option<Bisection>,
    pub fix_bisection: Option<Bisection>,
    /// The searches inside a big cause or a big fix.
    pub narrowings: Vec<Narrowing>,
    /// What to merge, and why.
    pub advice: Option<Text>,
    /// Every kernel that the bug's bisections have tested so far.
    pub experiments: Vec<Experiment>,
    pub rejected_patches: Vec<Rejection>,
    pub patch_runs: Option<Tally>,
    #[serde(flatten)]
    pub repair: Repair,
    /// Why there is no reproducer, cause, fix or patch.
    pub notes: Vec<Text>,
}

/// How far a bug's analysis has got. The variants are in the order in which a bug passes through
/// them.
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
    /// A patch stops the crash, but verification could not show that the code still works.
    Patched,
    FixFound,
    FixVerified,
    /// A person has marked the bug as fixed, or its fix has been seen in the tree.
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
    /// The upstream commits to take before the fix, oldest first. `follow_ups` are taken after it.
    pub prerequisites: Vec<Commit>,
    pub follow_ups: Vec<Commit>,
}

/// An artifact, and the file where users get it. In JSON it is the path.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String", description = "The path of a file, or over HTTP its URL.")]
pub struct ArtifactFile {
    pub artifact: Artifact,
    pub path: PathBuf,
}

impl ArtifactFile {
    /// The file's name holds the artifact's digest, so a path always has the same content.
    pub(crate) fn new(directory: &Path, stem: &str, extension: &str, artifact: &Artifact) -> Self {
        let path = directory.join(format!("{stem}-{}.{extension}", artifact.sha256.short()));
        Self { artifact: artifact.clone(), path }
    }

    pub(crate) fn patch(directory: &Path, kind: PatchKind, mail: &Artifact) -> Self {
        Self::new(directory, &format!("{kind:?}").to_lowercase(), "patch", mail)
    }
}

impl Serialize for ArtifactFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.path.display())
    }
}

pub fn case_status(case: &Case) -> BugStatus {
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

/// Ranks a bug's cases by how far they have got. Users are shown the highest.
pub fn progress_rank(case: &Case, root: BugId) -> impl Ord + use<> {
    (case_status(case), !case.is_idle(), case.bug == root)
}

fn tasks(cases: &Cases<'_>) -> Vec<TaskId> {
    let mut tasks: Vec<TaskId> = cases.iter().map(|(task, _)| task.parent_or_own_id()).collect();
    tasks.sort();
    tasks.dedup();
    tasks
}

/// The reasons for a bug's priority. `cases` is empty for a bug that has only just been opened.
pub fn priority_reasons(state: &State, id: BugId, cases: &Cases<'_>) -> Vec<Reason> {
    let (registry, family) = (&state.registry, &state.registry.family(id));
    if registry.is_fixed(id) {
        return Vec::new();
    }
    let variants = family.iter().flat_map(|entry| registry.variants_of(entry));
    let reports = &Vec::from_iter(variants.map(|variant| &variant.report));
    let mut furthest: Vec<&Case> = cases.iter().rev().map(|(_, case)| *case).collect();
    furthest.sort_by_cached_key(|case| std::cmp::Reverse(case_status(case)));
    priority::reasons(&Facts { family, reports, cases: &furthest, now_ms: state.now_ms })
}

impl Bug {
    /// `all` are the cases of the bug `id` and of the bugs merged into it. If `only` names a task,
    /// the cases of other tasks count only for the priority.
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
            .filter(|(task, _)| {
                only.is_none_or(|it| it == task.id || it == task.parent_or_own_id())
            })
            .collect();
        let &(task, case) = cases.iter().max_by_key(|(_, case)| progress_rank(case, id))?;
        let report = &family.iter().flat_map(|entry| registry.variants_of(entry)).next()?.report;
        let is_fixed = registry.is_fixed(id);
        let priority_reasons = priority_reasons(state, id, all);
        let priority_score = priority_reasons.iter().map(|reason| reason.points).sum();
        let location = case
            .location
            .as_ref()
            .or_else(|| cases.iter().find_map(|(_, case)| case.location.as_ref()));
        let directory = results.join(id.to_string());
        let saved =
            |stem, extension, artifact| ArtifactFile::new(&directory, stem, extension, artifact);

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
        let refusal = published.and_then(|it| it.as_ref().err());
        let if_not_abandoned =
            |reason: &Option<Text>| reason.clone().filter(|_| case.abandoned.is_none());
        let notes = [
            case.on_base.as_ref().map(OnBase::text),
            case.unreproduced.as_ref().map(|reason| message!(note_no_reproducer, reason)),
            unknown_cause.map(|reason| message!(note_no_cause, reason)),
            if_not_abandoned(&case.exhausted).map(|reason| message!(note_no_backport, reason)),
            if_not_abandoned(&case.unwritten).map(|reason| message!(note_no_written_patch, reason)),
            case.abandoned.as_ref().map(|reason| message!(note_no_patch, reason)),
            refusal.map(|it| message!(note_no_pull_request, cause = it.cause, cure = it.cure)),
        ];
        let first_log = task.crashes_of(case.bug).next().map(|crash| &crash.crash.log);
        let mut repair = Repair::of(case, pull_request, &directory);
        // A patch that a person has tested is worth showing, even if another task got further.
        let is_other_test =
            |it: &&(&TaskState, &Case)| it.0.id != task.id && !it.0.given_patches().is_empty();
        for (_, tested) in cases.iter().filter(is_other_test) {
            repair.attempts.extend(Repair::of(tested, None, &directory).attempts);
        }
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
            muted: registry.muted(id).cloned(),
            fixed_by: family
                .iter()
                .filter_map(|it| it.marked_fixed.clone())
                .max()
                .and_then(|it| it.1)
                .filter(|_| is_fixed),
            checkup: family.iter().find_map(|it| it.last_recheck.clone()),
            repo: family[0].scope.1.clone(),
            tree: task.tree().map(TestedTree::of),
            reproduction_tried: cases.iter().any(|(task, case)| task.tries_to_reproduce(case)),
            on_base: case.on_base.clone(),
            tasks: tasks(&cases),
            log: reproducer.map(|it| &it.log).or(first_log).map(|log| saved("console", "log", log)),
            syz_reproducer: reproducer
                .and_then(|it| it.syz.as_ref())
                .map(|it| saved("reproducer", "syz", it)),
            needs_corrupted_image: reproducer.is_some_and(|it| it.corrupts_image),
            reproducer_runs: reproducer.map(|it| it.tally),
            crash_rate: reproducer
                .map(|it| f64::from(it.tally.crashes) / f64::from(it.tally.runs.max(1))),
            cause_provenance: case.provenance,
            cause_subject: case.cause_commit().map(|it| it.subject.clone()),
            cause_bisection: case.cause.clone(),
            cause_check: case.revert_result(),
            suspects,
            tagged_fixes: case.tagged.clone().unwrap_or_default(),
            reviews: case.reviews.clone(),
            masking: case.maskings().cloned().collect(),
            masked_bisection: case.masked_bisection.clone(),
            fix_bisection: case.fix_bisection.clone(),
            narrowings: case.narrowings.clone(),
            advice: case.advice(),
            experiments: case.experiments(),
            rejected_patches: case.rejections.clone(),
            patch_runs: patch.map(|it| it.tally),
            repair,
            notes: notes.into_iter().flatten().collect(),
        };
        Some(Self {
            id,
            title: report.title.clone(),
            status: if is_fixed { BugStatus::Fixed } else { case_status(case) },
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
            patch: patch.map(|it| ArtifactFile::patch(&directory, it.kind, &it.mail)),
            patch_kind: patch.map(|it| it.kind),
            verified: patch.map(|it| it.is_verified()),
            details,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &ArtifactFile> {
        let Details { log, syz_reproducer, report, grouping, .. } = &self.details;
        let files =
            [&self.reproducer, &self.patch, log, syz_reproducer, report].into_iter().flatten();
        files
            .chain(grouping.variants.iter().map(|variant| &variant.log))
            .chain(self.details.repair.files())
    }
}
