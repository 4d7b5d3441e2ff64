//! A running job, with the host that it runs on and its git store.

use std::{cell::RefCell, ops::Deref, sync::Arc};

use abaci_clients::{Journal, Transcript};
use abaci_events::{Artifact, CommitId, Event, ModelExchange, PinnedRevision, Series};
use abaci_git::{FetchProgress, Fetcher, Hash, Store};
use abaci_messages::{Text, message};
use abaci_runtime::{Result, RunningJob};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    common::{convert, side_crashes::SideCrashes},
    host::Host,
};

pub(crate) struct Job {
    running: RunningJob,
    pub(crate) host: Arc<Host>,
    /// The number of model tokens that the job's whole task has used.
    pub(crate) tokens_used: u64,
    /// The unmerged patches of the task's tree.
    series: Option<Box<Series>>,
    pub(crate) side_crashes: RefCell<SideCrashes>,
}

impl Deref for Job {
    type Target = RunningJob;

    fn deref(&self) -> &RunningJob {
        &self.running
    }
}

impl Job {
    pub(crate) fn new(
        running: RunningJob,
        host: Arc<Host>,
        tokens_used: u64,
        series: Option<Box<Series>>,
    ) -> Self {
        Self { running, host, tokens_used, series, side_crashes: RefCell::default() }
    }

    pub(crate) fn write(&self, value: &impl Serialize) -> Result<Artifact> {
        self.put(
            serde_json::to_vec(value)
                .map_err(convert::unreadable(message!(job_artifact_own_result)))?,
        )
    }

    /// Reads a JSON artifact. `what` names the artifact in the error.
    pub(crate) fn read<T: DeserializeOwned>(&self, artifact: &Artifact, what: Text) -> Result<T> {
        serde_json::from_slice(&self.get(artifact)?).map_err(convert::unreadable(what))
    }

    pub(crate) fn store(&self) -> Result<Store> {
        Ok(Store::open(&self.host.cache, &self.cancel)?)
    }

    /// Opens the git store, and fetches `commit` from `repo` if the store lacks it.
    pub(crate) fn fetch(&self, repo: &str, commit: &CommitId) -> Result<(Store, Hash)> {
        let (store, hash) = (self.store()?, convert::hash(commit)?);
        self.unpack_series(&store, repo, commit)?;
        self.fetching(&store, |fetcher| fetcher.ensure_fetched(repo, hash))?;
        Ok((store, hash))
    }

    /// No repository has the commits that were made from a mailbox, so they come from the log.
    fn unpack_series(&self, store: &Store, repo: &str, commit: &CommitId) -> Result<()> {
        if let Some(series) = self.series.as_ref().filter(|it| it.patch(commit).is_some())
            && let (Some(pack), Some(tip)) = (&series.pack, series.patches.last())
            && !store.has_fetched(convert::hash(commit)?)?
        {
            self.fetch(repo, &series.base.commit)?;
            store.unpack(&self.get(pack)?, convert::hash(&tip.commit)?)?;
        }
        Ok(())
    }

    /// Like [`Self::fetch_pinned`], for a job that also needs the commit's history.
    pub(crate) fn fetch_history(&self, pinned: &PinnedRevision) -> Result<(Store, Hash)> {
        let (store, hash) = (self.store()?, convert::hash(&pinned.commit)?);
        self.unpack_series(&store, &pinned.repo, &pinned.commit)?;
        self.fetching(&store, |fetcher| fetcher.ensure_history(&pinned.repo, hash))?;
        Ok((store, hash))
    }

    /// Runs `fetch`, and publishes the progress of its downloads.
    pub(crate) fn fetching<T>(&self, store: &Store, fetch: impl FnOnce(Fetcher<'_>) -> T) -> T {
        // If the log cannot be written, the job finds that out when it reports its outcome.
        let report = |FetchProgress { percent, attempt }| {
            let _ = self.publish(&Event::FetchProgressed { job: self.id, percent, attempt });
        };
        fetch(Fetcher { store, report: &report })
    }

    pub(crate) fn fetch_pinned(&self, pinned: &PinnedRevision) -> Result<(Store, Hash)> {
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
        let exchange = ModelExchange { purpose, model, request, response, tokens, problem };
        Ok(self.publish(&Event::ModelExchanged { job: self.id, exchange })?)
    }
}
