//! Stops garbage collection from removing an artifact that a writer is about to refer to in an
//! event.
//!
//! A writer claims an artifact by recording the current end of the log in the object's metadata.
//! Claims and removals are both compare-and-swap updates of that metadata, so if they race, only
//! one succeeds.

use abaci_messages::message;
use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, SystemTime},
};

use abaci_events::{Artifact, Sequence};
use async_nats::jetstream::{
    context::PublishErrorKind, message::PublishMessage, object_store::ObjectInfo,
};
use backon::Retryable;
use base64::{Engine, prelude::BASE64_URL_SAFE};
use futures::TryStreamExt;

use crate::{
    Artifacts, Error, Result,
    error::Operation,
    retries,
    space::Write,
    store::{ARTIFACT_STREAM, BUCKET},
};

const CLAIM: &str = "claimed_after";
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

/// An artifact that the store has.
#[derive(Clone, PartialEq)]
pub struct StoredArtifact {
    pub artifact: Artifact,
    /// When the artifact was stored or last claimed.
    pub since: SystemTime,
    /// The end of the log at that time.
    pub claimed_after: Sequence,
}

impl StoredArtifact {
    fn from_info(info: &ObjectInfo) -> Option<Self> {
        Some(Self {
            artifact: Artifact { sha256: info.name.parse().ok()?, size: info.size as u64 },
            since: info.modified.map_or(SystemTime::now(), Into::into),
            claimed_after: claimed_after(info).unwrap_or_default(),
        })
    }
}

fn claimed_after(info: &ObjectInfo) -> Option<Sequence> {
    info.metadata.get(CLAIM)?.clone().try_into().ok()
}

/// The metadata of an object that is claimed when the log ends at `end`.
pub(crate) fn claim_at(end: Sequence) -> HashMap<String, String> {
    [(CLAIM.into(), end.into())].into()
}

pub(crate) fn chunk_subject(info: &ObjectInfo) -> String {
    format!("$O.{BUCKET}.C.{}", info.nuid)
}

fn metadata_subject(name: &str) -> String {
    format!("$O.{BUCKET}.M.{}", BASE64_URL_SAFE.encode(name))
}

/// An object's metadata, and the sequence of the message that holds it.
pub(crate) struct Revision {
    pub(crate) info: ObjectInfo,
    sequence: u64,
}

impl Artifacts {
    pub(crate) async fn revision(&self, artifact: &Artifact) -> Result<Option<Revision>> {
        let subject = metadata_subject(artifact.sha256.as_str());
        let Some(message) = self.store.artifacts.last_on(&subject).await? else { return Ok(None) };
        let info: ObjectInfo = serde_json::from_slice(&message.payload)
            .map_err(Error::nats(Operation::FindArtifact))?;
        Ok((!info.deleted).then_some(Revision { info, sequence: message.sequence }))
    }

    /// Writes the changed metadata, unless someone else has changed it since it was read.
    async fn replace(&self, Revision { info, sequence }: &Revision) -> Result<bool> {
        let operation = Operation::UpdateArtifact;
        self.store.check_room(Write::Event, 0)?;
        let json = serde_json::to_vec(info).map_err(Error::nats(operation))?;
        let mut message =
            PublishMessage::build().payload(json.into()).expected_last_subject_sequence(*sequence);
        // Only a removal rolls up the earlier metadata. A claim keeps it, because a power cut could
        // otherwise lose both the old metadata and the unsynced claim.
        if info.deleted {
            message = message.header("Nats-Rollup", "sub");
        }
        let sent = self.store.context.send_publish(metadata_subject(&info.name), message).await;
        match sent.map_err(Error::nats(operation))?.await {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(false),
            Err(error) => Err(Error::nats(operation)(error)),
        }
    }

    /// Protects the artifact from collection until an event refers to it. Returns `false` if the
    /// store does not have it.
    pub async fn claim(&self, artifact: &Artifact) -> Result<bool> {
        let claim = || async { self.try_claim(artifact, self.store.end().await?).await };
        Ok(artifact.size == 0 || claim.retry(retries()).when(Error::is_retryable).await?)
    }

    pub(crate) async fn try_claim(&self, artifact: &Artifact, end: Sequence) -> Result<bool> {
        while let Some(mut revision) = self.revision(artifact).await? {
            if claimed_after(&revision.info) >= Some(end) {
                return Ok(true);
            }
            revision.info.metadata = claim_at(end);
            revision.info.modified = Some(SystemTime::now().into());
            if self.replace(&revision).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn list(&self) -> Result<Vec<StoredArtifact>> {
        let operation = Operation::ListArtifacts;
        let mut objects = self.store.bucket.list().await.map_err(Error::nats(operation))?;
        // The listing has an entry for each claim of an object. The last one counts.
        let mut all = BTreeMap::new();
        loop {
            let next = tokio::time::timeout(LIST_TIMEOUT, objects.try_next()).await;
            let Some(info) =
                next.map_err(Error::nats(operation))?.map_err(Error::nats(operation))?
            else {
                return Ok(all.into_values().collect());
            };
            all.extend(StoredArtifact::from_info(&info).map(|stored| (info.name, stored)));
        }
    }

    /// Removes an artifact, unless it has been claimed since it was listed. Returns whether it was
    /// removed.
    pub async fn remove(&self, listed: &StoredArtifact) -> Result<bool> {
        let revision = self.revision(&listed.artifact).await?;
        let is_unchanged =
            |it: &Revision| StoredArtifact::from_info(&it.info).as_ref() == Some(listed);
        let Some(mut revision) = revision.filter(is_unchanged) else { return Ok(false) };
        (revision.info.deleted, revision.info.chunks, revision.info.size) = (true, 0, 0);
        if !self.replace(&revision).await? {
            return Ok(false);
        }
        // Sync the removal before purging, so that a power cut cannot leave an object listed
        // without its chunks.
        self.store.sync().await?;
        let purge = self.store.artifacts.stream.purge().filter(chunk_subject(&revision.info));
        purge.await.map(|_| true).map_err(|error| Error {
            cure: message!(store_purge_cure, stream = ARTIFACT_STREAM),
            ..Error::nats(Operation::RemoveArtifact)(error)
        })
    }
}
