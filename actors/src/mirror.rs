//! A fold of the log that keeps up with it, for whatever answers people.

use std::{
    path::PathBuf,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
};

use abaci_events::{
    Event, EventId, Head, Origin, Person, Sealed, Sequence, Source, Subject, TaskId, UserId,
};
use abaci_log::{Appended, Error, Log, Result};
use abaci_replay::{Live, State};
use abaci_rules::RULES_VERSION;
use futures::StreamExt;
use tokio::sync::watch;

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
        let live = Arc::new(RwLock::new(Live::new(State::new(results))));
        let (mut entries, folded) = (log.follow().await?, live.clone());
        let (reached, position) = watch::channel(Sequence(0));
        tokio::spawn(async move {
            loop {
                let entry = tokio::select! {
                    entry = entries.next() => entry,
                    () = reached.closed() => None,
                };
                let Some(Ok(entry)) = entry else { return };
                if let (Ok(record), Ok(header)) =
                    (entry.record(), serde_json::from_slice(&entry.json))
                {
                    folded.write().unwrap_or_else(PoisonError::into_inner).evolve(&record, header);
                }
                reached.send_replace(entry.sequence);
            }
        });
        let mirror = Self { log, live, position };
        mirror.refresh().await?;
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
        position.wait_for(|it| *it >= sequence).await.map(drop).map_err(|_| Error {
            cause: "the log can no longer be read".into(),
            cure: "check the NATS server, and start ABACI again".into(),
        })
    }

    /// Takes in all that anybody has written so far.
    pub async fn refresh(&self) -> Result<()> {
        self.reach(self.log.end().await?).await
    }

    /// Gives the event's id if the draft was written. Either way, whatever took its place has been
    /// folded.
    pub async fn write(&self, draft: Draft) -> Result<Option<EventId>> {
        let Draft { origin, person, subject, head, event } = draft;
        let sealed = Sealed::by(person.as_ref(), origin, subject, head.as_ref(), &event);
        match self.log.append(&sealed).await? {
            Appended::At(head) => self.reach(head.sequence).await.map(|()| Some(sealed.id)),
            Appended::Conflict => {
                let last = self.log.last(&sealed.subject).await?;
                self.reach(last.map(|it| it.sequence).unwrap_or_default()).await.map(|()| None)
            }
        }
    }
}
