//! Boots a job's kernel in guests of this host.

use std::{
    collections::BTreeMap,
    io::Write,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use abaci_events::{Detector, Guests, Kernel, Unusable, UnusableStep};
use abaci_process::Arch;
use abaci_runtime::{Error, Result};
use abaci_vm::{Collect, Guest, GuestFailure, LeakScans, Machine, PROTOCOL, Script, image};
use tempfile::NamedTempFile;

use crate::common::{convert, job::Job};

/// KMSAN keeps two pages of metadata for each page.
const KMSAN_MEMORY_FACTOR: u32 = 3;

pub(crate) type Booted<T> = std::result::Result<T, Unusable>;

/// The kernel and initramfs that guests boot from. It must outlive its guests, because a guest that
/// cannot be restored from its snapshot is booted again.
pub(crate) struct BootImage {
    smallest: Machine,
    _initramfs: NamedTempFile,
}

impl BootImage {
    /// `files` are added to the kernel's initramfs.
    pub(crate) fn of(job: &Job, kernel: &Kernel, files: Vec<image::File>) -> Result<Self> {
        let arch = convert::arch(kernel.arch);
        // A kernel built by an earlier release has an older executor. Appending the current one
        // replaces it, because the last file of a name in an initramfs wins.
        let executor = if kernel.protocol == PROTOCOL { Vec::new() } else { executor(job, arch)? };
        let bytes = [job.get(&kernel.initramfs)?, executor, image::archive(files)?].concat();
        let written =
            NamedTempFile::new().and_then(|mut file| file.write_all(&bytes).map(|()| file));
        let file = written.map_err(Error::file(&std::env::temp_dir()))?;
        let mut machine = Machine::smallest(arch, job.file(&kernel.image)?, file.path().into());
        machine.qemu_arguments = job.host.qemu_arguments.clone();
        if kernel.detector == Detector::Kmemleak {
            machine.leak_scans = LeakScans::AfterPrograms;
        } else if kernel.detector == Detector::Kmsan {
            machine.memory_mb *= KMSAN_MEMORY_FACTOR;
        }
        Ok(Self { smallest: machine.accelerated(&job.host.cache, &job.cancel)?, _initramfs: file })
    }

    pub(crate) fn machine(&self, size: Guests) -> Machine {
        Machine { cpus: size.cpus, memory_mb: size.memory_mb, ..self.smallest.clone() }
    }

    /// Boots one guest with the minimum of memory, which makes its snapshot quickest to restore.
    pub(crate) fn boot(&self, job: &Job, cpus: u32) -> Result<Booted<Guest>> {
        booted(job, Guest::boot(&Machine { cpus, ..self.smallest.clone() }, &job.cancel)?)
    }

    pub(crate) fn with_kmemleak(mut self) -> Self {
        self.smallest.leak_scans = LeakScans::OnRequest;
        self
    }

    pub(crate) fn boot_all(&self, job: &Job, size: Guests) -> Result<Booted<Vec<Guest>>> {
        let (large, cancel) = (self.machine(size), &job.cancel);
        let small =
            Machine { cpus: 1, memory_mb: size.memory_mb / size.cpus.max(1), ..large.clone() };
        let machines = (0..size.count).map(|_| &large).chain((0..size.small).map(|_| &small));
        let boots: Vec<_> = std::thread::scope(|scope| {
            let boots: Vec<_> =
                machines.map(|machine| scope.spawn(|| Guest::boot(machine, cancel))).collect();
            boots
                .into_iter()
                .map(|boot| boot.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        boots.into_iter().map(|boot| booted(job, boot?)).collect()
    }
}

fn booted(
    job: &Job,
    boot: std::result::Result<Guest, abaci_vm::BootFailure>,
) -> Result<Booted<Guest>> {
    Ok(match boot {
        Ok(guest) => Ok(guest),
        Err(failed) => {
            let log = (!failed.log.is_empty()).then(|| job.put(failed.log)).transpose()?;
            Err(Unusable { step: UnusableStep::Boot, reason: failed.reason, log })
        }
    })
}

/// Returns an initramfs archive that holds the executor. The executor is compiled once for each
/// architecture.
pub(crate) fn executor(job: &Job, arch: Arch) -> Result<Vec<u8>> {
    static COMPILED: Mutex<BTreeMap<Arch, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let archive =
        compiled.get(&arch).cloned().map_or_else(|| image::initramfs_for(arch, &job.cancel), Ok)?;
    Ok(compiled.entry(arch).or_insert(archive).clone())
}

/// Restores the guest and runs the scripts until the first crash or hang, which it returns. After
/// the last script it waits `late_crash_wait` for a late crash, and scans for leaks if those count.
pub(crate) fn run_scripts<'a>(
    guest: &mut Guest,
    scripts: impl Iterator<Item = &'a Script>,
    late_crash_wait: Duration,
) -> Result<Option<GuestFailure>> {
    guest.restore()?;
    for script in scripts {
        if let Err(failure) = guest.run(script, Collect::Nothing)? {
            return Ok(Some(failure));
        }
    }
    match guest.reports_leaks() {
        true => Ok(guest.leak_as_failure()?),
        false => Ok(guest.wait_for_crash(late_crash_wait)?),
    }
}
