//! An export of the log in a file, and how it gets there.

use std::{
    io::{self, BufRead, BufWriter, Write},
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use abaci_events::{Digest, Record, Sequence, Unreadable};
use abaci_log::Log;
use abaci_messages::message;
use abaci_replay::history::Exporter;
use futures::TryStreamExt;
use tempfile::NamedTempFile;

use crate::{
    error::{Error, Result},
    input, output,
};

/// An export that can be read more than once.
pub struct HistoryFile {
    /// The name by which messages refer to it.
    pub name: PathBuf,
    copy: Option<NamedTempFile>,
}

impl HistoryFile {
    pub fn at(path: PathBuf) -> Result<Self> {
        let copy = (!path.is_file()).then(|| copy_of_stream(&path)).transpose()?;
        Ok(Self { name: path, copy })
    }

    /// An empty temporary file, and the handle through which the caller writes the export.
    pub fn temporary() -> Result<(Self, std::fs::File)> {
        let copy = NamedTempFile::new().map_err(no_copy)?;
        let writer = copy.reopen().map_err(no_copy)?;
        Ok((Self { name: "the log".into(), copy: Some(copy) }, writer))
    }

    /// Exports a log to a temporary file. If the store is damaged, this takes what is left.
    pub async fn of_log(log: &Log) -> Result<Self> {
        let (file, writer) = Self::temporary()?;
        let mut writer = BufWriter::new(writer);
        export(log, |line| writeln!(writer, "{line}").map_err(no_copy)).await?;
        writer.flush().map_err(no_copy)?;
        Ok(file)
    }

    pub fn path(&self) -> &Path {
        self.copy.as_ref().map_or(&self.name, |copy| copy.path())
    }

    pub fn open(&self) -> io::Result<Box<dyn BufRead>> {
        input::open(self.path())
    }

    pub fn unreadable(&self) -> impl FnOnce(io::Error) -> Error {
        input::unreadable(&self.name)
    }
}

fn no_copy(error: io::Error) -> Error {
    Error::failed(message!(audit_no_copy, error), message!(audit_no_copy_cure))
}

/// Copies a pipe or a device, which can be read only once. It may never end, so the copy stops at
/// the first line that cannot continue a history. Every reader would stop there too.
fn copy_of_stream(path: &Path) -> Result<NamedTempFile> {
    let mut copy = NamedTempFile::new().map_err(no_copy)?;
    let (mut writer, mut lines, mut last) = (BufWriter::new(&mut copy), 0, Sequence(0));
    let ended = input::open(path).and_then(|stream| {
        abaci_replay::history::read(stream, |line| {
            // Blank lines are kept, so that line numbers in errors are right.
            let blank = "\n".repeat((line.number - lines - 1) as usize);
            let written = writeln!(writer, "{blank}{}", line.text);
            match &line.record {
                Ok(record) if record.sequence > last && written.is_ok() => {
                    (lines, last) = (line.number, record.sequence);
                    ControlFlow::Continue(())
                }
                _ => ControlFlow::Break(written),
            }
        })
    });
    ended.map_err(input::unreadable(path))?.unwrap_or(Ok(())).map_err(no_copy)?;
    writer.flush().map_err(no_copy)?;
    drop(writer);
    Ok(copy)
}

/// Calls `write` with each line of the export, and returns the count and the digest of its seal. A
/// lost event gets a placeholder line.
pub async fn export(log: &Log, mut write: impl FnMut(&str) -> Result<()>) -> Result<(u64, Digest)> {
    let (mut exporter, (mut entries, end)) = (Exporter::default(), log.read_surviving().await?);
    if end.0 == 0 {
        log.check_undamaged()?;
        return Err(Error::failed("the log has no events", "check --home and --nats"));
    }
    let fault = |why: Unreadable| {
        Error::failed(
            format!("an event cannot be exported: {why}"),
            "this is a fault in ABACI: report it",
        )
    };
    while let Some(entry) = entries.try_next().await? {
        let record: Option<Record> =
            entry.record().inspect_err(|why| output::kept_as_it_is(&entry, why)).ok();
        let lines = exporter
            .lines(entry.sequence, &entry.subject, &entry.json, record.as_ref())
            .map_err(fault)?;
        lines.iter().try_for_each(|line| write(line))?;
    }
    exporter.lost_through(end).map_err(fault)?.iter().try_for_each(|line| write(line))?;
    let (seal, count, digest) = exporter.seal().map_err(fault)?;
    write(&seal).map(|()| (count, digest))
}
