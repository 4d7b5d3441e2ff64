//! Keeps the private server's disk from filling up, because nats-server 2.9 hangs if a write fails.
//!
//! New work is refused first, then artifacts, and events last. So work that was accepted can still
//! record its results, and a person can still cancel a task or collect artifacts.

use abaci_messages::message;
use std::{path::Path, sync::atomic::Ordering, time::Duration};

use crate::{Error, ErrorKind, Log, Result, store::Store};

/// The reserve is a tenth of the file system, within these bounds.
const MIN_RESERVE: u64 = 1 << 20;
const MAX_RESERVE: u64 = 256 << 20;
/// How often a write that has not finished looks whether the disk has filled up meanwhile.
const FULL_DISK_CHECK_PERIOD: Duration = Duration::from_secs(5);

/// A kind of write. Its value is how many quarters of the reserve it must leave free.
#[derive(Clone, Copy)]
pub(crate) enum Write {
    NewWork = 4,
    Artifact = 2,
    Event = 1,
}

pub(crate) fn check_room(directory: &Path, write: Write, bytes: u64) -> Result<()> {
    let disk = nix::sys::statvfs::statvfs(directory)
        .map_err(|errno| Error::file(directory)(errno.into()))?;
    let [size, free] = [disk.blocks(), disk.blocks_available()].map(|it| it * disk.fragment_size());
    let needed = bytes + (size / 10).clamp(MIN_RESERVE, MAX_RESERVE) / 4 * write as u64;
    // Some network file systems report a size of zero.
    if free >= needed || size == 0 {
        return Ok(());
    }
    let [free, needed] = [free, needed].map(|it| format!("{:.1}", it as f64 / f64::from(1 << 20)));
    let cause = message!(store_disk_full, free, needed);
    let cure = message!(store_disk_full_cure);
    Err(Error::new(cause, cure).with_kind(ErrorKind::DiskFull))
}

/// Disk space that is reserved for an artifact while it is being written.
pub(crate) struct Reservation<'a> {
    store: &'a Store,
    bytes: u64,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.store.bytes_in_flight.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Store {
    pub(crate) fn check_room(&self, write: Write, bytes: u64) -> Result<()> {
        self.check_undamaged()?;
        self.directory.as_ref().map_or(Ok(()), |it| check_room(it, write, bytes))
    }

    pub(crate) async fn unless_disk_fills<T, E: From<Error>>(
        &self,
        write: impl Future<Output = std::result::Result<T, E>>,
    ) -> std::result::Result<T, E> {
        let Some(directory) = &self.directory else { return write.await };
        let filled = async {
            loop {
                tokio::time::sleep(FULL_DISK_CHECK_PERIOD).await;
                match check_room(directory, Write::Event, 0) {
                    Err(error) if error.kind == ErrorKind::DiskFull => return error,
                    _ => {}
                }
            }
        };
        tokio::select! {
            biased;
            written = write => written,
            error = filled => Err(error.into()),
        }
    }

    pub(crate) fn reserve(&self, bytes: u64) -> Result<Reservation<'_>> {
        let others = self.bytes_in_flight.fetch_add(bytes, Ordering::Relaxed);
        let reservation = Reservation { store: self, bytes };
        self.check_room(Write::Artifact, others + bytes).map(|()| reservation)
    }
}

impl Log {
    /// Runs `write`, but gives up if another program fills the disk meanwhile. The server may then
    /// not answer until there is room again. What was written so far may or may not be stored.
    pub async fn unless_disk_fills<T, E: From<Error>>(
        &self,
        write: impl Future<Output = std::result::Result<T, E>>,
    ) -> std::result::Result<T, E> {
        self.store.unless_disk_fills(write).await
    }

    /// Returns the error of a full disk in place of `error`, if that is why the server did not answer.
    pub fn full_disk_or(&self, error: Error) -> Error {
        match self.store.check_room(Write::Event, 0) {
            Err(full) if full.kind == ErrorKind::DiskFull && error.is_retryable() => full,
            _ => error,
        }
    }

    /// Fails if the disk is too full to accept new work that stores `bytes` bytes.
    pub fn check_room_for_work(&self, bytes: u64) -> Result<()> {
        self.store.check_room(Write::NewWork, bytes)
    }
}
