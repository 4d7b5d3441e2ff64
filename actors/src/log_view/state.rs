//! Reads the current tasks and bugs from the log.

use abaci_events::Unreadable;
use abaci_log::{Entry, Log, Result, decoded};
use abaci_replay::State;
use futures::TryStreamExt;

pub(super) const SNAPSHOT: &str = "state";

/// Loads the snapshot and applies the events after it. `skipped` is called for each of those
/// entries that is not a readable event.
pub async fn read_state(log: &Log, skipped: impl Fn(&Entry, &Unreadable)) -> Result<State> {
    let (mut snapshot, saved) = log.snapshot(SNAPSHOT).await;
    let (mut state, mut last): (State, _) = (saved.unwrap_or_default(), None);
    let mut entries = decoded(log.read_after(snapshot.position()).await?);
    while let Some((entry, record)) = entries.try_next().await? {
        match record {
            Ok(record) => state.evolve(&record),
            Err(why) => skipped(&entry, &why),
        }
        last = Some(entry);
    }
    if let Some(last) = last.filter(|last| snapshot.is_due(last.sequence)) {
        snapshot.save(&last, &state);
    }
    Ok(state)
}
