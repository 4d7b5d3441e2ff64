//! TriageActor's job of turning a crash's trigger into a measured reproducer.

use std::time::{Duration, Instant};

use abaci_events::{
    Language, Report, Reproducer, Tally, Trigger, UnusableStep,
    job::{Reproduce, Reproduced},
};
use abaci_messages::{Text, message};
use abaci_rules::{
    identity::{are_lockups, common_loop, same_after_reduction, same_reproduction},
    needs_another_run,
};
use abaci_runtime::Result;
use abaci_syzkaller::programs::{self, ExecOptions};
use abaci_vm::{
    GuestFailure, ReproducerTimeouts, Script, TRIES_WITHOUT_CORRUPTION, c_source, image, reduce,
    reduce_programs,
};

use super::replay::Replayer;
use crate::common::{
    convert,
    guests::BootImage,
    job::Job,
    trial::{CPUS_FOR_RACES, ReproducerGuest},
};

/// After this time, reduction stops and the remaining programs are used as they are.
const TIME_TO_REDUCE: Duration = Duration::from_secs(3 * 60);
/// After this time, the crash rate is taken from the runs so far.
const TIME_TO_MEASURE: Duration = Duration::from_secs(5 * 60);
/// A slow crash, such as a lockup, is measured no further once it has happened on every run, at
/// least this many times, and this much time has passed.
const SLOW_CRASH_LIMIT: (u32, Duration) = (4, Duration::from_secs(60));
/// The limit on tries while reducing syz programs. Each try is slow, because it translates the
/// programs to C and compiles them.
const MAX_SYZ_TRIES: u32 = 40;

/// A syz program gets this many times as long if it first sets up network devices.
const SETUP_SLOWDOWN: u32 = 4;

struct Attempt<'a> {
    job: &'a Job,
    work: &'a Reproduce,
    started: Instant,
}

pub(super) fn reproduce(job: &Job, work: &Reproduce) -> Result<Reproduced> {
    let text = |artifact| {
        Ok::<_, abaci_process::Error>(String::from_utf8_lossy(&job.get(artifact)?).into_owned())
    };
    let attempt = Attempt { job, work, started: Instant::now() };
    match &work.trigger {
        Trigger::C { source } => attempt.measure(&job.get(source)?, Language::C),
        Trigger::Programs { programs } => attempt
            .with_scripts(&job.read::<Vec<_>>(programs, message!(job_artifact_crash_programs))?),
        Trigger::Syz { program } => attempt.with_syz(&text(program)?),
        Trigger::SyzLog { programs } => attempt.with_syz_log(&text(programs)?),
    }
}

impl Attempt<'_> {
    fn may_reduce(&self) -> bool {
        self.started.elapsed() < TIME_TO_REDUCE
    }

    fn not_repeated(&self, detail: Option<Text>) -> Reproduced {
        let reason = match self.may_reduce() {
            true => message!(reproduce_not_repeated),
            false => message!(reproduce_not_repeated_in_time),
        };
        Reproduced::No { reason: Text::clauses([reason].into_iter().chain(detail)) }
    }

    /// Whether the guest failed with the crash that is being reproduced. Any other crash is
    /// recorded as a side crash. The kernel is slow to report a stuck task or CPU, so a silent
    /// guest counts as such a report.
    fn is_same_crash(
        &self,
        failure: Option<GuestFailure>,
        trigger: impl FnOnce(&Job) -> Result<Trigger>,
    ) -> Result<bool> {
        match failure {
            None => Ok(false),
            Some(GuestFailure::Hung { .. }) => Ok(abaci_report::is_hang(&self.work.report.kind)),
            Some(GuestFailure::Crashed { report, log, .. }) => {
                let report = convert::report(*report);
                let is_same_crash = same_after_reduction(&report, &self.work.report);
                if !is_same_crash {
                    self.job.record_side_crash(&log, || trigger(self.job).map(Some))?;
                }
                Ok(is_same_crash)
            }
        }
    }

    fn with_scripts(&self, history: &[Script]) -> Result<Reproduced> {
        let mut replayer =
            match Replayer::boot(self.job, &self.work.kernel, history, &self.work.report)? {
                Ok(replayer) => replayer,
                Err(unusable) => return Ok(Reproduced::Unusable(unusable)),
            };
        for &late_crash_wait in replayer.waits() {
            let mut tries_since_crash = None;
            let crashes = |scripts: &[Script]| {
                tries_since_crash = tries_since_crash.map(|tries| tries + 1);
                let is_owed = tries_since_crash.is_some_and(|it| it <= TRIES_WITHOUT_CORRUPTION);
                if !self.may_reduce() && !is_owed {
                    return Ok(false);
                }
                let failure = replayer.run(scripts, late_crash_wait)?;
                let is_same = self.is_same_crash(failure, |job| {
                    Ok(Trigger::Programs { programs: job.write(&scripts)? })
                })?;
                tries_since_crash = tries_since_crash.or(is_same.then_some(0));
                Ok(is_same)
            };
            if let Some(scripts) = reduce(history, crashes)? {
                drop(replayer);
                return self
                    .measure(c_source(&self.work.report.title, &scripts).as_bytes(), Language::C);
            }
        }
        Ok(self.not_repeated(None))
    }

    /// Measures a syz program as C if that gives the crash, and otherwise under syzkaller's own
    /// executor.
    fn with_syz(&self, program: &str) -> Result<Reproduced> {
        let (job, arch) = (self.job, convert::arch(self.work.kernel.arch));
        if let Ok(source) =
            job.host.syzkaller()?.to_c(program, &ExecOptions::of(program), arch, &job.cancel)?
            && let Reproduced::Confirmed { mut reproducer } = self.measure(&source, Language::C)?
        {
            reproducer.syz = Some(job.put(program)?);
            return Ok(Reproduced::Confirmed { reproducer });
        }
        self.measure(program.as_bytes(), Language::Syz)
    }

    fn with_syz_log(&self, log: &str) -> Result<Reproduced> {
        let (job, kernel) = (self.job, &self.work.kernel);
        let (installation, arch) = (job.host.syzkaller()?, convert::arch(kernel.arch));
        let (history, image) = (programs::in_log(log), BootImage::of(job, kernel, Vec::new())?);
        let mut guest = match image.boot(job, CPUS_FOR_RACES)? {
            Ok(guest) => guest,
            Err(unusable) => return Ok(Reproduced::Unusable(unusable)),
        };
        let mut untranslated = None;
        let mut crashes = |programs: &[Vec<String>], options: &ExecOptions| {
            if !self.may_reduce() {
                return Ok(false);
            }
            let source = installation.to_c(
                &options.format_program(&programs.concat()),
                options,
                arch,
                &job.cancel,
            )?;
            let Ok(source) = source.map_err(|why| untranslated = Some(why)) else {
                return Ok(false);
            };
            let Ok(program) = image::reproducer(arch, &source, &job.cancel)? else {
                return Ok(false);
            };
            guest.restore()?;
            let timeouts = ReproducerTimeouts {
                running: guest.reply_timeout()
                    * if options.has_features() { SETUP_SLOWDOWN } else { 1 },
                exited: Duration::from_millis(300),
            };
            Ok(guest.put("/reproducer", &program)?
                && self.is_same_crash(guest.run_reproducer(timeouts)?, |job| {
                    Ok(Trigger::C { source: job.put(&source)? })
                })?)
        };
        let (once, uses_network) =
            (ExecOptions::once(true), log.contains("socket") || log.contains("syz_emit"));
        let networked = uses_network.then(|| once.clone().with_network());
        let first = networked.unwrap_or(once);
        for options in [first.clone(), first.repeated()] {
            if let Some(reduced) =
                reduce_programs(&history, MAX_SYZ_TRIES, |it| crashes(it, &options))?
            {
                let plain = Some(ExecOptions::once(false))
                    .filter(|plain| crashes(&reduced, plain).unwrap_or(false));
                drop(guest);
                return self.with_syz(&plain.unwrap_or(options).format_program(&reduced.concat()));
            }
        }
        Ok(self.not_repeated(untranslated.map(|reason| message!(reproduce_not_translated, reason))))
    }

    fn measure(&self, source: &[u8], language: Language) -> Result<Reproduced> {
        let (job, work) = (self.job, self.work);
        let mut loaded = match ReproducerGuest::boot(job, &work.kernel, source, language)? {
            Ok(loaded) => loaded,
            Err(unusable) if unusable.step == UnusableStep::Compile => {
                return Ok(Reproduced::No { reason: unusable.reason });
            }
            Err(unusable) => return Ok(Reproduced::Unusable(unusable)),
        };
        loaded.guest.expected_leak = Some(work.report.title.clone());
        let (mut tally, started) = (Tally::default(), Instant::now());
        let (mut slowest, mut first, mut reason) = (None, None, None);
        let mut later = Vec::new();
        let (mut others, is_given) = (0, work.trigger.is_reproducer() && language == Language::C);
        let has_time = |tally: Tally| {
            let (crashes, time) = SLOW_CRASH_LIMIT;
            let is_sure = tally.crashes == tally.runs && tally.crashes >= crashes;
            started.elapsed() < if is_sure { time } else { TIME_TO_MEASURE }
        };
        while needs_another_run(tally, others, is_given) && has_time(tally) {
            tally.runs += 1;
            match loaded.run(slowest)? {
                None => {}
                Some(GuestFailure::Hung { .. }) => {
                    others += 1;
                    reason = Some(message!(reproduce_hangs_silently))
                }
                Some(GuestFailure::Crashed { report, log, after }) => {
                    let report = convert::report(*report);
                    if self.is_wanted(&report) {
                        tally.crashes += 1;
                        slowest = slowest.max(Some(after));
                        match first {
                            None => first = Some((report, log)),
                            Some(_) => later.push(report),
                        }
                    } else {
                        others += 1;
                        reason = Some(message!(reproduce_other_crash, title = report.title));
                        job.record_side_crash(&log, || {
                            Ok(Some(Trigger::of(language, job.put(source)?)))
                        })?;
                    }
                }
            }
        }
        let (Some((report, log)), Some(slowest)) = (first, slowest) else {
            let clean = || message!(reproduce_no_crash, runs = tally.runs);
            return Ok(Reproduced::No { reason: reason.unwrap_or_else(clean) });
        };
        let corrupts_image = abaci_vm::corrupts_disk(source);
        let (source, log, slowest_ms) =
            (job.put(source)?, job.put(log)?, slowest.as_millis() as u64);
        let report = common_loop(report, &later);
        let reproducer = Reproducer {
            source,
            tally,
            slowest_ms,
            report,
            log,
            language,
            syz: None,
            corrupts_image,
        };
        Ok(Reproduced::Confirmed { reproducer })
    }

    /// Whether `report` shows the crash that is being reproduced. A submitted log may come from
    /// another build of the kernel, so it is compared less strictly.
    fn is_wanted(&self, report: &Report) -> bool {
        let wanted = &self.work.report;
        let is_foreign = self.work.trigger.is_reproducer()
            && (wanted.clues.build.is_none() || wanted.clues.build != report.clues.build);
        if is_foreign && !are_lockups(report, wanted) {
            same_reproduction(report, wanted)
        } else {
            same_after_reduction(report, wanted)
        }
    }
}
