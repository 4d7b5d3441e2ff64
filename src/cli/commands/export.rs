//! `abaci export`

use std::{
    collections::BTreeSet,
    fs::DirBuilder,
    io::{self, BufWriter, Write},
    ops::ControlFlow,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use abaci_events::{Artifact, Digest, Event, Record};
use abaci_log::{ErrorKind, Log};
use abaci_replay::history::Chain;

use crate::{
    cli::{history::History, home::Home},
    error::{Error, Result},
    history::{self, ArtifactStore, HistoryFile},
    output,
    render::count,
};

#[derive(clap::Args)]
pub struct Export {
    /// Also put the artifacts here, each named by its digest; those that are there and match stay
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,
}

/// The artifacts that an export names.
#[derive(Default)]
struct Named {
    all: BTreeSet<Artifact>,
    /// Those that the log says were collected, or lost before a salvage.
    excused: BTreeSet<Digest>,
}

enum Saved {
    Whole,
    Absent,
    Damaged(String),
}

impl Export {
    /// If the store is damaged, this exports what is left and then fails.
    pub async fn run(self, home: &Home) -> Result<()> {
        if home.server.is_some() {
            let history = History::of_server(home).await?;
            let named = self.print(async |write| copy_checked(&history.file, write)).await?;
            return self.save(&named, async |it, path| download(&history, it, path).await).await;
        }
        let connection = home.connect_even_if_damaged().await?;
        let log = &connection.log;
        let named = self.print(async |write| history::export(log, write).await).await?;
        let saved = self.save(&named, async |it, path| copy_artifact(log, it, path).await).await;
        log.check_undamaged()?;
        saved
    }

    /// Prints the lines that `export` gives, which returns their count and digest.
    async fn print(
        &self,
        export: impl AsyncFnOnce(&mut dyn FnMut(&str) -> Result<()>) -> Result<(u64, Digest)>,
    ) -> Result<Named> {
        if let Some(directory) = &self.artifacts {
            let created = DirBuilder::new().recursive(true).mode(0o700).create(directory);
            created.map_err(abaci_process::Error::file(directory))?;
        }
        let (mut out, mut named) =
            (BufWriter::with_capacity(1 << 16, io::stdout()), Named::default());
        let (events, digest) = export(&mut |line| {
            if self.artifacts.is_some() {
                named.add(line);
            }
            writeln!(out, "{line}").map_err(output::unwritable)
        })
        .await?;
        out.flush().map_err(output::unwritable)?;
        let events = count(events as usize, "event");
        output::note(&format!("Exported {events}, with the digest {digest}."));
        Ok(named)
    }

    /// Copies the artifacts to their directory. It fails if the store has lost one that the directory
    /// does not have either.
    async fn save(
        &self,
        named: &Named,
        save_one: impl AsyncFn(&Artifact, &Path) -> Result<Saved>,
    ) -> Result<()> {
        let Some(directory) = &self.artifacts else { return Ok(()) };
        let (mut saved, mut gone, mut faults) = (0, 0, Vec::new());
        for artifact in &named.all {
            let (name, path) = (&artifact.sha256, directory.join(artifact.sha256.as_str()));
            match save_one(artifact, &path).await? {
                Saved::Whole => saved += 1,
                Saved::Damaged(cause) => faults.push(cause),
                Saved::Absent if path.exists() => faults.push(format!(
                    "{} does not match its digest, and the store has no copy",
                    path.display()
                )),
                Saved::Absent if named.excused.contains(name) => gone += 1,
                Saved::Absent => faults.push(format!("the store lacks the artifact {name}")),
            }
        }
        output::note(&format!("{} has {}.", directory.display(), count(saved, "artifact")));
        if gone > 0 {
            output::note(&format!("The store has collected or lost {gone} more, as its log says."));
        }
        let Some(first) = faults.first() else { return Ok(()) };
        Err(Error::failed(
            format!("the backup lacks {}: {first}", count(faults.len(), "artifact")),
            "take them from an earlier backup; `abaci audit` lists what the store has lost",
        ))
    }
}

impl Named {
    fn add(&mut self, line: &str) {
        self.all.extend(Artifact::referenced_by(line.as_bytes()));
        if !["abaci.artifacts.collected", "abaci.log.salvaged"]
            .contains(&&*Record::kind(line.as_bytes()))
        {
            return;
        }
        match Record::from_line(line).ok().and_then(|it| it.event) {
            Some(Event::ArtifactsCollected { artifacts }) => {
                self.excused.extend(artifacts.into_iter().map(|it| it.sha256))
            }
            Some(Event::LogSalvaged { lost_artifacts, .. }) => self.excused.extend(lost_artifacts),
            _ => {}
        }
    }
}

/// Passes on a server's export. Its count and digest are computed here, and not taken on trust.
fn copy_checked(
    file: &HistoryFile,
    mut write: impl FnMut(&str) -> Result<()>,
) -> Result<(u64, Digest)> {
    let (mut chain, cure) = (Chain::default(), "try again; if it repeats, run `abaci audit`");
    let broken = |it: abaci_replay::history::Divergence| {
        Error::failed(format!("the server's export is not whole: {}", it.text()), cure)
    };
    let failure = file.open().and_then(|opened| {
        abaci_replay::history::read_strictly(opened, |line| {
            let written = chain.add(line).map_err(broken).and_then(|_| write(&line.text));
            written.map_or_else(ControlFlow::Break, ControlFlow::Continue)
        })
    });
    failure.map_err(file.unreadable())?.map_or_else(|| chain.finish().map_err(broken), Err)?;
    Ok((chain.count(), chain.digest().clone()))
}

async fn copy_artifact(log: &Log, artifact: &Artifact, path: &Path) -> Result<Saved> {
    match log.artifacts().save(artifact, path).await {
        Ok(()) => Ok(Saved::Whole),
        Err(error) if error.kind == ErrorKind::Damaged => {
            Ok(Saved::Damaged(error.cause.to_string()))
        }
        Err(error) if error.kind == ErrorKind::Missing => Ok(Saved::Absent),
        Err(error) => Err(error.into()),
    }
}

async fn download(history: &History, artifact: &Artifact, path: &Path) -> Result<Saved> {
    if abaci_log::read_copy(artifact, path).is_ok_and(|it| Artifact::of(&it) == *artifact) {
        return Ok(Saved::Whole);
    }
    Ok(match history.artifact(artifact).await? {
        None => Saved::Absent,
        Some(bytes) if Artifact::of(&bytes) == *artifact => {
            std::fs::write(path, bytes).map_err(abaci_process::Error::file(path))?;
            Saved::Whole
        }
        Some(_) => Saved::Damaged(format!(
            "the server's artifact {} does not match its digest",
            artifact.sha256
        )),
    })
}
