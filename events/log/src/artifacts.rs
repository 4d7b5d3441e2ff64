//! Large things, named by digest: in the server's object store, and cached as local files.

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use abaci_events::Artifact;
use async_nats::jetstream::{
    Context,
    object_store::{Config, InfoErrorKind, ObjectStore},
};
use backon::Retryable;
use futures::TryStreamExt;
use tokio::io::AsyncReadExt;

use crate::{Error, MISSING, Result, patience};

const BUCKET: &str = "abaci-artifacts";
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Artifacts {
    context: Context,
    store: ObjectStore,
    cache: PathBuf,
    is_replicated: bool,
}

/// An artifact that the store has.
#[non_exhaustive]
pub struct Stored {
    pub artifact: Artifact,
    pub since: SystemTime,
}

impl Artifacts {
    pub(crate) async fn open(context: &Context, cache: PathBuf, replicas: usize) -> Result<Self> {
        let store = match context.get_object_store(BUCKET).await {
            Ok(store) => store,
            Err(_) => context
                .create_object_store(Config {
                    bucket: BUCKET.into(),
                    num_replicas: replicas,
                    ..Default::default()
                })
                .await
                .map_err(Error::nats("open the artifact store"))?,
        };
        Ok(Self { context: context.clone(), store, cache, is_replicated: replicas > 1 })
    }

    pub async fn put(&self, bytes: &[u8]) -> Result<Artifact> {
        (|| self.try_put(bytes)).retry(patience()).await
    }

    async fn try_put(&self, bytes: &[u8]) -> Result<Artifact> {
        let artifact = Artifact::of(bytes);
        let name = artifact.sha256.as_str();
        // Writing an object again would purge the chunks that someone may be reading.
        if !self.try_has(&artifact).await? {
            self.store.put(name, &mut &*bytes).await.map_err(Error::nats("store an artifact"))?;
        }
        Ok(artifact)
    }

    /// It has not if the artifact was collected, or the log was imported without it.
    pub async fn has(&self, artifact: &Artifact) -> Result<bool> {
        Ok(artifact.size == 0 || (|| self.try_has(artifact)).retry(patience()).await?)
    }

    async fn try_has(&self, artifact: &Artifact) -> Result<bool> {
        match self.store.info(artifact.sha256.as_str()).await {
            Ok(info) => Ok(!info.deleted),
            Err(error) if error.kind() == InfoErrorKind::NotFound => Ok(false),
            Err(error) => Err(Error::nats("look for an artifact")(error)),
        }
    }

    /// The bytes that the store takes on each server.
    pub async fn size(&self) -> Result<u64> {
        let stream = self.context.get_stream(format!("OBJ_{BUCKET}")).await;
        Ok(stream.map_err(Error::nats("measure the artifacts"))?.cached_info().state.bytes)
    }

    pub async fn list(&self) -> Result<Vec<Stored>> {
        let doing = "list the artifacts";
        let (mut objects, mut all) =
            (self.store.list().await.map_err(Error::nats(doing))?, Vec::new());
        loop {
            let next = tokio::time::timeout(SILENCE, objects.try_next())
                .await
                .map_err(Error::nats(doing))?;
            let Some(info) = next.map_err(Error::nats(doing))? else { return Ok(all) };
            let (size, since) =
                (info.size as u64, info.modified.map_or(SystemTime::now(), Into::into));
            all.extend(
                info.name
                    .parse()
                    .ok()
                    .map(|sha256| Stored { artifact: Artifact { sha256, size }, since }),
            );
        }
    }

    pub async fn remove(&self, artifact: &Artifact) -> Result<()> {
        self.store.delete(artifact.sha256.as_str()).await.map_err(|error| Error {
            cure: format!("check that this NATS user may purge the stream OBJ_{BUCKET}"),
            ..Error::nats("remove an artifact")(error)
        })
    }

    pub async fn get(&self, artifact: &Artifact) -> Result<Vec<u8>> {
        let name = &artifact.sha256;
        match self.unchecked(artifact).await? {
            Some(bytes) if Artifact::of(&bytes) == *artifact => Ok(bytes),
            Some(_) => Err(Error::new(
                format!("the artifact {name} does not match its digest"),
                "restore the server's store from a backup",
            )),
            None => Err(Error::new(
                format!("the artifact {name} {MISSING}"),
                "it was collected, or left out of an import: put it back with `abaci import --artifacts`, or start a new task",
            )),
        }
    }

    /// Whatever the store has under the artifact's name.
    pub async fn unchecked(&self, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
        if let Ok(bytes) = self.try_get(artifact).await {
            return Ok(Some(bytes));
        }
        // A replica may be a moment behind.
        if !self.has(artifact).await? && self.is_replicated {
            tokio::time::sleep(SILENCE / 50).await;
        }
        match self.has(artifact).await? {
            true => (|| self.try_get(artifact)).retry(patience()).await.map(Some),
            false => Ok(None),
        }
    }

    async fn try_get(&self, artifact: &Artifact) -> Result<Vec<u8>> {
        if artifact.size == 0 {
            return Ok(Vec::new());
        }
        let name = artifact.sha256.as_str();
        let doing = format!("read the artifact {name}");
        let mut object = self.store.get(name).await.map_err(Error::nats(&doing))?;
        let mut bytes = Vec::with_capacity(1 << 16);
        // A server that goes away in the middle of an object says nothing.
        loop {
            let read = tokio::time::timeout(SILENCE, object.read_buf(&mut bytes)).await;
            match read.map_err(Error::nats(&doing))? {
                Ok(0) => break,
                Ok(_) => {}
                // The store's own check has failed, so that of the digest will.
                Err(_) if bytes.len() as u64 >= artifact.size => break,
                Err(error) => return Err(Error::nats(&doing)(error)),
            }
        }
        Ok(bytes)
    }

    /// The artifact as a file in the cache, for programs that want a path.
    pub async fn file(&self, artifact: &Artifact) -> Result<PathBuf> {
        let path = self.cache.join(artifact.sha256.as_str());
        // The cache gives up first what has gone unused for longest.
        let _ = std::fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        self.save(artifact, &path).await?;
        Ok(path)
    }

    /// Writes the artifact to `path`, whole or not at all, unless a file is there.
    pub async fn save(&self, artifact: &Artifact, path: &Path) -> Result<()> {
        if path.exists() {
            return Ok(());
        }
        let bytes = self.get(artifact).await?;
        let directory = path.parent().unwrap_or(Path::new("."));
        let write = || {
            std::fs::create_dir_all(directory)?;
            let mut file = tempfile::NamedTempFile::new_in(directory)?;
            file.write_all(&bytes)?;
            file.persist(path).map(drop).map_err(|error| error.error)
        };
        write().map_err(Error::file(path))
    }
}
