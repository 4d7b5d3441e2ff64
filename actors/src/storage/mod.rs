//! Keeps a host's cache, and the store of artifacts, within their quotas.

pub(crate) mod artifacts;

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use abaci_runtime::ActorContext;
use serde::Serialize;

use crate::{host::Host, storage::artifacts::collect_artifacts};

const PERIOD: Duration = Duration::from_secs(300);
/// It rests so many times as long as it has worked.
const REST: u32 = 20;
/// A file that a job has asked for may be in use for this long.
const IN_USE: Duration = Duration::from_secs(2 * 3600);

/// In bytes, apart from `removed`.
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

    pub fn is_over(&self) -> bool {
        self.before.saturating_sub(self.freed) > self.quota
    }

    /// Once it has begun it frees a tenth more, so that it need not soon begin again.
    pub(crate) fn wants_more(&self) -> bool {
        self.before > self.quota && self.before.saturating_sub(self.freed) > self.quota / 10 * 9
    }

    pub(crate) fn count(&mut self, size: u64) {
        (self.freed, self.removed) = (self.freed + size, self.removed + 1);
    }
}

/// Artifacts are the business of whoever runs IntentActor.
pub(crate) async fn run(context: ActorContext, host: Arc<Host>, minds_artifacts: bool) {
    let mut rest = PERIOD;
    while tokio::time::timeout(rest, context.draining()).await.is_err() {
        let (start, log, host, runtime) =
            (Instant::now(), context.log.clone(), host.clone(), tokio::runtime::Handle::current());
        // It reads the whole log, which must not hold up the actors. Nor does a stop wait for it.
        let (tell, told) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            let (cache, quotas) = (&host.cache, host.storage);
            let artifacts =
                minds_artifacts.then(|| runtime.block_on(collect_artifacts(&log, quotas, false)));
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
        if !collected.wants_more() {
            break;
        }
        collected.count(size(&path));
        if !is_dry {
            // Without its configuration, whatever is left of a directory is built again.
            let _ = fs::remove_file(path.join(".config"));
            let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        }
    }
    collected
}
