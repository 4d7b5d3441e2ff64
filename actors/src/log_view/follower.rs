//! Follows the log and keeps an up-to-date state in memory, for the API, the pages and the chat.

use std::{
    path::PathBuf,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
    time::Duration,
};

use abaci_events::{
    Event, EventId, Head, Origin, Person, Record, Sealed, Sequence, Source, Subject, TaskId, UserId,
};
use abaci_log::{Appended, Error, Log, Result, Snapshot, decoded};
use abaci_messages::{Locale, message, render_json};
use abaci_rules::RULES_VERSION;
use abaci_team::{ServerState, View, Viewer};
use futures::StreamExt;
use serde_json::Value;
use tokio::sync::watch;

use crate::log_view::state;

/// How often the follower checks whether a snapshot is due.
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct LogFollower {
    log: Log,
    live: Arc<RwLock<ServerState>>,
    position: watch::Receiver<Sequence>,
}

/// An event to append, with the last event of its subject that it must directly follow.
pub struct EventDraft {
    origin: Origin,
    person: Option<Person>,
    subject: Subject,
    head: Option<Head>,
    event: Event,
}

/// How the messages in an event's JSON are given to a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventForm {
    /// Each message is its code with its arguments, as the log stores it.
    Stored,
    /// Each message is a plain string in this language. If the event has any message, its JSON
    /// gains `"rendered": true`.
    Rendered(Locale),
}

impl EventDraft {
    /// The draft will be written only if its subject has no newer event than `live` knows of.
    pub fn new(live: &ServerState, subject: Subject, event: Event) -> Self {
        let (source, task, owner) = (Source::Notify, TaskId::NONE, UserId(String::new()));
        let origin =
            Origin { source, task, owner, cause: None, basis: None, rules_version: RULES_VERSION };
        let head = live.state.shared_state().head(&subject).cloned();
        Self { origin, person: None, subject, head, event }
    }

    pub fn for_task(mut self, owner: &UserId, task: TaskId) -> Self {
        (self.origin.owner, self.origin.task) = (owner.clone(), task);
        self
    }

    pub fn by_person(mut self, person: Person) -> Self {
        if self.origin.owner.0.is_empty() {
            self.origin.owner = person.user.clone();
        }
        (self.origin.source, self.person) = (Source::Cli, Some(person));
        self
    }

    pub fn caused_by(mut self, cause: Option<EventId>) -> Self {
        self.origin.cause = cause;
        self
    }
}

impl LogFollower {
    /// Returns when the follower has caught up with the log. `results` is the directory that the
    /// paths of result files start with.
    pub async fn open(log: Log, results: PathBuf) -> Result<Self> {
        let (snapshot, saved) = log.snapshot("live").await;
        let mut live: ServerState = saved.unwrap_or_default();
        live.state = live.state.with_results(results);
        let (live, (reached, position)) =
            (Arc::new(RwLock::new(live)), watch::channel(snapshot.position()));
        tokio::spawn(follow(log.clone(), snapshot, live.clone(), reached));
        let follower = Self { log, live, position };
        follower.wait_for(follower.log.end().await?).await?;
        Ok(follower)
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    /// No new event is applied while the guard is held, so never hold it across an `await`.
    pub fn read(&self) -> RwLockReadGuard<'_, ServerState> {
        self.live.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn position(&self) -> Sequence {
        *self.position.borrow()
    }

    /// Waits until the event at `sequence` has been written and applied to the state.
    pub async fn wait_for(&self, sequence: Sequence) -> Result<()> {
        let mut position = self.position.clone();
        tokio::select! {
            biased;
            reached = position.wait_for(|it| *it >= sequence) => reached.map(drop).map_err(|_| {
                Error::new(message!(job_log_unreadable), message!(job_log_unreadable_cure))
            }),
            error = self.log.damaged() => Err(error),
        }
    }

    /// Reads an event, with its JSON as `abaci events` prints it. The caller must have checked that
    /// the viewer may see the event. Details of bugs that the viewer may not see are masked in both
    /// results. `form` affects only the JSON.
    pub async fn event(
        &self,
        at: Sequence,
        viewer: &Viewer,
        form: EventForm,
    ) -> Result<Option<(Record, Value)>> {
        let entry = self.log.entry(at).await?;
        let read = entry.record().ok().zip(serde_json::from_slice::<Value>(&entry.json).ok());
        let Some((mut record, mut json)) = read else { return Ok(None) };
        json["sequence"] = String::from(at).into();
        if View::new(&self.read().state, viewer).mask(&record.envelope.owner, &mut json["data"]) {
            json["masked"] = true.into();
            record.event = serde_json::from_value(json.clone()).ok();
        }
        // Masking must come first, because it looks at the stored arguments of messages.
        if let EventForm::Rendered(locale) = form
            && render_json(&mut json["data"], locale)
        {
            json["rendered"] = true.into();
        }
        json.sort_all_objects();
        Ok(Some((record, json)))
    }

    /// Waits until every event that has been written so far is applied to the state.
    pub async fn refresh(&self) -> Result<()> {
        let end = self.log.try_end().await.map_err(|error| self.log.full_disk_or(error))?;
        self.log.unless_disk_fills(self.wait_for(end)).await
    }

    /// Appends the draft and returns the event's id, or `None` if another event got onto its
    /// subject first. In both cases the state includes the winning event on return. The log is not
    /// yet synced to disk.
    pub async fn write(&self, draft: EventDraft) -> Result<Option<EventId>> {
        let EventDraft { origin, person, subject, head, event } = draft;
        let sealed = Sealed::by_person(person.as_ref(), origin, subject, head.as_ref(), &event);
        match self.log.append(&sealed).await? {
            Appended::At(head) => self.wait_for(head.sequence).await.map(|()| Some(sealed.id)),
            Appended::Conflict => self.wait_for(self.log.end().await?).await.map(|()| None),
        }
    }
}

async fn follow(
    log: Log,
    mut snapshot: Snapshot,
    live: Arc<RwLock<ServerState>>,
    reached: watch::Sender<Sequence>,
) {
    let (mut entries, mut last) = (decoded(log.follow_after(snapshot.position())), None);
    let (mut state_snapshot, initial_end) = (
        log.snapshot_without_loading(state::SNAPSHOT, &snapshot),
        log.end().await.unwrap_or_default(),
    );
    let mut ticks = tokio::time::interval(TICK);
    loop {
        let entry = tokio::select! {
            biased;
            () = reached.closed() => return,
            _ = ticks.tick() => None,
            entry = entries.next() => entry.and_then(Result::ok),
        };
        let is_due = entry.as_ref().is_none_or(|(it, _)| it.sequence == initial_end);
        if let Some((entry, record)) = entry {
            if let Ok(record) = record {
                live.write().unwrap_or_else(PoisonError::into_inner).evolve(&record, &entry.json);
            }
            last = Some(entry);
        }
        // The snapshot is saved before the position is announced, because a command may exit as
        // soon as it has caught up.
        if let Some(last) = last
            .clone()
            .filter(|it| is_due && it.sequence >= initial_end && snapshot.is_due(it.sequence))
        {
            let live = live.clone();
            let saving = tokio::task::spawn_blocking(move || {
                let live = live.read().unwrap_or_else(PoisonError::into_inner);
                state_snapshot.save(&last, &live.state);
                snapshot.save(&last, &*live);
                (snapshot, state_snapshot)
            });
            let Ok(saved) = saving.await else { return };
            (snapshot, state_snapshot) = saved;
        }
        if let Some(last) = &last {
            reached.send_if_modified(|at| std::mem::replace(at, last.sequence) != last.sequence);
        }
    }
}
