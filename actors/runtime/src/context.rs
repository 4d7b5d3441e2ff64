//! What the actors of one process share: the log, and the signals to drain and to stop.

use abaci_messages::Text;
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

/// How long to wait before retrying after an error from the log.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A server repeats the same warning about the log at most once in this period.
const WARNING_PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    Working,
    /// The process finishes its running jobs, and takes no new ones.
    Draining,
    Stopping,
}

/// What the actors of one [`Supervisor`](crate::Supervisor) share. Actors never use it to pass data
/// to each other.
#[derive(Clone)]
pub struct ActorContext {
    pub log: Log,
    pub(crate) identity: Arc<WorkerIdentity>,
    /// The only task that a command serves. `None` in a server, which serves all tasks.
    pub(crate) only: Option<TaskId>,
    pub(crate) cancels: Cancels,
    phase: watch::Receiver<Phase>,
    faults: mpsc::UnboundedSender<Failure>,
    /// When each warning was last given, keyed by its cure. Causes make poor keys, because they
    /// contain changing numbers.
    warned: Arc<Mutex<BTreeMap<Text, Instant>>>,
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

    /// Whether this process is a server, which waits out an outage of the log. A command fails
    /// instead.
    pub(crate) fn is_server(&self) -> bool {
        self.only.is_none()
    }

    /// Reports an error of the log, which cannot be recorded as an event. A server logs a warning,
    /// and a command fails.
    pub fn report(&self, stage: Stage, error: Error) {
        if self.is_server() {
            return self.warn(&error);
        }
        let _ =
            self.faults.send(Failure { stage, cause: error.cause, cure: error.cure, log: None });
    }

    pub(crate) fn warn(&self, error: &Error) {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        warned.retain(|_, at| at.elapsed() < WARNING_PERIOD);
        warned.entry(error.cure.clone()).or_insert_with(|| {
            tracing::warn!(cure = error.cure.to_string(), "{error}");
            Instant::now()
        });
    }

    /// Reports an error, and returns whether to retry. A server pauses and retries unless it is
    /// stopping.
    pub(crate) async fn report_and_pause(&self, stage: Stage, error: Error) -> bool {
        self.report(stage, error);
        self.is_server() && tokio::time::timeout(RETRY_PAUSE, self.stopped()).await.is_err()
    }

    /// Appends an event. A server retries for as long as the log is unavailable, so that no outcome
    /// is lost.
    pub(crate) async fn append(&self, event: &Sealed) -> abaci_log::Result<Appended> {
        self.log.check_size(event)?;
        loop {
            match self.log.append(event).await {
                Err(error) if self.is_server() && !self.is_stopping() => {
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
        self.only.is_none_or(|only| only == task.id || only == task.parent_or_own_id())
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
