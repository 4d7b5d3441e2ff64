//! The tasks and bugs as the log has them now.

use abaci_events::Unreadable;
use abaci_log::{Entry, Log, Result, decoded};
use abaci_replay::State;
use futures::TryStreamExt;

pub(crate) const SNAPSHOT: &str = "state";

/// It reads only what its snapshot lacks, and tells `skipped` of each message there that is no event.
pub async fn state(log: &Log, skipped: impl Fn(&Entry, &Unreadable)) -> Result<State> {
    let (mut snapshot, kept) = log.snapshot(SNAPSHOT).await;
    let (mut state, mut last): (State, _) = (kept.unwrap_or_default(), None);
    let mut entries = decoded(log.read_after(snapshot.position()).await?);
    while let Some((entry, record)) = entries.try_next().await? {
        match record {
            Ok(record) => state.evolve(&record),
            Err(why) => skipped(&entry, &why),
        }
        last = Some(entry);
    }
    if let Some(last) = last.filter(|last| snapshot.is_due(last.sequence)) {
        snapshot.keep(&last, &state);
    }
    Ok(state)
}
