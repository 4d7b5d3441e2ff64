//! The history that `audit`, `why` and `import` read, and that `export` writes.

use std::{
    fs,
    io::{self, BufRead, BufWriter, Write},
    path::{Path, PathBuf},
};

use abaci_events::{Artifact, Digest, Record, Unreadable};
use abaci_replay::history::Exporter;
use futures::TryStreamExt;
use tempfile::NamedTempFile;

use crate::{
    error::{Error, Result},
    home::{Connection, Home},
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
        let name = self.file.clone().unwrap_or("the log".into());
        if let Some(shelf) = &self.artifacts {
            fs::read_dir(shelf).map_err(input::unreadable(shelf))?;
        }
        let mut history = History { name, copy: None, shelf: self.artifacts, connection: None };
        if self.file.as_ref().is_some_and(|file| file.is_file()) {
            return Ok(history);
        }
        let unwritable = |error| {
            Error::failed(
                format!("cannot keep a copy of the history: {error}"),
                "set TMPDIR to a directory with room",
            )
        };
        let copy = history.copy.insert(NamedTempFile::new().map_err(unwritable)?);
        let mut writer = BufWriter::new(copy);
        match &self.file {
            Some(file) => drop(
                io::copy(&mut input::open(file).map_err(input::unreadable(file))?, &mut writer)
                    .map_err(input::unreadable(file))?,
            ),
            None => {
                let connection = history.connection.insert(home.connect().await?);
                export(connection, |line| writeln!(writer, "{line}").map_err(unwritable)).await?;
            }
        }
        writer.flush().map_err(unwritable)?;
        drop(writer);
        Ok(history)
    }
}

impl History {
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
    match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(input::unreadable(&path)),
    }
}

/// Gives `write` each line of the log so far and then the seal, and gives the seal's count and digest.
pub async fn export(
    connection: &Connection,
    mut write: impl FnMut(&str) -> Result<()>,
) -> Result<(u64, Digest)> {
    let (mut exporter, mut entries) = (Exporter::default(), connection.log.read().await?);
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
    let (seal, count, digest) = exporter.seal().map_err(fault)?;
    write(&seal).map(|()| (count, digest))
}
