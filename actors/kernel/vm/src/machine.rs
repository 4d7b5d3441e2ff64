//! The virtual hardware of a guest, and how many guests fit on a host.

use std::{
    fs,
    path::{Path, PathBuf},
};

use abaci_process::Arch;

/// Address randomisation is off, so that coverage addresses are the same in every guest, and so
/// that a reproducer's fixed mapping never overlaps its own heap by chance.
const COMMAND_LINE: &str = "loglevel=5 nokaslr norandmaps oops=panic kasan_multi_shot \
    mitigations=off rcupdate.rcu_expedited=1 rdinit=/init";
/// A kernel and initramfs of up to the first number of megabytes need the second as memory.
const MEMORY_FOR_IMAGE: [(u64, u32); 2] = [(12, 384), (20, 640)];
/// Anything larger is taken to be a distribution's kernel.
const MEMORY_FOR_LARGE_IMAGE: u32 = 2048;

const MAX_CPUS: u32 = 4;
const MB_PER_CPU: u32 = 1024;
const MIN_MEMORY_MB: u32 = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Accelerator {
    #[default]
    Emulation,
    Kvm,
}

/// When kmemleak scans a guest. Unless it never does, it slows every allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LeakScans {
    #[default]
    Never,
    OnRequest,
    /// A scan follows each reproducer, and a leak counts as a crash.
    AfterPrograms,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    pub cpus: u32,
    pub memory_mb: u32,
    pub arch: Arch,
    pub accelerator: Accelerator,
    /// Extra QEMU arguments from the operator, such as a device that the target driver needs.
    pub qemu_arguments: Vec<String>,
    pub leak_scans: LeakScans,
}

impl Machine {
    /// The smallest machine that boots the kernel, which is also the fastest to restore.
    pub fn smallest(arch: Arch, kernel: PathBuf, initramfs: PathBuf) -> Self {
        let size = |file: &Path| file.metadata().map_or(0, |file| file.len());
        let size = size(&kernel) + size(&initramfs);
        let fitting = MEMORY_FOR_IMAGE.iter().find(|(most, _)| size <= most << 20);
        let memory_mb = fitting.map_or(MEMORY_FOR_LARGE_IMAGE, |(_, memory_mb)| *memory_mb);
        let (accelerator, qemu_arguments, leak_scans) = Default::default();
        Self {
            kernel,
            initramfs,
            cpus: 1,
            memory_mb,
            arch,
            accelerator,
            qemu_arguments,
            leak_scans,
        }
    }

    pub fn command_line(&self) -> String {
        let own = self.arch.either("console=ttyS0 tsc=reliable no_timer_check", "console=ttyAMA0");
        let uses_host_tsc = self.arch == Arch::X86_64
            && self.arch.is_native()
            && self.accelerator == Accelerator::Emulation;
        let clock = tsc_khz().filter(|_| uses_host_tsc).map(|khz| format!(" tsc_early_khz={khz}"));
        format!(
            "{own}{} {COMMAND_LINE}{}",
            clock.unwrap_or_default(),
            if self.leak_scans == LeakScans::Never { "" } else { " kmemleak=on" }
        )
    }

    /// QEMU's arguments for the board, the CPUs, and an empty disk that is discarded when QEMU
    /// exits.
    pub fn hardware(&self) -> Vec<String> {
        let processor = match (self.accelerator, self.arch) {
            (Accelerator::Kvm, Arch::Arm64) => "-machine virt,accel=kvm,gic-version=max -cpu host",
            (Accelerator::Kvm, _) => "-machine accel=kvm -cpu host",
            // syzkaller looks for the words `-accel tcg`, and only then lengthens its time-outs.
            (_, Arch::Arm64) => "-machine virt -accel tcg -cpu cortex-a57",
            _ => "-accel tcg",
        };
        // Without ACPI, Linux sees only the first core of each socket.
        let arguments = format!(
            "{processor} -smp {0},sockets={0} \
             -drive if=none,id=disk,driver=null-co,read-zeroes=on,size=64M,snapshot=on \
             -device virtio-blk-pci,drive=disk",
            self.cpus
        );
        arguments.split(' ').map(str::to_owned).chain(self.qemu_arguments.clone()).collect()
    }
}

/// The frequency of an x86 host's TSC, which an emulated guest also reads. On a busy host the guest
/// fails to calibrate the TSC itself, and then has no clock finer than its timer tick.
fn tsc_khz() -> Option<u64> {
    let processors = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = processors.lines().find_map(|line| line.strip_prefix("bogomips"))?;
    let bogomips: f64 = line.split_once(':')?.1.trim().parse().ok()?;
    Some((bogomips * 500.0) as u64)
}

/// How a host's cores and memory are divided among fuzzing guests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuestAllocation {
    pub guests: u32,
    pub cpus: u32,
    pub memory_mb: u32,
}

impl GuestAllocation {
    /// Derives the values that are not given from this host's cores and free memory.
    pub fn of_host(guests: Option<u32>, cpus: Option<u32>, memory_mb: Option<u32>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        Self::of(cores, free_memory_mb().unwrap_or(2 * MIN_MEMORY_MB), guests, cpus, memory_mb)
    }

    /// How many extra single-CPU guests fit on the idle cores, within half of the free memory.
    /// Cores are idle because a guest runs programs on one CPU and uses its other CPUs only for
    /// races.
    pub fn single_cpu_guests(&self) -> u32 {
        self.single_cpu_guests_in(free_memory_mb().unwrap_or(0))
    }

    fn single_cpu_guests_in(&self, free_mb: u32) -> u32 {
        let room = (free_mb / 2).saturating_sub(self.guests * self.memory_mb);
        let memory_mb = self.memory_mb / self.cpus;
        if memory_mb < MIN_MEMORY_MB {
            0
        } else {
            (self.guests * (self.cpus - 1)).min(room / memory_mb)
        }
    }

    /// Divides a host of the given size. Half of its free memory is left for builds and
    /// reproduction.
    fn of(
        cores: u32,
        free_mb: u32,
        guests: Option<u32>,
        cpus: Option<u32>,
        memory_mb: Option<u32>,
    ) -> Self {
        let cpus = cpus.unwrap_or((cores / guests.unwrap_or(1)).clamp(1, MAX_CPUS));
        let usual = memory_mb.unwrap_or(cpus.min(MAX_CPUS) * MB_PER_CPU);
        let guests = guests.unwrap_or((cores / cpus).min(free_mb / 2 / usual).max(1));
        let fitting = (free_mb / 2 / guests).clamp(MIN_MEMORY_MB.min(usual), usual);
        Self { guests, cpus, memory_mb: memory_mb.unwrap_or(fitting / 64 * 64) }
    }
}

/// The host's available memory, capped by the cgroup limit when running in a container.
fn free_memory_mb() -> Option<u32> {
    let host = fs::read_to_string("/proc/meminfo").ok()?;
    let line = host.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let free: u64 = line.trim_end_matches("kB").trim().parse().ok()?;
    let limit = fs::read_to_string("/sys/fs/cgroup/memory.max").unwrap_or_default();
    Some(((free << 10).min(limit.trim().parse().unwrap_or(u64::MAX)) >> 20) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_get_four_cpus_and_four_gigabytes_where_there_is_room() {
        let share = |cores, free_mb, guests| {
            let GuestAllocation { guests, cpus, memory_mb } =
                GuestAllocation::of(cores, free_mb, guests, None, None);
            (guests, cpus, memory_mb)
        };
        assert_eq!(share(32, 128_000, None), (8, 4, 4096));
        assert_eq!(share(32, 20_000, None), (2, 4, 4096));
        assert_eq!(share(2, 24_000, None), (1, 2, 2048));
        assert_eq!(share(2, 24_000, Some(2)), (2, 1, 1024));
        assert_eq!(share(8, 3000, None), (1, 4, 1472));
        assert_eq!(share(1, 300, None), (1, 1, 512));
    }

    #[test]
    fn single_cpu_guests_fill_the_idle_cores_while_memory_lasts() {
        let small = |cores, free_mb| {
            GuestAllocation::of(cores, free_mb, None, None, None).single_cpu_guests_in(free_mb)
        };
        assert_eq!(
            [small(1, 24_000), small(2, 24_000), small(2, 4000), small(32, 128_000)],
            [0, 1, 0, 24]
        );
    }
}
