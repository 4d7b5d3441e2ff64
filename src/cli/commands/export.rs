//! `abaci export`

use std::{
    collections::BTreeSet,
    fs::DirBuilder,
    io::{self, BufWriter, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use abaci_events::{Artifact, Digest, Event, Subject};
use abaci_log::{ErrorKind, Log};
use futures::TryStreamExt;

use crate::{
    cli::{history, home::Home},
    error::{Error, Result},
    output,
    render::count,
};

#[derive(clap::Args)]
pub struct Export {
    /// Also put the artifacts here, each named by its digest; those that are there and match stay
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,
}

impl Export {
    /// If the store is damaged, this exports what is left and then fails.
    pub async fn run(self, home: &Home) -> Result<()> {
        let connection = home.connect_even_if_damaged().await?;
        if let Some(directory) = &self.artifacts {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(directory)
                .map_err(abaci_process::Error::file(directory))?;
        }
        let (mut out, mut named) =
            (BufWriter::with_capacity(1 << 16, io::stdout()), BTreeSet::new());
        let (events, digest) = history::export(&connection, |line| {
            named.extend(
                self.artifacts.iter().flat_map(|_| Artifact::referenced_by(line.as_bytes())),
            );
            writeln!(out, "{line}").map_err(output::unwritable)
        })
        .await?;
        out.flush().map_err(output::unwritable)?;
        output::note(&format!(
            "Exported {}, with the digest {digest}.",
            count(events as usize, "event")
        ));
        let saved = match &self.artifacts {
            Some(directory) => save_artifacts(&connection.log, &named, directory).await,
            None => Ok(()),
        };
        connection.log.check_undamaged()?;
        saved
    }
}

/// Copies the artifacts to a directory. It fails if the store has lost one that the directory does
/// not have either.
async fn save_artifacts(log: &Log, named: &BTreeSet<Artifact>, directory: &Path) -> Result<()> {
    let (mut absent, mut faults) = (Vec::new(), Vec::new());
    for artifact in named {
        let path = directory.join(artifact.sha256.as_str());
        match log.artifacts().save(artifact, &path).await {
            Ok(()) => {}
            Err(error) if error.kind == ErrorKind::Damaged => faults.push(error.cause.to_string()),
            Err(error) if error.kind != ErrorKind::Missing => return Err(error.into()),
            Err(_) if path.exists() => faults.push(format!(
                "{} does not match its digest, and the store has no copy",
                path.display()
            )),
            Err(_) => absent.push(artifact),
        }
    }
    let saved = named.len() - absent.len() - faults.len();
    output::note(&format!("{} has {}.", directory.display(), count(saved, "artifact")));
    let excused = if absent.is_empty() { BTreeSet::new() } else { excused_artifacts(log).await? };
    let (gone, missing): (Vec<_>, Vec<_>) =
        absent.iter().partition(|it| excused.contains(&it.sha256));
    if !gone.is_empty() {
        output::note(&format!(
            "The store has collected or lost {} more, as its log says.",
            gone.len()
        ));
    }
    let missing =
        missing.iter().map(|it: &&Artifact| format!("the store lacks the artifact {}", it.sha256));
    faults.extend(missing);
    let Some(first) = faults.first() else { return Ok(()) };
    Err(Error::failed(
        format!("the backup lacks {}: {first}", count(faults.len(), "artifact")),
        "take them from an earlier backup; `abaci audit` lists what the store has lost",
    ))
}

/// The artifacts that the log says were collected, or lost before a salvage.
async fn excused_artifacts(log: &Log) -> Result<BTreeSet<Digest>> {
    let ((mut entries, _), mut digests) = (log.read_surviving().await?, BTreeSet::new());
    while let Some(entry) = entries.try_next().await? {
        let record = (entry.subject.as_str() == Subject::log().as_str()).then(|| entry.record());
        match record.and_then(|it| it.ok()?.event) {
            Some(Event::ArtifactsCollected { artifacts }) => {
                digests.extend(artifacts.into_iter().map(|it| it.sha256))
            }
            Some(Event::LogSalvaged { lost_artifacts, .. }) => digests.extend(lost_artifacts),
            _ => {}
        }
    }
    Ok(digests)
}
