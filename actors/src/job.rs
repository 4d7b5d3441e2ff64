//! What a running job can do: use artifacts and the git store, and write to its own subject.

use std::{cell::Cell, path::PathBuf, sync::Arc};

use abaci_events::{
    Artifact, CommitId, Event, Exchange, Head, JobId, Origin, Pinned, Record, Sealed, Sequence,
    Stage, Subject, TaskId,
};
use abaci_log::{Appended, Log};
use abaci_rules::RULES_VERSION;
use abaci_tree::{Error, Hash, Result, Store, process::Cancel};
use serde::{Serialize, de::DeserializeOwned};
use tokio::runtime::Handle;

use crate::{Host, Journal, Transcript, convert, crew::Shift};

/// Apart from `append`, its methods block.
pub(crate) struct Job {
    pub(crate) id: JobId,
    pub(crate) host: Arc<Host>,
    pub(crate) cancel: Cancel,
    log: Log,
    runtime: Handle,
    origin: Origin,
    subject: Subject,
    /// Each write names this, so none lands once another worker has taken the job.
    head: Head,
    /// Set if the job failed because the log did, which is no reason to fail its task.
    pub(crate) lost_the_log: Cell<bool>,
    /// By its whole task.
    pub(crate) tokens_used: u64,
}

impl Job {
    pub(crate) fn new(
        id: JobId,
        stage: Stage,
        shift: &Shift,
        request: &Record,
        head: Head,
    ) -> Self {
        let request = &request.envelope;
        Self {
            id,
            host: shift.host.clone(),
            cancel: shift.cancels.of(request.task),
            log: shift.log.clone(),
            runtime: Handle::current(),
            origin: Origin {
                source: stage.actor(),
                task: request.task,
                owner: request.owner.clone(),
                cause: Some(request.id),
                basis: None,
                rules_version: RULES_VERSION,
            },
            subject: request.subject.clone(),
            head,
            lost_the_log: Cell::new(false),
            tokens_used: 0,
        }
    }

    pub(crate) fn task(&self) -> TaskId {
        self.origin.task
    }

    /// The sequence of the job's last event.
    pub(crate) fn position(&self) -> Sequence {
        self.head.sequence
    }

    /// Whether the event was written. If not, the job is no longer ours.
    pub(crate) async fn append(&mut self, event: &Event) -> abaci_log::Result<bool> {
        let sealed =
            Sealed::new(self.origin.clone(), self.subject.clone(), Some(&self.head), event);
        let Appended::At(head) = self.log.append(&sealed).await? else { return Ok(false) };
        self.head = head;
        Ok(true)
    }

    pub(crate) fn publish(&mut self, event: &Event) -> Result<()> {
        let written = self
            .runtime
            .clone()
            .block_on(self.append(event))
            .map_err(|error| self.of_log(error))?;
        if written { Ok(()) } else { Err(Error::cancelled()) }
    }

    pub(crate) fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    pub(crate) fn put(&self, bytes: impl AsRef<[u8]>) -> Result<Artifact> {
        self.wait(self.log.artifacts().put(bytes.as_ref())).map_err(|error| self.of_log(error))
    }

    pub(crate) fn get(&self, artifact: &Artifact) -> Result<Vec<u8>> {
        self.wait(self.log.artifacts().get(artifact)).map_err(|error| self.of_log(error))
    }

    pub(crate) fn write(&self, value: &impl Serialize) -> Result<Artifact> {
        self.put(serde_json::to_vec(value).map_err(convert::unreadable("a job's own result"))?)
    }

    /// `what` names it in an error.
    pub(crate) fn read<T: DeserializeOwned>(&self, artifact: &Artifact, what: &str) -> Result<T> {
        serde_json::from_slice(&self.get(artifact)?).map_err(convert::unreadable(what))
    }

    pub(crate) fn file(&self, artifact: &Artifact) -> Result<PathBuf> {
        self.wait(self.log.artifacts().file(artifact)).map_err(|error| self.of_log(error))
    }

    fn of_log(&self, error: abaci_log::Error) -> Error {
        self.lost_the_log.set(true);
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
