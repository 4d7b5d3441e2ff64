//! What the actors of one process have in common: the log, and the signals to drain and to stop.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use abaci_events::{Failure, Sealed, SiteId, Stage, TaskId};
use abaci_log::{Appended, Error, Log};
use abaci_rules::TaskState;
use tokio::sync::{mpsc, watch};

use crate::{WorkerSettings, cancels::Cancels};

/// How this process appears in the log, and how it is set up.
pub struct WorkerIdentity {
    pub name: String,
    pub site: SiteId,
    pub settings: WorkerSettings,
}

/// After an error of the log, before the next try.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A server repeats one warning about the log no more often than this.
const WARNING_PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    Working,
    /// It ends the jobs that it has, and takes no more.
    Draining,
    Stopping,
}

/// What the actors of one crew have in common. It carries nothing from one to another.
#[derive(Clone)]
pub struct ActorContext {
    pub log: Log,
    pub(crate) identity: Arc<WorkerIdentity>,
    /// The one task that the crew serves, unless it serves all.
    pub(crate) only: Option<TaskId>,
    pub(crate) cancels: Cancels,
    phase: watch::Receiver<Phase>,
    faults: mpsc::UnboundedSender<Failure>,
    /// When the last warning with each cure was given. The causes have figures that keep changing.
    warned: Arc<Mutex<BTreeMap<String, Instant>>>,
}

impl ActorContext {
    pub(crate) fn new(
        log: Log,
        identity: WorkerIdentity,
        only: Option<TaskId>,
        phase: watch::Receiver<Phase>,
        faults: mpsc::UnboundedSender<Failure>,
    ) -> Self {
        let (identity, cancels, warned) = (Arc::new(identity), Cancels::default(), Arc::default());
        Self { log, identity, only, cancels, phase, faults, warned }
    }

    /// Whether it is a server's, which waits for the log to come back, and not a command's.
    pub(crate) fn is_lasting(&self) -> bool {
        self.only.is_none()
    }

    /// Tells that the log is out of reach, which no event can.
    pub fn report(&self, stage: Stage, error: Error) {
        if self.is_lasting() {
            return self.warn(&error);
        }
        let _ =
            self.faults.send(Failure { stage, cause: error.cause, cure: error.cure, log: None });
    }

    pub(crate) fn warn(&self, error: &Error) {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        warned.retain(|_, at| at.elapsed() < WARNING_PERIOD);
        warned.entry(error.cure.clone()).or_insert_with(|| {
            tracing::warn!(cure = error.cure, "{error}");
            Instant::now()
        });
    }

    /// Reports an error, and says after a pause whether to go on.
    pub(crate) async fn outlast(&self, stage: Stage, error: Error) -> bool {
        self.report(stage, error);
        self.is_lasting() && tokio::time::timeout(RETRY_PAUSE, self.stopped()).await.is_err()
    }

    /// A server keeps an outcome for however long the log is away.
    pub(crate) async fn append(&self, event: &Sealed) -> abaci_log::Result<Appended> {
        self.log.admit(event)?;
        loop {
            match self.log.append(event).await {
                Err(error) if self.is_lasting() && !self.is_stopping() => {
                    self.warn(&error);
                    let _ = tokio::time::timeout(RETRY_PAUSE, self.stopped()).await;
                }
                Ok(Appended::At(head)) => {
                    tracing::trace!(acknowledged = %event.id, sequence = head.sequence.0);
                    return Ok(Appended::At(head));
                }
                appended => return appended,
            }
        }
    }

    pub(crate) fn serves(&self, task: &TaskState) -> bool {
        self.only.is_none_or(|only| only == task.id || only == task.leader())
    }

    pub fn is_draining(&self) -> bool {
        *self.phase.borrow() >= Phase::Draining
    }

    pub(crate) fn is_stopping(&self) -> bool {
        *self.phase.borrow() == Phase::Stopping
    }

    pub async fn draining(&self) {
        let _ = self.phase.clone().wait_for(|phase| *phase >= Phase::Draining).await;
    }

    pub(crate) async fn stopped(&self) {
        let _ = self.phase.clone().wait_for(|phase| *phase == Phase::Stopping).await;
    }
}
