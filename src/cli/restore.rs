//! Puts a history into an empty log, for `import` and `salvage`.

use abaci_messages::{Text, message};
use std::{collections::BTreeSet, ops::ControlFlow, path::PathBuf};

use abaci_actors::{EventDraft, LogFollower};
use abaci_events::{
    Artifact, Digest, Event, Interface, Person, Sequence, Source, Stage, Subject, job::Delivered,
};
use abaci_log::{Entry, Log};
use abaci_replay::history::{self as file, Chain};
use futures::TryStreamExt;
use serde::Serialize;

use crate::{
    cli::{history::History, home},
    error::{Error, Result},
    history::ArtifactStore,
    render::count,
};

/// At most this many messages are sent before their acknowledgements are awaited. `WINDOW_BYTES`
/// limits their size.
const WINDOW: usize = 256;
const WINDOW_BYTES: usize = 4 << 20;

/// A history that has been checked and may be restored.
pub struct Checked {
    events: u64,
    digest: Digest,
    named: BTreeSet<Artifact>,
    lost_events: u64,
    /// The artifacts that are missing or changed, if the user has accepted that.
    lost_artifacts: BTreeSet<Digest>,
    /// The first finding of the export's audit, which the user has accepted with `--accept-damage`.
    pub finding: Option<String>,
}

#[derive(Serialize)]
pub struct Restored {
    pub events: u64,
    pub new_events: u64,
    /// How many of the events are placeholders for lost ones.
    pub lost_events: u64,
    pub digest: Digest,
    pub artifacts: usize,
    pub missing_artifacts: usize,
}

fn refusal(history: &History, why: impl std::fmt::Display, cure: &str) -> Error {
    Error::failed(format!("{} is not imported: {why}", history.file.name.display()), cure)
}

impl Checked {
    pub fn passing_audit(history: &History) -> Result<Self> {
        let audit = file::audit(|| history.file.open(), None).map_err(history.file.unreadable())?;
        if let Some(fault) = audit.fault() {
            Self::whole(history)?;
            let cure =
                "use an export that passes `abaci audit`; if there is none, add --accept-damage";
            return Err(refusal(history, fault, cure));
        }
        Ok(Self {
            events: audit.events,
            digest: audit.digest,
            named: audit.artifacts.into_keys().collect(),
            lost_events: audit.lost.iter().map(|it| it.last - it.first + 1).sum(),
            lost_artifacts: BTreeSet::new(),
            finding: None,
        })
    }

    /// Accepts a history that has lost data or fails its audit. The file itself must still be as it
    /// was exported.
    pub async fn accepting_damage(history: &History) -> Result<Self> {
        let mut checked = Self::whole(history)?;
        let audit = file::audit(|| history.file.open(), None).map_err(history.file.unreadable())?;
        checked.finding = audit.fault().or_else(|| history.damage()).map(|it| it.to_string());
        for artifact in checked.named.iter().filter(|_| history.has_artifacts()) {
            let bytes = history.artifact(artifact).await?;
            let is_excused = bytes.is_none() && audit.excuses(artifact);
            if !is_excused && bytes.is_none_or(|it| Artifact::of(&it) != *artifact) {
                checked.lost_artifacts.insert(artifact.sha256.clone());
            }
        }
        if let lost @ 1.. = checked.lost_artifacts.len() {
            checked.finding.get_or_insert(format!("the loss of {}", count(lost, "artifact")));
        }
        Ok(checked)
    }

    /// Checks each line's digest and place, and the seal.
    fn whole(history: &History) -> Result<Self> {
        let (mut chain, mut named, mut lost_events) = (Chain::default(), BTreeSet::new(), 0);
        let broken = history.file.open().and_then(|it| {
            file::read_strictly(it, |line| {
                named.extend(Artifact::referenced_by(line.text.as_bytes()));
                match chain.add(line) {
                    Err(divergence) => return ControlFlow::Break(divergence),
                    Ok(event) => lost_events += u64::from(event.is_none() && file::was_lost(line)),
                }
                ControlFlow::Continue(())
            })
        });
        if let Some(why) = broken.map_err(history.file.unreadable())?.or(chain.finish().err()) {
            return Err(refusal(
                history,
                why.text(),
                "use the output of `abaci export`, unchanged",
            ));
        }
        let (events, digest) = (chain.count(), chain.digest().clone());
        Ok(Self {
            events,
            digest,
            named,
            lost_events,
            lost_artifacts: BTreeSet::new(),
            finding: None,
        })
    }
}

fn importer() -> Person {
    Person::new(home::user(), Interface::Cli)
}

pub async fn restore(history: History, checked: Checked, log: &Log) -> Result<Restored> {
    let Checked { events, digest, named, lost_events, lost_artifacts, finding } = checked;
    let end = log.end().await?;
    if !starts_alike(&history, log, Sequence(end.0.min(events))).await? {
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
    for artifact in named.iter().filter(|it| !lost_artifacts.contains(&it.sha256)) {
        let Some(bytes) = history.artifact(artifact).await? else { continue };
        if Artifact::of(&bytes) != *artifact {
            let cause = format!("the artifact {} does not match its digest", artifact.sha256);
            return Err(Error::failed(
                cause,
                "take it from another copy, or delete it to import without it",
            ));
        }
        log.artifacts().restore(artifact, &bytes).await?;
        artifacts += 1;
    }
    log.sync().await?;
    let was_sent_elsewhere = !history.is_of_log();
    write_entries(history, log, end).await?;

    let is_untouched = is_untouched(log, Sequence(events)).await?;
    if is_untouched || finding.is_some() {
        let follower = LogFollower::open(log.clone(), PathBuf::new()).await?;
        if is_untouched && was_sent_elsewhere {
            record_import(&follower, &digest).await?;
        }
        if let Some(finding) = finding {
            record_salvage(&follower, finding, Vec::from_iter(lost_artifacts)).await?;
        }
    }
    log.sync().await?;
    let (new_events, missing_artifacts) = (events.saturating_sub(end.0), named.len() - artifacts);
    Ok(Restored { events, new_events, lost_events, digest, artifacts, missing_artifacts })
}

/// Whether the log and the history have the same entry at `last`.
async fn starts_alike(history: &History, log: &Log, last: Sequence) -> Result<bool> {
    if last.0 == 0 {
        return Ok(true);
    }
    let there = log.entry(last).await?;
    Ok(entry(history, last)?.is_some_and(|own| {
        own.json == there.json
            || own.record().is_ok_and(|own| there.record().is_ok_and(|it| it == own))
    }))
}

async fn record_salvage(follower: &LogFollower, finding: String, lost: Vec<Digest>) -> Result<()> {
    // A long list is split, since each event must fit in one message. One event is written even if
    // no artifact is lost.
    for lost in lost.chunks(5000).chain(lost.is_empty().then_some(&[][..])) {
        let event =
            Event::LogSalvaged { finding: Text::verbatim(&finding), lost_artifacts: lost.into() };
        let draft = || {
            EventDraft::new(&follower.read(), Subject::log(), event.clone()).by_person(importer())
        };
        while follower.write(draft()).await?.is_none() {}
    }
    Ok(())
}

/// Calls `each` with the history's entries after a sequence, until it returns `Break`.
fn entries<B>(
    history: &History,
    after: Sequence,
    mut each: impl FnMut(Entry) -> ControlFlow<B>,
) -> Result<Option<B>> {
    let read = history.file.open().and_then(|it| {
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
    read.map_err(history.file.unreadable())
}

fn entry(history: &History, at: Sequence) -> Result<Option<Entry>> {
    entries(history, Sequence(at.0 - 1), ControlFlow::Break)
}

async fn write_entries(history: History, log: &Log, after: Sequence) -> Result<()> {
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

/// Whether nothing but an import has written since the history's end.
async fn is_untouched(log: &Log, end: Sequence) -> Result<bool> {
    let is_own = async |entry: Entry| {
        entry.record().is_ok_and(|it| {
            it.envelope.source == Source::Cli
                && matches!(it.event, Some(Event::JobFinished { .. } | Event::LogImported { .. }))
        })
    };
    Ok(log.read_after(end).await?.try_all(is_own).await?)
}

/// Records the import, which drops the deliveries that were waiting at the export. They may have
/// been sent since.
async fn record_import(follower: &LogFollower, digest: &Digest) -> Result<()> {
    let mut drafts = Vec::new();
    {
        let live = follower.read();
        for task in live.state.shared_state().tasks() {
            for (job, _) in task.open_jobs().filter(|(_, job)| job.work.stage() == Stage::Notify) {
                let outcome =
                    Delivered::Refused { reason: message!(cli_not_sent_after_import) }.into();
                let draft = EventDraft::new(
                    &live,
                    Subject::job(Stage::Notify, task.id, job),
                    Event::JobFinished { job, outcome },
                );
                drafts.push(draft.for_task(&task.owner, task.id));
            }
        }
        if live.outbox.queues().any(|(_, post)| post.waiting() > 0) {
            drafts.push(EventDraft::new(
                &live,
                Subject::log(),
                Event::LogImported { digest: digest.clone() },
            ));
        }
    }
    for draft in drafts {
        follower.write(draft.by_person(importer())).await?;
    }
    Ok(())
}
