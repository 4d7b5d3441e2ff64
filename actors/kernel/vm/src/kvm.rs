//! Detects whether KVM works on this host. `/dev/kvm` can open on a host where no guest boots with
//! it.

use std::{
    fs,
    path::Path,
    sync::{Mutex, PoisonError, mpsc},
    time::{Duration, Instant},
};

use abaci_process::{Cancel, Result};

use crate::{Accelerator, Guest, Machine};

/// After a boot with KVM was slower than emulation, this process emulates for this long before it
/// tries KVM again.
const KVM_RETRY_DELAY: Duration = Duration::from_secs(10 * 60);
static LAST_SLOW_BOOT: Mutex<Option<Instant>> = Mutex::new(None);

/// The result of booting one kernel with KVM and with emulation at the same time.
#[derive(Debug, PartialEq)]
enum Probe {
    KvmBoots,
    /// The guest with KVM failed, and the emulated one booted.
    KvmFails,
    /// The emulated guest booted while the one with KVM was still silent.
    KvmIsSlow,
    /// Neither guest booted, which says nothing about KVM.
    NeitherBoots,
}

impl Probe {
    /// `boots` gives whether each of the two guests booted, in the order in which they finished.
    fn of(boots: impl Iterator<Item = (Accelerator, bool)>) -> Self {
        let mut has_kvm_failed = false;
        for boot in boots {
            match boot {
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
        let (stop, (sender, boots)) = (Cancel::default(), mpsc::channel());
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
                if let Ok(boot) = boots.recv_timeout(Duration::from_millis(100)) {
                    return Some(boot);
                }
            };
            let probe = Self::of(std::iter::from_fn(next).take(2));
            stop.cancel();
            probe
        });
        cancel.check().map(|()| probe)
    }

    /// Whether KVM works, if the result can be cached until the host reboots. A slow boot is not
    /// cached, because the host may only have been busy.
    fn cacheable_result(&self) -> Option<bool> {
        match self {
            Self::KvmBoots => Some(true),
            Self::KvmFails => Some(false),
            Self::KvmIsSlow | Self::NeitherBoots => None,
        }
    }
}

impl Machine {
    /// Selects KVM if a guest boots faster with it. The result is kept in the directory `cache`.
    pub fn accelerated(self, cache: &Path, cancel: &Cancel) -> Result<Self> {
        let last_slow_boot = || LAST_SLOW_BOOT.lock().unwrap_or_else(PoisonError::into_inner);
        let is_paused = last_slow_boot().is_some_and(|at| at.elapsed() < KVM_RETRY_DELAY);
        let works = match kvm_works(cache) {
            _ if !self.arch.is_native() => false,
            Some(works) => works,
            None if is_paused => false,
            None => {
                let probe = Probe::run(&self, cancel)?;
                if let Some(works) = probe.cacheable_result() {
                    let _ =
                        fs::write(cache.join(RESULT_FILE), format!("{}{works}", host_boot_id()));
                } else if probe == Probe::KvmIsSlow {
                    *last_slow_boot() = Some(Instant::now());
                }
                probe == Probe::KvmBoots
            }
        };
        Ok(if works { Self { accelerator: Accelerator::Kvm, ..self } } else { self })
    }
}

const RESULT_FILE: &str = "kvm-boots";

fn host_boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// Whether KVM works on this host. It is `None` until a guest has booted with KVM or failed to.
pub fn kvm_works(cache: &Path) -> Option<bool> {
    if fs::File::options().read(true).write(true).open("/dev/kvm").is_err() {
        return Some(false);
    }
    fs::read_to_string(cache.join(RESULT_FILE)).ok()?.strip_prefix(&host_boot_id())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Accelerator::{Emulation, Kvm};

    #[test]
    fn only_a_kvm_boot_or_a_kvm_failure_is_cached() {
        let kept = |boots: [_; 2]| Probe::of(boots.into_iter()).cacheable_result();
        assert_eq!(kept([(Kvm, true), (Emulation, true)]), Some(true));
        assert_eq!(kept([(Emulation, false), (Kvm, true)]), Some(true));
        assert_eq!(kept([(Kvm, false), (Emulation, true)]), Some(false));
        assert_eq!(kept([(Emulation, true), (Kvm, false)]), None);
        assert_eq!(kept([(Kvm, false), (Emulation, false)]), None);
    }
}
