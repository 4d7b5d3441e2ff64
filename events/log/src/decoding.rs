//! Decodes entries on other threads, while the caller fetches entries and updates its state.

use abaci_events::{Record, Unreadable};
use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use tokio::task::JoinError;

use crate::{Entry, Result};

const BATCH: usize = 256;
const BATCHES_AHEAD: usize = 4;
/// Decoding fewer entries than this is faster than waking another thread.
const MIN_BATCH_FOR_THREAD: usize = 16;

pub type Decoded = (Entry, std::result::Result<Record, Unreadable>);

/// Pairs each entry with its decoded record, in order. No entry waits for a batch to fill.
pub fn decoded(
    entries: impl Stream<Item = Result<Entry>> + Send + 'static,
) -> BoxStream<'static, Result<Decoded>> {
    let batches = entries.ready_chunks(BATCH).map(async |batch| match batch.len() {
        ..MIN_BATCH_FOR_THREAD => decode(batch),
        _ => match tokio::task::spawn_blocking(|| decode(batch))
            .await
            .map_err(JoinError::try_into_panic)
        {
            Ok(batch) => batch,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The Tokio runtime is shutting down. Continuing would skip this batch.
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
