//! Unpacks and stores the files that users send, within their budgets of memory and of disk.

use abaci_events::Artifact;
use abaci_messages::message;

use super::{
    Access, Caller, Decision, MAX_CRASH_BYTES, Refusal, RefusalKind, Reservation, Result, Service,
};
use crate::input;

fn plain_text(body: Vec<u8>) -> Result<Vec<u8>> {
    let text = input::unpacked(&body[..], MAX_CRASH_BYTES as u64).map_err(|error| {
        Refusal::new(
            RefusalKind::Malformed,
            message!(refusal_bad_gzip, error),
            message!(refusal_bad_gzip_cure),
        )
    })?;
    Ok(input::plain(text.ok_or_else(|| {
        let cause = message!(refusal_log_too_large, limit = MAX_CRASH_BYTES >> 20);
        Refusal::new(RefusalKind::TooLarge, cause, message!(refusal_log_too_large_cure))
    })?))
}

impl Service {
    /// Gives `read` the text of an upload, on another thread. The text counts against its sender's
    /// memory budget until the reservation is dropped.
    pub(super) async fn unpack<T: Send + 'static>(
        &self,
        caller: &Caller,
        body: Vec<u8>,
        read: fn(Vec<u8>) -> Result<T>,
    ) -> Result<(T, Reservation)> {
        let size = input::max_unpacked_bytes(&body).min(MAX_CRASH_BYTES);
        let reservation = self.unpacking.reserve(caller, size).await?;
        tokio::task::spawn_blocking(move || Ok((read(plain_text(body)?)?, reservation))).await?
    }

    /// Checks the user's quota and the free disk space. A file that the user has already stored
    /// takes no more room.
    fn check_room(&self, caller: &Caller, artifact: &Artifact) -> Result<()> {
        let (user, current) = (caller.user(), self.follower.read());
        let uploads = current.state.uploads();
        let new = if uploads.has(user, artifact) { 0 } else { artifact.size };
        let (used, quota) = (uploads.bytes(user) >> 20, self.storage.user_mb);
        if new > 0 && uploads.bytes(user) + new > self.storage.user_bytes() {
            return Err(Refusal::new(
                RefusalKind::NoRoom,
                message!(refusal_over_quota, used, quota),
                message!(refusal_over_quota_cure),
            ));
        }
        Ok(self.follower.log().check_room_for_work(new)?)
    }

    /// Stores a file, if `would_write` (the decision that follows) gives an event. For a refused or
    /// repeated request nothing is stored, because no event would refer to the file and no quota would
    /// count it.
    pub(super) async fn store<T>(
        &self,
        caller: &Caller,
        (bytes, artifact): (&[u8], &Artifact),
        would_write: impl Fn(&Access<'_>) -> Result<Decision<T>>,
    ) -> Result<()> {
        if self.with_access(caller, would_write)?.0.is_some() {
            self.check_room(caller, artifact)?;
            self.follower.log().artifacts().put(bytes).await?;
        }
        Ok(())
    }
}
