//! A running job, with the host that it runs on and its git store.

use std::{cell::RefCell, ops::Deref, sync::Arc};

use abaci_clients::{Journal, Transcript};
use abaci_events::{Artifact, CommitId, Event, Exchange, Pinned};
use abaci_git::{Hash, Store};
use abaci_runtime::{Result, RunningJob};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    common::{convert, side_crashes::Strays},
    host::Host,
};

pub(crate) struct Job {
    running: RunningJob,
    pub(crate) host: Arc<Host>,
    /// The model tokens that its whole task has used.
    pub(crate) tokens_used: u64,
    pub(crate) strays: RefCell<Strays>,
}

impl Deref for Job {
    type Target = RunningJob;

    fn deref(&self) -> &RunningJob {
        &self.running
    }
}

impl Job {
    pub(crate) fn new(running: RunningJob, host: Arc<Host>, tokens_used: u64) -> Self {
        Self { running, host, tokens_used, strays: RefCell::default() }
    }

    pub(crate) fn write(&self, value: &impl Serialize) -> Result<Artifact> {
        self.put(serde_json::to_vec(value).map_err(convert::unreadable("a job's own result"))?)
    }

    /// `what` names it in an error.
    pub(crate) fn read<T: DeserializeOwned>(&self, artifact: &Artifact, what: &str) -> Result<T> {
        serde_json::from_slice(&self.get(artifact)?).map_err(convert::unreadable(what))
    }

    pub(crate) fn store(&self) -> Result<Store> {
        Ok(Store::open(&self.host.cache, &self.cancel)?)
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

    fn record(&mut self, transcript: Transcript) -> abaci_process::Result<()> {
        let Transcript { purpose, model, request, response, tokens, problem } = transcript;
        let (request, response) =
            (self.put(request)?, response.map(|it| self.put(it)).transpose()?);
        self.tokens_used = self.tokens_used.saturating_add(tokens);
        let exchange = Exchange { purpose, model, request, response, tokens, problem };
        Ok(self.publish(&Event::ModelExchanged { job: self.id, exchange })?)
    }
}
