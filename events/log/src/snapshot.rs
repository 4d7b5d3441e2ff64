//! Snapshots: state computed from the log and saved in a file, so that a starting process reads
//! only the later events.
//!
//! A snapshot is disposable. It is ignored if another build wrote it, if it is damaged, or if its
//! last entry is not in this log.

use std::{
    fs,
    io::{self, BufWriter, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::LazyLock,
    time::{Duration, Instant},
};

use abaci_events::{Digest, Sequence};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Entry, Log};

/// Replaying fewer entries than this is faster than writing a snapshot.
const MIN_NEW_ENTRIES: u64 = 1000;
/// After writing a snapshot, a process waits this many times the duration of the write before it
/// writes another.
const PAUSE_FACTOR: u32 = 20;
/// A temporary file of this age was left behind by a killed process.
const ABANDONED_AGE: Duration = Duration::from_secs(600);

/// Identifies this executable by size and modification time, because the saved types may change
/// with any build.
static BUILD: LazyLock<Option<(u64, i64, i64)>> = LazyLock::new(|| {
    fs::metadata("/proc/self/exe").ok().map(|it| (it.len(), it.mtime(), it.mtime_nsec()))
});

#[derive(PartialEq, Serialize, Deserialize)]
struct Header {
    build: (u64, i64, i64),
    sequence: Sequence,
    entry: Digest,
}

impl Header {
    fn after(last: &Entry) -> Option<Self> {
        Some(Self { build: (*BUILD)?, sequence: last.sequence, entry: Digest::of(&last.json) })
    }
}

/// Tracks one snapshot file: its path, its position in the log, and when it may next be written.
#[derive(Clone, Default)]
pub struct Snapshot {
    file: Option<PathBuf>,
    position: Sequence,
    next_write_after: Option<Instant>,
}

impl Log {
    /// Loads the state that was saved under `name`, if that snapshot is usable.
    pub async fn snapshot<T: DeserializeOwned>(&self, name: &str) -> (Snapshot, Option<T>) {
        let file = self.snapshots.as_ref().map(|directory| directory.join(name));
        let found = async {
            let bytes = fs::read(file.as_ref()?).ok()?;
            let (mut body, sum) = bytes.split_last_chunk()?;
            (crc32fast::hash(body) == u32::from_le_bytes(*sum)).then_some(())?;
            let header: Header = rmp_serde::from_read(&mut body).ok()?;
            let last = self.try_entry(header.sequence).await.ok()??;
            (Header::after(&last)? == header).then_some(())?;
            Some((header.sequence, rmp_serde::from_slice(body).ok()?))
        };
        let (position, state) = found.await.unzip();
        (Snapshot { file, position: position.unwrap_or_default(), next_write_after: None }, state)
    }

    /// Tracks the snapshot `name` from the position of `other`, without loading it. This is for a
    /// process that already has the state.
    pub fn snapshot_without_loading(&self, name: &str, other: &Snapshot) -> Snapshot {
        Snapshot {
            file: self.snapshots.as_ref().map(|directory| directory.join(name)),
            ..other.clone()
        }
    }
}

impl Snapshot {
    /// The sequence of the last entry that the snapshot includes.
    pub fn position(&self) -> Sequence {
        self.position
    }

    /// Whether state that includes the entries up to `at` is worth saving now.
    pub fn is_due(&self, at: Sequence) -> bool {
        self.file.is_some()
            && at.0 >= self.position.0 + MIN_NEW_ENTRIES
            && self.next_write_after.is_none_or(|it| it <= Instant::now())
    }

    /// Saves state that includes the entries up to `last`. Errors are ignored, since they only make
    /// the next start slower.
    pub fn save(&mut self, last: &Entry, state: &impl Serialize) {
        let start = Instant::now();
        if let Some((file, header)) = self.file.as_ref().zip(Header::after(last)) {
            let _ = write(file, &header, state);
        }
        (self.position, self.next_write_after) =
            (last.sequence, Some(Instant::now() + start.elapsed() * PAUSE_FACTOR));
    }
}

/// A writer that computes the CRC-32 of everything written through it.
struct CrcWriter<W>(W, crc32fast::Hasher);

impl<W: Write> Write for CrcWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.update(bytes);
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn write(path: &Path, header: &Header, state: &impl Serialize) -> io::Result<()> {
    let directory = path.with_file_name("");
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    for file in fs::read_dir(&directory)?.flatten() {
        let is_old = || {
            file.metadata().ok()?.modified().ok()?.elapsed().ok().filter(|age| *age > ABANDONED_AGE)
        };
        if file.file_name().as_encoded_bytes().starts_with(b".tmp") && is_old().is_some() {
            fs::remove_file(file.path())?;
        }
    }
    let file = tempfile::NamedTempFile::new_in(directory)?;
    let mut writer = BufWriter::with_capacity(1 << 16, CrcWriter(file, crc32fast::Hasher::new()));
    // Fields are written by name, because event types omit fields that have default values.
    rmp_serde::encode::write_named(&mut writer, header).map_err(io::Error::other)?;
    rmp_serde::encode::write_named(&mut writer, state).map_err(io::Error::other)?;
    let CrcWriter(mut file, sum) = writer.into_inner().map_err(io::IntoInnerError::into_error)?;
    file.write_all(&sum.finalize().to_le_bytes())?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
