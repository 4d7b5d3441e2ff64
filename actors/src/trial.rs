//! Booting a job's kernel, and running a C reproducer on it.

use std::{io::Write, path::PathBuf, time::Duration};

use abaci_events::{
    Kernel, Unusable, UnusableStep,
    job::{Trial, TrialResult},
};
use abaci_guest::{Down, Guest, Machine, Patience, image};
use abaci_tree::{Error, Result};
use tempfile::NamedTempFile;

use crate::{convert, job::Job};

/// The engine's programs have one thread, and a second emulated CPU only slows them.
const CPUS_FOR_SCRIPTS: u32 = 1;
/// A reproducer from elsewhere may need a race.
const CPUS_FOR_REPRODUCERS: u32 = 2;

pub(crate) type Booted<T> = std::result::Result<T, Unusable>;

/// A guest whose image has a reproducer.
pub(crate) struct Loaded {
    guest: Guest,
    /// A guest that cannot be restored is booted again from this.
    _initramfs: NamedTempFile,
}

impl Loaded {
    pub(crate) fn boot(job: &Job, kernel: &Kernel, source: &[u8]) -> Result<Booted<Self>> {
        let image = match image::with_reproducer(&job.get(&kernel.initramfs)?, source, &job.cancel)?
        {
            Ok(image) => image,
            Err(error) => {
                let reason = format!("the reproducer does not compile: {}", error.0);
                return Ok(Err(Unusable { step: UnusableStep::Compile, reason, log: None }));
            }
        };
        let written =
            NamedTempFile::new().and_then(|mut file| file.write_all(&image).map(|()| file));
        let file = written.map_err(Error::file(&std::env::temp_dir()))?;
        let guest = boot(job, kernel, file.path().into(), CPUS_FOR_REPRODUCERS)?;
        Ok(guest.map(|guest| Self { guest, _initramfs: file }))
    }

    /// Runs it once in a clean guest. `slowest` is the longest that its crash is known to take.
    pub(crate) fn run(&mut self, slowest: Option<Duration>) -> Result<Option<Down>> {
        let patience = match slowest {
            None => Patience { running: Duration::from_secs(30), exited: Duration::from_secs(3) },
            Some(slowest) => Patience {
                running: slowest * 3 + Duration::from_secs(2),
                exited: (slowest * 2).max(Duration::from_millis(300)),
            },
        };
        self.guest.restore()?;
        self.guest.run_reproducer(patience)
    }
}

pub(crate) fn boot_for_scripts(job: &Job, kernel: &Kernel) -> Result<Booted<Guest>> {
    boot(job, kernel, job.file(&kernel.initramfs)?, CPUS_FOR_SCRIPTS)
}

fn boot(job: &Job, kernel: &Kernel, initramfs: PathBuf, cpus: u32) -> Result<Booted<Guest>> {
    let machine = Machine { kernel: job.file(&kernel.image)?, initramfs, cpus };
    Ok(match Guest::boot(&machine, &job.cancel)? {
        Ok(guest) => Ok(guest),
        Err(failed) => {
            let log = (!failed.log.is_empty()).then(|| job.put(failed.log)).transpose()?;
            Err(Unusable { step: UnusableStep::Boot, reason: failed.reason, log })
        }
    })
}

pub(crate) fn run(job: &Job, trial: &Trial) -> Result<TrialResult> {
    let mut loaded = match Loaded::boot(job, &trial.kernel, &job.get(&trial.source)?)? {
        Ok(loaded) => loaded,
        Err(unusable) => return Ok(TrialResult::Unusable(unusable)),
    };
    for runs in 1..=trial.runs {
        match loaded.run(Some(Duration::from_millis(trial.slowest_ms)))? {
            None => {}
            Some(Down::Crashed { report, log, .. }) => {
                let (report, log) = (convert::report(*report), job.put(log)?);
                return Ok(TrialResult::Crashed { runs, report, log });
            }
            Some(Down::Hung { log }) => return Ok(TrialResult::Hung { runs, log: job.put(log)? }),
        }
    }
    Ok(TrialResult::Clean { runs: trial.runs })
}
