//! Keeps a host's cache, and the store of artifacts, within their quotas.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use abaci_events::{Artifact, Event, Origin, Sealed, Sequence, Source, Subject, TaskId, UserId};
use abaci_log::{Appended, Log, Result};
use abaci_replay::Holdings;
use abaci_rules::RULES_VERSION;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::{crew::Shift, folding};

const PERIOD: Duration = Duration::from_secs(300);
/// It rests so many times as long as it has worked.
const REST: u32 = 20;
/// A file that a job has asked for may be in use for this long.
const IN_USE: Duration = Duration::from_secs(2 * 3600);
/// By then an artifact that no event names is one that a killed job left.
const ORPHANED: Duration = Duration::from_secs(24 * 3600);
const MOST_IN_AN_EVENT: usize = 2000;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct StorageSettings {
    pub cache_mb: u64,
    pub artifacts_mb: u64,
}

impl Default for StorageSettings {
    fn default() -> Self {
        Self { cache_mb: 30_000, artifacts_mb: 20_000 }
    }
}

/// In bytes, apart from `removed`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Collected {
    pub quota: u64,
    pub before: u64,
    pub freed: u64,
    pub removed: usize,
}

impl Collected {
    fn of(before: u64, quota_mb: u64) -> Self {
        Self { quota: quota_mb.saturating_mul(1 << 20), before, ..Self::default() }
    }

    pub fn is_over(&self) -> bool {
        self.before.saturating_sub(self.freed) > self.quota
    }

    /// Once it has begun it frees a tenth more, so that it need not soon begin again.
    fn take(&mut self, size: u64) -> bool {
        let goes = self.before > self.quota
            && self.before.saturating_sub(self.freed) > self.quota / 10 * 9;
        (self.freed, self.removed) =
            (self.freed + if goes { size } else { 0 }, self.removed + usize::from(goes));
        goes
    }
}

/// Artifacts are the business of whoever runs IntentActor.
pub(crate) async fn run(shift: Shift, minds_artifacts: bool) {
    let mut rest = PERIOD;
    while tokio::time::timeout(rest, shift.draining()).await.is_err() {
        let (start, own, runtime) =
            (Instant::now(), shift.clone(), tokio::runtime::Handle::current());
        // It reads the whole log, which must not hold up the actors. Nor does a stop wait for it.
        let (tell, told) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            let (cache, quotas) = (&own.host.cache, own.host.storage);
            let artifacts = minds_artifacts
                .then(|| runtime.block_on(collect_artifacts(&own.log, quotas.artifacts_mb, false)));
            let _ = tell.send([
                ("cache", Some(Ok(collect_cache(cache, quotas.cache_mb, false)))),
                ("artifacts", artifacts),
            ]);
        });
        for (what, collected) in
            told.await.into_iter().flatten().filter_map(|(what, it)| Some((what, it?)))
        {
            match collected {
                Ok(it) if it.is_over() => tracing::warn!(
                    ?it,
                    "what is needed of the {what} is more than storage.{what}_mb"
                ),
                Ok(it) => tracing::info!(?it, "collected the {what}"),
                Err(error) => tracing::warn!(cure = error.cure, "{error}"),
            }
        }
        rest = PERIOD.max(start.elapsed() * REST);
    }
}

fn size(path: &Path) -> u64 {
    let Ok(own) = path.symlink_metadata() else { return 0 };
    let inner =
        own.is_dir().then(|| fs::read_dir(path).ok()).flatten().into_iter().flatten().flatten();
    own.blocks() * 512 + inner.map(|it| size(&it.path())).sum::<u64>()
}

/// Removes copies of artifacts, and the objects of all configurations but the last, the least lately used first.
pub fn collect_cache(cache: &Path, quota_mb: u64, is_dry: bool) -> Collected {
    let mut collected = Collected::of(size(cache), quota_mb);
    let listed = |directory: &str| {
        fs::read_dir(cache.join(directory)).into_iter().flatten().flatten().map(|it| it.path())
    };
    let used = |path: &Path| {
        path.metadata().and_then(|it| it.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
    };
    // While a build has the work tree, its objects are left for another time.
    let slot = File::open(cache.join("slot/lock"))
        .ok()
        .filter(|lock| collected.is_over() && lock.try_lock().is_ok());
    let is_objects = |path: &PathBuf| {
        slot.is_some()
            && path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"objects-"))
    };
    let mut spare = Vec::from_iter(
        listed("slot").filter(is_objects).map(|it| (used(&it.join("abaci.configured")), it)),
    );
    spare.sort();
    spare.pop();
    spare.extend(
        listed("artifacts")
            .map(|it| (used(&it), it))
            .filter(|it| it.0.elapsed().is_ok_and(|age| age > IN_USE)),
    );
    spare.sort();
    for (_, path) in spare {
        if collected.take(size(&path)) && !is_dry {
            // Without its configuration, whatever is left of a directory is built again.
            let _ = fs::remove_file(path.join(".config"));
            let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        }
    }
    collected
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

/// Removes artifacts that nothing needs, the least lately named first, and says so in the log.
pub async fn collect_artifacts(log: &Log, quota_mb: u64, is_dry: bool) -> Result<Collected> {
    let mut collected = Collected::of(log.artifacts().size().await?, quota_mb);
    if !collected.is_over() {
        return Ok(collected);
    }
    let (stored, state) = (log.artifacts().list().await?, folding::state(log, |_, _| {}).await?);
    let mut holdings = Holdings::new(&state);
    let mut at = hold(log, &mut holdings, Sequence(0)).await?;
    let mut spare = Vec::from_iter(stored.into_iter().filter_map(|it| {
        let is_old = it.since.elapsed().is_ok_and(|age| age > ORPHANED);
        Some((holdings.spare(&it.artifact).filter(|named| named.0 > 0 || is_old)?, it.artifact))
    }));
    spare.sort();
    let going =
        Vec::from_iter(spare.into_iter().map(|it| it.1).filter(|it| collected.take(it.size)));
    for artifacts in going.chunks(MOST_IN_AN_EVENT).filter(|_| !is_dry) {
        announce(log, &Event::ArtifactsCollected { artifacts: artifacts.into() }).await?;
        for artifact in artifacts {
            // A job may have taken it up again before its actor had read that.
            at = hold(log, &mut holdings, at).await?;
            match holdings.spare(artifact) {
                Some(_) => log.artifacts().remove(artifact).await?,
                None => {
                    (collected.freed, collected.removed) =
                        (collected.freed - artifact.size, collected.removed - 1)
                }
            }
        }
    }
    Ok(collected)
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
