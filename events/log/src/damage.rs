//! Notices that the store has lost something.
//!
//! nats-server cuts a file back to its last good message, and tells no client. So each process compares
//! the streams with what it has seen itself, and with the mark of what was synced.

use async_nats::jetstream::stream::State;

use crate::{
    Error, ErrorKind, Log, Result,
    mark::{Mark, nanoseconds},
    store::{Store, TrackedStream},
};

impl Store {
    pub(crate) fn damage_error(&self, finding: &str) -> Error {
        let cure = match self.directory {
            Some(_) => {
                "check the disk; then restore a backup into a new home with `abaci import`, or go on \
                 with what is left by running `abaci salvage`"
            }
            None => {
                "check the NATS server's disk; then restore a backup into an empty server with `abaci \
                 import`, or move what is left there with `abaci export` and `abaci import --accept-damage`"
            }
        };
        Error::new(format!("the store is damaged: {finding}"), cure).of_kind(ErrorKind::Damaged)
    }

    /// From here on, this process writes nothing.
    pub(crate) fn record_damage(&self, finding: &str) -> Error {
        let error = self.damage_error(finding);
        self.damage
            .send_if_modified(|first| first.is_none() && first.replace(error.clone()).is_none());
        error
    }

    pub(crate) fn check_undamaged(&self) -> Result<()> {
        self.damage.borrow().clone().map_or(Ok(()), Err)
    }

    /// The state of a stream that has not shrunk. In a cluster, a new leader may lag for a moment.
    async fn unshrunk(&self, stream: &TrackedStream, name: &str) -> Result<State> {
        self.check_undamaged()?;
        let (seen, state) = (stream.highest(), stream.state().await?);
        match state.last_sequence {
            last if last < seen && self.replicas() == 1 => Err(self.record_damage(&format!(
                "the {name} had {seen} messages a moment ago, and now it has {last}"
            ))),
            _ => Ok(state),
        }
    }

    pub(crate) async fn checked_events(&self) -> Result<State> {
        let state = self.unshrunk(&self.events, "log").await?;
        match state.last_sequence.saturating_sub(state.messages) {
            lost @ 1.. if self.replicas() == 1 => Err(self.record_damage(&format!(
                "{lost} of the log's {} events are missing",
                state.last_sequence
            ))),
            _ => Ok(state),
        }
    }

    pub(crate) async fn checked_artifacts(&self) -> Result<State> {
        self.unshrunk(&self.artifacts, "artifact store").await
    }

    /// The mark of what was synced, unless there is none yet.
    pub(crate) fn mark(&self) -> Result<Option<Mark>> {
        let Some(directory) = &self.directory else { return Ok(None) };
        Mark::read(directory).map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => self.record_damage(&format!(
                "{} cannot be read, so a loss of events cannot be ruled out",
                Mark::path(directory).display()
            )),
            _ => Error::file(directory)(error),
        })
    }

    /// Checks that the server still has all that was synced.
    pub(crate) async fn verify(&self) -> Result<()> {
        let Some(Mark { events: synced, artifacts }) = self.mark()? else {
            return self.checked_events().await.map(drop);
        };
        // Reading a message makes the server look at its file, and cut that if it is damaged.
        let last_synced = match synced.sequence {
            0 => None,
            sequence => self.events.message(sequence).await?,
        };
        let last = self.events.state().await?.last_sequence;
        let stored_at = last_synced.map_or(synced.stored_at_ns, |it| nanoseconds(it.time.into()));
        let artifacts_last = self.artifacts.state().await?.last_sequence;
        let finding = if last < synced.sequence {
            format!("events {} to {} were synced, and are lost", last + 1, synced.sequence)
        } else if stored_at != synced.stored_at_ns {
            format!("event {} is not the one that was synced", synced.sequence)
        } else if artifacts_last < artifacts.sequence {
            let lost = artifacts.sequence - artifacts_last;
            format!("the last {lost} pieces of artifacts that were synced are lost")
        } else {
            return self.checked_events().await.map(drop);
        };
        Err(self.record_damage(&finding))
    }
}

impl Log {
    /// Fails if this process has found damage. A damaged log can still be read, to save what is left.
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
