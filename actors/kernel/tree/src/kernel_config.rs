//! What goes into a `.config`, and the check that it is still there after Kconfig.

use std::collections::BTreeMap;

/// Without these a kernel reports no defects or cannot host the executor, so it is of no use.
const REQUIRED: &str = "64BIT KASAN KCOV UBSAN DEBUG_INFO DEBUG_FS PRINTK BUG KALLSYMS \
    SERIAL_8250_CONSOLE VIRTIO_CONSOLE VIRTIO_PCI BLK_DEV_INITRD BINFMT_ELF DEVTMPFS PROC_FS SYSFS";

/// What those depend on or are chosen by. A name that a tree lacks is ignored.
const SUPPORTING: &str = "TTY SERIAL_8250 PCI VIRTIO_MENU PROC_SYSCTL DEBUG_KERNEL \
    DEBUG_FS_ALLOW_ALL DEBUG_BUGVERBOSE KASAN_GENERIC KCOV_ENABLE_COMPARISONS UBSAN_SANITIZE_ALL \
    UBSAN_BOUNDS UBSAN_SHIFT DEBUG_INFO_DWARF4 DEBUG_LIST KERNEL_LZ4";

/// These defeat a required option, slow every build, or need files or tools that few hosts have.
const UNWANTED: &str = "KCOV_INSTRUMENT_ALL SLUB_TINY UBSAN_TRAP UBSAN_ALIGNMENT DEBUG_INFO_NONE \
    DEBUG_INFO_BTF DEBUG_INFO_DWARF5 DEBUG_INFO_DWARF_TOOLCHAIN_DEFAULT DEBUG_FS_DISALLOW_MOUNT \
    DEBUG_FS_ALLOW_NONE WERROR LOCALVERSION_AUTO MODULE_SIG MODULE_SIG_ALL KERNEL_GZIP KERNEL_BZIP2 \
    KERNEL_LZMA KERNEL_XZ KERNEL_LZO KERNEL_ZSTD";

/// With no base, what makes a kernel that builds quickly and runs ordinary C programs.
/// `DEBUG_SECTION_MISMATCH` keeps a static function out of its only caller, so stacks name it.
const SMALL: &str = "EMBEDDED EXPERT SMP PRINTK_TIME SHMEM TMPFS MULTIUSER FUTEX EPOLL EVENTFD \
    POSIX_TIMERS SLUB KASAN_OUTLINE DEBUG_INFO_REDUCED DEBUG_SECTION_MISMATCH \
    SECTION_MISMATCH_WARN_ONLY DEBUG_ATOMIC_SLEEP UNWINDER_FRAME_POINTER CC_OPTIMIZE_FOR_SIZE";

/// The target's functions stay out of their callers, so that a stack names the one at fault.
pub(crate) const TARGET_FLAGS: &str =
    "-fno-inline-small-functions -fno-inline-functions -fno-inline-functions-called-once";

/// KASAN unwinds the stack at each allocation. Checking the unwinder too takes a third of a guest's time.
pub(crate) const UNCHECKED: &str =
    "KASAN_SANITIZE_unwind_frame.o=n KASAN_SANITIZE_unwind_orc.o=n KASAN_SANITIZE_stacktrace.o=n";

/// The kernel that a task wants, whatever the commit.
#[derive(Default)]
pub struct Wanted<'a> {
    /// A `.config` or defconfig. Without one, all that is not asked for is off.
    pub base: Option<&'a str>,
    /// Symbols to build in, without `CONFIG_`. An old commit may lack them.
    pub options: &'a [String],
    /// The directories and C files that KCOV instruments.
    pub coverage: &'a [String],
}

/// Each symbol that a `.config` mentions, with `n` for "is not set".
fn settings(config: &str) -> BTreeMap<&str, &str> {
    let lines = config.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim());
    let settings = lines.filter_map(|line| match line.strip_prefix("# CONFIG_") {
        Some(unset) => Some((unset.strip_suffix(" is not set")?, "n")),
        None => line.strip_prefix("CONFIG_")?.split_once('='),
    });
    settings.collect()
}

impl Wanted<'_> {
    /// Whether `text` sets any option, as a `.config` does.
    pub fn is_config(text: &str) -> bool {
        !settings(text).is_empty()
    }

    /// The settings to give Kconfig.
    pub fn fragment(&self) -> String {
        let mut config = settings(self.base.unwrap_or_default());
        if self.base.is_none() {
            config.extend(SMALL.split_whitespace().map(|name| (name, "y")));
            config.insert("NR_CPUS", "4");
        }
        for files in ["SYSTEM_TRUSTED_KEYS", "SYSTEM_REVOCATION_KEYS", "INITRAMFS_SOURCE"] {
            config.entry(files).and_modify(|value| *value = "\"\"");
        }
        let on = REQUIRED.split_whitespace().chain(SUPPORTING.split_whitespace());
        config.extend(self.options.iter().map(String::as_str).chain(on).map(|name| (name, "y")));
        config.extend(UNWANTED.split_whitespace().map(|name| (name, "n")));
        let line = |(name, value): (&str, &str)| match value {
            "n" => format!("# CONFIG_{name} is not set\n"),
            _ => format!("CONFIG_{name}={value}\n"),
        };
        config.into_iter().map(line).collect()
    }

    /// All that is put into any kernel unasked. Kernels with other additions are not the same.
    pub fn additions() -> String {
        Wanted::default().fragment() + TARGET_FLAGS + UNCHECKED
    }

    /// A make expression that is `value` for the target's objects, and empty for the rest.
    pub(crate) fn for_target(&self, value: &str) -> String {
        let is_plain =
            |path: &&String| path.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c));
        let pattern = |path: &String| {
            path.strip_suffix(".c").map_or(format!("{path}/%"), |it| format!("{it}.o"))
        };
        let patterns: Vec<String> = self.coverage.iter().filter(is_plain).map(pattern).collect();
        format!("$(if $(filter {},$@),{value})", patterns.join(" "))
    }
}

/// The required options that Kconfig dropped from `config`.
pub(crate) fn dropped(config: &str) -> Vec<String> {
    let config = settings(config);
    let dropped = REQUIRED.split_whitespace().filter(|name| config.get(name) != Some(&"y"));
    dropped.map(|name| format!("CONFIG_{name}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_is_kept_except_where_it_defeats_the_sanitizers() {
        let base = "\u{feff}CONFIG_NET=y\r\nCONFIG_TUN=m\r\nCONFIG_SLUB_TINY=y\r\n# CONFIG_KASAN is not set\r\n";
        let fragment =
            Wanted { base: Some(base), options: &["TUN".into()], coverage: &[] }.fragment();
        let config = settings(&fragment);
        assert_eq!(
            ["NET", "TUN", "SLUB_TINY", "KASAN"].map(|name| config[name]),
            ["y", "y", "n", "y"]
        );
        assert!(dropped(&fragment).is_empty());
        assert_eq!(dropped(&fragment.replace("CONFIG_KASAN=y", "")), ["CONFIG_KASAN"]);
    }
}
