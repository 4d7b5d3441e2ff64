//! What a running job can do with the log: use artifacts, and write to its own subject.

use abaci_messages::message;
use std::{
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use abaci_events::{
    Artifact, Event, Head, JobId, Origin, Sealed, Sequence, Stage, Subject, TaskId,
};
use abaci_log::{Appended, ErrorKind};
use abaci_process::Cancel;
use abaci_rules::RULES_VERSION;
use serde::Serialize;
use tokio::runtime::Handle;

use crate::{
    Error, Result,
    actor::OpenJob,
    context::{ActorContext, RETRY_PAUSE},
};

/// A handle on a job that is running. All methods except `append` block. Clones refer to the same
/// job.
#[derive(Clone)]
pub struct RunningJob {
    pub id: JobId,
    pub stage: Stage,
    pub cancel: Cancel,
    context: ActorContext,
    runtime: Handle,
    origin: Origin,
    subject: Subject,
    /// The last event on the job's subject. Each write refers to it, so writes fail once another
    /// worker has taken the job.
    head: Arc<Mutex<Head>>,
    /// Set if the job failed because the log was unavailable, which must not fail its task.
    lost_the_log: Arc<AtomicBool>,
    /// Whether the job was cancelled for exceeding its time limit.
    pub(crate) is_overdue: bool,
}

impl RunningJob {
    pub(crate) fn new(
        (task, id): (TaskId, JobId),
        context: &ActorContext,
        open_job: &OpenJob,
        cancel: Cancel,
    ) -> Self {
        let stage = open_job.job.work.stage();
        Self {
            id,
            stage,
            cancel,
            context: context.clone(),
            runtime: Handle::current(),
            origin: Origin {
                source: stage.actor(),
                task,
                owner: open_job.owner.clone(),
                cause: Some(open_job.job.requested),
                basis: None,
                rules_version: RULES_VERSION,
            },
            subject: Subject::job(stage, task, id),
            head: Arc::new(Mutex::new(open_job.head.clone())),
            lost_the_log: Arc::default(),
            is_overdue: false,
        }
    }

    pub fn task(&self) -> TaskId {
        self.origin.task
    }

    /// The sequence of the job's last event.
    pub(crate) fn position(&self) -> Sequence {
        self.head().sequence
    }

    fn head(&self) -> MutexGuard<'_, Head> {
        self.head.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn has_lost_the_log(&self) -> bool {
        self.lost_the_log.load(Ordering::Relaxed)
    }

    fn seal(&self, event: &Event) -> Sealed {
        Sealed::new(self.origin.clone(), self.subject.clone(), Some(&self.head()), event)
    }

    /// Returns the event if it fits in the log. An event that is too large fails the job.
    pub(crate) fn check_size(&self, event: Event) -> Result<Event> {
        self.context.log.check_size(&self.seal(&event)).map(|()| event).map_err(Error::from)
    }

    /// Returns whether the event was written. If it was not, another writer has taken over the job.
    pub(crate) async fn append(&self, event: &Event) -> abaci_log::Result<bool> {
        let Appended::At(head) = self.context.append(&self.seal(event)).await? else {
            return Ok(false);
        };
        *self.head() = head;
        Ok(true)
    }

    pub fn publish(&self, event: &Event) -> Result<()> {
        let written = self
            .runtime
            .block_on(self.append(event))
            .map_err(|error| self.convert_log_error(error))?;
        if !written {
            self.cancel.cancel();
        }
        written.then_some(()).ok_or_else(Error::cancelled)
    }

    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    pub fn put(&self, bytes: impl AsRef<[u8]>) -> Result<Artifact> {
        loop {
            match self.wait(self.context.log.artifacts().put(bytes.as_ref())) {
                // In a server, the job waits for disk space rather than lose its result.
                Err(error) if error.kind == ErrorKind::DiskFull && self.context.is_server() => {
                    self.cancel.check()?;
                    std::thread::sleep(RETRY_PAUSE);
                }
                stored => return stored.map_err(|error| self.convert_log_error(error)),
            }
        }
    }

    /// Protects every artifact in `result` from collection, so that this job's outcome can refer to
    /// it. Returns `false` if any is missing from the store.
    pub fn claim_all(&self, result: &impl Serialize) -> Result<bool> {
        for artifact in Artifact::all_in(&serde_json::json!(result)) {
            let claimed = self.wait(self.context.log.artifacts().claim(&artifact));
            if !claimed.map_err(|error| self.convert_log_error(error))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn sync(&self) -> Result<()> {
        self.wait(self.context.log.sync()).map_err(|error| self.convert_log_error(error))
    }

    pub fn get(&self, artifact: &Artifact) -> Result<Vec<u8>> {
        self.wait(self.context.log.artifacts().get(artifact))
            .map_err(|error| self.convert_log_error(error))
    }

    pub fn file(&self, artifact: &Artifact) -> Result<PathBuf> {
        self.wait(self.context.log.artifacts().file(artifact))
            .map_err(|error| self.convert_log_error(error))
    }

    fn convert_log_error(&self, error: abaci_log::Error) -> Error {
        // If NATS still answers, the problem is this job's own artifact or cache, not the log. A
        // command assumes that only for a missing or damaged artifact.
        let is_artifact_error = matches!(error.kind, ErrorKind::Missing | ErrorKind::Damaged);
        self.lost_the_log.store(
            !self.context.is_server() && !is_artifact_error
                || self.wait(self.context.log.try_end()).is_err(),
            Ordering::Relaxed,
        );
        error.into()
    }

    /// Call this after an error in an optional step. It fails if the job was cancelled or has lost
    /// the log, and so cannot continue.
    pub fn check_can_continue(&self) -> Result<()> {
        if self.has_lost_the_log() {
            Err(Error::new(
                message!(runtime_log_unreachable),
                message!(runtime_log_unreachable_cure),
            ))
        } else {
            Ok(self.cancel.check()?)
        }
    }
}
