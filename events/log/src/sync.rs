//! Syncs the private server's files to disk.
//!
//! nats-server writes a message to its file before it answers, but version 2.9 syncs that file only
//! every two minutes. ABACI owns the directory, so it syncs the files itself. Concurrent callers
//! share one sync.

use abaci_messages::message;
use std::{
    fs::{self, File},
    io,
    path::Path,
    time::Instant,
};

use async_nats::jetstream::stream::State;
use backon::Retryable;

use crate::{
    Error, Log, Result,
    mark::{Mark, Position, nanoseconds},
    retries,
    store::{ARTIFACT_STREAM, EVENT_STREAM, Store},
};

/// Where the server keeps the streams of its one account.
const STREAMS: &str = "store/jetstream/$G/streams";

#[derive(Default)]
pub(crate) struct SyncState {
    /// When the last successful sync began. Everything written before then is on disk.
    began: Option<Instant>,
    last_event: u64,
    /// The id of the server process that was last checked against the mark. A restart changes the
    /// id.
    verified_server: Option<String>,
}

impl Store {
    /// Compares the streams with the mark, unless that was done since the server last started.
    pub(crate) async fn verify_once(&self, state: &mut SyncState) -> Result<()> {
        let server = Some(self.context.client().server_info().server_id);
        if state.verified_server != server {
            self.verify().await?;
            state.verified_server = server;
        }
        Ok(())
    }

    pub(crate) async fn sync(&self) -> Result<()> {
        let Some(directory) = &self.directory else { return Ok(()) };
        let asked = Instant::now();
        let sync = || self.try_sync(directory, asked);
        self.unless_disk_fills(sync.retry(retries()).when(Error::is_retryable)).await
    }

    async fn try_sync(&self, directory: &Path, asked: Instant) -> Result<()> {
        let mut state = self.sync.lock().await;
        if state.began.is_some_and(|began| began > asked) {
            return Ok(());
        }
        let began = Instant::now();
        let (events, artifacts) =
            tokio::try_join!(self.checked_events(), self.checked_artifacts())?;
        self.verify_once(&mut state).await?;
        let (last_event, own) = (events.last_sequence, directory.to_owned());
        let syncing = tokio::task::spawn_blocking(move || sync_files(&own, &events, &artifacts));
        match syncing.await.map_err(io::Error::other).flatten() {
            Ok(()) => (state.began, state.last_event) = (Some(began), last_event),
            // Linux reports a failed writeback only once, so a second sync would succeed although
            // the data is lost.
            Err(error) if error.raw_os_error() == Some(nix::libc::EIO) => {
                return Err(self.record_damage(message!(store_disk_write_failed, error)));
            }
            Err(error) => return Err(Error::file(directory)(error)),
        }
        Ok(())
    }
}

impl Log {
    /// Returns once everything written so far would survive a power cut. Call it before telling a
    /// person that something is done, and before any effect outside ABACI. It does nothing for an
    /// external server, which must be configured to sync every write.
    pub async fn sync(&self) -> Result<()> {
        self.store.sync().await
    }

    /// Like [`Log::sync`], but only if this process has seen a new event since its last sync.
    pub async fn sync_if_behind(&self) -> Result<()> {
        let synced = self.store.sync.lock().await.last_event;
        if self.store.events.highest() > synced { self.sync().await } else { Ok(()) }
    }
}

fn sync_files(directory: &Path, events: &State, artifacts: &State) -> io::Result<()> {
    Mark::update(directory, |old| {
        if old.is_none() {
            sync_tree(directory)?;
            for above in directory.ancestors().skip(1) {
                // Skip a directory that this user cannot read: ABACI cannot have just created it.
                File::open(above).map_or(Ok(()), |it| it.sync_all()).or_else(unless_unsupported)?;
            }
        }
        let (old, streams) = (old.unwrap_or_default(), directory.join(STREAMS));
        Ok(Mark {
            artifacts: sync_stream(&streams.join(ARTIFACT_STREAM), old.artifacts, artifacts)?,
            events: sync_stream(&streams.join(EVENT_STREAM), old.events, events)?,
        })
    })
}

/// A directory above the home may be on a read-only file system, which cannot be synced.
fn unless_unsupported(error: io::Error) -> io::Result<()> {
    match error.kind() {
        io::ErrorKind::InvalidInput | io::ErrorKind::ReadOnlyFilesystem => Ok(()),
        _ => Err(error),
    }
}

/// Syncs a stream's message files: `msgs/1.blk`, `msgs/2.blk` and so on. The server can rebuild the
/// other files in `msgs` from them.
fn sync_stream(stream: &Path, old: Position, state: &State) -> io::Result<Position> {
    if state.last_sequence <= old.sequence {
        return Ok(old);
    }
    let (messages, mut blocks) = (stream.join("msgs"), Vec::new());
    for file in fs::read_dir(&messages)? {
        let name = file?.file_name();
        let number = name.to_str().and_then(|it| it.strip_suffix(".blk")?.parse::<u64>().ok());
        blocks.extend(number.filter(|it| *it >= old.block));
    }
    let unknown = || io::Error::other("nats-server keeps no .blk files where ABACI syncs them");
    let block = *blocks.iter().max().ok_or_else(unknown)?;
    for number in blocks {
        sync_if_present(&messages.join(format!("{number}.blk")), File::sync_data)?;
    }
    if block != old.block {
        File::open(&messages)?.sync_all()?;
    }
    let stored_at_ns = nanoseconds(state.last_timestamp.into());
    Ok(Position { sequence: state.last_sequence, stored_at_ns, block })
}

/// A file may vanish at any time, because the server removes those of closed queues and collected
/// artifacts.
fn sync_if_present(path: &Path, sync: fn(&File) -> io::Result<()>) -> io::Result<()> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        file => sync(&file?),
    }
}

fn sync_tree(path: &Path) -> io::Result<()> {
    for inner in fs::read_dir(path).into_iter().flatten() {
        sync_tree(&inner?.path())?;
    }
    sync_if_present(path, File::sync_all)
}
