//! Removes the artifacts that nothing needs, when the store or a user's share of it is over its quota.

use std::{collections::BTreeMap, time::Duration};

use abaci_events::{Artifact, Event, Origin, Sealed, Sequence, Source, Subject, TaskId, UserId};
use abaci_log::{Appended, Log, Result, Stored};
use abaci_replay::{Holdings, Uploads};
use abaci_rules::RULES_VERSION;
use futures::TryStreamExt;

use crate::{host::storage_settings::StorageSettings, log_view::folding, storage::Collected};

/// By then, whoever stored or claimed an artifact and has not named it in an event was killed.
const ORPHANED: Duration = Duration::from_secs(24 * 3600);
const MOST_IN_AN_EVENT: usize = 2000;

/// The least lately named go first. The log says which went.
pub async fn collect_artifacts(
    log: &Log,
    quotas: StorageSettings,
    is_dry: bool,
) -> Result<Collected> {
    let mut collected = Collected::of(log.artifacts().size().await?, quotas.artifacts_mb);
    // A user is brought down to half of their quota, so that they have room until the next collection.
    let user_target = quotas.user_bytes() / 2;
    if !collected.is_over() && collected.before <= user_target {
        return Ok(collected);
    }
    let state = folding::state(log, |_, _| {}).await?;
    let mut excess = excess_uploads(state.uploads(), user_target);
    if !collected.is_over() && excess.is_empty() {
        return Ok(collected);
    }
    // The jobs that claimed what is listed must be in the state, so that is read again afterwards.
    let (stored, state) = (log.artifacts().list().await?, folding::state(log, |_, _| {}).await?);
    let mut holdings = Holdings::new(&state);
    let mut at = hold(log, &mut holdings, Sequence(0)).await?;
    let oldest_start = holdings.oldest_start();
    let mut spare = Vec::from_iter(stored.into_iter().filter_map(|stored| {
        let last_named = holdings.spare(&stored.artifact)?;
        (!is_claimed(&stored, last_named, oldest_start)).then_some((last_named, stored))
    }));
    spare.sort_by_key(|(last_named, _)| *last_named);

    let going =
        Vec::from_iter(spare.into_iter().map(|it| it.1).filter(|Stored { artifact, .. }| {
            let mut is_excess = false;
            for (_, bytes) in excess.iter_mut().filter(|it| state.uploads().has(it.0, artifact)) {
                is_excess |= *bytes > 0;
                *bytes = bytes.saturating_sub(artifact.size);
            }
            let goes = is_excess || collected.wants_more();
            if goes {
                collected.count(artifact.size);
            }
            goes
        }));
    for batch in going.chunks(MOST_IN_AN_EVENT).filter(|_| !is_dry) {
        let artifacts = batch.iter().map(|it| it.artifact.clone()).collect();
        announce(log, &Event::ArtifactsCollected { artifacts }).await?;
        log.sync().await?;
        for stored in batch {
            // An event may have named it again before its writer had read that.
            at = hold(log, &mut holdings, at).await?;
            if holdings.spare(&stored.artifact).is_none() || !log.artifacts().remove(stored).await?
            {
                (collected.freed, collected.removed) =
                    (collected.freed - stored.artifact.size, collected.removed - 1);
            }
        }
    }
    Ok(collected)
}

/// By how many bytes each user is over `target`, for those who are.
fn excess_uploads(uploads: &Uploads, target: u64) -> BTreeMap<UserId, u64> {
    let over = uploads.users().filter(|user| uploads.bytes(user) > target);
    over.map(|user| (user.clone(), uploads.bytes(user) - target)).collect()
}

/// Whether a writer may be about to name it: no event has named it since the claim, or a job that was
/// running then still is.
fn is_claimed(stored: &Stored, last_named: Sequence, oldest_start: Option<Sequence>) -> bool {
    let is_awaited = last_named <= stored.claimed_after
        || oldest_start.is_some_and(|start| start <= stored.claimed_after);
    is_awaited && !stored.since.elapsed().is_ok_and(|age| age > ORPHANED)
}

async fn hold(log: &Log, holdings: &mut Holdings<'_>, mut at: Sequence) -> Result<Sequence> {
    let mut entries = log.read_after(at).await?;
    while let Some(entry) = entries.try_next().await? {
        if let Ok(record) = entry.record() {
            holdings.evolve(&record, Artifact::named_by(&entry.json));
        }
        at = entry.sequence;
    }
    Ok(at)
}

async fn announce(log: &Log, event: &Event) -> Result<()> {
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
