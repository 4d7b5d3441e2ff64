//! Runs the built-in engine for one time slice, and publishes each crash as it happens.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use abaci_events::{
    Crash, Detector, Engine, Event, FuzzStats, Guests, Trigger, Unusable, UnusableStep,
    job::{FuzzSlice, Fuzzed},
};
use abaci_fuzzer::{Campaign, CampaignEvent, Corpus};
use abaci_messages::message;
use abaci_runtime::Result;

use super::paused;
use crate::common::{convert, guests::BootImage, job::Job};

fn from_stored_corpus(job: &Job, work: &FuzzSlice) -> Result<Campaign> {
    let setup = work.setup.as_ref();
    let corpus: Corpus = work
        .corpus
        .as_ref()
        .map(|it| job.read(it, message!(job_artifact_corpus)))
        .transpose()?
        .unwrap_or_default();
    let mut campaign = match setup.is_some_and(|setup| setup.is_inherited) {
        true => Campaign::inheriting(corpus),
        false => Campaign::new(corpus),
    };
    campaign.map = setup
        .map(|it| job.read(&it.blocks, message!(job_artifact_block_map)).map(Arc::new))
        .transpose()?;
    campaign.injects_faults = setup.is_some_and(|setup| setup.fault_injection);
    campaign.seeks_races = work.kernel.detector == Detector::Kcsan;
    Ok(campaign)
}

pub(super) fn slice(job: &mut Job, work: &FuzzSlice) -> Result<Fuzzed> {
    let (mut library, setup) = (convert::library(&job.get(&work.syzlang)?)?, work.setup.as_ref());
    if setup.is_none_or(|setup| setup.valid_images) {
        library.remove_call(abaci_vm::CORRUPT_DISK);
    }
    let descriptions = convert::loaded(&library)?;
    let campaign =
        paused::take(job.task(), work).map_or_else(|| from_stored_corpus(job, work), Ok)?;
    let image = BootImage::of(job, &work.kernel, Vec::new())?;
    let size =
        setup.map_or(Guests { count: 1, cpus: 1, memory_mb: 512, small: 0 }, |setup| setup.guests);
    let guests = match image.boot_all(job, size)? {
        Ok(guests) => guests,
        Err(unusable) => return Ok(Fuzzed::Unusable(unusable)),
    };

    let mut reached = super::reached(job, setup)?;
    let (start, length) = (Instant::now(), Duration::from_millis(work.duration_ms));
    let mut stats = || {
        let (counts, before) = (campaign.counts(), work.so_far);
        reached.extend(campaign.blocks());
        FuzzStats {
            elapsed_ms: before.elapsed_ms + start.elapsed().min(length).as_millis() as u64,
            executions: before.executions + counts.executions,
            edges: before.edges.max(counts.edges),
            corpus: counts.programs,
            crashes: before.crashes + counts.crashes,
            hangs: before.hangs + counts.hangs,
            calls: before.calls + counts.calls,
            blocks: reached.len() as u64,
        }
    };
    campaign.run(&descriptions, guests, job.id.bits(), length, |news| {
        let event = match news {
            CampaignEvent::Crash(found) => {
                let trigger = Some(Trigger::Programs { programs: job.write(&found.programs)? });
                Event::CrashObserved { crash: Crash::new(job.put(found.log)?, trigger) }
            }
            _ => Event::FuzzProgressed { stats: stats(), engine: Engine::Builtin },
        };
        Ok(job.publish(&event)?)
    })?;
    let stats = stats();
    if let FuzzStats { edges: 0, crashes: 0, executions, .. } = stats {
        let reason = message!(fuzz_target_not_reached, count = executions);
        return Ok(Fuzzed::Unusable(Unusable { step: UnusableStep::Target, reason, log: None }));
    }
    job.publish(&Event::FuzzProgressed { stats, engine: Engine::Builtin })?;
    let corpus = job.write(&campaign.corpus())?;
    paused::keep(job.task(), &corpus, stats.elapsed_ms, campaign.clone());
    Ok(Fuzzed::Slice {
        corpus,
        stats,
        reached: Some(job.write(&reached)?),
        reach: campaign.map.as_ref().map(|map| super::coverage::summarise(&map.covered(&reached))),
    })
}
