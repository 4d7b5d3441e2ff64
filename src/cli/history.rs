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
pub struct HistorySource {
    /// Read an export instead of a server; - for standard input
    #[arg(long)]
    pub file: Option<PathBuf>,
    /// Where the export's artifacts are
    #[arg(long, value_name = "DIR", requires = "file")]
    pub artifacts: Option<PathBuf>,
}

/// An export in a file, which can be read more than once.
pub struct History {
    /// The name by which messages refer to it.
    pub name: PathBuf,
    copy: Option<NamedTempFile>,
    directory: Option<PathBuf>,
    connection: Option<Connection>,
}

impl HistorySource {
    pub async fn open(self, home: &Home) -> Result<History> {
        let Some(file) = self.file else { return History::of_log(home).await };
        if let Some(directory) = &self.artifacts {
            fs::read_dir(directory).map_err(input::unreadable(directory))?;
        }
        let copy = (!file.is_file()).then(|| copy_of_stream(&file)).transpose()?;
        Ok(History { name: file, copy, directory: self.artifacts, connection: None })
    }
}

fn no_copy(error: io::Error) -> Error {
    let cause = format!("cannot keep a copy of the history: {error}");
    Error::failed(cause, "set TMPDIR to a directory that has free space")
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

impl History {
    /// Exports the home's log to a temporary file. If the store is damaged, this takes what is
    /// left.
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
            directory: None,
            connection: Some(connection),
        })
    }

    pub fn is_of_log(&self) -> bool {
        self.connection.is_some()
    }

    /// The damage of the store that this history was read from, if there is any.
    pub fn damage(&self) -> Option<String> {
        Some(self.connection.as_ref()?.log.check_undamaged().err()?.cause.to_string())
    }

    pub fn open(&self) -> io::Result<Box<dyn BufRead>> {
        input::open(self.copy.as_ref().map_or(&self.name, |copy| copy.path()))
    }

    pub fn unreadable(&self) -> impl FnOnce(io::Error) -> Error {
        input::unreadable(&self.name)
    }

    /// Whether artifacts are available at all, from the store or from `--artifacts`.
    pub fn has_artifacts(&self) -> bool {
        self.directory.is_some() || self.connection.is_some()
    }

    /// The bytes that are stored under the artifact's digest, if any. They are not checked against
    /// it.
    pub async fn artifact(&self, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
        match (&self.directory, &self.connection) {
            (Some(directory), _) => saved(directory, artifact),
            (_, Some(connection)) => Ok(connection.log.artifacts().get_unchecked(artifact).await?),
            _ => Ok(None),
        }
    }
}

fn saved(directory: &Path, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
    let path = directory.join(artifact.sha256.as_str());
    match abaci_log::read_copy(artifact, &path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(input::unreadable(&path)),
    }
}

/// Calls `write` with each line of the export, and returns the count and the digest of its seal. A
/// lost event gets a placeholder line.
pub async fn export(
    connection: &Connection,
    mut write: impl FnMut(&str) -> Result<()>,
) -> Result<(u64, Digest)> {
    let (mut exporter, (mut entries, end)) =
        (Exporter::default(), connection.log.read_surviving().await?);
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
