//! Large things, named by digest: in the server's object store, and cached as local files.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use abaci_events::{Artifact, Sequence};
use async_nats::jetstream::object_store::ObjectMetadata;
use backon::Retryable;
use tokio::io::AsyncReadExt;

use crate::{
    Error, ErrorKind, Result,
    claims::{chunk_subject, claim_at},
    patience,
    store::Store,
};

/// A server that cannot read a piece of an object, or that goes away in the middle, says nothing.
const SILENCE: Duration = Duration::from_secs(2);
const REPLICA_LAG: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Artifacts {
    pub(crate) store: Arc<Store>,
    pub(crate) cache: PathBuf,
}

impl Artifacts {
    /// The artifact is synced when this returns, so no event can outlast it in a power cut.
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
        put.retry(patience()).when(Error::may_pass).await?;
        self.store.sync().await.map(|()| artifact)
    }

    /// Stores an artifact from a backup, also in the place of a damaged copy. The caller syncs.
    pub async fn restore(&self, artifact: &Artifact, bytes: &[u8]) -> Result<()> {
        if self.unchecked(artifact).await?.as_deref() == Some(bytes) {
            return Ok(());
        }
        let write = || self.write(artifact, bytes, Sequence(0));
        write.retry(patience()).when(Error::may_pass).await
    }

    async fn write(&self, artifact: &Artifact, bytes: &[u8], end: Sequence) -> Result<()> {
        let _room = self.store.reserve(artifact.size)?;
        let metadata =
            ObjectMetadata { metadata: claim_at(end), ..artifact.sha256.as_str().into() };
        let stored = self.store.bucket.put(metadata, &mut &*bytes).await;
        stored.map(drop).map_err(Error::nats("store an artifact"))
    }

    /// It has not if the artifact was collected, or the log was imported without it.
    pub async fn has(&self, artifact: &Artifact) -> Result<bool> {
        Ok(artifact.size == 0 || (|| self.revision(artifact)).retry(patience()).await?.is_some())
    }

    /// The bytes that the store takes on each server.
    pub async fn size(&self) -> Result<u64> {
        Ok(self.store.artifacts.state().await?.bytes)
    }

    pub async fn get(&self, artifact: &Artifact) -> Result<Vec<u8>> {
        let name = &artifact.sha256;
        match self.unchecked(artifact).await? {
            Some(bytes) if Artifact::of(&bytes) == *artifact => Ok(bytes),
            Some(_) => Err(Error::new(
                format!("the store is damaged: the artifact {name} does not match its digest"),
                "check the disk, and put it back from a backup with `abaci import --artifacts`",
            )
            .of_kind(ErrorKind::Damaged)),
            None => Err(Error::new(
                format!("the artifact {name} is not in the store"),
                "it was collected, or left out of an import: put it back with `abaci import --artifacts`, or start a new task",
            )
            .of_kind(ErrorKind::Missing)),
        }
    }

    /// Whatever the store has under the artifact's name. Of a damaged artifact, that may be a part.
    pub async fn unchecked(&self, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
        if artifact.size == 0 {
            return Ok(Some(Vec::new()));
        } else if let Some(bytes) = self.read_streaming(artifact).await {
            return Ok(Some(bytes));
        } else if self.store.replicas() > 1 && !self.has(artifact).await? {
            tokio::time::sleep(REPLICA_LAG).await;
        }
        (|| self.read_piece_by_piece(artifact)).retry(patience()).await
    }

    async fn read_streaming(&self, artifact: &Artifact) -> Option<Vec<u8>> {
        let mut object = self.store.bucket.get(artifact.sha256.as_str()).await.ok()?;
        let mut bytes = Vec::with_capacity(1 << 16);
        while tokio::time::timeout(SILENCE, object.read_buf(&mut bytes)).await.ok()?.ok()? > 0 {}
        Some(bytes)
    }

    /// This is slower, but the server answers each request, so a lost piece can be told from an outage.
    async fn read_piece_by_piece(&self, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
        let Some(revision) = self.revision(artifact).await? else { return Ok(None) };
        let (subject, mut bytes, mut after) = (chunk_subject(&revision.info), Vec::new(), 0);
        while let Some(piece) = self.store.artifacts.next_on(&subject, after).await? {
            bytes.extend_from_slice(&piece.payload);
            after = piece.sequence;
        }
        match self.revision(artifact).await? {
            Some(now) if now.info.nuid == revision.info.nuid => Ok(Some(bytes)),
            _ => Err(Error::nats("read an artifact")("it was replaced meanwhile")),
        }
    }

    /// The artifact as a file in the cache, for programs that want a path.
    pub async fn file(&self, artifact: &Artifact) -> Result<PathBuf> {
        let path = self.cache.join(artifact.sha256.as_str());
        // The cache gives up first what has gone unused for longest.
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        self.save(artifact, &path).await?;
        Ok(path)
    }

    /// Writes the artifact to `path`, whole or not at all. A file that is there stays only if it
    /// matches the digest.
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

/// Reads a file that should be a copy of the artifact, and at most one byte more than that has.
pub fn read_copy(artifact: &Artifact, path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(artifact.size.saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}
