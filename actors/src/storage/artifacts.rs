//! Removes unneeded artifacts when the store, or one user's share of it, is over its quota.

use std::{collections::BTreeMap, time::Duration};

use abaci_events::{Artifact, Event, Origin, Sealed, Sequence, Source, Subject, TaskId, UserId};
use abaci_log::{Appended, Log, Result, StoredArtifact};
use abaci_replay::{ArtifactUsage, Uploads};
use abaci_rules::RULES_VERSION;
use futures::TryStreamExt;

use crate::{host::StorageSettings, log_view::read_state, storage::Collected};

/// If no event refers to an artifact this long after it was stored or claimed, its writer is
/// assumed to have been killed.
const ORPHAN_AGE: Duration = Duration::from_secs(24 * 3600);
const MAX_ARTIFACTS_PER_EVENT: usize = 2000;

/// Removes artifacts, starting with the least recently referenced. An event records which ones were
/// removed.
pub async fn collect_artifacts(
    log: &Log,
    quotas: StorageSettings,
    dry_run: bool,
) -> Result<Collected> {
    let mut collected = Collected::of(log.artifacts().size().await?, quotas.artifacts_mb);
    // A user's uploads are cut to half of the quota, which leaves room until the next collection.
    let user_target = quotas.user_bytes() / 2;
    if !collected.is_over_quota() && collected.before <= user_target {
        return Ok(collected);
    }
    let state = read_state(log, |_, _| {}).await?;
    let mut excess = excess_uploads(state.uploads(), user_target);
    if !collected.is_over_quota() && excess.is_empty() {
        return Ok(collected);
    }
    // The state must include every job that claimed a listed artifact, so it is read again after
    // the listing.
    let (stored, state) = (log.artifacts().list().await?, read_state(log, |_, _| {}).await?);
    let mut usage = ArtifactUsage::new(&state);
    let mut at = catch_up(log, &mut usage, Sequence(0)).await?;
    let oldest_start = usage.oldest_start();
    let mut removable = Vec::from_iter(stored.into_iter().filter_map(|stored| {
        let last_use = usage.last_use_if_removable(&stored.artifact)?;
        (!is_claimed(&stored, last_use, oldest_start)).then_some((last_use, stored))
    }));
    removable.sort_by_key(|(last_use, _)| *last_use);

    let to_remove = Vec::from_iter(removable.into_iter().map(|it| it.1).filter(
        |StoredArtifact { artifact, .. }| {
            let mut is_excess = false;
            for (_, bytes) in excess.iter_mut().filter(|it| state.uploads().has(it.0, artifact)) {
                is_excess |= *bytes > 0;
                *bytes = bytes.saturating_sub(artifact.size);
            }
            let is_removed = is_excess || collected.wants_more();
            if is_removed {
                collected.count(artifact.size);
            }
            is_removed
        },
    ));
    for batch in to_remove.chunks(MAX_ARTIFACTS_PER_EVENT).filter(|_| !dry_run) {
        let artifacts = batch.iter().map(|it| it.artifact.clone()).collect();
        append_to_log(log, &Event::ArtifactsCollected { artifacts }).await?;
        log.sync().await?;
        for stored in batch {
            // A new event may refer to the artifact, if its writer had not yet seen the
            // `ArtifactsCollected` event.
            at = catch_up(log, &mut usage, at).await?;
            if usage.last_use_if_removable(&stored.artifact).is_none()
                || !log.artifacts().remove(stored).await?
            {
                (collected.freed, collected.removed) =
                    (collected.freed - stored.artifact.size, collected.removed - 1);
            }
        }
    }
    Ok(collected)
}

/// For each user whose uploads exceed `target`, the number of bytes by which they do.
fn excess_uploads(uploads: &Uploads, target: u64) -> BTreeMap<UserId, u64> {
    let over = uploads.users().filter(|user| uploads.bytes(user) > target);
    over.map(|user| (user.clone(), uploads.bytes(user) - target)).collect()
}

/// Whether a writer may be about to refer to the artifact. That is so if no event has referred to
/// it since it was claimed, or if a job that was running at the time of the claim is still running.
fn is_claimed(stored: &StoredArtifact, last_use: Sequence, oldest_start: Option<Sequence>) -> bool {
    let is_awaited = last_use <= stored.claimed_after
        || oldest_start.is_some_and(|start| start <= stored.claimed_after);
    is_awaited && !stored.since.elapsed().is_ok_and(|age| age > ORPHAN_AGE)
}

/// Applies the events after `at` to `usage`, and returns the sequence of the last one.
async fn catch_up(log: &Log, usage: &mut ArtifactUsage<'_>, mut at: Sequence) -> Result<Sequence> {
    let mut entries = log.read_after(at).await?;
    while let Some(entry) = entries.try_next().await? {
        if let Ok(record) = entry.record() {
            usage.evolve(&record, Artifact::referenced_by(&entry.json));
        }
        at = entry.sequence;
    }
    Ok(at)
}

async fn append_to_log(log: &Log, event: &Event) -> Result<()> {
    let (source, task, owner) = (Source::Intent, TaskId::NONE, UserId(String::new()));
    let origin =
        Origin { source, task, owner, cause: None, basis: None, rules_version: RULES_VERSION };
    loop {
        let head = log.last(&Subject::log()).await?.map(|it| it.head());
        if log.append(&Sealed::new(origin.clone(), Subject::log(), head.as_ref(), event)).await?
            != Appended::Conflict
        {
            return Ok(());
        }
    }
}
