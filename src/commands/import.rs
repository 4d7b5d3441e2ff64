//! `abaci import`

use std::{collections::BTreeSet, ops::ControlFlow, path::PathBuf};

use abaci_actors::{Draft, Mirror};
use abaci_events::{
    Artifact, Digest, Door, Event, Person, Sequence, Source, Stage, Subject, job::Delivered,
};
use abaci_log::{Entry, Log};
use abaci_replay::history::{self as file, Chain};
use futures::TryStreamExt;
use serde::Serialize;

use crate::{
    error::{Error, Result},
    history::{History, Whence},
    home::{self, Home},
    render::count,
};

/// How many messages are on their way at once, and how many bytes.
const WINDOW: usize = 256;
const WINDOW_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Import {
    /// The output of `abaci export`; - for standard input
    file: PathBuf,
    /// Where its artifacts are
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,
}

#[derive(Serialize)]
struct Imported {
    events: u64,
    digest: Digest,
    artifacts: usize,
    missing_artifacts: usize,
}

impl Import {
    /// Nothing is written unless the whole file is sound. One that was cut short goes on where it was.
    pub async fn run(self, home: &Home) -> Result<()> {
        let history =
            Whence { file: Some(self.file), artifacts: self.artifacts }.open(home).await?;
        let (chain, named) = check(&history)?;
        let connection = home.connect().await?;
        let (log, events) = (&connection.log, chain.count());
        let end = log.end().await?;
        let last = Some(Sequence(end.0.min(events))).filter(|it| it.0 > 0);
        let is_ours = match last {
            Some(last) => entry(&history, last)?.is_some_and({
                let there = log.entry(last).await?;
                move |it| {
                    it.json == there.json
                        || it
                            .record()
                            .ok()
                            .is_some_and(|it| there.record().is_ok_and(|there| there == it))
                }
            }),
            None => end.0 == 0,
        };
        if !is_ours {
            let cause = format!(
                "the log is not empty: it has {}, which this export does not start with",
                count(end.0 as usize, "event")
            );
            return Err(Error::failed(
                cause,
                "import into a new --home, or a server with no stream ABACI",
            ));
        }
        let mut artifacts = 0;
        for artifact in named.iter().filter(|_| history.has_artifacts()) {
            let Some(bytes) = history.artifact(artifact).await? else { continue };
            if Artifact::of(&bytes) != *artifact {
                let cause = format!("the artifact {} does not match its digest", artifact.sha256);
                return Err(Error::failed(
                    cause,
                    "take it from another copy, or delete it to do without",
                ));
            }
            log.artifacts().put(&bytes).await?;
            artifacts += 1;
        }
        if end.0 <= events {
            restore(history, log, end).await?;
        }
        if is_untouched(log, Sequence(events)).await? {
            silence(log, chain.digest()).await?;
        }
        let imported = Imported {
            events,
            digest: chain.digest().clone(),
            artifacts,
            missing_artifacts: named.len() - artifacts,
        };
        home.format.print(&imported, || {
            let (events, of) = (count(events as usize, "event"), count(named.len(), "artifact"));
            format!("The log has the {events} of the export, {} of them new, and {artifacts} of their {of} were given. The digest is {}.", imported.events.saturating_sub(end.0),
                imported.digest
            )
        })
    }
}

fn check(history: &History) -> Result<(Chain, BTreeSet<Artifact>)> {
    let (mut chain, mut named) = (Chain::default(), BTreeSet::new());
    let broken = history.open().and_then(|it| {
        file::read(it, |line| {
            named.extend(Artifact::named_by(line.text.as_bytes()));
            chain.add(line).map(drop).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        })
    });
    match broken.map_err(history.unreadable())?.or(chain.finish().err()) {
        Some(why) => Err(Error::failed(
            format!("{} is not imported: {why}", history.name.display()),
            "use the output of `abaci export`, unchanged",
        )),
        None => Ok((chain, named)),
    }
}

/// Gives `each` the log's entries after a place, until it has had enough.
fn entries<B>(
    history: &History,
    after: Sequence,
    mut each: impl FnMut(Entry) -> ControlFlow<B>,
) -> Result<Option<B>> {
    let read = history.open().and_then(|it| {
        file::read(it, |line| {
            let sequence = line.record.as_ref().map(|it| it.sequence).unwrap_or_default();
            match (sequence > after).then(|| file::restored(line)).flatten() {
                Some((subject, json)) => {
                    each(Entry { sequence, subject: subject.as_str().into(), json: json.into() })
                }
                None => ControlFlow::Continue(()),
            }
        })
    });
    read.map_err(history.unreadable())
}

fn entry(history: &History, at: Sequence) -> Result<Option<Entry>> {
    entries(history, Sequence(at.0 - 1), ControlFlow::Break)
}

async fn restore(history: History, log: &Log, after: Sequence) -> Result<()> {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(WINDOW);
    let reading = std::thread::spawn(move || {
        entries(&history, after, |entry| {
            sender.blocking_send(entry).map_or(ControlFlow::Break(()), ControlFlow::Continue)
        })
    });
    let (mut window, mut bytes) = (Vec::new(), 0);
    while let Some(entry) = receiver.recv().await {
        bytes += entry.json.len();
        window.push(entry);
        if window.len() == WINDOW || bytes > WINDOW_BYTES {
            log.restore(&std::mem::take(&mut window)).await?;
            bytes = 0;
        }
    }
    log.restore(&window).await?;
    reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(drop)
}

/// Whether nothing but [`silence`] has written since the history's end.
async fn is_untouched(log: &Log, end: Sequence) -> Result<bool> {
    let is_own = async |entry: Entry| {
        entry.record().is_ok_and(|it| {
            it.envelope.source == Source::Cli
                && matches!(it.event, Some(Event::JobFinished { .. } | Event::LogImported { .. }))
        })
    };
    Ok(log.read_after(end).await?.try_all(is_own).await?)
}

/// What waited to be sent at the export may have been sent since.
async fn silence(log: &Log, digest: &Digest) -> Result<()> {
    let (mirror, person) = (
        Mirror::open(log.clone(), PathBuf::new()).await?,
        Person { user: home::user(), door: Door::Cli },
    );
    let mut drafts = Vec::new();
    {
        let live = mirror.read();
        for task in live.state.board().tasks() {
            for (job, _) in task.open_jobs().filter(|(_, job)| job.work.stage() == Stage::Notify) {
                let outcome =
                    Delivered::Refused { reason: "it is not sent after an import".into() }.into();
                let draft = Draft::new(
                    &live,
                    Subject::job(Stage::Notify, task.id, job),
                    Event::JobFinished { job, outcome },
                );
                drafts.push(draft.under(&task.owner, task.id));
            }
        }
        if live.outbox.posts().any(|(_, post)| post.waiting() > 0) {
            drafts.push(Draft::new(
                &live,
                Subject::log(),
                Event::LogImported { digest: digest.clone() },
            ));
        }
    }
    for draft in drafts {
        mirror.write(draft.by(person.clone())).await?;
    }
    Ok(())
}
