//! One slice of syzkaller: starts syz-manager, and publishes what it finds as that appears.

use std::{
    collections::BTreeSet,
    fs,
    time::{Duration, Instant, SystemTime},
};

use abaci_events::{
    Crash, Engine, Event, FuzzStats, Trigger, Unusable, UnusableStep,
    job::{Fuzzed, SyzkallerSlice},
};
use abaci_fuzzer::BlockMap;
use abaci_runtime::Result;
use abaci_syzkaller::{Login, Manager, Setup, workdir};

use crate::common::{convert, guests::Image, job::Job};

/// syz-manager's own statistics come this often.
const PROGRESS_PERIOD: Duration = Duration::from_secs(10);
const POLL_PERIOD: Duration = Duration::from_millis(250);
/// For a boot, a login, and its check of each call and feature under emulation.
const START_PATIENCE: Duration = Duration::from_secs(15 * 60);
/// It counts a program's coverage only when it has minimised the program.
const TIME_FOR_FIRST_COVERAGE: Duration = Duration::from_secs(10 * 60);
/// A reproducer's files are written one after another.
const SETTLING: Duration = Duration::from_secs(1);

pub(super) fn slice(job: &mut Job, work: &SyzkallerSlice) -> Result<Fuzzed> {
    let (host, arch, guests) =
        (job.host.clone(), convert::arch(work.kernel.arch), work.setting.guests);
    let (image, corpus) = (
        Image::of(job, &work.kernel, Vec::new())?,
        work.corpus.as_ref().map(|it| job.get(it)).transpose()?,
    );
    let setup = Setup {
        installation: host.syzkaller()?,
        login: Login::gather(&host.root(arch), arch)?,
        machine: &image.machine(guests),
        guests: guests.count,
        vmlinux: &job.file(&work.vmlinux)?,
        calls: &work.calls,
        corpus: corpus.as_deref(),
    };
    let mut watch = Watch {
        manager: Manager::start(setup, &job.cancel)?,
        map: job.read(&work.setting.blocks, "the map of blocks")?,
        reached: super::reached(job, Some(&work.setting))?,
        seen: BTreeSet::new(),
        stats: work.so_far,
    };
    let unusable = |job: &Job, watch: &Watch, reason| {
        let log = Some(job.put(watch.manager.log())?);
        Ok(Fuzzed::Unusable(Unusable { step: UnusableStep::Engine, reason, log }))
    };
    let (started, length) = (Instant::now(), Duration::from_millis(work.duration_ms));
    let (mut fuzzing_since, mut told) = (None::<Instant>, Instant::now());
    loop {
        std::thread::sleep(POLL_PERIOD);
        job.cancel.check()?;
        let is_over = fuzzing_since.is_some_and(|since| since.elapsed() >= length);
        watch.publish_crashes(job, if is_over { Duration::ZERO } else { SETTLING })?;
        if let Some(exit) = watch.manager.exit() {
            let reason = format!("syz-manager ended with {exit}");
            return abaci_process::Error::of_host(&reason)
                .map_or_else(|| unusable(job, &watch, reason), |error| Err(error.into()));
        }
        let Some(since) = fuzzing_since else {
            fuzzing_since = watch.manager.progress().is_fuzzing.then(Instant::now);
            if started.elapsed() > START_PATIENCE {
                let reason = format!(
                    "syz-manager did not begin to fuzz within {} minutes",
                    START_PATIENCE.as_secs() / 60
                );
                return unusable(job, &watch, reason);
            }
            continue;
        };
        if is_over || told.elapsed() >= PROGRESS_PERIOD {
            told = Instant::now();
            watch.measure(work.so_far, since.elapsed().min(length));
            job.publish(&Event::FuzzProgressed { stats: watch.stats, engine: Engine::Syzkaller })?;
        }
        if is_over {
            break;
        }
    }
    if let FuzzStats { blocks: 0, crashes: 0, executions, .. } = watch.stats
        && length >= TIME_FOR_FIRST_COVERAGE
    {
        let reason = format!("none of syzkaller's {executions} programs reached the target");
        return unusable(job, &watch, reason);
    }
    let corpus = fs::read(watch.manager.workdir().join("corpus.db")).unwrap_or_default();
    Ok(Fuzzed::Slice {
        corpus: job.put(corpus)?,
        stats: watch.stats,
        reached: Some(job.write(&watch.reached)?),
        reach: Some(super::reach::reach(&watch.map.covered(&watch.reached))),
    })
}

struct Watch {
    manager: Manager,
    map: BlockMap,
    reached: BTreeSet<u32>,
    seen: BTreeSet<workdir::Entry>,
    stats: FuzzStats,
}

impl Watch {
    fn measure(&mut self, before: FuzzStats, elapsed: Duration) {
        let (progress, blocks) =
            (self.manager.progress(), self.manager.blocks().unwrap_or_default());
        self.reached.extend(blocks.into_iter().filter(|block| self.map.contains(*block)));
        self.stats = FuzzStats {
            elapsed_ms: before.elapsed_ms + elapsed.as_millis() as u64,
            executions: before.executions + progress.executions,
            edges: before.edges.max(progress.edges),
            corpus: progress.corpus,
            blocks: self.reached.len() as u64,
            ..self.stats
        };
    }

    fn publish_crashes(&mut self, job: &mut Job, settling: Duration) -> Result<()> {
        for entry in workdir::entries(&self.manager.workdir()) {
            if entry.written + settling > SystemTime::now() || !self.seen.insert(entry.clone()) {
                continue;
            }
            let Some(found) = entry.crash()? else {
                self.stats.hangs += 1;
                continue;
            };
            let trigger = found.trigger.map(|trigger| {
                let (language, text) = convert::trigger(trigger);
                job.put(text).map(|text| Trigger::of(language, text))
            });
            let crash = Crash::new(job.put(found.console)?, trigger.transpose()?);
            self.stats.crashes += 1;
            job.publish(&Event::CrashObserved { crash })?;
        }
        Ok(())
    }
}
