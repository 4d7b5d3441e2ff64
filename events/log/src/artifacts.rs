//! Large things, named by digest: in the server's object store, and cached as local files.

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use abaci_events::Artifact;
use async_nats::jetstream::{
    Context,
    object_store::{Config, InfoErrorKind, ObjectStore},
};
use backon::Retryable;
use tokio::io::AsyncReadExt;

use crate::{Error, Result, patience};

const BUCKET: &str = "abaci-artifacts";
const SILENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Artifacts {
    store: ObjectStore,
    cache: PathBuf,
}

impl Artifacts {
    pub(crate) async fn open(context: &Context, cache: PathBuf) -> Result<Self> {
        let store = match context.get_object_store(BUCKET).await {
            Ok(store) => store,
            Err(_) => context
                .create_object_store(Config { bucket: BUCKET.into(), ..Default::default() })
                .await
                .map_err(Error::nats("open the artifact store"))?,
        };
        Ok(Self { store, cache })
    }

    pub async fn put(&self, bytes: &[u8]) -> Result<Artifact> {
        (|| self.try_put(bytes)).retry(patience()).await
    }

    async fn try_put(&self, bytes: &[u8]) -> Result<Artifact> {
        let artifact = Artifact::of(bytes);
        let name = artifact.sha256.as_str();
        // Writing an object again would purge the chunks that someone may be reading.
        match self.store.info(name).await {
            Ok(_) => {}
            Err(error) if error.kind() == InfoErrorKind::NotFound => {
                let stored = self.store.put(name, &mut &*bytes).await;
                stored.map_err(Error::nats("store an artifact"))?;
            }
            Err(error) => return Err(Error::nats("store an artifact")(error)),
        }
        Ok(artifact)
    }

    pub async fn get(&self, artifact: &Artifact) -> Result<Vec<u8>> {
        (|| self.try_get(artifact)).retry(patience()).await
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
            if read.map_err(Error::nats(&doing))?.map_err(Error::nats(&doing))? == 0 {
                break;
            }
        }
        if Artifact::of(&bytes) != *artifact {
            return Err(Error::new(
                format!("the artifact {name} does not match its digest"),
                "restore the server's store from a backup",
            ));
        }
        Ok(bytes)
    }

    /// The artifact as a file in the cache, for programs that want a path.
    pub async fn file(&self, artifact: &Artifact) -> Result<PathBuf> {
        let path = self.cache.join(artifact.sha256.as_str());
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
