//! What jobs use of the machine that they run on. None of it but the name enters the log.

use std::{collections::BTreeMap, path::PathBuf};

use abaci_events::{GuestWishes, SiteId};
use abaci_rules::sentence::NamedTree;
use abaci_syzkaller::{Installation, SETUP_GUIDE};
use abaci_tree::{Arch, BuildRule, Error, Result};

use crate::{Model, RepairSettings, Webhook};

#[non_exhaustive]
pub struct Host {
    pub name: String,
    /// Holds the git store, the work tree and its objects. Deleting it loses nothing.
    pub cache: PathBuf,
    pub webhook: Option<Webhook>,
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
        }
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
            .find(|(own, _)| crate::convert::arch(**own) == arch)
            .map_or("/".into(), |it| it.1.clone())
    }
}
