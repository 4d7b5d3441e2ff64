//! Keeps a host's cache, and the store of artifacts, within their quotas.

mod artifacts;

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use abaci_runtime::ActorContext;
use serde::Serialize;

use crate::host::Host;
pub use artifacts::collect_artifacts;

const PERIOD: Duration = Duration::from_secs(300);
/// After a collection, the collector pauses for at least this many times as long as it took.
const PAUSE_FACTOR: u32 = 20;
/// A job may still be using a cached artifact this long after it asked for it.
const MAX_TIME_IN_USE: Duration = Duration::from_secs(2 * 3600);

/// The result of a collection. `removed` counts items, and the other fields are in bytes.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Collected {
    pub quota: u64,
    pub before: u64,
    pub freed: u64,
    pub removed: usize,
}

impl Collected {
    pub(crate) fn of(before: u64, quota_mb: u64) -> Self {
        Self { quota: quota_mb.saturating_mul(1 << 20), before, ..Self::default() }
    }

    pub fn is_over_quota(&self) -> bool {
        self.before.saturating_sub(self.freed) > self.quota
    }

    /// Whether to remove more. A collection goes down to 90% of the quota, so that the next one is
    /// not needed soon.
    pub(crate) fn wants_more(&self) -> bool {
        self.before > self.quota && self.before.saturating_sub(self.freed) > self.quota / 10 * 9
    }

    pub(crate) fn count(&mut self, size: u64) {
        (self.freed, self.removed) = (self.freed + size, self.removed + 1);
    }
}

/// Collects periodically until the process shuts down. Only a process that runs IntentActor
/// collects the artifact store.
pub(crate) async fn run(context: ActorContext, host: Arc<Host>, collects_artifacts: bool) {
    let mut pause = PERIOD;
    while tokio::time::timeout(pause, context.draining()).await.is_err() {
        let (start, log, host, runtime) =
            (Instant::now(), context.log.clone(), host.clone(), tokio::runtime::Handle::current());
        // Collection reads the whole log, so it gets its own thread. That way it delays neither the
        // actors nor a shutdown.
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            let (cache, quotas) = (&host.cache, host.storage);
            let artifacts = collects_artifacts
                .then(|| runtime.block_on(collect_artifacts(&log, quotas, false)));
            let _ = sender.send([
                ("cache", Some(Ok(collect_cache(cache, quotas.cache_mb, false)))),
                ("artifacts", artifacts),
            ]);
        });
        for (what, collected) in
            receiver.await.into_iter().flatten().filter_map(|(what, it)| Some((what, it?)))
        {
            match collected {
                Ok(it) if it.is_over_quota() => tracing::warn!(
                    ?it,
                    "what is needed of the {what} is more than storage.{what}_mb"
                ),
                Ok(it) => tracing::info!(?it, "collected the {what}"),
                Err(error) => tracing::warn!(cure = error.cure.to_string(), "{error}"),
            }
        }
        pause = PERIOD.max(start.elapsed() * PAUSE_FACTOR);
    }
}

fn size(path: &Path) -> u64 {
    let Ok(own) = path.symlink_metadata() else { return 0 };
    let inner =
        own.is_dir().then(|| fs::read_dir(path).ok()).flatten().into_iter().flatten().flatten();
    own.blocks() * 512 + inner.map(|it| size(&it.path())).sum::<u64>()
}

/// Removes cached artifacts and object directories, starting with the least recently used. The
/// objects of the most recently used kernel configuration are always kept.
pub fn collect_cache(cache: &Path, quota_mb: u64, dry_run: bool) -> Collected {
    let mut collected = Collected::of(size(cache), quota_mb);
    let listed = |directory: &str| {
        fs::read_dir(cache.join(directory)).into_iter().flatten().flatten().map(|it| it.path())
    };
    let used = |path: &Path| {
        path.metadata().and_then(|it| it.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
    };
    // While a build holds the lock on the work tree, no object directory is removed.
    let slot = File::open(cache.join("slot/lock"))
        .ok()
        .filter(|lock| collected.is_over_quota() && lock.try_lock().is_ok());
    let is_objects = |path: &PathBuf| {
        slot.is_some()
            && path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"objects-"))
    };
    let mut removable = Vec::from_iter(
        listed("slot").filter(is_objects).map(|it| (used(&it.join("abaci.configured")), it)),
    );
    removable.sort();
    removable.pop();
    removable.extend(
        listed("artifacts")
            .map(|it| (used(&it), it))
            .filter(|it| it.0.elapsed().is_ok_and(|age| age > MAX_TIME_IN_USE)),
    );
    removable.sort();
    for (_, path) in removable {
        if !collected.wants_more() {
            break;
        }
        collected.count(size(&path));
        if !dry_run {
            // `.config` goes first, so that a partly removed object directory is rebuilt.
            let _ = fs::remove_file(path.join(".config"));
            let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        }
    }
    collected
}
