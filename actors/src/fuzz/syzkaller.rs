//! Runs syz-manager for one time slice, and publishes its crashes as they appear.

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
use abaci_messages::message;
use abaci_runtime::Result;
use abaci_syzkaller::{LoginFiles, Manager, Setup, workdir};

use crate::common::{convert, guests::BootImage, job::Job};

/// syz-manager prints its own statistics this often.
const PROGRESS_PERIOD: Duration = Duration::from_secs(10);
const POLL_PERIOD: Duration = Duration::from_millis(250);
/// The time that syz-manager gets to boot a guest, log in, and check each call and feature, all
/// under emulation.
const START_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// syzkaller counts a program's coverage only after minimising the program, so a slice shorter than
/// this may have none.
const TIME_FOR_FIRST_COVERAGE: Duration = Duration::from_secs(10 * 60);
/// A crash is read only when it is this old, because syz-manager writes a reproducer's files one
/// after another.
const MIN_CRASH_AGE: Duration = Duration::from_secs(1);

pub(super) fn slice(job: &mut Job, work: &SyzkallerSlice) -> Result<Fuzzed> {
    let (host, arch, guests) =
        (job.host.clone(), convert::arch(work.kernel.arch), work.setup.guests);
    let (image, corpus) = (
        BootImage::of(job, &work.kernel, Vec::new())?,
        work.corpus.as_ref().map(|it| job.get(it)).transpose()?,
    );
    let setup = Setup {
        installation: host.syzkaller()?,
        login: LoginFiles::gather(&host.root(work.kernel.arch), arch)?,
        machine: &image.machine(guests),
        guests: guests.count,
        vmlinux: &job.file(&work.vmlinux)?,
        calls: &work.calls,
        corpus: corpus.as_deref(),
    };
    let mut monitor = ManagerMonitor {
        manager: Manager::start(setup, &job.cancel)?,
        map: job.read(&work.setup.blocks, message!(job_artifact_block_map))?,
        reached: super::reached(job, Some(&work.setup))?,
        seen: BTreeSet::new(),
        stats: work.so_far,
    };
    let unusable = |job: &Job, monitor: &ManagerMonitor, reason| {
        let log = Some(job.put(monitor.manager.log())?);
        Ok(Fuzzed::Unusable(Unusable { step: UnusableStep::Engine, reason, log }))
    };
    let (started, length) = (Instant::now(), Duration::from_millis(work.duration_ms));
    let (mut fuzzing_since, mut last_progress) = (None::<Instant>, Instant::now());
    loop {
        std::thread::sleep(POLL_PERIOD);
        job.cancel.check()?;
        let is_over = fuzzing_since.is_some_and(|since| since.elapsed() >= length);
        monitor.publish_crashes(job, if is_over { Duration::ZERO } else { MIN_CRASH_AGE })?;
        if let Some(exit) = monitor.manager.exit_message() {
            let reason = message!(fuzz_syzkaller_exited, exit);
            return abaci_process::Error::from_tool_output(&exit)
                .map_or_else(|| unusable(job, &monitor, reason), |error| Err(error.into()));
        }
        let Some(since) = fuzzing_since else {
            fuzzing_since = monitor.manager.progress().is_fuzzing.then(Instant::now);
            if started.elapsed() > START_TIMEOUT {
                let reason =
                    message!(fuzz_syzkaller_did_not_start, minutes = START_TIMEOUT.as_secs() / 60);
                return unusable(job, &monitor, reason);
            }
            continue;
        };
        if is_over || last_progress.elapsed() >= PROGRESS_PERIOD {
            last_progress = Instant::now();
            monitor.measure(work.so_far, since.elapsed().min(length));
            job.publish(&Event::FuzzProgressed {
                stats: monitor.stats,
                engine: Engine::Syzkaller,
            })?;
        }
        if is_over {
            break;
        }
    }
    if let FuzzStats { blocks: 0, crashes: 0, executions, .. } = monitor.stats
        && length >= TIME_FOR_FIRST_COVERAGE
    {
        let reason = message!(fuzz_syzkaller_target_not_reached, count = executions);
        return unusable(job, &monitor, reason);
    }
    let corpus = fs::read(monitor.manager.workdir().join("corpus.db")).unwrap_or_default();
    Ok(Fuzzed::Slice {
        corpus: job.put(corpus)?,
        stats: monitor.stats,
        reached: Some(job.write(&monitor.reached)?),
        reach: Some(super::coverage::summarise(&monitor.map.covered(&monitor.reached))),
    })
}

struct ManagerMonitor {
    manager: Manager,
    map: BlockMap,
    reached: BTreeSet<u32>,
    seen: BTreeSet<workdir::Entry>,
    stats: FuzzStats,
}

impl ManagerMonitor {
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

    fn publish_crashes(&mut self, job: &mut Job, min_age: Duration) -> Result<()> {
        for entry in workdir::entries(&self.manager.workdir()) {
            if entry.written + min_age > SystemTime::now() || !self.seen.insert(entry.clone()) {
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
