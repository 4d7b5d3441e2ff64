//! Whether KVM works on this host. `/dev/kvm` may open on a host where no guest boots with it.

use std::{
    fs,
    path::Path,
    sync::{Mutex, PoisonError, mpsc},
    time::{Duration, Instant},
};

use abaci_process::{Cancel, Result};

use crate::{Accelerator, Guest, Machine};

/// After KVM has been slower than emulation, this process emulates for so long and then tries again.
const PAUSE_AFTER_A_SLOW_BOOT: Duration = Duration::from_secs(10 * 60);
static LAST_SLOW_BOOT: Mutex<Option<Instant>> = Mutex::new(None);

/// What booting one kernel in both ways at once has shown.
#[derive(Debug, PartialEq)]
enum Probe {
    KvmBoots,
    /// The guest with KVM failed, and the emulated one booted.
    KvmFails,
    /// The emulated guest booted while the one with KVM was still silent.
    KvmIsSlow,
    /// That says nothing about KVM.
    NeitherBoots,
}

impl Probe {
    /// `endings` tell, in order of time, whether each of the two guests booted.
    fn of(endings: impl Iterator<Item = (Accelerator, bool)>) -> Self {
        let mut has_kvm_failed = false;
        for ending in endings {
            match ending {
                (Accelerator::Kvm, true) => return Self::KvmBoots,
                (Accelerator::Kvm, false) => has_kvm_failed = true,
                (_, true) if has_kvm_failed => return Self::KvmFails,
                (_, true) => return Self::KvmIsSlow,
                (_, false) => {}
            }
        }
        Self::NeitherBoots
    }

    fn run(machine: &Machine, cancel: &Cancel) -> Result<Self> {
        let (stop, (sender, endings)) = (Cancel::default(), mpsc::channel());
        let probe = std::thread::scope(|scope| {
            for accelerator in [Accelerator::Kvm, Accelerator::Emulation] {
                let (machine, sender) =
                    (Machine { accelerator, ..machine.clone() }, sender.clone());
                let stop = &stop;
                scope.spawn(move || {
                    sender.send((accelerator, matches!(Guest::boot(&machine, stop), Ok(Ok(_)))))
                });
            }
            let next = || loop {
                cancel.check().ok()?;
                if let Ok(ending) = endings.recv_timeout(Duration::from_millis(100)) {
                    return Some(ending);
                }
            };
            let probe = Self::of(std::iter::from_fn(next).take(2));
            stop.cancel();
            probe
        });
        cancel.check().map(|()| probe)
    }

    /// The answer that holds until the host is booted again. Slowness may be a busy moment's.
    fn lasting_answer(&self) -> Option<bool> {
        match self {
            Self::KvmBoots => Some(true),
            Self::KvmFails => Some(false),
            Self::KvmIsSlow | Self::NeitherBoots => None,
        }
    }
}

impl Machine {
    /// Takes KVM if a guest boots sooner with it than without. `cache` keeps the answer.
    pub fn accelerated(self, cache: &Path, cancel: &Cancel) -> Result<Self> {
        let last_slow_boot = || LAST_SLOW_BOOT.lock().unwrap_or_else(PoisonError::into_inner);
        let is_paused = last_slow_boot().is_some_and(|at| at.elapsed() < PAUSE_AFTER_A_SLOW_BOOT);
        let works = match kvm_works(cache) {
            _ if !self.arch.is_native() => false,
            Some(works) => works,
            None if is_paused => false,
            None => {
                let probe = Probe::run(&self, cancel)?;
                if let Some(works) = probe.lasting_answer() {
                    let _ = fs::write(cache.join(ANSWER_FILE), format!("{}{works}", host_boot()));
                } else if probe == Probe::KvmIsSlow {
                    *last_slow_boot() = Some(Instant::now());
                }
                probe == Probe::KvmBoots
            }
        };
        Ok(if works { Self { accelerator: Accelerator::Kvm, ..self } } else { self })
    }
}

const ANSWER_FILE: &str = "kvm-boots";

fn host_boot() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// It is not known until a guest has booted with KVM, or has failed to.
pub fn kvm_works(cache: &Path) -> Option<bool> {
    if fs::File::options().read(true).write(true).open("/dev/kvm").is_err() {
        return Some(false);
    }
    fs::read_to_string(cache.join(ANSWER_FILE)).ok()?.strip_prefix(&host_boot())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Accelerator::{Emulation, Kvm};

    #[test]
    fn only_a_boot_or_a_failure_is_kept_as_the_answer() {
        let kept = |endings: [_; 2]| Probe::of(endings.into_iter()).lasting_answer();
        assert_eq!(kept([(Kvm, true), (Emulation, true)]), Some(true));
        assert_eq!(kept([(Emulation, false), (Kvm, true)]), Some(true));
        assert_eq!(kept([(Kvm, false), (Emulation, true)]), Some(false));
        assert_eq!(kept([(Emulation, true), (Kvm, false)]), None);
        assert_eq!(kept([(Kvm, false), (Emulation, false)]), None);
    }
}
