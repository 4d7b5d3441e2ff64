//! The patches that were tried for a bug, as users and scripts see them.

use abaci_messages::{Text, message};
use std::path::Path;

use abaci_events::{Check, CheckKind, CommitId, FunctionName, Grade, PatchKind};
use abaci_rules::Case;
use schemars::JsonSchema;
use serde::Serialize;

use crate::ArtifactFile;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Repair {
    /// Who made the patch, and how far it is to be trusted.
    pub patch_summary: Option<Text>,
    pub checks: Vec<CheckResult>,
    pub recipients: Vec<String>,
    /// Every patch that was tried.
    pub attempts: Vec<Attempt>,
    /// The crash report and the source code that were gathered for the model.
    pub context: Option<ArtifactFile>,
    pub suspect_functions: Vec<FunctionName>,
    pub similar_fixes: Vec<SimilarFix>,
    /// The URL of the bug's pull request.
    pub pull_request: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CheckResult {
    pub stage: u8,
    pub check: CheckKind,
    pub grade: Grade,
    pub summary: Text,
    pub log: Option<ArtifactFile>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Attempt {
    pub name: Text,
    pub kind: PatchKind,
    pub by_model: bool,
    pub patch: Option<ArtifactFile>,
    pub verified: bool,
    /// Why the patch is not verified. `failed` names the checks that rejected it.
    pub reason: Option<Text>,
    pub failed: Vec<CheckKind>,
    pub checks: Vec<CheckResult>,
    pub tokens: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SimilarFix {
    pub commit: CommitId,
    pub subject: String,
    /// How similar that fix's crash is to this one, from 0 to 1.
    pub similarity: f64,
    pub patch: ArtifactFile,
}

impl Repair {
    pub(crate) fn of(case: &Case, pull_request: Option<String>, directory: &Path) -> Self {
        let checked = |checks: &[Check]| {
            Vec::from_iter(checks.iter().map(|it| CheckResult {
                stage: it.kind.stage(),
                check: it.kind,
                grade: it.grade,
                summary: it.summary.clone(),
                log: it.log.as_ref().map(|log| ArtifactFile::new(directory, "check", "log", log)),
            }))
        };
        let attempt = |it: &abaci_events::Attempt| {
            let stopgap = (it.kind == PatchKind::Revert).then(|| message!(note_revert_is_stopgap));
            let failure = it.failures().next().map(|check| check.summary.clone());
            let reason = failure.or(stopgap).or(it.unproven.clone());
            Attempt {
                name: it.name.clone(),
                kind: it.kind,
                by_model: it.is_by_model,
                patch: it.mail.as_ref().map(|mail| ArtifactFile::patch(directory, it.kind, mail)),
                verified: reason.is_none(),
                reason,
                failed: it.failures().map(|check| check.kind).collect(),
                checks: checked(&it.checks),
                tokens: it.tokens,
            }
        };
        let similar = |it: &abaci_events::SimilarFix| SimilarFix {
            commit: it.commit.clone(),
            subject: it.subject.clone(),
            similarity: f64::from(it.similarity_ppm) / 1e6,
            patch: ArtifactFile::new(directory, "similar", "txt", &it.text),
        };
        let (patch, repair_context) = (case.patch.as_ref(), case.repair_context.as_ref());
        Self {
            patch_summary: case.patch_summary(),
            checks: patch.map(|it| checked(&it.checks)).unwrap_or_default(),
            recipients: patch.map(|it| it.recipients.clone()).unwrap_or_default(),
            attempts: case.tried.iter().map(attempt).collect(),
            context: repair_context
                .map(|it| ArtifactFile::new(directory, "context", "txt", &it.text)),
            suspect_functions: repair_context.map(|it| it.functions.clone()).unwrap_or_default(),
            similar_fixes: repair_context
                .iter()
                .flat_map(|it| &it.similar_fixes)
                .map(similar)
                .collect(),
            pull_request,
        }
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &ArtifactFile> {
        let logs = self.attempts.iter().flat_map(|it| &it.checks).flat_map(|check| &check.log);
        let patches = self.attempts.iter().flat_map(|it| &it.patch);
        self.context
            .iter()
            .chain(patches)
            .chain(logs)
            .chain(self.similar_fixes.iter().map(|it| &it.patch))
    }
}
