//! A fold of the log that keeps up with it, for whatever answers people.

use std::{
    path::PathBuf,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
    time::Duration,
};

use abaci_events::{
    Event, EventId, Head, Origin, Person, Record, Sealed, Sequence, Source, Subject, TaskId, UserId,
};
use abaci_log::{Appended, Error, Log, Result, Snapshot, decoded};
use abaci_rules::RULES_VERSION;
use abaci_team::{Live, View, Viewer};
use futures::StreamExt;
use serde_json::Value;
use tokio::sync::watch;

use crate::log_view::folding;

/// How often it sees whether a snapshot is due.
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Mirror {
    log: Log,
    live: Arc<RwLock<Live>>,
    position: watch::Receiver<Sequence>,
}

/// An event to append, with the place that it must take.
pub struct Draft {
    origin: Origin,
    person: Option<Person>,
    subject: Subject,
    head: Option<Head>,
    event: Event,
}

impl Draft {
    /// It is written only if its subject is still as `live` has it.
    pub fn new(live: &Live, subject: Subject, event: Event) -> Self {
        let (source, task, owner) = (Source::Notify, TaskId::NONE, UserId(String::new()));
        let origin =
            Origin { source, task, owner, cause: None, basis: None, rules_version: RULES_VERSION };
        let head = live.state.board().head(&subject).cloned();
        Self { origin, person: None, subject, head, event }
    }

    pub fn under(mut self, owner: &UserId, task: TaskId) -> Self {
        (self.origin.owner, self.origin.task) = (owner.clone(), task);
        self
    }

    pub fn by(mut self, person: Person) -> Self {
        if self.origin.owner.0.is_empty() {
            self.origin.owner = person.user.clone();
        }
        (self.origin.source, self.person) = (Source::Cli, Some(person));
        self
    }

    pub fn because(mut self, cause: Option<EventId>) -> Self {
        self.origin.cause = cause;
        self
    }
}

impl Mirror {
    /// It has read the log so far when this returns. The paths of files start with `results`.
    pub async fn open(log: Log, results: PathBuf) -> Result<Self> {
        let (snapshot, kept) = log.snapshot("live").await;
        let mut live: Live = kept.unwrap_or_default();
        live.state = live.state.with_results(results);
        let (live, (reached, position)) =
            (Arc::new(RwLock::new(live)), watch::channel(snapshot.position()));
        tokio::spawn(follow(log.clone(), snapshot, live.clone(), reached));
        let mirror = Self { log, live, position };
        mirror.reach(mirror.log.end().await?).await?;
        Ok(mirror)
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Nothing is folded while this is held, so it must not be held across a wait.
    pub fn read(&self) -> RwLockReadGuard<'_, Live> {
        self.live.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn position(&self) -> Sequence {
        *self.position.borrow()
    }

    /// Waits until the event at `sequence` has been written and folded.
    pub async fn reach(&self, sequence: Sequence) -> Result<()> {
        let mut position = self.position.clone();
        tokio::select! {
            biased;
            reached = position.wait_for(|it| *it >= sequence) => reached.map(drop).map_err(|_| {
                Error::new("the log can no longer be read", "check the NATS server, and start ABACI again")
            }),
            error = self.log.damaged() => Err(error),
        }
    }

    /// An event that the viewer may see, and its JSON as `abaci events` prints it. What it says of bugs
    /// that they may not see is masked in both.
    pub async fn event(&self, at: Sequence, viewer: &Viewer) -> Result<Option<(Record, Value)>> {
        let entry = self.log.entry(at).await?;
        let read = entry.record().ok().zip(serde_json::from_slice::<Value>(&entry.json).ok());
        let Some((mut record, mut json)) = read else { return Ok(None) };
        json["sequence"] = String::from(at).into();
        if View::new(&self.read().state, viewer).mask(&record.envelope.owner, &mut json["data"]) {
            json["masked"] = true.into();
            record.event = serde_json::from_value(json.clone()).ok();
        }
        json.sort_all_objects();
        Ok(Some((record, json)))
    }

    /// Takes in all that anybody has written so far.
    pub async fn refresh(&self) -> Result<()> {
        self.reach(self.log.try_end().await?).await
    }

    /// Gives the event's id if the draft was written. Either way, whatever took its place has been
    /// folded. It is not yet synced.
    pub async fn write(&self, draft: Draft) -> Result<Option<EventId>> {
        let Draft { origin, person, subject, head, event } = draft;
        let sealed = Sealed::by(person.as_ref(), origin, subject, head.as_ref(), &event);
        match self.log.append(&sealed).await? {
            Appended::At(head) => self.reach(head.sequence).await.map(|()| Some(sealed.id)),
            Appended::Conflict => self.reach(self.log.end().await?).await.map(|()| None),
        }
    }
}

async fn follow(
    log: Log,
    mut snapshot: Snapshot,
    live: Arc<RwLock<Live>>,
    reached: watch::Sender<Sequence>,
) {
    let (mut entries, mut last) = (decoded(log.follow_after(snapshot.position())), None);
    let (mut of_state, horizon) =
        (log.snapshot_beside(folding::SNAPSHOT, &snapshot), log.end().await.unwrap_or_default());
    let mut ticks = tokio::time::interval(TICK);
    loop {
        let entry = tokio::select! {
            biased;
            () = reached.closed() => return,
            _ = ticks.tick() => None,
            entry = entries.next() => entry.and_then(Result::ok),
        };
        let is_due = entry.as_ref().is_none_or(|(it, _)| it.sequence == horizon);
        if let Some((entry, record)) = entry {
            if let Ok(record) = record {
                live.write()
                    .unwrap_or_else(PoisonError::into_inner)
                    .evolve(&record, &Record::kind(&entry.json));
            }
            last = Some(entry);
        }
        // A command that ends as soon as it has caught up must have left its snapshot by then.
        if let Some(last) = last
            .clone()
            .filter(|it| is_due && it.sequence >= horizon && snapshot.is_due(it.sequence))
        {
            let live = live.clone();
            let keeping = tokio::task::spawn_blocking(move || {
                let live = live.read().unwrap_or_else(PoisonError::into_inner);
                of_state.keep(&last, &live.state);
                snapshot.keep(&last, &*live);
                (snapshot, of_state)
            });
            let Ok(kept) = keeping.await else { return };
            (snapshot, of_state) = kept;
        }
        if let Some(last) = &last {
            reached.send_if_modified(|at| std::mem::replace(at, last.sequence) != last.sequence);
        }
    }
}
