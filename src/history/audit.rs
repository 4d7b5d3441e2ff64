//! The report of an audit, which covers a history's events and its artifacts.

use std::collections::BTreeMap;

use abaci_events::{Artifact, Digest};
use abaci_messages::{Text, message};
use abaci_replay::history::{Audit, Divergence, Lost, Salvage, Stretch};
use schemars::JsonSchema;
use serde::Serialize;

use super::ArtifactStore;
use crate::error::Result;

#[derive(Serialize, JsonSchema)]
pub struct AuditReport {
    pub ok: bool,
    pub events: u64,
    pub digest: Digest,
    /// How many events the expected digest covers.
    pub expected_at: Option<u64>,
    pub decisions: u64,
    /// How many decisions were not recomputed, by the version of their rules.
    pub decisions_not_recomputed: BTreeMap<u32, u64>,
    pub stretches_not_recomputed: Vec<Stretch>,
    pub unreadable: Vec<u64>,
    pub unknown: Vec<u64>,
    pub lost: Vec<Lost>,
    pub salvages: Vec<Salvage>,
    pub unfiled_crashes: u64,
    /// Every reason why the audit fails.
    pub findings: Vec<Text>,
    pub artifacts: AuditedArtifacts,
    pub divergence: Option<Divergence>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct AuditedArtifacts {
    pub checked: usize,
    /// How many are absent because the log says that they were collected.
    pub collected: usize,
    /// How many were missing when the store was salvaged.
    pub lost: usize,
    /// The artifacts that could not be found. If any artifacts were given, these make the audit
    /// fail.
    pub unchecked: Vec<Digest>,
    pub changed: Vec<Digest>,
}

/// Reads a digest as people copy it out of a sentence.
pub fn parse_digest(typed: &str) -> std::result::Result<Digest, abaci_events::InvalidId> {
    typed.trim().trim_end_matches('.').to_lowercase().parse()
}

/// Completes the audit of a history's events with its artifacts. `expects_digest` says whether that
/// audit was given a digest to look for.
pub async fn audit(
    audit: Audit,
    store: &impl ArtifactStore,
    expects_digest: bool,
) -> Result<AuditReport> {
    let (mut artifacts, mut faults) = (AuditedArtifacts::default(), Vec::from_iter(audit.fault()));
    for (artifact, sequence) in &audit.artifacts {
        match store.artifact(artifact).await? {
            Some(bytes) if Artifact::of(&bytes) == *artifact => artifacts.checked += 1,
            Some(_) => {
                faults.push(message!(audit_artifact_changed, digest = artifact.sha256, sequence));
                artifacts.changed.push(artifact.sha256.clone());
            }
            None if audit.collected.contains(artifact) => artifacts.collected += 1,
            None if audit.excuses(artifact) => artifacts.lost += 1,
            None => artifacts.unchecked.push(artifact.sha256.clone()),
        }
    }
    if let (count @ 1.., true) = (artifacts.unchecked.len(), store.has_artifacts()) {
        faults.push(message!(audit_artifacts_missing, count));
    }
    faults.extend(store.damage());
    if expects_digest && audit.kept_at.is_none() {
        faults.push(message!(audit_digest_not_found));
    }
    let stretches = Vec::from_iter(audit.not_recomputed.into_values());
    Ok(AuditReport {
        ok: faults.is_empty(),
        events: audit.events,
        digest: audit.digest,
        expected_at: audit.kept_at,
        decisions: audit.recomputed,
        decisions_not_recomputed: stretches.iter().map(|it| (it.rules, it.decisions)).collect(),
        stretches_not_recomputed: stretches,
        unreadable: audit.unreadable,
        unknown: audit.unknown,
        lost: audit.lost,
        salvages: audit.salvages,
        unfiled_crashes: audit.unfiled_crashes,
        findings: faults,
        artifacts,
        divergence: audit.divergence,
    })
}

impl AuditReport {
    /// The result in one or two sentences, with any limit of what was checked.
    pub fn heading(&self) -> Text {
        match self {
            Self { ok: false, .. } => message!(audit_fails),
            _ if !self.salvages.is_empty() => message!(audit_passes_after_salvage),
            _ if !self.stretches_not_recomputed.is_empty() => message!(audit_passes_in_part),
            _ if !self.artifacts.unchecked.is_empty() => message!(audit_passes_for_events),
            _ => message!(audit_passes),
        }
    }
}
