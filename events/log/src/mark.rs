//! The high-water mark: how far the private server's streams are known to be synced to disk.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

/// The mark file is always one sector long. A power cut therefore leaves either the old or the new
/// mark, and the file can be rewritten on a full disk.
const SIZE: usize = 512;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) events: Position,
    pub(crate) artifacts: Position,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) sequence: u64,
    /// When the server stored the message at `sequence`. This distinguishes it from a later message
    /// that reuses the sequence after data loss.
    pub(crate) stored_at_ns: u64,
    /// The number of the stream's newest `.blk` file. Earlier files are complete and synced.
    pub(crate) block: u64,
}

pub(crate) fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |it| it.as_nanos() as u64)
}

impl Mark {
    pub(crate) fn path(directory: &Path) -> PathBuf {
        directory.join("synced")
    }

    pub(crate) fn read(directory: &Path) -> io::Result<Option<Self>> {
        let lock = File::open(directory)?;
        lock.lock_shared()?;
        Self::read_unlocked(directory)
    }

    fn read_unlocked(directory: &Path) -> io::Result<Option<Self>> {
        match fs::read(Self::path(directory)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => serde_json::from_slice(&bytes?)
                .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error)),
        }
    }

    /// Replaces the mark with the result of `advance`, and syncs it. A lock serialises processes.
    pub(crate) fn update(
        directory: &Path,
        advance: impl FnOnce(Option<Self>) -> io::Result<Self>,
    ) -> io::Result<()> {
        let lock = File::open(directory)?;
        lock.lock()?;
        let old = Self::read_unlocked(directory)?;
        let new = advance(old)?;
        let text = format!("{:SIZE$}", serde_json::to_string(&new)?);
        match old {
            Some(old) if old == new => Ok(()),
            Some(_) => {
                let file = File::options().write(true).open(Self::path(directory))?;
                file.write_all_at(text.as_bytes(), 0)?;
                file.sync_data()
            }
            None => {
                let mut file = tempfile::NamedTempFile::new_in(directory)?;
                file.write_all(text.as_bytes())?;
                file.as_file().sync_all()?;
                file.persist(Self::path(directory))?;
                lock.sync_all()
            }
        }
    }
}
