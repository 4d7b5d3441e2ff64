//! Folds of the log that are kept in files, so that a start need only read what came after.
//!
//! A snapshot is disposable. One that another build wrote, that is damaged, or whose last entry this
//! log does not have, is passed over.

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

/// Fewer entries than this are folded sooner than a snapshot is written.
const FEWEST_NEW: u64 = 1000;
/// A process rests so many times as long as writing took.
const REST: u32 = 20;
/// By then a file that is being written is one that a killed process left.
const ABANDONED: Duration = Duration::from_secs(600);

/// The types that are kept may change with any build.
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

/// The place of one fold's file.
#[derive(Clone, Default)]
pub struct Snapshot {
    file: Option<PathBuf>,
    position: Sequence,
    rests_until: Option<Instant>,
}

impl Log {
    /// The fold that was kept under `name`, if one can be used.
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
        let (position, fold) = found.await.unzip();
        (Snapshot { file, position: position.unwrap_or_default(), rests_until: None }, fold)
    }

    /// The place of that fold's file, for a process that has the fold from elsewhere.
    pub fn snapshot_beside(&self, name: &str, other: &Snapshot) -> Snapshot {
        Snapshot {
            file: self.snapshots.as_ref().map(|directory| directory.join(name)),
            ..other.clone()
        }
    }
}

impl Snapshot {
    /// The last entry that it has taken in.
    pub fn position(&self) -> Sequence {
        self.position
    }

    /// Whether a fold that has got this far is worth keeping.
    pub fn is_due(&self, at: Sequence) -> bool {
        self.file.is_some()
            && at.0 >= self.position.0 + FEWEST_NEW
            && self.rests_until.is_none_or(|it| it <= Instant::now())
    }

    /// Keeps a fold whose last entry was `last`. If that fails, the next start only takes longer.
    pub fn keep(&mut self, last: &Entry, fold: &impl Serialize) {
        let start = Instant::now();
        if let Some((file, header)) = self.file.as_ref().zip(Header::after(last)) {
            let _ = write(file, &header, fold);
        }
        (self.position, self.rests_until) =
            (last.sequence, Some(Instant::now() + start.elapsed() * REST));
    }
}

/// Sums what passes through it.
struct Summing<W>(W, crc32fast::Hasher);

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.update(bytes);
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn write(path: &Path, header: &Header, fold: &impl Serialize) -> io::Result<()> {
    let directory = path.with_file_name("");
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    for file in fs::read_dir(&directory)?.flatten() {
        let is_old =
            || file.metadata().ok()?.modified().ok()?.elapsed().ok().filter(|age| *age > ABANDONED);
        if file.file_name().as_encoded_bytes().starts_with(b".tmp") && is_old().is_some() {
            fs::remove_file(file.path())?;
        }
    }
    let file = tempfile::NamedTempFile::new_in(directory)?;
    let mut writer = BufWriter::with_capacity(1 << 16, Summing(file, crc32fast::Hasher::new()));
    // Events leave out the fields that are at their defaults, so fields go by name.
    rmp_serde::encode::write_named(&mut writer, header).map_err(io::Error::other)?;
    rmp_serde::encode::write_named(&mut writer, fold).map_err(io::Error::other)?;
    let Summing(mut file, sum) = writer.into_inner().map_err(io::IntoInnerError::into_error)?;
    file.write_all(&sum.finalize().to_le_bytes())?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
