//! What jobs use of the machine that they run on. None of it but the name enters the log.

pub(crate) mod repair_settings;
pub(crate) mod storage_settings;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use abaci_clients::{Model, TargetSettings};
use abaci_events::{
    Event, GuestWishes, JobId, SiteId, Stage,
    job::{Outcome, Work},
};
use abaci_kbuild::BuildRule;
use abaci_process::Arch;
use abaci_rules::intent::sentence::NamedTree;
use abaci_runtime::{Error, Result, WorkerSettings};
use abaci_syzkaller::{Installation, SETUP_GUIDE};

use crate::host::{repair_settings::RepairSettings, storage_settings::StorageSettings};

/// Answers a job in place of the host: with the events on its way, and its outcome.
pub type StandIn = Arc<dyn Fn(JobId, &Work) -> (Vec<Event>, Outcome) + Send + Sync>;

pub struct Host {
    pub name: String,
    /// Holds the git store, the work tree and its objects. Deleting it loses nothing.
    pub cache: PathBuf,
    /// The target that `--webhook` gives.
    pub webhook: Option<TargetSettings>,
    pub trees: Vec<NamedTree>,
    pub model: Option<Model>,
    pub syzkaller: Option<Installation>,
    /// Where the programs of syzkaller's guests are, for an architecture that is not the host's.
    pub roots: BTreeMap<abaci_events::Arch, PathBuf>,
    /// For what a request leaves open.
    pub guests: GuestWishes,
    pub qemu_arguments: Vec<String>,
    pub build_rules: Vec<BuildRule>,
    pub repair: RepairSettings,
    pub reviewers: Vec<Model>,
    /// The pattern library's directory.
    pub patterns: PathBuf,
    pub worker: WorkerSettings,
    pub storage: StorageSettings,
    /// For tests and benchmarks of all that lies between jobs.
    pub stand_in: Option<StandIn>,
    /// Whether guests are run elsewhere.
    pub(crate) plans_for_others: bool,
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
            stand_in: None,
            plans_for_others: false,
        }
    }

    pub(crate) fn serves(&self, stage: Stage, arch: Option<abaci_events::Arch>) -> bool {
        let own = &self.worker.architectures;
        let needs_no_kernel =
            matches!(stage, Stage::Plan | Stage::Triage | Stage::FixMatch | Stage::Notify);
        needs_no_kernel || own.is_empty() || arch.is_none_or(|arch| own.contains(&arch))
    }

    /// Processes that share a cache take turns to build, so they are one site.
    pub(crate) fn site(&self) -> SiteId {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let cache = self.cache.canonicalize().unwrap_or(self.cache.clone());
        SiteId::derive(&[&host.to_string_lossy(), &cache.to_string_lossy()])
    }

    pub fn syzkaller(&self) -> Result<&Installation> {
        self.syzkaller.as_ref().ok_or_else(|| {
            Error::new(
                "no syzkaller installation is known",
                format!("build one as {SETUP_GUIDE} says, and give its directory with --syzkaller"),
            )
        })
    }

    pub fn root(&self, arch: Arch) -> PathBuf {
        let mut roots = self.roots.iter();
        roots
            .find(|(own, _)| crate::common::convert::arch(**own) == arch)
            .map_or("/".into(), |it| it.1.clone())
    }
}
