//! TriageActor's job of turning a crash's trigger into a measured reproducer.

use std::time::Duration;

use abaci_events::{
    Language, Report, Reproducer, Tally, Trigger, UnusableStep,
    job::{Reproduce, Reproduced},
};
use abaci_guest::{
    Collect, Down, Guest, Patience, Script, c_source, image, reduce, reduce_programs,
};
use abaci_rules::identity::{same_after_reduction, same_reproduction};
use abaci_syzkaller::programs::{self, Manner};
use abaci_tree::Result;

use crate::{
    convert,
    guests::Image,
    job::Job,
    trial::{CPUS_FOR_RACES, Loaded},
};

/// Ten crashes in ten runs let three clean runs clear a kernel.
const MEASURING_RUNS: u32 = 10;
/// How long to wait after the programs: not at all, and failing that for a timer or a worker.
const LINGERS: [Duration; 2] = [Duration::ZERO, Duration::from_secs(1)];
/// How often programs with a race are run in one try.
const ROUNDS_OF_A_RACE: usize = 30;
/// Each try at a syz program translates and compiles it.
const TRIES_FOR_SYZ: u32 = 40;
const NOT_REPEATED: &str = "the programs that ran before the crash did not repeat it";

pub(crate) fn reproduce(job: &Job, work: &Reproduce) -> Result<Reproduced> {
    let text = |artifact| {
        Ok::<_, abaci_tree::Error>(String::from_utf8_lossy(&job.get(artifact)?).into_owned())
    };
    match &work.trigger {
        Trigger::C { source } => measure(job, work, &job.get(source)?, Language::C),
        Trigger::Programs { programs } => {
            from_scripts(job, work, &job.read::<Vec<_>>(programs, "the crash's programs")?)
        }
        Trigger::Syz { program } => from_syz(job, work, &text(program)?),
        Trigger::SyzLog { programs } => from_syz_log(job, work, &text(programs)?),
        _ => Ok(Reproduced::No { reason: "this release cannot run such a trigger".into() }),
    }
}

/// A kernel takes long to report a task or a CPU that is stuck, so silence stands for that.
fn is_alike(down: Option<Down>, like: &Report) -> bool {
    match down {
        Some(Down::Crashed { report, .. }) => same_after_reduction(&convert::report(*report), like),
        Some(Down::Hung { .. }) => abaci_report::is_hang(&like.kind),
        None => false,
    }
}

fn from_scripts(job: &Job, work: &Reproduce, history: &[Script]) -> Result<Reproduced> {
    let races = |scripts: &[Script]| {
        scripts.last().is_some_and(|it| it.calls.iter().any(|it| it.manner.races))
    };
    // A second emulated CPU only slows programs that have one thread.
    let image = Image::of(job, &work.kernel, Vec::new())?;
    let mut guest = match image.boot(job, if races(history) { CPUS_FOR_RACES } else { 1 })? {
        Ok(guest) => guest,
        Err(unusable) => return Ok(Reproduced::Unusable(unusable)),
    };
    for linger in LINGERS {
        let crashes = |scripts: &[Script]| {
            let again = &scripts[scripts.len().saturating_sub(1)..];
            let again =
                std::iter::repeat_n(again, if races(scripts) { ROUNDS_OF_A_RACE } else { 0 });
            Ok(is_alike(
                run(&mut guest, scripts.iter().chain(again.flatten()), linger)?,
                &work.report,
            ))
        };
        if let Some(scripts) = reduce(history, crashes)? {
            drop(guest);
            return measure(
                job,
                work,
                c_source(&work.report.title, &scripts).as_bytes(),
                Language::C,
            );
        }
    }
    Ok(Reproduced::No { reason: NOT_REPEATED.into() })
}

fn run<'a>(
    guest: &mut Guest,
    scripts: impl Iterator<Item = &'a Script>,
    linger: Duration,
) -> Result<Option<Down>> {
    guest.restore()?;
    for script in scripts {
        if let Err(down) = guest.run(script, Collect::Nothing)? {
            return Ok(Some(down));
        }
    }
    guest.linger(linger)
}

/// As C if that gives the crash, and otherwise under syzkaller's own executor.
fn from_syz(job: &Job, work: &Reproduce, program: &str) -> Result<Reproduced> {
    let arch = convert::arch(work.kernel.arch);
    if let Ok(source) =
        job.host.syzkaller()?.to_c(program, &Manner::of(program), arch, &job.cancel)?
        && let Reproduced::Confirmed { mut reproducer } = measure(job, work, &source, Language::C)?
    {
        reproducer.syz = Some(job.put(program)?);
        return Ok(Reproduced::Confirmed { reproducer });
    }
    measure(job, work, program.as_bytes(), Language::Syz)
}

fn from_syz_log(job: &Job, work: &Reproduce, log: &str) -> Result<Reproduced> {
    let (installation, arch) = (job.host.syzkaller()?, convert::arch(work.kernel.arch));
    let (history, image) = (programs::in_log(log), Image::of(job, &work.kernel, Vec::new())?);
    let mut guest = match image.boot(job, CPUS_FOR_RACES)? {
        Ok(guest) => guest,
        Err(unusable) => return Ok(Reproduced::Unusable(unusable)),
    };
    let mut untranslated = None;
    let mut crashes = |programs: &[Vec<String>], manner: &Manner| {
        let source =
            installation.to_c(&manner.written(&programs.concat()), manner, arch, &job.cancel)?;
        let Ok(source) = source.map_err(|why| untranslated = Some(why)) else { return Ok(false) };
        let Ok(program) = image::reproducer(arch, &source, &job.cancel)? else { return Ok(false) };
        guest.restore()?;
        let patience =
            Patience { running: guest.answer_patience(), exited: Duration::from_millis(300) };
        Ok(guest.put("/reproducer", &program)?
            && is_alike(guest.run_reproducer(patience)?, &work.report))
    };
    for manner in [Manner::once(true), Manner { times: 0, ..Manner::once(true) }] {
        if let Some(reduced) = reduce_programs(&history, TRIES_FOR_SYZ, |it| crashes(it, &manner))?
        {
            let plain =
                Some(Manner::once(false)).filter(|plain| crashes(&reduced, plain).unwrap_or(false));
            drop(guest);
            return from_syz(job, work, &plain.unwrap_or(manner).written(&reduced.concat()));
        }
    }
    let why = untranslated.map_or(String::new(), |why| format!("; one gave no C: {why}"));
    Ok(Reproduced::No { reason: format!("{NOT_REPEATED}{why}") })
}

fn measure(job: &Job, work: &Reproduce, source: &[u8], language: Language) -> Result<Reproduced> {
    let mut loaded = match Loaded::boot(job, &work.kernel, source, language)? {
        Ok(loaded) => loaded,
        Err(unusable) if unusable.step == UnusableStep::Compile => {
            return Ok(Reproduced::No { reason: unusable.reason });
        }
        Err(unusable) => return Ok(Reproduced::Unusable(unusable)),
    };
    // A submitted log comes from some other build of the kernel.
    let is_same =
        if work.trigger.is_reproducer() { same_reproduction } else { same_after_reduction };
    let mut tally = Tally { runs: MEASURING_RUNS, crashes: 0 };
    let (mut slowest, mut first) = (None, None);
    let mut reason = format!("the reproducer did not crash the kernel in {MEASURING_RUNS} runs");
    for _ in 0..MEASURING_RUNS {
        match loaded.run(slowest)? {
            None => {}
            Some(Down::Hung { .. }) => reason = "the reproducer hangs the guest silently".into(),
            Some(Down::Crashed { report, log, after }) => {
                let report = convert::report(*report);
                if is_same(&report, &work.report) {
                    tally.crashes += 1;
                    slowest = slowest.max(Some(after));
                    first.get_or_insert((report, log));
                } else {
                    reason = format!("the reproducer gives another crash: {}", report.title);
                }
            }
        }
    }
    let (Some((report, log)), Some(slowest)) = (first, slowest) else {
        return Ok(Reproduced::No { reason });
    };
    let (source, log, slowest_ms) = (job.put(source)?, job.put(log)?, slowest.as_millis() as u64);
    let reproducer = Reproducer { source, tally, slowest_ms, report, log, language, syz: None };
    Ok(Reproduced::Confirmed { reproducer })
}
