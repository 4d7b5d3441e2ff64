//! Runs a reproducer on a job's kernel.

use std::time::{Duration, Instant};

use abaci_events::{
    Kernel, Language, Unusable, UnusableStep,
    job::{Provoke, Trial, TrialResult},
};
use abaci_runtime::Result;
use abaci_vm::{Down, Guest, Patience, image};

use crate::common::{
    convert,
    guests::{Booted, Image},
    job::Job,
};

/// Any reproducer may need a race.
pub(crate) const CPUS_FOR_RACES: u32 = 2;
/// syz-execprog checks the machine before it runs a program.
const SLOWNESS_OF_SYZ: u32 = 4;
/// How often a program that came with no log is run for one.
const RUNS_TO_PROVOKE: u32 = 10;

/// A guest whose image has a reproducer.
pub(crate) struct Loaded {
    pub(crate) guest: Guest,
    language: Language,
    _image: Image,
}

impl Loaded {
    pub(crate) fn boot(
        job: &Job,
        kernel: &Kernel,
        source: &[u8],
        language: Language,
    ) -> Result<Booted<Self>> {
        let arch = convert::arch(kernel.arch);
        let (mut files, source) = match language {
            Language::C => (Vec::new(), source.to_owned()),
            _ => {
                let (files, launcher) =
                    job.host.syzkaller()?.interpreter(&String::from_utf8_lossy(source), arch)?;
                (files, launcher.into())
            }
        };
        match image::reproducer(arch, &source, &job.cancel)? {
            Ok(program) => files.push(("reproducer".into(), program)),
            Err(error) => {
                let reason = format!("the reproducer does not compile: {}", error.0);
                return Ok(Err(Unusable { step: UnusableStep::Compile, reason, log: None }));
            }
        }
        let image = Image::of(job, kernel, files)?;
        Ok(image.boot(job, CPUS_FOR_RACES)?.map(|guest| Self { guest, language, _image: image }))
    }

    /// Runs it once in a clean guest. `slowest` is the longest that its crash is known to take.
    pub(crate) fn run(&mut self, slowest: Option<Duration>) -> Result<Option<Down>> {
        self.guest.restore()?;
        self.start(slowest)
    }

    /// The same with another program in its place.
    pub(crate) fn run_instead(
        &mut self,
        program: &[u8],
        slowest: Option<Duration>,
    ) -> Result<Option<Down>> {
        self.guest.restore()?;
        self.guest.replace("/reproducer", program)?;
        self.start(slowest)
    }

    fn start(&mut self, slowest: Option<Duration>) -> Result<Option<Down>> {
        let slowness = if self.language == Language::C { 1 } else { SLOWNESS_OF_SYZ };
        let patience = match slowest {
            None => Patience {
                running: 2 * self.guest.detector_time() * slowness,
                exited: Duration::from_secs(3),
            },
            Some(slowest) => Patience {
                running: slowest * 3 + self.guest.answer_patience() / 2,
                exited: (slowest * 2).max(Duration::from_millis(300)),
            },
        };
        let start = Instant::now();
        let down = self.guest.run_reproducer(patience);
        tracing::debug!(target: "cost", run_ms = start.elapsed().as_millis());
        Ok(down?)
    }
}

pub(crate) fn run(job: &Job, trial: &Trial) -> Result<TrialResult> {
    let loaded = Loaded::boot(job, &trial.kernel, &job.get(&trial.source)?, trial.language)?;
    until_crash(job, loaded, trial.runs, Some(Duration::from_millis(trial.slowest_ms)))
}

pub(crate) fn provoke(job: &Job, work: &Provoke) -> Result<TrialResult> {
    let loaded = Loaded::boot(job, &work.kernel, &job.get(&work.source)?, work.language)?;
    until_crash(job, loaded, RUNS_TO_PROVOKE, None)
}

fn until_crash(
    job: &Job,
    loaded: Booted<Loaded>,
    most: u32,
    slowest: Option<Duration>,
) -> Result<TrialResult> {
    let mut loaded = match loaded {
        Ok(loaded) => loaded,
        Err(unusable) => return Ok(TrialResult::Unusable(unusable)),
    };
    tracing::debug!(target: "cost", boot_ms = loaded.guest.boot_time().as_millis());
    for runs in 1..=most {
        match loaded.run(slowest)? {
            None => {}
            Some(Down::Crashed { report, log, .. }) => {
                let (report, log) = (convert::report(*report), job.put(log)?);
                return Ok(TrialResult::Crashed { runs, report, log });
            }
            Some(Down::Hung { log }) => return Ok(TrialResult::Hung { runs, log: job.put(log)? }),
        }
    }
    Ok(TrialResult::Clean { runs: most })
}
