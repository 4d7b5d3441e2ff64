//! What goes into a `.config`, and the check that it is still there after Kconfig.

use std::collections::BTreeMap;

use abaci_process::{Arch, Platform};

use crate::{Adaptation, compiled::DETECTORS, kconfig::Kconfig};

/// Without these a kernel reports no defects or cannot host the executor, so it is of no use.
const REQUIRED: &str = "64BIT KASAN KCOV UBSAN DEBUG_INFO DEBUG_FS PRINTK BUG KALLSYMS \
    VIRTIO_CONSOLE VIRTIO_PCI BLK_DEV_INITRD BINFMT_ELF DEVTMPFS PROC_FS SYSFS";
const REQUIRED_ON_X86: &str = "SERIAL_8250_CONSOLE";
const REQUIRED_ON_ARM64: &str = "SERIAL_AMBA_PL011_CONSOLE PCI_HOST_GENERIC ARM64_VA_BITS_48";

/// A kernel that lacks one of these is still worth fuzzing, and the user is told.
const CHECKS: &str =
    "PROVE_LOCKING DEBUG_ATOMIC_SLEEP DEBUG_LIST DETECT_HUNG_TASK SOFTLOCKUP_DETECTOR";
const FAULT_INJECTION: &str = "FAULT_INJECTION FAULT_INJECTION_DEBUG_FS FAILSLAB FAIL_PAGE_ALLOC";

/// What those depend on or are chosen by, and kmemleak, which only a patch's check for leaks turns
/// on. Reproducers often start by making namespaces. A name that a tree lacks is ignored, and
/// `PROC_SYSCTL` became `SYSCTL` in Linux 7.3.
const SUPPORTING: &str = "TTY PCI VIRTIO_MENU PROC_SYSCTL SYSCTL DEBUG_KERNEL DEBUG_FS_ALLOW_ALL \
    DEBUG_BUGVERBOSE KASAN_GENERIC KCOV_ENABLE_COMPARISONS UBSAN_SANITIZE_ALL UBSAN_BOUNDS \
    UBSAN_SHIFT DEBUG_INFO_DWARF4 FUTEX SHMEM TMPFS DEBUG_KMEMLEAK DEBUG_KMEMLEAK_DEFAULT_OFF \
    MULTIUSER NAMESPACES USER_NS PID_NS UTS_NS IPC_NS NET_NS";
/// Under KVM, a kernel that does not know its hypervisor spends seconds on measuring its clocks.
const SUPPORTING_ON_X86: &str = "SERIAL_8250 KERNEL_LZ4 HYPERVISOR_GUEST PARAVIRT KVM_GUEST";
const SUPPORTING_ON_ARM64: &str = "SERIAL_AMBA_PL011 ARM64_4K_PAGES";

/// For logging in over a network, and for the sandbox of syzkaller's executor.
const FOR_SYZKALLER: &str = "NET INET UNIX NETDEVICES NET_CORE VIRTIO_NET HW_RANDOM \
    HW_RANDOM_VIRTIO BINFMT_SCRIPT SIGNALFD FILE_LOCKING ADVISE_SYSCALLS MEMBARRIER KALLSYMS_ALL";

/// These defeat a required option, slow every build, or need files or tools that few hosts have.
const UNWANTED: &str = "KCOV_INSTRUMENT_ALL SLUB_TINY UBSAN_TRAP UBSAN_ALIGNMENT DEBUG_INFO_NONE \
    DEBUG_INFO_BTF DEBUG_INFO_DWARF5 DEBUG_INFO_DWARF_TOOLCHAIN_DEFAULT DEBUG_FS_DISALLOW_MOUNT \
    DEBUG_FS_ALLOW_NONE WERROR LOCALVERSION_AUTO MODULE_SIG MODULE_SIG_ALL KERNEL_GZIP KERNEL_BZIP2 \
    KERNEL_LZMA KERNEL_XZ KERNEL_LZO KERNEL_ZSTD KASAN_SW_TAGS KASAN_HW_TAGS ARM64_16K_PAGES \
    ARM64_64K_PAGES ARM64_VA_BITS_39 ARM64_VA_BITS_52 EFI_ZBOOT TRIM_UNUSED_KSYMS DEBUG_KMEMLEAK_AUTO_SCAN";

/// With no base, what makes a kernel that builds quickly and runs ordinary C programs.
/// Without `VMAP_STACK`, a stack that overflows shows as damage to some other code's memory.
/// `DEBUG_SECTION_MISMATCH` keeps a static function out of its only caller, so stacks name it.
const SMALL: &str = "EMBEDDED EXPERT SMP PRINTK_TIME MULTIUSER EPOLL EVENTFD POSIX_TIMERS SLUB \
    KASAN_INLINE KASAN_VMALLOC VMAP_STACK DEBUG_INFO_REDUCED DEBUG_SECTION_MISMATCH SECTION_MISMATCH_WARN_ONLY \
    UNWINDER_FRAME_POINTER CC_OPTIMIZE_FOR_SIZE HIGH_RES_TIMERS NO_HZ_IDLE";

/// A base with more modules than this is a distribution's, whose modules would take hours to build.
const MOST_MODULES_BUILT_IN: usize = 200;

/// KASAN unwinds the stack at each allocation. Checking the unwinder too takes a third of a
/// guest's time, and checking lockdep as much again.
pub(crate) const UNCHECKED: [&str; 6] =
    ["unwind_frame", "unwind_orc", "stacktrace", "lockdep", "spinlock_debug", "kmemleak"];

/// Compiled into KCOV, to give coverage of softirqs and workers.
pub(crate) const BACKGROUND_COVERAGE: &str = include_str!("background.h");

/// The kernel that a task wants, whatever the commit.
#[derive(Default)]
pub struct Wanted<'a> {
    /// A `.config` or defconfig. Without one, all that is not asked for is off.
    pub base: Option<&'a str>,
    /// Symbols to build in, without `CONFIG_`. An old commit may lack them.
    pub options: &'a [String],
    /// The directories and C files that KCOV instruments.
    pub coverage: &'a [String],
    pub platform: Platform,
    pub fault_injection: bool,
    /// Whether syzkaller is to run on it.
    pub syzkaller: bool,
    pub adaptation: Adaptation,
}

/// An option that was asked for and that the kernel lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dropped {
    /// With `CONFIG_`.
    pub option: String,
    pub reason: String,
}

/// Each symbol that a `.config` mentions, with `n` for "is not set".
pub(crate) fn settings(config: &str) -> BTreeMap<&str, &str> {
    let lines = config.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim());
    let settings = lines.filter_map(|line| match line.strip_prefix("# CONFIG_") {
        Some(unset) => Some((unset.strip_suffix(" is not set")?, "n")),
        None => line.strip_prefix("CONFIG_")?.split_once('='),
    });
    settings.collect()
}

fn names<'a>(lists: impl IntoIterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    lists.into_iter().flat_map(str::split_whitespace)
}

impl Wanted<'_> {
    /// Whether `text` sets any option, as a `.config` does.
    pub fn is_config(text: &str) -> bool {
        !settings(text).is_empty()
    }

    fn required(&self) -> impl Iterator<Item = &str> {
        names([REQUIRED, self.platform.arch.either(REQUIRED_ON_X86, REQUIRED_ON_ARM64)])
    }

    /// The checks, and the options of the target.
    fn requested(&self) -> impl Iterator<Item = &str> {
        let faults = self.fault_injection.then_some(FAULT_INJECTION);
        self.options.iter().map(String::as_str).chain(names([CHECKS].into_iter().chain(faults)))
    }

    fn base_modules(&self) -> usize {
        settings(self.base.unwrap_or_default()).values().filter(|value| **value == "m").count()
    }

    /// The base, with its modules built in, or left out if they are too many.
    fn base_settings(&self) -> BTreeMap<&str, &str> {
        let mut config = settings(self.base.unwrap_or_default());
        let instead = if self.base_modules() <= MOST_MODULES_BUILT_IN { "y" } else { "n" };
        config.values_mut().filter(|value| **value == "m").for_each(|value| *value = instead);
        config
    }

    /// The settings to give Kconfig.
    pub fn fragment(&self) -> String {
        let mut config = self.base_settings();
        if self.base.is_none() {
            config.extend(names([SMALL]).map(|name| (name, "y")));
            config.insert("NR_CPUS", "4");
        }
        for files in ["SYSTEM_TRUSTED_KEYS", "SYSTEM_REVOCATION_KEYS", "INITRAMFS_SOURCE"] {
            config.entry(files).and_modify(|value| *value = "\"\"");
        }
        let supporting =
            [SUPPORTING, self.platform.arch.either(SUPPORTING_ON_X86, SUPPORTING_ON_ARM64)];
        let supporting = supporting.into_iter().chain(self.syzkaller.then_some(FOR_SYZKALLER));
        let on = self.required().chain(self.requested()).chain(names(supporting));
        config.extend(on.map(|name| (name, "y")));
        config.extend(names([UNWANTED]).map(|name| (name, "n")));
        let line = |(name, value): (&str, &str)| match value {
            "n" => format!("# CONFIG_{name} is not set\n"),
            _ => format!("CONFIG_{name}={value}\n"),
        };
        config.into_iter().map(line).collect()
    }

    /// All that is put into any kernel unasked. Kernels with other additions are not the same.
    pub fn additions() -> String {
        let of = |arch| {
            let platform = Platform { arch, ..Platform::default() };
            let all =
                Wanted { platform, fault_injection: true, syzkaller: true, ..Wanted::default() };
            all.fragment() + platform.target_flags()
        };
        let lists =
            [Arch::ALL.map(of).concat(), UNCHECKED.concat(), DETECTORS.map(|it| it.0).concat()];
        lists.concat() + BACKGROUND_COVERAGE
    }

    /// The required options that `config` lacks, without `CONFIG_`.
    pub(crate) fn lacking(&self, config: &str) -> Vec<&str> {
        let config = settings(config);
        self.required().filter(|name| config.get(name) != Some(&"y")).collect()
    }

    /// What the task, the checks or the base asked for and `config` lacks, in that order.
    pub(crate) fn dropped(&self, config: &str, kconfig: &Kconfig) -> Vec<Dropped> {
        let (config, base) = (settings(config), self.base_settings());
        let is_on = |name: &str| matches!(config.get(name), Some(&"y" | &"m"));
        // A whole `.config` also records what its own compiler and architecture implied.
        let is_chosen = |name: &str| kconfig.symbols.get(name).is_none_or(|it| it.prompt.is_some());
        let of_base = base.iter().filter(|(name, value)| **value == "y" && is_chosen(name));
        let mut dropped: Vec<Dropped> = Vec::new();
        for name in self.requested().chain(of_base.map(|(name, _)| *name)).filter(|it| !is_on(it)) {
            let reason = match names([UNWANTED]).any(|unwanted| unwanted == name) {
                true => "ABACI turns it off for its sanitizers and guests".into(),
                false => kconfig.why_off(name, &config),
            };
            let option = format!("CONFIG_{name}");
            if dropped.iter().all(|it| it.option != option) {
                dropped.push(Dropped { option, reason });
            }
        }
        let modules = self.base_modules();
        dropped.extend((modules > MOST_MODULES_BUILT_IN).then(|| Dropped {
            option: format!("{modules} modules of the base"),
            reason: "so many are not built, bar the target; set those that you need to y".into(),
        }));
        dropped
    }

    /// A make expression that is `value` for the objects of `paths`, and empty for the rest.
    pub(crate) fn for_paths<'p>(paths: impl Iterator<Item = &'p str>, value: &str) -> String {
        let is_plain =
            |path: &&str| path.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c));
        let pattern = |path: &str| {
            path.strip_suffix(".c").map_or(format!("{path}/%"), |it| format!("{it}.o"))
        };
        let patterns: Vec<String> = paths.filter(is_plain).map(pattern).collect();
        format!("$(if $(filter {},$@),{value})", patterns.join(" "))
    }

    /// The target. syzkaller also wants coverage from an `mmap`, or it takes KCOV to be broken.
    pub(crate) fn instrumented(&self) -> impl Iterator<Item = &str> {
        let mmap =
            self.platform.arch.either("arch/x86/kernel/sys_x86_64.c", "arch/arm64/kernel/sys.c");
        self.coverage.iter().map(String::as_str).chain(self.syzkaller.then_some(mmap))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_is_kept_except_where_it_defeats_the_sanitizers() {
        let base = "\u{feff}CONFIG_NET=y\r\nCONFIG_TUN=m\r\nCONFIG_SLUB_TINY=y\r\n# CONFIG_KASAN is not set\r\n";
        let wanted = Wanted { base: Some(base), ..Wanted::default() };
        let fragment = wanted.fragment();
        let config = settings(&fragment);
        assert_eq!(
            ["NET", "TUN", "SLUB_TINY", "KASAN", "PROVE_LOCKING"].map(|name| config[name]),
            ["y", "y", "n", "y", "y"]
        );
        assert!(wanted.lacking(&fragment).is_empty());
        assert_eq!(wanted.lacking(&fragment.replace("CONFIG_KASAN=y", "")), ["KASAN"]);
    }

    #[test]
    fn of_a_distributions_modules_only_the_target_is_built() {
        let base: String = (0..300).map(|number| format!("CONFIG_M{number}=m\n")).collect();
        let wanted = Wanted { base: Some(&base), options: &["M7".into()], ..Wanted::default() };
        let fragment = wanted.fragment();
        assert_eq!(["M7", "M8"].map(|name| settings(&fragment)[name]), ["y", "n"]);
        let dropped = wanted.dropped(&fragment, &Kconfig::read(Arch::X86_64, &|_| None));
        assert_eq!(dropped[0].option, "300 modules of the base");
    }
}
