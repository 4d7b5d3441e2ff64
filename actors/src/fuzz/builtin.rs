//! One slice of the built-in engine, with each crash published as it happens.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use abaci_events::{
    Crash, Engine, Event, FuzzStats, Guests, Trigger, Unusable, UnusableStep,
    job::{FuzzSlice, Fuzzed},
};
use abaci_fuzzer::{Campaign, Corpus, News};
use abaci_runtime::Result;

use crate::common::{convert, guests::Image, job::Job};

pub(super) fn slice(job: &mut Job, work: &FuzzSlice) -> Result<Fuzzed> {
    let (descriptions, setting) =
        (convert::descriptions(&job.get(&work.syzlang)?)?, work.setting.as_ref());
    let corpus: Corpus =
        work.corpus.as_ref().map(|it| job.read(it, "the corpus")).transpose()?.unwrap_or_default();
    let mut campaign = match setting.is_some_and(|setting| setting.is_inherited) {
        true => Campaign::inheriting(corpus),
        false => Campaign::new(corpus),
    };
    campaign.map =
        setting.map(|it| job.read(&it.blocks, "the map of blocks").map(Arc::new)).transpose()?;
    campaign.injects_faults = setting.is_some_and(|setting| setting.fault_injection);
    let image = Image::of(job, &work.kernel, Vec::new())?;
    let size = setting
        .map_or(Guests { count: 1, cpus: 1, memory_mb: 512, small: 0 }, |setting| setting.guests);
    let guests = match image.boot_all(job, size)? {
        Ok(guests) => guests,
        Err(unusable) => return Ok(Fuzzed::Unusable(unusable)),
    };

    let mut reached = super::reached(job, setting)?;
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
            News::Crash(found) => {
                let trigger = Some(Trigger::Programs { programs: job.write(&found.programs)? });
                Event::CrashObserved { crash: Crash::new(job.put(found.log)?, trigger) }
            }
            _ => Event::FuzzProgressed { stats: stats(), engine: Engine::Builtin },
        };
        Ok(job.publish(&event)?)
    })?;
    let stats = stats();
    if let FuzzStats { edges: 0, crashes: 0, executions, .. } = stats {
        let reason = format!("none of {executions} programs reached the target");
        return Ok(Fuzzed::Unusable(Unusable { step: UnusableStep::Target, reason, log: None }));
    }
    job.publish(&Event::FuzzProgressed { stats, engine: Engine::Builtin })?;
    Ok(Fuzzed::Slice {
        corpus: job.write(&campaign.corpus())?,
        stats,
        reached: Some(job.write(&reached)?),
        reach: campaign.map.as_ref().map(|map| super::reach::reach(&map.covered(&reached))),
    })
}
