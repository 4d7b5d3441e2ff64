//! BuildActor: remembers every kernel that was built, so that none is built twice.

use std::collections::BTreeMap;

use abaci_events::{
    Artifact, BuildSpec, CommitId, Event, JobId, Kernel, OverlayKind, Recipe, Record, Source,
    job::{Built, Outcome, SymbolsKept, Work},
};

use crate::{Decisions, Rules};

/// What makes a kernel, apart from the toolchain. Where the commit came from does not.
type Key = (CommitId, Option<(OverlayKind, CommitId)>, Option<Artifact>, Recipe);

/// Failures are not remembered: one may come from something that the host has since been given.
#[derive(Default)]
pub struct Build {
    requested: BTreeMap<JobId, Key>,
    built: BTreeMap<Key, BTreeMap<String, Kernel>>,
    /// By the kernel's image and initramfs.
    symbols_requested: BTreeMap<JobId, [Artifact; 2]>,
    symbols: BTreeMap<[Artifact; 2], SymbolsKept>,
}

impl Build {
    /// The kernels that were built to this specification, by toolchain.
    pub fn kernels(&self, spec: &BuildSpec) -> BTreeMap<String, Kernel> {
        self.built.get(&key(spec)).cloned().unwrap_or_default()
    }

    pub fn symbols(&self, kernel: &Kernel) -> Option<SymbolsKept> {
        self.symbols.get(&files(kernel)).cloned()
    }
}

fn files(kernel: &Kernel) -> [Artifact; 2] {
    [kernel.image.clone(), kernel.initramfs.clone()]
}

fn key(spec: &BuildSpec) -> Key {
    let overlay = spec.overlay.as_ref().map(|it| (it.kind, it.commit.clone()));
    (spec.commit.clone(), overlay, spec.patch.clone(), spec.recipe.clone())
}

impl Rules for Build {
    const ACTOR: Source = Source::Build;

    fn evolve(&mut self, record: &Record) {
        match &record.event {
            Some(Event::JobRequested { job, work: Work::Build(build) }) => {
                self.requested.insert(*job, key(&build.spec));
            }
            Some(Event::JobFinished { job, outcome: Outcome::Build(built) }) => {
                if let Some(key) = self.requested.remove(job)
                    && let Built::Kernel { kernel, toolchain, .. } = &**built
                {
                    self.built.entry(key).or_default().insert(toolchain.clone(), kernel.clone());
                }
            }
            Some(Event::JobRequested { job, work: Work::KeepSymbols(work) }) => {
                self.symbols_requested.insert(*job, files(&work.kernel));
            }
            Some(Event::JobFinished { job, outcome: Outcome::KeepSymbols(kept) }) => {
                if let Some(key) =
                    self.symbols_requested.remove(job).filter(|_| !kept.files.is_empty())
                {
                    self.symbols.insert(key, (**kept).clone());
                }
            }
            _ => {}
        }
    }

    /// It builds what others ask for, and wants nothing itself.
    fn decide(&self, _out: &mut Decisions<'_>) {}
}
