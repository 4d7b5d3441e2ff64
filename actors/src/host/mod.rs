//! The settings and resources of the machine that runs jobs. Only its name is written to the log.

mod repair_settings;
mod storage_settings;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use abaci_clients::{Model, TargetSettings};
use abaci_events::{
    Arch, Event, GuestOptions, JobId, SiteId, Stage,
    job::{Outcome, Work},
};
use abaci_kbuild::BuildRule;
use abaci_messages::message;
use abaci_rules::intent::sentence::{NamedTree, Nicknames};
use abaci_runtime::{Error, Result, WorkerSettings};
use abaci_syzkaller::{Installation, SETUP_GUIDE};

pub(crate) use repair_settings::GuestTest;
pub use repair_settings::{RepairSettings, TreeSettings};
pub use storage_settings::StorageSettings;

/// Replaces the real work of a job. It returns the events that the job publishes, and its outcome.
type JobStub = Arc<dyn Fn(JobId, &Work) -> (Vec<Event>, Outcome) + Send + Sync>;

pub struct Host {
    pub name: String,
    /// The directory that holds the git store, the work tree and its object files. Deleting it
    /// loses nothing.
    pub cache: PathBuf,
    /// The delivery target given with `--webhook`.
    pub webhook: Option<TargetSettings>,
    pub trees: Vec<NamedTree>,
    pub nicknames: Nicknames,
    pub model: Option<Model>,
    pub syzkaller: Option<Installation>,
    /// For each foreign architecture, the root file system that holds the programs needed in
    /// syzkaller's guests.
    pub roots: BTreeMap<Arch, PathBuf>,
    /// The defaults for guest options that a request does not set.
    pub guests: GuestOptions,
    pub qemu_arguments: Vec<String>,
    pub build_rules: Vec<BuildRule>,
    pub repair: RepairSettings,
    pub reviewers: Vec<Model>,
    /// The pattern library's directory.
    pub patterns: PathBuf,
    pub worker: WorkerSettings,
    pub storage: StorageSettings,
    /// Replaces every job, so that tests and benchmarks can exercise everything except the jobs.
    pub job_stub: Option<JobStub>,
    /// Whether other workers may run the guests for the tasks that this host plans.
    pub(crate) guests_run_elsewhere: bool,
}

impl Host {
    pub fn new(cache: PathBuf) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let name = format!("{}:{}", host.display(), std::process::id());
        let (webhook, trees, model, syzkaller, roots, guests, qemu_arguments) = Default::default();
        Self {
            name,
            patterns: cache.join("patterns"),
            repair: RepairSettings::default(),
            reviewers: Vec::new(),
            nicknames: Nicknames::new(),
            cache,
            webhook,
            trees,
            model,
            syzkaller,
            roots,
            guests,
            qemu_arguments,
            build_rules: Vec::new(),
            worker: WorkerSettings::default(),
            storage: StorageSettings::default(),
            job_stub: None,
            guests_run_elsewhere: false,
        }
    }

    /// Whether this host takes jobs of this stage for a kernel of this architecture.
    pub(crate) fn serves(&self, stage: Stage, arch: Option<Arch>) -> bool {
        let own = &self.worker.architectures;
        !stage.needs_kernel() || own.is_empty() || arch.is_none_or(|arch| own.contains(&arch))
    }

    /// Identifies this machine and cache. Processes that share a cache take turns to build, so they
    /// count as one site.
    pub(crate) fn site(&self) -> SiteId {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let cache = self.cache.canonicalize().unwrap_or(self.cache.clone());
        SiteId::derive(&[&host.to_string_lossy(), &cache.to_string_lossy()])
    }

    pub fn syzkaller(&self) -> Result<&Installation> {
        self.syzkaller.as_ref().ok_or_else(|| {
            Error::new(
                message!(job_no_syzkaller),
                message!(job_no_syzkaller_cure, guide = SETUP_GUIDE),
            )
        })
    }

    pub fn root(&self, arch: Arch) -> PathBuf {
        self.roots.get(&arch).cloned().unwrap_or_else(|| "/".into())
    }
}
