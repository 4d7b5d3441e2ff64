//! What a running job can do with the log: use artifacts, and write to its own subject.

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
    actor::Standing,
    context::{ActorContext, RETRY_PAUSE},
};

/// Apart from `append`, its methods block. Clones stand for the same job.
#[derive(Clone)]
pub struct RunningJob {
    pub id: JobId,
    pub stage: Stage,
    pub cancel: Cancel,
    context: ActorContext,
    runtime: Handle,
    origin: Origin,
    subject: Subject,
    /// Each write names this, so none lands once another worker has taken the job.
    head: Arc<Mutex<Head>>,
    /// Set if the job failed because the log did, which is no reason to fail its task.
    lost_the_log: Arc<AtomicBool>,
    /// Whether it was cancelled for taking too long.
    pub(crate) is_overdue: bool,
}

impl RunningJob {
    pub(crate) fn new(
        (task, id): (TaskId, JobId),
        context: &ActorContext,
        standing: &Standing,
        cancel: Cancel,
    ) -> Self {
        let stage = standing.job.work.stage();
        Self {
            id,
            stage,
            cancel,
            context: context.clone(),
            runtime: Handle::current(),
            origin: Origin {
                source: stage.actor(),
                task,
                owner: standing.owner.clone(),
                cause: Some(standing.job.requested),
                basis: None,
                rules_version: RULES_VERSION,
            },
            subject: Subject::job(stage, task, id),
            head: Arc::new(Mutex::new(standing.head.clone())),
            lost_the_log: Arc::default(),
            is_overdue: false,
        }
    }

    pub(crate) fn task(&self) -> TaskId {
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

    /// An event that is too large for the log is its job's failure.
    pub(crate) fn admitted(&self, event: Event) -> Result<Event> {
        self.context.log.admit(&self.seal(&event)).map(|()| event).map_err(Error::from)
    }

    /// Whether the event was written. If not, the job is no longer ours.
    pub(crate) async fn append(&self, event: &Event) -> abaci_log::Result<bool> {
        let Appended::At(head) = self.context.append(&self.seal(event)).await? else {
            return Ok(false);
        };
        *self.head() = head;
        Ok(true)
    }

    pub fn publish(&self, event: &Event) -> Result<()> {
        let written =
            self.runtime.block_on(self.append(event)).map_err(|error| self.of_log(error))?;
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
                // A server's job keeps its result until there is room for it.
                Err(error) if error.kind == ErrorKind::DiskFull && self.context.is_lasting() => {
                    self.cancel.check()?;
                    std::thread::sleep(RETRY_PAUSE);
                }
                stored => return stored.map_err(|error| self.of_log(error)),
            }
        }
    }

    /// Whether the store has every artifact that `result` names. It then keeps them for this job's outcome.
    pub fn claim_all(&self, result: &impl Serialize) -> Result<bool> {
        for artifact in Artifact::all_in(&serde_json::json!(result)) {
            let claimed = self.wait(self.context.log.artifacts().claim(&artifact));
            if !claimed.map_err(|error| self.of_log(error))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn sync(&self) -> Result<()> {
        self.wait(self.context.log.sync()).map_err(|error| self.of_log(error))
    }

    pub fn get(&self, artifact: &Artifact) -> Result<Vec<u8>> {
        self.wait(self.context.log.artifacts().get(artifact)).map_err(|error| self.of_log(error))
    }

    pub fn file(&self, artifact: &Artifact) -> Result<PathBuf> {
        self.wait(self.context.log.artifacts().file(artifact)).map_err(|error| self.of_log(error))
    }

    fn of_log(&self, error: abaci_log::Error) -> Error {
        // If the server answers, what failed was this job's own artifact or cache.
        let is_artifacts = matches!(error.kind, ErrorKind::Missing | ErrorKind::Damaged);
        self.lost_the_log.store(
            !self.context.is_lasting() && !is_artifacts
                || self.wait(self.context.log.try_end()).is_err(),
            Ordering::Relaxed,
        );
        error.into()
    }

    /// After an error in a step that the job can do without. It fails if the job itself is over.
    pub fn go_on(&self) -> Result<()> {
        if self.has_lost_the_log() {
            Err(Error::new("the log is out of reach", "run the command again"))
        } else {
            Ok(self.cancel.check()?)
        }
    }
}
