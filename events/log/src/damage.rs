//! Detects data loss in the store.
//!
//! nats-server truncates a damaged file to its last good message without telling any client. So
//! each process compares the streams with the highest sequences that it has seen, and with the
//! high-water mark of what was synced.

use abaci_messages::{Text, message};
use async_nats::jetstream::stream::State;

use crate::{
    Error, ErrorKind, Log, Result,
    mark::{Mark, nanoseconds},
    store::{Store, TrackedStream},
};

impl Store {
    fn damage_error(&self, finding: Text) -> Error {
        let cure = match self.directory {
            Some(_) => message!(store_damaged_private_cure),
            None => message!(store_damaged_external_cure),
        };
        Error::new(message!(store_damaged, finding), cure).with_kind(ErrorKind::Damaged)
    }

    /// Records damage. From now on, this process writes nothing.
    pub(crate) fn record_damage(&self, finding: Text) -> Error {
        let error = self.damage_error(finding);
        self.damage
            .send_if_modified(|first| first.is_none() && first.replace(error.clone()).is_none());
        error
    }

    pub(crate) fn check_undamaged(&self) -> Result<()> {
        self.damage.borrow().clone().map_or(Ok(()), Err)
    }

    /// Returns a stream's state, or records damage if the stream has shrunk. A cluster is not
    /// checked, because a new leader may lag for a moment.
    async fn state_unless_shrunk(
        &self,
        stream: &TrackedStream,
        name: fn() -> Text,
    ) -> Result<State> {
        self.check_undamaged()?;
        let (seen, state) = (stream.highest(), stream.state().await?);
        match state.last_sequence {
            last if last < seen && self.replicas() == 1 => {
                Err(self.record_damage(message!(store_stream_shrank, stream = name(), seen, last)))
            }
            _ => Ok(state),
        }
    }

    pub(crate) async fn checked_events(&self) -> Result<State> {
        let state =
            self.state_unless_shrunk(&self.events, || message!(store_stream_events)).await?;
        match state.last_sequence.saturating_sub(state.messages) {
            lost @ 1.. if self.replicas() == 1 => Err(self.record_damage(message!(
                store_events_missing,
                lost,
                total = state.last_sequence
            ))),
            _ => Ok(state),
        }
    }

    pub(crate) async fn checked_artifacts(&self) -> Result<State> {
        self.state_unless_shrunk(&self.artifacts, || message!(store_stream_artifacts)).await
    }

    /// The high-water mark of what was synced, if there is one yet.
    pub(crate) fn mark(&self) -> Result<Option<Mark>> {
        let Some(directory) = &self.directory else { return Ok(None) };
        Mark::read(directory).map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => {
                self.record_damage(message!(store_mark_unreadable, path = Mark::path(directory)))
            }
            _ => Error::file(directory)(error),
        })
    }

    /// Checks that the server still has all that was synced.
    pub(crate) async fn verify(&self) -> Result<()> {
        let Some(Mark { events: synced, artifacts }) = self.mark()? else {
            return self.checked_events().await.map(drop);
        };
        // Reading a message makes the server check its file, and truncate the file if it is
        // damaged.
        let last_synced = match synced.sequence {
            0 => None,
            sequence => self.events.message(sequence).await?,
        };
        let last = self.events.state().await?.last_sequence;
        let stored_at = last_synced.map_or(synced.stored_at_ns, |it| nanoseconds(it.time.into()));
        let artifacts_last = self.artifacts.state().await?.last_sequence;
        let finding = if last < synced.sequence {
            message!(store_synced_events_lost, first = last + 1, last = synced.sequence)
        } else if stored_at != synced.stored_at_ns {
            message!(store_synced_event_replaced, sequence = synced.sequence)
        } else if artifacts_last < artifacts.sequence {
            let lost = artifacts.sequence - artifacts_last;
            message!(store_synced_artifacts_lost, lost)
        } else {
            return self.checked_events().await.map(drop);
        };
        Err(self.record_damage(finding))
    }
}

impl Log {
    /// Fails if this process has found damage. A damaged log can still be read, to save what is
    /// left.
    pub fn check_undamaged(&self) -> Result<()> {
        self.store.check_undamaged()
    }

    /// Waits until this process finds damage.
    pub async fn damaged(&self) -> Error {
        let mut damage = self.store.damage.subscribe();
        loop {
            if let Some(error) = damage.borrow_and_update().clone() {
                return error;
            }
            // The sender lives as long as `self` does.
            let _ = damage.changed().await;
        }
    }
}
