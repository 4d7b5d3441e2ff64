//! What a running job can do: use artifacts and the git store, and write to its own subject.

use std::{
    cell::{Cell, RefCell},
    path::PathBuf,
    sync::Arc,
};

use abaci_events::{
    Artifact, CommitId, Event, Exchange, Head, JobId, Origin, Pinned, Sealed, Sequence, Stage,
    Subject, TaskId,
};
use abaci_log::{Appended, ErrorKind};
use abaci_rules::RULES_VERSION;
use abaci_tree::{Error, Hash, Result, Store, process::Cancel};
use serde::{Serialize, de::DeserializeOwned};
use tokio::runtime::Handle;

use crate::{
    Host, Journal, Transcript, convert,
    crew::{BREATH, Shift},
    runtime::Standing,
    strays::Strays,
};

/// Apart from `append`, its methods block.
pub(crate) struct Job {
    pub(crate) id: JobId,
    pub(crate) stage: Stage,
    pub(crate) host: Arc<Host>,
    pub(crate) cancel: Cancel,
    shift: Shift,
    runtime: Handle,
    origin: Origin,
    subject: Subject,
    /// Each write names this, so none lands once another worker has taken the job.
    head: Head,
    /// Set if the job failed because the log did, which is no reason to fail its task.
    pub(crate) lost_the_log: Cell<bool>,
    /// Whether it was cancelled for taking too long.
    pub(crate) is_overdue: bool,
    /// By its whole task.
    pub(crate) tokens_used: u64,
    pub(crate) strays: RefCell<Strays>,
}

impl Job {
    pub(crate) fn new(
        (task, id): (TaskId, JobId),
        shift: &Shift,
        standing: &Standing,
        cancel: Cancel,
    ) -> Self {
        let stage = standing.job.work.stage();
        Self {
            id,
            stage,
            host: shift.host.clone(),
            cancel,
            shift: shift.clone(),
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
            head: standing.head.clone(),
            lost_the_log: Cell::new(false),
            is_overdue: false,
            tokens_used: 0,
            strays: RefCell::default(),
        }
    }

    pub(crate) fn task(&self) -> TaskId {
        self.origin.task
    }

    /// The sequence of the job's last event.
    pub(crate) fn position(&self) -> Sequence {
        self.head.sequence
    }

    fn seal(&self, event: &Event) -> Sealed {
        Sealed::new(self.origin.clone(), self.subject.clone(), Some(&self.head), event)
    }

    /// An event that is too large for the log is its job's failure.
    pub(crate) fn admitted(&self, event: Event) -> Result<Event> {
        self.shift
            .log
            .admit(&self.seal(&event))
            .map(|()| event)
            .map_err(|it| Error::new(it.cause, it.cure))
    }

    /// Whether the event was written. If not, the job is no longer ours.
    pub(crate) async fn append(&mut self, event: &Event) -> abaci_log::Result<bool> {
        let Appended::At(head) = self.shift.append(&self.seal(event)).await? else {
            return Ok(false);
        };
        self.head = head;
        Ok(true)
    }

    pub(crate) fn publish(&mut self, event: &Event) -> Result<()> {
        let written = self
            .runtime
            .clone()
            .block_on(self.append(event))
            .map_err(|error| self.of_log(error))?;
        if !written {
            self.cancel.cancel();
        }
        written.then_some(()).ok_or_else(Error::cancelled)
    }

    pub(crate) fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    pub(crate) fn put(&self, bytes: impl AsRef<[u8]>) -> Result<Artifact> {
        loop {
            match self.wait(self.shift.log.artifacts().put(bytes.as_ref())) {
                // A server's job keeps its result until there is room for it.
                Err(error) if error.kind == ErrorKind::DiskFull && self.shift.is_lasting() => {
                    self.cancel.check()?;
                    std::thread::sleep(BREATH);
                }
                stored => return stored.map_err(|error| self.of_log(error)),
            }
        }
    }

    /// Whether the store has every artifact that `result` names. It then keeps them for this job's outcome.
    pub(crate) fn claim_all(&self, result: &impl Serialize) -> Result<bool> {
        for artifact in Artifact::all_in(&serde_json::json!(result)) {
            let claimed = self.wait(self.shift.log.artifacts().claim(&artifact));
            if !claimed.map_err(|error| self.of_log(error))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.wait(self.shift.log.sync()).map_err(|error| self.of_log(error))
    }

    pub(crate) fn get(&self, artifact: &Artifact) -> Result<Vec<u8>> {
        self.wait(self.shift.log.artifacts().get(artifact)).map_err(|error| self.of_log(error))
    }

    pub(crate) fn write(&self, value: &impl Serialize) -> Result<Artifact> {
        self.put(serde_json::to_vec(value).map_err(convert::unreadable("a job's own result"))?)
    }

    /// `what` names it in an error.
    pub(crate) fn read<T: DeserializeOwned>(&self, artifact: &Artifact, what: &str) -> Result<T> {
        serde_json::from_slice(&self.get(artifact)?).map_err(convert::unreadable(what))
    }

    pub(crate) fn file(&self, artifact: &Artifact) -> Result<PathBuf> {
        self.wait(self.shift.log.artifacts().file(artifact)).map_err(|error| self.of_log(error))
    }

    fn of_log(&self, error: abaci_log::Error) -> Error {
        // If the server answers, what failed was this job's own artifact or cache.
        let is_artifacts = matches!(error.kind, ErrorKind::Missing | ErrorKind::Damaged);
        self.lost_the_log.set(
            !self.shift.is_lasting() && !is_artifacts
                || self.wait(self.shift.log.try_end()).is_err(),
        );
        Error::new(error.cause, error.cure)
    }

    /// After an error in a step that the job can do without. It fails if the job itself is over.
    pub(crate) fn go_on(&self) -> Result<()> {
        if self.lost_the_log.get() {
            Err(Error::new("the log is out of reach", "run the command again"))
        } else {
            self.cancel.check()
        }
    }

    pub(crate) fn store(&self) -> Result<Store> {
        Store::open(&self.host.cache, &self.cancel)
    }

    /// The store, with `commit` fetched from `repo` if it lacked it.
    pub(crate) fn fetch(&self, repo: &str, commit: &CommitId) -> Result<(Store, Hash)> {
        let (store, hash) = (self.store()?, convert::hash(commit)?);
        store.ensure(repo, hash)?;
        Ok((store, hash))
    }

    pub(crate) fn fetch_pinned(&self, pinned: &Pinned) -> Result<(Store, Hash)> {
        self.fetch(&pinned.repo, &pinned.commit)
    }
}

impl Journal for Job {
    fn tokens_used(&self) -> u64 {
        self.tokens_used
    }

    fn record(&mut self, transcript: Transcript) -> Result<()> {
        let Transcript { purpose, model, request, response, tokens, problem } = transcript;
        let (request, response) =
            (self.put(request)?, response.map(|it| self.put(it)).transpose()?);
        self.tokens_used = self.tokens_used.saturating_add(tokens);
        let exchange = Exchange { purpose, model, request, response, tokens, problem };
        self.publish(&Event::ModelExchanged { job: self.id, exchange })
    }
}
