//! TriageActor's jobs: read a report, and turn a crash's trigger into a measured C reproducer.

use std::time::Duration;

use abaci_events::{
    Report, Reproducer, Tally, Trigger, UnusableStep,
    job::{ReportRead, Reproduce, Reproduced, Work},
};
use abaci_guest::{Collect, Down, Guest, Script, c_source, reduce};
use abaci_rules::{
    identity::{same_after_reduction, same_reproduction},
    triage::Triage,
};
use abaci_tree::Result;

use crate::{
    convert,
    job::Job,
    runtime::{Effect, Role, Runtime, effect},
    trial::{self, Loaded},
};

/// Ten crashes in ten runs let three clean runs clear a kernel.
const MEASURING_RUNS: u32 = 10;
/// How long to wait after the programs: not at all, and failing that for a timer or a worker.
const LINGERS: [Duration; 2] = [Duration::ZERO, Duration::from_secs(1)];

pub(crate) type TriageActor = Runtime<Triage>;

impl Role for Triage {
    fn prepare(&self, work: Work) -> Option<Effect> {
        match work {
            Work::ReadReport(work) => effect(move |job| {
                let report = abaci_report::parse(&job.get(&work.log)?);
                Ok(ReportRead { report: report.map(convert::report) })
            }),
            Work::Reproduce(work) => effect(move |job| reproduce(job, &work)),
            _ => None,
        }
    }
}

fn reproduce(job: &Job, work: &Reproduce) -> Result<Reproduced> {
    let programs = match &work.trigger {
        Trigger::C { source } => return measure(job, work, &job.get(source)?),
        Trigger::Programs { programs } => job.get(programs)?,
    };
    let history: Vec<Script> =
        serde_json::from_slice(&programs).map_err(convert::unreadable("the crash's programs"))?;
    let mut guest = match trial::boot_for_scripts(job, &work.kernel)? {
        Ok(guest) => guest,
        Err(unusable) => return Ok(Reproduced::Unusable(unusable)),
    };
    for linger in LINGERS {
        let crashes = |scripts: &[Script]| crashes(&mut guest, scripts, linger, &work.report);
        if let Some(scripts) = reduce(&history, crashes)? {
            drop(guest);
            return measure(job, work, c_source(&work.report.title, &scripts).as_bytes());
        }
    }
    Ok(Reproduced::No { reason: "the programs that ran before the crash did not repeat it".into() })
}

fn crashes(guest: &mut Guest, scripts: &[Script], linger: Duration, like: &Report) -> Result<bool> {
    guest.restore()?;
    let mut runs =
        scripts.iter().map(|script| guest.run(script, Collect::Nothing).map(|it| it.err()));
    let down = match runs.find_map(Result::transpose).transpose()? {
        Some(down) => Some(down),
        None => guest.linger(linger)?,
    };
    Ok(match down {
        Some(Down::Crashed { report, .. }) => same_after_reduction(&convert::report(*report), like),
        _ => false,
    })
}

fn measure(job: &Job, work: &Reproduce, source: &[u8]) -> Result<Reproduced> {
    let mut loaded = match Loaded::boot(job, &work.kernel, source)? {
        Ok(loaded) => loaded,
        Err(unusable) if unusable.step == UnusableStep::Compile => {
            return Ok(Reproduced::No { reason: unusable.reason });
        }
        Err(unusable) => return Ok(Reproduced::Unusable(unusable)),
    };
    // A submitted log comes from some other build of the kernel.
    let is_same = match work.trigger {
        Trigger::C { .. } => same_reproduction,
        Trigger::Programs { .. } => same_after_reduction,
    };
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
    Ok(Reproduced::Confirmed { reproducer: Reproducer { source, tally, slowest_ms, report, log } })
}
