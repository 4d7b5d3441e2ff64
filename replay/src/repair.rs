//! What was tried for a bug, as users and scripts see it.

use std::path::Path;

use abaci_events::{Check, CheckKind, CommitId, FunctionName, Grade, PatchKind};
use abaci_rules::Case;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Saved;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Repair {
    /// Who made the patch, and how far it is to be trusted.
    pub patch_summary: Option<String>,
    pub checks: Vec<Checked>,
    pub recipients: Vec<String>,
    /// Every patch that was tried.
    pub attempts: Vec<Attempt>,
    /// The report and the code that were gathered for it.
    pub context: Option<Saved>,
    pub suspect_functions: Vec<FunctionName>,
    pub similar_fixes: Vec<SimilarFix>,
    /// Its address.
    pub pull_request: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Checked {
    pub stage: u8,
    pub check: CheckKind,
    pub grade: Grade,
    pub summary: String,
    pub log: Option<Saved>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Attempt {
    pub name: String,
    pub kind: PatchKind,
    pub by_model: bool,
    pub patch: Option<Saved>,
    pub verified: bool,
    /// Why it is not, and the checks that rejected it.
    pub reason: Option<String>,
    pub failed: Vec<CheckKind>,
    pub checks: Vec<Checked>,
    pub tokens: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SimilarFix {
    pub commit: CommitId,
    pub subject: String,
    /// From 0 to 1.
    pub similarity: f64,
    pub patch: Saved,
}

impl Repair {
    pub(crate) fn of(case: &Case, pull_request: Option<String>, directory: &Path) -> Self {
        let checked = |checks: &[Check]| {
            Vec::from_iter(checks.iter().map(|it| Checked {
                stage: it.kind.stage(),
                check: it.kind,
                grade: it.grade,
                summary: it.summary.clone(),
                log: it.log.as_ref().map(|log| Saved::new(directory, "check", "log", log)),
            }))
        };
        let attempt = |it: &abaci_events::Attempt| {
            let stopgap = (it.kind == PatchKind::Revert).then(|| "a revert is a stopgap".into());
            let failure = it.failures().next().map(|check| check.summary.clone());
            let reason = failure.or(stopgap).or(it.unproven.clone());
            Attempt {
                name: it.name.clone(),
                kind: it.kind,
                by_model: it.is_models,
                patch: it.mail.as_ref().map(|mail| Saved::patch(directory, it.kind, mail)),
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
            patch: Saved::new(directory, "similar", "txt", &it.text),
        };
        let (patch, dossier) = (case.patch.as_ref(), case.dossier.as_ref());
        Self {
            patch_summary: case.patch_summary(),
            checks: patch.map(|it| checked(&it.checks)).unwrap_or_default(),
            recipients: patch.map(|it| it.recipients.clone()).unwrap_or_default(),
            attempts: case.tried.iter().map(attempt).collect(),
            context: dossier.map(|it| Saved::new(directory, "context", "txt", &it.text)),
            suspect_functions: dossier.map(|it| it.functions.clone()).unwrap_or_default(),
            similar_fixes: dossier.iter().flat_map(|it| &it.similar_fixes).map(similar).collect(),
            pull_request,
        }
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Saved> {
        let logs = self.attempts.iter().flat_map(|it| &it.checks).flat_map(|check| &check.log);
        let patches = self.attempts.iter().flat_map(|it| &it.patch);
        self.context
            .iter()
            .chain(patches)
            .chain(logs)
            .chain(self.similar_fixes.iter().map(|it| &it.patch))
    }
}
