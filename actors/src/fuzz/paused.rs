//! Keeps a campaign in memory between two slices. The next slice then starts where the last one
//! ended, and does not run the whole corpus again. This is only a cache: a slice that comes late,
//! or to another worker, starts from the stored corpus.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use abaci_events::{Artifact, TaskId, job::FuzzSlice};
use abaci_fuzzer::Campaign;

/// Nothing tells a worker that a slice was the last, so a campaign is dropped after this time.
const KEPT_FOR: Duration = Duration::from_secs(60);

/// A slice's task, its corpus, and the time that the task has fuzzed before it.
type Key = (TaskId, Artifact, u64);

fn paused() -> MutexGuard<'static, BTreeMap<Key, Campaign>> {
    static PAUSED: Mutex<BTreeMap<Key, Campaign>> = Mutex::new(BTreeMap::new());
    PAUSED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the campaign of a slice that ended with this corpus and total time.
pub(super) fn keep(task: TaskId, corpus: &Artifact, elapsed_ms: u64, campaign: Campaign) {
    let key = (task, corpus.clone(), elapsed_ms);
    paused().insert(key.clone(), campaign);
    std::thread::spawn(move || {
        std::thread::sleep(KEPT_FOR);
        paused().remove(&key);
    });
}

/// The campaign that the slice `work` continues, if this process has it.
pub(super) fn take(task: TaskId, work: &FuzzSlice) -> Option<Campaign> {
    paused().remove(&(task, work.corpus.clone()?, work.so_far.elapsed_ms))
}
