//! Checking entries on another thread, while this one fetches and folds.

use abaci_events::{Record, Unreadable};
use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use tokio::task::JoinError;

use crate::{Entry, Result};

const BATCH: usize = 256;
const BATCHES_AHEAD: usize = 4;
/// Fewer are done sooner than another thread wakes.
const FEWEST: usize = 16;

pub type Decoded = (Entry, std::result::Result<Record, Unreadable>);

/// Each entry with its record, in order. None waits for a batch to fill.
pub fn decoded(
    entries: impl Stream<Item = Result<Entry>> + Send + 'static,
) -> BoxStream<'static, Result<Decoded>> {
    let batches = entries.ready_chunks(BATCH).map(async |batch| match batch.len() {
        ..FEWEST => decode(batch),
        _ => match tokio::task::spawn_blocking(|| decode(batch))
            .await
            .map_err(JoinError::try_into_panic)
        {
            Ok(batch) => batch,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is ending. To go on would leave a gap.
            Err(Err(_)) => std::future::pending().await,
        },
    });
    batches.buffered(BATCHES_AHEAD).flat_map(stream::iter).boxed()
}

fn decode(batch: Vec<Result<Entry>>) -> Vec<Result<Decoded>> {
    let with_record = |entry: Entry| {
        let record = entry.record();
        (entry, record)
    };
    batch.into_iter().map(|entry| entry.map(with_record)).collect()
}
