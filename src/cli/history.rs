//! The history that `audit`, `why` and `import` read, and that `export` writes.

use std::{
    fs,
    io::{self, BufRead, BufWriter, Write},
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use abaci_events::{Artifact, Digest, Record, Sequence, Unreadable};
use abaci_replay::history::Exporter;
use futures::TryStreamExt;
use tempfile::NamedTempFile;

use crate::{
    cli::{connection::Connection, home::Home},
    error::{Error, Result},
    input, output,
};

#[derive(clap::Args)]
pub struct Whence {
    /// Read an export instead of a server; - for standard input
    #[arg(long)]
    pub file: Option<PathBuf>,
    /// Where the export's artifacts are
    #[arg(long, value_name = "DIR", requires = "file")]
    pub artifacts: Option<PathBuf>,
}

/// An export in a file, which can be read more than once.
pub struct History {
    /// As the user knows it.
    pub name: PathBuf,
    copy: Option<NamedTempFile>,
    shelf: Option<PathBuf>,
    connection: Option<Connection>,
}

impl Whence {
    pub async fn open(self, home: &Home) -> Result<History> {
        let Some(file) = self.file else { return History::of_log(home).await };
        if let Some(shelf) = &self.artifacts {
            fs::read_dir(shelf).map_err(input::unreadable(shelf))?;
        }
        let copy = (!file.is_file()).then(|| copy_of_stream(&file)).transpose()?;
        Ok(History { name: file, copy, shelf: self.artifacts, connection: None })
    }
}

fn no_copy(error: io::Error) -> Error {
    let cause = format!("cannot keep a copy of the history: {error}");
    Error::failed(cause, "set TMPDIR to a directory with room")
}

/// A pipe or a device can be read only once, and may have no end. So the copy ends with the first line
/// that cannot be a later event of one history, where every reader would stop too.
fn copy_of_stream(path: &Path) -> Result<NamedTempFile> {
    let mut copy = NamedTempFile::new().map_err(no_copy)?;
    let (mut writer, mut lines, mut last) = (BufWriter::new(&mut copy), 0, Sequence(0));
    let ended = input::open(path).and_then(|stream| {
        abaci_replay::history::read(stream, |line| {
            // Each line keeps its number.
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

impl History {
    /// What is left of the home's log, which may be damaged.
    pub async fn of_log(home: &Home) -> Result<Self> {
        let connection = home.connect_even_if_damaged().await?;
        let mut copy = NamedTempFile::new().map_err(no_copy)?;
        let mut writer = BufWriter::new(&mut copy);
        export(&connection, |line| writeln!(writer, "{line}").map_err(no_copy)).await?;
        writer.flush().map_err(no_copy)?;
        drop(writer);
        Ok(Self {
            name: "the log".into(),
            copy: Some(copy),
            shelf: None,
            connection: Some(connection),
        })
    }

    pub fn is_of_log(&self) -> bool {
        self.connection.is_some()
    }

    /// What is wrong with the store that it was read from.
    pub fn damage(&self) -> Option<String> {
        Some(self.connection.as_ref()?.log.check_undamaged().err()?.cause)
    }

    pub fn open(&self) -> io::Result<Box<dyn BufRead>> {
        input::open(self.copy.as_ref().map_or(&self.name, |copy| copy.path()))
    }

    pub fn unreadable(&self) -> impl FnOnce(io::Error) -> Error {
        input::unreadable(&self.name)
    }

    /// Whether any artifact is to be had.
    pub fn has_artifacts(&self) -> bool {
        self.shelf.is_some() || self.connection.is_some()
    }

    /// What stands under the artifact's name, unchecked, if anything does.
    pub async fn artifact(&self, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
        match (&self.shelf, &self.connection) {
            (Some(shelf), _) => shelved(shelf, artifact),
            (_, Some(connection)) => Ok(connection.log.artifacts().unchecked(artifact).await?),
            _ => Ok(None),
        }
    }
}

fn shelved(shelf: &Path, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
    let path = shelf.join(artifact.sha256.as_str());
    match abaci_log::read_copy(artifact, &path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(input::unreadable(&path)),
    }
}

/// Gives `write` each line of the log so far and then the seal, and gives the seal's count and digest.
/// A lost event has a line that keeps its place.
pub async fn export(
    connection: &Connection,
    mut write: impl FnMut(&str) -> Result<()>,
) -> Result<(u64, Digest)> {
    let (mut exporter, (mut entries, end)) =
        (Exporter::default(), connection.log.read_what_is_left().await?);
    if end.0 == 0 {
        connection.log.check_undamaged()?;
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
