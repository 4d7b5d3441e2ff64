//! TriageActor's job of turning a crash's trigger into a measured reproducer.

use std::time::{Duration, Instant};

use abaci_events::{
    Language, Report, Reproducer, Tally, Trigger, UnusableStep,
    job::{Reproduce, Reproduced},
};
use abaci_rules::{
    identity::{are_lockups, common_loop, same_after_reduction, same_reproduction},
    needs_another_run,
};
use abaci_runtime::Result;
use abaci_syzkaller::programs::{self, Manner};
use abaci_vm::{Down, Patience, Script, c_source, image, reduce, reduce_programs};

use crate::common::{
    convert,
    guests::{Image, run_scripts},
    job::Job,
    trial::{CPUS_FOR_RACES, Loaded},
};

/// Past the first, what is left of the programs is taken as it is. Past the second, the runs so far are.
const TIME_TO_REDUCE: Duration = Duration::from_secs(3 * 60);
const TIME_TO_MEASURE: Duration = Duration::from_secs(5 * 60);
/// A crash that comes every time and takes long, as a lock-up does, is measured no further than this.
const ENOUGH_OF_A_SLOW_CRASH: (u32, Duration) = (4, Duration::from_secs(60));
/// How long to wait after the programs: not at all, and failing that for a timer or a worker.
const LINGERS: [Duration; 2] = [Duration::ZERO, Duration::from_secs(1)];
/// How often programs with a race are run in one try.
const ROUNDS_OF_A_RACE: usize = 30;
/// Each try at a syz program translates and compiles it.
const TRIES_FOR_SYZ: u32 = 40;
const NOT_REPEATED: &str = "the programs that ran before the crash did not repeat it";

struct Attempt<'a> {
    job: &'a Job,
    work: &'a Reproduce,
    started: Instant,
}

pub(crate) fn reproduce(job: &Job, work: &Reproduce) -> Result<Reproduced> {
    let text = |artifact| {
        Ok::<_, abaci_process::Error>(String::from_utf8_lossy(&job.get(artifact)?).into_owned())
    };
    let attempt = Attempt { job, work, started: Instant::now() };
    match &work.trigger {
        Trigger::C { source } => attempt.measure(&job.get(source)?, Language::C),
        Trigger::Programs { programs } => {
            attempt.with_scripts(&job.read::<Vec<_>>(programs, "the crash's programs")?)
        }
        Trigger::Syz { program } => attempt.with_syz(&text(program)?),
        Trigger::SyzLog { programs } => attempt.with_syz_log(&text(programs)?),
    }
}

impl Attempt<'_> {
    fn may_reduce(&self) -> bool {
        self.started.elapsed() < TIME_TO_REDUCE
    }

    fn not_repeated(&self, more: &str) -> Reproduced {
        let time = if self.may_reduce() { "" } else { " in the time allowed" };
        Reproduced::No { reason: format!("{NOT_REPEATED}{time}{more}") }
    }

    /// A kernel takes long to report a task or a CPU that is stuck, so silence stands for that.
    fn is_alike(
        &self,
        down: Option<Down>,
        trigger: impl FnOnce(&Job) -> Result<Trigger>,
    ) -> Result<bool> {
        match down {
            None => Ok(false),
            Some(Down::Hung { .. }) => Ok(abaci_report::is_hang(&self.work.report.kind)),
            Some(Down::Crashed { report, log, .. }) => {
                let report = convert::report(*report);
                let is_alike = same_after_reduction(&report, &self.work.report);
                if !is_alike {
                    self.job.note_stray(&log, || trigger(self.job).map(Some))?;
                }
                Ok(is_alike)
            }
        }
    }

    fn with_scripts(&self, history: &[Script]) -> Result<Reproduced> {
        let races = |scripts: &[Script]| {
            scripts.last().is_some_and(|it| it.calls.iter().any(|it| it.manner.races))
        };
        // A second emulated CPU only slows programs that have one thread.
        let image = Image::of(self.job, &self.work.kernel, Vec::new())?;
        let mut guest =
            match image.boot(self.job, if races(history) { CPUS_FOR_RACES } else { 1 })? {
                Ok(guest) => guest,
                Err(unusable) => return Ok(Reproduced::Unusable(unusable)),
            };
        history.last().map_or(Ok(()), |script| guest.settle(&script.world))?;
        guest.expects_hang = abaci_report::is_hang(&self.work.report.kind);
        for linger in LINGERS {
            let crashes = |scripts: &[Script]| {
                if !self.may_reduce() {
                    return Ok(false);
                }
                let again = &scripts[scripts.len().saturating_sub(1)..];
                let again =
                    std::iter::repeat_n(again, if races(scripts) { ROUNDS_OF_A_RACE } else { 0 });
                let down = run_scripts(&mut guest, scripts.iter().chain(again.flatten()), linger)?;
                Ok(self.is_alike(down, |job| {
                    Ok(Trigger::Programs { programs: job.write(&scripts)? })
                })?)
            };
            if let Some(scripts) = reduce(history, crashes)? {
                drop(guest);
                return self
                    .measure(c_source(&self.work.report.title, &scripts).as_bytes(), Language::C);
            }
        }
        Ok(self.not_repeated(""))
    }

    /// As C if that gives the crash, and otherwise under syzkaller's own executor.
    fn with_syz(&self, program: &str) -> Result<Reproduced> {
        let (job, arch) = (self.job, convert::arch(self.work.kernel.arch));
        if let Ok(source) =
            job.host.syzkaller()?.to_c(program, &Manner::of(program), arch, &job.cancel)?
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
        let (history, image) = (programs::in_log(log), Image::of(job, kernel, Vec::new())?);
        let mut guest = match image.boot(job, CPUS_FOR_RACES)? {
            Ok(guest) => guest,
            Err(unusable) => return Ok(Reproduced::Unusable(unusable)),
        };
        let mut untranslated = None;
        let mut crashes = |programs: &[Vec<String>], manner: &Manner| {
            if !self.may_reduce() {
                return Ok(false);
            }
            let source = installation.to_c(
                &manner.written(&programs.concat()),
                manner,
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
            let patience =
                Patience { running: guest.answer_patience(), exited: Duration::from_millis(300) };
            Ok(guest.put("/reproducer", &program)?
                && self.is_alike(guest.run_reproducer(patience)?, |job| {
                    Ok(Trigger::C { source: job.put(&source)? })
                })?)
        };
        for manner in [Manner::once(true), Manner { times: 0, ..Manner::once(true) }] {
            if let Some(reduced) =
                reduce_programs(&history, TRIES_FOR_SYZ, |it| crashes(it, &manner))?
            {
                let plain = Some(Manner::once(false))
                    .filter(|plain| crashes(&reduced, plain).unwrap_or(false));
                drop(guest);
                return self.with_syz(&plain.unwrap_or(manner).written(&reduced.concat()));
            }
        }
        Ok(self.not_repeated(
            &untranslated.map_or(String::new(), |why| format!("; one gave no C: {why}")),
        ))
    }

    fn measure(&self, source: &[u8], language: Language) -> Result<Reproduced> {
        let (job, work) = (self.job, self.work);
        let mut loaded = match Loaded::boot(job, &work.kernel, source, language)? {
            Ok(loaded) => loaded,
            Err(unusable) if unusable.step == UnusableStep::Compile => {
                return Ok(Reproduced::No { reason: unusable.reason });
            }
            Err(unusable) => return Ok(Reproduced::Unusable(unusable)),
        };
        let (mut tally, started) = (Tally::default(), Instant::now());
        let (mut slowest, mut first, mut reason) = (None, None, None);
        let mut later = Vec::new();
        let (mut others, is_given) = (0, work.trigger.is_reproducer() && language == Language::C);
        let has_time = |tally: Tally| {
            let (crashes, time) = ENOUGH_OF_A_SLOW_CRASH;
            let is_sure = tally.crashes == tally.runs && tally.crashes >= crashes;
            started.elapsed() < if is_sure { time } else { TIME_TO_MEASURE }
        };
        while needs_another_run(tally, others, is_given) && has_time(tally) {
            tally.runs += 1;
            match loaded.run(slowest)? {
                None => {}
                Some(Down::Hung { .. }) => {
                    others += 1;
                    reason = Some("the reproducer hangs the guest silently".into())
                }
                Some(Down::Crashed { report, log, after }) => {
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
                        reason =
                            Some(format!("the reproducer gives another crash: {}", report.title));
                        job.note_stray(&log, || Ok(Some(Trigger::of(language, job.put(source)?))))?;
                    }
                }
            }
        }
        let (Some((report, log)), Some(slowest)) = (first, slowest) else {
            let clean =
                || format!("the reproducer did not crash the kernel in {} runs", tally.runs);
            return Ok(Reproduced::No { reason: reason.unwrap_or_else(clean) });
        };
        let (source, log, slowest_ms) =
            (job.put(source)?, job.put(log)?, slowest.as_millis() as u64);
        let report = common_loop(report, &later);
        let reproducer = Reproducer { source, tally, slowest_ms, report, log, language, syz: None };
        Ok(Reproduced::Confirmed { reproducer })
    }

    /// A submitted log comes from some other build of the kernel, where more may differ.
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
