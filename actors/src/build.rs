//! BuildActor's jobs: build a kernel, and describe a target from the tree that built it.

use std::{collections::BTreeMap, sync::OnceLock};

use abaci_events::{
    BuildSpec, Digest, Kernel, Unusable, UnusableStep,
    job::{Built, Describe, Described, Work},
};
use abaci_rules::build::Build;
use abaci_tree::{Broken, BrokenStep, Image, Result, Slot, Wanted, tools};

use crate::{
    convert,
    job::Job,
    runtime::{Effect, Role, Runtime, effect},
};

pub(crate) type BuildActor = Runtime<Build>;

impl Role for Build {
    fn prepare(&self, work: Work) -> Option<Effect> {
        match work {
            Work::Build(work) => {
                let known = self.kernels(&work.spec);
                effect(move |job| build(job, &work.spec, &known))
            }
            Work::Describe(work) => effect(move |job| describe(job, &work)),
            _ => None,
        }
    }
}

fn build(job: &Job, spec: &BuildSpec, known: &BTreeMap<String, Kernel>) -> Result<Built> {
    let initramfs = initramfs(job)?;
    let additions = [Wanted::additions().as_bytes(), initramfs].concat();
    let (tools, additions) = (tools::toolchain(&job.cancel)?, Digest::of(&additions));
    let toolchain = format!("{tools}; additions {}", additions.short());
    if let Some(kernel) = known.get(&toolchain) {
        return Ok(Built::Kernel { kernel: kernel.clone(), toolchain, reused: true });
    }
    Ok(match with_built(job, spec, |_, image| Ok(image))? {
        Ok(image) => {
            let kernel = Kernel {
                arch: spec.recipe.arch,
                image: job.put(image.kernel)?,
                initramfs: job.put(initramfs)?,
                config: job.put(image.config)?,
            };
            Built::Kernel { kernel, toolchain, reused: false }
        }
        Err(unusable) => Built::Unusable(unusable),
    })
}

fn initramfs(job: &Job) -> Result<&'static [u8]> {
    static COMPILED: OnceLock<Vec<u8>> = OnceLock::new();
    if let Some(compiled) = COMPILED.get() {
        return Ok(compiled);
    }
    let compiled = abaci_guest::image::initramfs(&job.cancel)?;
    Ok(COMPILED.get_or_init(|| compiled))
}

fn describe(job: &Job, work: &Describe) -> Result<Described> {
    let derive = |slot: &Slot<'_>, _| {
        abaci_fuzz::describe(&slot.source, &slot.objects, &work.paths, &job.cancel)
    };
    let syzlang = match with_built(job, &work.spec, derive)? {
        Ok(Ok(syzlang)) => syzlang,
        Ok(Err(nothing)) => {
            let (step, reason) = (UnusableStep::Target, nothing.to_string());
            return Ok(Described::Unusable(Unusable { step, reason, log: None }));
        }
        Err(unusable) => return Ok(Described::Unusable(unusable)),
    };
    let calls = convert::descriptions(syzlang.as_bytes())?.call_count() as u32;
    Ok(Described::Syzlang { syzlang: job.put(syzlang)?, calls })
}

/// Brings the work tree and its objects to `spec`, and keeps them so while `then` runs.
fn with_built<T>(
    job: &Job,
    spec: &BuildSpec,
    then: impl FnOnce(&Slot<'_>, Image) -> Result<T>,
) -> Result<std::result::Result<T, Unusable>> {
    let (store, commit) = job.fetch(&spec.repo, &spec.commit)?;
    let patch = spec.patch.as_ref().map(|patch| job.get(patch)).transpose()?;
    let base = spec.recipe.base.as_ref().map(|base| job.get(base)).transpose()?;
    let base = base.as_deref().map(String::from_utf8_lossy);
    let (options, coverage) = (&spec.recipe.options, &spec.recipe.coverage);
    let wanted = Wanted { base: base.as_deref(), options, coverage };
    let slot = Slot::take(&job.host.cache, &store, &wanted)?;
    match slot.build(commit, patch.as_deref())? {
        Ok(image) => then(&slot, image).map(Ok),
        Err(Broken { step, reason, log }) => {
            let step = match step {
                BrokenStep::Patch => UnusableStep::Patch,
                BrokenStep::Configure => UnusableStep::Configure,
                BrokenStep::Compile => UnusableStep::Compile,
            };
            Ok(Err(Unusable { step, reason, log: Some(job.put(log)?) }))
        }
    }
}
