//! The sanitizer that a kernel is compiled with. Linux allows only one of them in a kernel.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sanitizer {
    /// Finds bad memory accesses.
    #[default]
    Kasan,
    /// Finds data races.
    Kcsan,
    /// Finds uses of uninitialised memory.
    Kmsan,
}

impl Sanitizer {
    pub(crate) const ALL: [Self; 3] = [Self::Kasan, Self::Kcsan, Self::Kmsan];

    /// The Kconfig symbol, without `CONFIG_`.
    pub(crate) fn option(self) -> &'static str {
        match self {
            Self::Kasan => "KASAN",
            Self::Kcsan => "KCSAN",
            Self::Kmsan => "KMSAN",
        }
    }

    /// The compiler flag that shows whether a file is instrumented.
    pub(crate) fn compiler_flag(self) -> &'static str {
        match self {
            Self::Kasan => "-fsanitize=kernel-address",
            Self::Kcsan => "-fsanitize=thread",
            Self::Kmsan => "-fsanitize=kernel-memory",
        }
    }

    /// The values of the sanitizer's own options, which override a base configuration.
    pub(crate) fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Kasan => &[("KASAN_GENERIC", "y")],
            // Only the target is instrumented, so KCSAN can watch its accesses far more often than
            // by default. For the same reason, a value that changes with no other access in sight
            // is not evidence of a race.
            Self::Kcsan => &[
                ("KCSAN_EARLY_ENABLE", "y"),
                ("KCSAN_SELFTEST", "n"),
                ("KCSAN_SKIP_WATCH", "64"),
                ("KCSAN_SKIP_WATCH_RANDOMIZE", "y"),
                ("KCSAN_DELAY_RANDOMIZE", "y"),
                ("KCSAN_REPORT_ONCE_IN_MS", "0"),
                ("KCSAN_REPORT_RACE_UNKNOWN_ORIGIN", "n"),
                ("KCSAN_REPORT_VALUE_CHANGE_ONLY", "y"),
                ("KCSAN_ASSUME_PLAIN_WRITES_ATOMIC", "y"),
            ],
            Self::Kmsan => &[("KMSAN_CHECK_PARAM_RETVAL", "y")],
        }
    }

    /// The checks that cannot run beside the sanitizer. KMSAN takes an RCU read lock to find its
    /// metadata, so code that checks locks would call KMSAN again without end.
    pub(crate) fn conflicts(self) -> &'static str {
        match self {
            Self::Kasan | Self::Kcsan => "",
            Self::Kmsan => {
                "PROVE_LOCKING DEBUG_LOCK_ALLOC DEBUG_WW_MUTEX_SLOWPATH LOCK_STAT DEBUG_PREEMPT"
            }
        }
    }

    /// The suffix that gives each sanitizer its own object directory.
    pub(crate) fn directory_suffix(self) -> &'static str {
        match self {
            Self::Kasan => "",
            Self::Kcsan => "-kcsan",
            Self::Kmsan => "-kmsan",
        }
    }
}
