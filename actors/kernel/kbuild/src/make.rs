//! Runs a tree's own Makefiles, with the objects kept outside it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use abaci_csource::source;
use abaci_process::{Cancel, Error, Output, Result, run, tools};

use crate::{
    Wanted,
    kconfig::Kconfig,
    kernel_config::{BACKGROUND_COVERAGE, UNCHECKED},
};

/// Why a commit gives no kernel.
#[derive(Debug)]
pub struct Broken {
    pub step: BrokenStep,
    pub reason: String,
    pub log: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokenStep {
    Patch,
    Configure,
    Compile,
}

pub(crate) enum Stop {
    Broken(Broken),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(crate) struct Kbuild<'a> {
    pub(crate) source: &'a Path,
    pub(crate) objects: &'a Path,
    pub(crate) wanted: &'a Wanted<'a>,
    pub(crate) cancel: &'a Cancel,
}

pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).map_err(Error::file(path))
}

/// Creates `name` in the cache, and gives its real path if kbuild can work under that.
pub(crate) fn directory(cache: &Path, name: &str) -> Result<PathBuf> {
    let directory = cache.join(name);
    fs::create_dir_all(&directory).map_err(Error::file(&directory))?;
    let directory = fs::canonicalize(&directory).map_err(Error::file(&directory))?;
    let is_special = |c: char| c.is_whitespace() || ":#$%'\"\\;&|<>()*?`=,".contains(c);
    match directory.to_string_lossy().chars().find(|c| is_special(*c)) {
        None => Ok(directory),
        Some(special) => Err(Error::new(
            format!("kbuild cannot work under {}, whose path has {special:?}", cache.display()),
            "give --cache a directory with a plainer path",
        )),
    }
}

pub(crate) fn jobs() -> String {
    format!("-j{}", std::thread::available_parallelism().map_or(1, |cores| cores.get() + 1))
}

impl Kbuild<'_> {
    pub(crate) fn check_tools(&self) -> Result<()> {
        let mut needed = tools::KBUILD.into_iter().chain(self.wanted.platform.tools());
        needed.try_for_each(|tool| tool.locate().map(drop))
    }

    pub(crate) fn configure(&self) -> std::result::Result<(), Stop> {
        let fragment = self.wanted.fragment();
        if self.wanted.base.is_some() {
            write(&self.objects.join(".config"), &fragment)?;
            return self.make(BrokenStep::Configure, &["olddefconfig"]);
        }
        let file = self.objects.join("abaci.fragment");
        write(&file, &fragment)?;
        let given = format!("KCONFIG_ALLCONFIG={}", file.display());
        self.make(BrokenStep::Configure, &[&given, "allnoconfig"])
    }

    pub(crate) fn config(&self) -> Result<String> {
        let config = self.objects.join(".config");
        fs::read_to_string(&config).map_err(Error::file(&config))
    }

    pub(crate) fn kconfig(&self) -> Kconfig {
        let file = |path: &str| Some(source::text(&fs::read(self.source.join(path)).ok()?));
        Kconfig::read(self.wanted.platform.arch, &file)
    }

    fn background_header(&self) -> PathBuf {
        self.objects.join("abaci_background.h")
    }

    /// It is written only if it differs, so that make has nothing to do again.
    pub(crate) fn add_background_coverage(&self) -> Result<()> {
        let header = self.background_header();
        if fs::read_to_string(&header).is_ok_and(|it| it == BACKGROUND_COVERAGE) {
            return Ok(());
        }
        write(&header, BACKGROUND_COVERAGE)
    }

    pub(crate) fn command(&self) -> Command {
        let (wanted, target) = (self.wanted, self.wanted.coverage.iter().map(String::as_str));
        // Guests have deadlines and a build has none.
        let mut make = Command::new("nice");
        make.arg("make");
        for object in UNCHECKED {
            make.args(["KASAN", "UBSAN"].map(|checker| format!("{checker}_SANITIZE_{object}.o=n")));
        }
        // A stray CC, ARCH or KCFLAGS would change the kernel without the log knowing.
        make.env_clear()
            .env("PATH", wanted.adaptation.path())
            .envs(std::env::vars_os().filter(|(name, _)| name == "TMPDIR"));
        // With a fixed stamp, a build that changes nothing links nothing.
        // Without its zone it would be before 1970 east of Greenwich, which the tools refuse.
        make.env("KBUILD_BUILD_TIMESTAMP", "1970-01-01 00:00:00 UTC").env("TZ", "UTC");
        make.env("KBUILD_BUILD_VERSION", "1");
        make.env("KBUILD_BUILD_USER", "abaci").env("KBUILD_BUILD_HOST", "abaci");
        // Coverage of more than the target would only slow the guest and lead the fuzzer away.
        make.env("KCOV_INSTRUMENT", Wanted::for_paths(wanted.instrumented(), "y"));
        // Some releases turn it off for that file's whole directory.
        make.args(wanted.syzkaller.then_some("KCOV_INSTRUMENT_sys_x86_64.o=y"));
        let flags = Wanted::for_paths(target, wanted.platform.target_flags());
        let include = format!("-include {}", self.background_header().display());
        let flags = flags + &Wanted::for_paths(["kernel/kcov.c"].into_iter(), &include);
        make.args(["KERNEL", "MODULE"].map(|kind| format!("CFLAGS_{kind}={flags}")));
        make.current_dir(self.source).args(["--silent", "LOCALVERSION="]);
        make.args(wanted.platform.make_variables()).args(&wanted.adaptation.make);
        make.arg(format!("O={}", self.objects.display()));
        make
    }

    pub(crate) fn make(
        &self,
        step: BrokenStep,
        arguments: &[&str],
    ) -> std::result::Result<(), Stop> {
        let start = Instant::now();
        let output = run(self.command().args(arguments), b"", self.cancel)?;
        tracing::debug!(target: "cost", make_ms = start.elapsed().as_millis(), ?arguments);
        self.judge(step, output)
    }

    pub(crate) fn judge(&self, step: BrokenStep, output: Output) -> std::result::Result<(), Stop> {
        if output.status.success() {
            return Ok(());
        }
        // Not every tool says so when it could not write.
        tools::require_space(self.objects, 16 << 20, "a kernel build")?;
        if let Some(line) = output.stderr.lines().find(|line| line.ends_with(": not found")) {
            let cause = format!("this tree's build needs a program that is not installed: {line}");
            return Err(Error::new(cause, "install it and run again").into());
        }
        let what = match step {
            BrokenStep::Patch => "the patch does not apply",
            BrokenStep::Configure => "the kernel cannot be configured",
            BrokenStep::Compile => "the kernel does not compile",
        };
        let relative = |text: &str| text.replace(&format!("{}/", self.source.display()), "");
        let reason = format!("{what}: {}", relative(output.complaint()));
        Err(Stop::Broken(Broken { step, reason, log: relative(&(output.text() + &output.stderr)) }))
    }
}
