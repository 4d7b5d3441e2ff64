//! Keeps the collector from removing an artifact that a writer is about to name in an event.
//!
//! A writer claims an artifact by noting the end of the log in the object's metadata. A claim and a
//! removal each name the metadata that they have read, so of two that race only one succeeds.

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
    Artifacts, Error, Result, patience,
    space::Write,
    store::{ARTIFACT_STREAM, BUCKET},
};

const CLAIM: &str = "claimed_after";
const SILENCE: Duration = Duration::from_secs(10);

/// An artifact that the store has.
#[derive(Clone, PartialEq)]
pub struct Stored {
    pub artifact: Artifact,
    /// When it was stored or last claimed.
    pub since: SystemTime,
    /// Where the log ended then.
    pub claimed_after: Sequence,
}

impl Stored {
    fn of(info: &ObjectInfo) -> Option<Self> {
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
            .map_err(Error::nats("look for an artifact"))?;
        Ok((!info.deleted).then_some(Revision { info, sequence: message.sequence }))
    }

    /// Writes the changed metadata, unless someone else has changed it since it was read.
    async fn replace(&self, Revision { info, sequence }: &Revision) -> Result<bool> {
        let doing = "change an artifact's metadata";
        self.store.check_room(Write::Event, 0)?;
        let json = serde_json::to_vec(info).map_err(Error::nats(doing))?;
        let mut message =
            PublishMessage::build().payload(json.into()).expected_last_subject_sequence(*sequence);
        // A claim leaves the earlier metadata in place, since it may not be synced before that is gone.
        if info.deleted {
            message = message.header("Nats-Rollup", "sub");
        }
        let sent = self.store.context.send_publish(metadata_subject(&info.name), message).await;
        match sent.map_err(Error::nats(doing))?.await {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(false),
            Err(error) => Err(Error::nats(doing)(error)),
        }
    }

    /// Whether the store has the artifact. If it has, it keeps it for an event that is to name it.
    pub async fn claim(&self, artifact: &Artifact) -> Result<bool> {
        let claim = || async { self.try_claim(artifact, self.store.end().await?).await };
        Ok(artifact.size == 0 || claim.retry(patience()).when(Error::may_pass).await?)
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

    pub async fn list(&self) -> Result<Vec<Stored>> {
        let doing = "list the artifacts";
        let mut objects = self.store.bucket.list().await.map_err(Error::nats(doing))?;
        // Each claim is listed, and the last one counts.
        let mut all = BTreeMap::new();
        loop {
            let next = tokio::time::timeout(SILENCE, objects.try_next()).await;
            let Some(info) = next.map_err(Error::nats(doing))?.map_err(Error::nats(doing))? else {
                return Ok(all.into_values().collect());
            };
            all.extend(Stored::of(&info).map(|stored| (info.name, stored)));
        }
    }

    /// Removes an artifact, unless it has been claimed since it was listed. Says whether it did.
    pub async fn remove(&self, listed: &Stored) -> Result<bool> {
        let revision = self.revision(&listed.artifact).await?;
        let is_unchanged = |it: &Revision| Stored::of(&it.info).as_ref() == Some(listed);
        let Some(mut revision) = revision.filter(is_unchanged) else { return Ok(false) };
        (revision.info.deleted, revision.info.chunks, revision.info.size) = (true, 0, 0);
        if !self.replace(&revision).await? {
            return Ok(false);
        }
        // After a power cut, an object must not be listed while its pieces are gone.
        self.store.sync().await?;
        let purge = self.store.artifacts.stream.purge().filter(chunk_subject(&revision.info));
        purge.await.map(|_| true).map_err(|error| Error {
            cure: format!("check that this NATS user may purge the stream {ARTIFACT_STREAM}"),
            ..Error::nats("remove an artifact")(error)
        })
    }
}
