//! FuzzActor's job: one slice of fuzzing, with each crash published as it happens.

use std::time::{Duration, Instant};

use abaci_events::{
    Crash, Event, FuzzStats, Trigger, Unusable, UnusableStep,
    job::{FuzzSlice, Fuzzed, Work},
};
use abaci_fuzz::{Corpus, Fuzzer};
use abaci_rules::fuzz::Fuzz;
use abaci_tree::Result;

use crate::{
    convert,
    job::Job,
    runtime::{Effect, Role, Runtime, effect},
    trial,
};

const PROGRESS_PERIOD: Duration = Duration::from_secs(3);

pub(crate) type FuzzActor = Runtime<Fuzz>;

impl Role for Fuzz {
    fn prepare(&self, work: Work) -> Option<Effect> {
        let Work::FuzzSlice(work) = work else { return None };
        effect(move |job| slice(job, &work))
    }
}

fn slice(job: &mut Job, work: &FuzzSlice) -> Result<Fuzzed> {
    let descriptions = convert::descriptions(&job.get(&work.syzlang)?)?;
    let corpus = match &work.corpus {
        Some(corpus) => {
            serde_json::from_slice(&job.get(corpus)?).map_err(convert::unreadable("the corpus"))?
        }
        None => Corpus::default(),
    };
    let mut guest = match trial::boot_for_scripts(job, &work.kernel)? {
        Ok(guest) => guest,
        Err(unusable) => return Ok(Fuzzed::Unusable(unusable)),
    };
    let mut fuzzer = Fuzzer::new(&descriptions, corpus, job.id.bits(), &mut guest)?;
    let (start, length) = (Instant::now(), Duration::from_millis(work.duration_ms));
    let stats = |fuzzer: &Fuzzer<'_>| {
        let (counts, before) = (fuzzer.counts(), work.so_far);
        FuzzStats {
            elapsed_ms: before.elapsed_ms + start.elapsed().min(length).as_millis() as u64,
            executions: before.executions + counts.executions,
            edges: before.edges.max(counts.edges),
            corpus: counts.programs,
            crashes: before.crashes + counts.crashes,
            hangs: before.hangs + counts.hangs,
        }
    };
    let mut next_progress = PROGRESS_PERIOD;
    while start.elapsed() < length {
        job.cancel.check()?;
        if let Some(found) = fuzzer.step(&mut guest)? {
            let programs = job.put(serde_json::json!(found.programs).to_string())?;
            let trigger = Some(Trigger::Programs { programs });
            let crash = Crash { log: job.put(found.log)?, trigger };
            job.publish(&Event::CrashObserved { crash })?;
        }
        if start.elapsed() >= next_progress {
            next_progress = start.elapsed() + PROGRESS_PERIOD;
            job.publish(&Event::FuzzProgressed { stats: stats(&fuzzer) })?;
        }
    }
    if let FuzzStats { edges: 0, crashes: 0, executions, .. } = stats(&fuzzer) {
        let reason = format!(
            "none of {executions} programs reached the target: its files are not in the guest"
        );
        return Ok(Fuzzed::Unusable(Unusable { step: UnusableStep::Target, reason, log: None }));
    }
    let corpus = job.put(serde_json::json!(fuzzer.corpus()).to_string())?;
    Ok(Fuzzed::Slice { corpus, stats: stats(&fuzzer) })
}
