//! The artifact store. Artifacts are named by digest, stored in the NATS object store, and cached
//! as local files.

use abaci_messages::message;
use std::{
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use abaci_events::{Artifact, Digest, Sequence};
use async_nats::jetstream::object_store::ObjectMetadata;
use backon::Retryable;
use tokio::io::AsyncReadExt;

use crate::{
    Error, ErrorKind, Result,
    claims::{chunk_subject, claim_at},
    error::Operation,
    retries,
    store::Store,
};

/// How long to wait for the next chunk. The server gives no error if it cannot read a chunk of an
/// object, or if it dies in mid-transfer.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(2);
const REPLICA_LAG: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Artifacts {
    pub(crate) store: Arc<Store>,
    pub(crate) cache: PathBuf,
}

impl Artifacts {
    /// Stores and syncs an artifact, so that a power cut cannot leave an event whose artifact is
    /// missing.
    pub async fn put(&self, bytes: &[u8]) -> Result<Artifact> {
        let artifact = Artifact::of(bytes);
        let put = || async {
            let end = self.store.end().await?;
            // Writing an object again would purge the chunks that someone may be reading.
            match self.try_claim(&artifact, end).await? {
                true => Ok(()),
                false => self.write(&artifact, bytes, end).await,
            }
        };
        self.store.unless_disk_fills(put.retry(retries()).when(Error::is_retryable)).await?;
        self.store.sync().await.map(|()| artifact)
    }

    /// Stores an artifact from a backup, replacing any damaged copy. The caller must sync.
    pub async fn restore(&self, artifact: &Artifact, bytes: &[u8]) -> Result<()> {
        if self.get_unchecked(artifact).await?.as_deref() == Some(bytes) {
            return Ok(());
        }
        let write = || self.write(artifact, bytes, Sequence(0));
        write.retry(retries()).when(Error::is_retryable).await
    }

    async fn write(&self, artifact: &Artifact, bytes: &[u8], end: Sequence) -> Result<()> {
        let _room = self.store.reserve(artifact.size)?;
        let metadata =
            ObjectMetadata { metadata: claim_at(end), ..artifact.sha256.as_str().into() };
        let stored = self.store.bucket.put(metadata, &mut &*bytes).await;
        stored.map(drop).map_err(Error::nats(Operation::StoreArtifact))
    }

    /// Whether the store has the artifact. It may have been collected, or left out of an import.
    pub async fn has(&self, artifact: &Artifact) -> Result<bool> {
        Ok(artifact.size == 0 || (|| self.revision(artifact)).retry(retries()).await?.is_some())
    }

    /// The artifact with this digest, if the store has it.
    pub async fn find(&self, sha256: Digest) -> Result<Option<Artifact>> {
        let unsized_artifact = Artifact { sha256, size: 0 };
        let revision = (|| self.revision(&unsized_artifact)).retry(retries()).await?;
        Ok(revision.map(|it| Artifact { size: it.info.size as u64, ..unsized_artifact }))
    }

    /// The size of the artifact store in bytes, on each server.
    pub async fn size(&self) -> Result<u64> {
        Ok(self.store.artifacts.state().await?.bytes)
    }

    pub async fn get(&self, artifact: &Artifact) -> Result<Vec<u8>> {
        let name = &artifact.sha256;
        match self.get_unchecked(artifact).await? {
            Some(bytes) if Artifact::of(&bytes) == *artifact => Ok(bytes),
            Some(_) => Err(Error::new(
                message!(store_artifact_damaged, name),
                message!(store_artifact_damaged_cure),
            )
            .with_kind(ErrorKind::Damaged)),
            None => Err(Error::new(
                message!(store_artifact_missing, name),
                message!(store_artifact_missing_cure),
            )
            .with_kind(ErrorKind::Missing)),
        }
    }

    /// Reads the artifact without checking its digest. A damaged artifact may be incomplete.
    pub async fn get_unchecked(&self, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
        if artifact.size == 0 {
            return Ok(Some(Vec::new()));
        } else if let Some(bytes) = self.read_streaming(artifact).await {
            return Ok(Some(bytes));
        } else if self.store.replicas() > 1 && !self.has(artifact).await? {
            tokio::time::sleep(REPLICA_LAG).await;
        }
        (|| self.read_chunk_by_chunk(artifact)).retry(retries()).await
    }

    async fn read_streaming(&self, artifact: &Artifact) -> Option<Vec<u8>> {
        let mut object = self.store.bucket.get(artifact.sha256.as_str()).await.ok()?;
        let mut bytes = Vec::with_capacity(1 << 16);
        while tokio::time::timeout(CHUNK_TIMEOUT, object.read_buf(&mut bytes)).await.ok()?.ok()? > 0
        {
        }
        Some(bytes)
    }

    /// Slower than streaming, but the server answers each request, so a lost chunk can be
    /// distinguished from an outage.
    async fn read_chunk_by_chunk(&self, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
        let Some(revision) = self.revision(artifact).await? else { return Ok(None) };
        let (subject, mut bytes, mut after) = (chunk_subject(&revision.info), Vec::new(), 0);
        while let Some(chunk) = self.store.artifacts.next_on(&subject, after).await? {
            bytes.extend_from_slice(&chunk.payload);
            after = chunk.sequence;
        }
        match self.revision(artifact).await? {
            Some(now) if now.info.nuid == revision.info.nuid => Ok(Some(bytes)),
            _ => Err(Operation::ReadArtifact.failed(message!(store_artifact_replaced))),
        }
    }

    /// The artifact as a file in the cache, for programs that want a path.
    pub async fn file(&self, artifact: &Artifact) -> Result<PathBuf> {
        let path = self.cache.join(artifact.sha256.as_str());
        // Touch the file, because the cache evicts the least recently used files first.
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        self.save(artifact, &path).await?;
        Ok(path)
    }

    /// Writes the artifact to `path` atomically. An existing file is kept only if it matches the
    /// digest.
    pub async fn save(&self, artifact: &Artifact, path: &Path) -> Result<()> {
        if read_copy(artifact, path).is_ok_and(|bytes| Artifact::of(&bytes) == *artifact) {
            return Ok(());
        }
        let bytes = self.get(artifact).await?;
        let directory = path.parent().unwrap_or(Path::new("."));
        let write = || {
            fs::create_dir_all(directory)?;
            let mut file = tempfile::NamedTempFile::new_in(directory)?;
            file.write_all(&bytes)?;
            file.as_file().sync_data()?;
            file.persist(path).map(drop).map_err(|error| error.error)
        };
        write().map_err(Error::file(path))
    }
}

/// Reads a file that should be a copy of the artifact. It stops one byte past the artifact's size.
pub fn read_copy(artifact: &Artifact, path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(artifact.size.saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}
