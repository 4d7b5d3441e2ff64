//! Runs the operator's own tests in a guest.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use abaci_events::{Check, CheckKind, Digest, Grade, Kernel};
use abaci_git::{WorkTree, lock};
use abaci_messages::{Text, message};
use abaci_process::run;
use abaci_runtime::{Error, Result};
use abaci_vm::{GuestFailure, ReproducerTimeouts, image};

use super::{RegressionRun, require_boot};
use crate::{
    common::{convert, guests::BootImage, trial::CPUS_FOR_RACES},
    host::GuestTest,
};

const DEFAULT_TIMEOUT_SECS: u64 = 300;
const MAX_TOTAL_BYTES: u64 = 256 << 20;
const MAX_DEPTH: usize = 16;
/// The exit status with which a kselftest says that it was skipped.
const SKIP: u8 = 4;

enum TestResult {
    Passed,
    Skipped,
    Failed { failure: TestFailure, output: Vec<u8> },
}

#[derive(PartialEq)]
enum TestFailure {
    Crashed { title: String },
    Hung,
    Exited { status: u8 },
    TimedOut { seconds: u64 },
}

impl TestFailure {
    /// Whether the test never got as far as an exit status.
    fn is_fatal(&self) -> bool {
        !matches!(self, Self::Exited { .. })
    }

    fn text(&self) -> Text {
        match self {
            Self::Crashed { title } => message!(check_failure_crash, title),
            Self::Hung => message!(check_failure_hang),
            Self::Exited { status } => message!(check_failure_exit, status),
            Self::TimedOut { seconds } => message!(check_failure_timeout, seconds),
        }
    }
}

fn add_files(directory: &Path, prefix: &str, files: &mut Vec<image::File>) -> Result<()> {
    for entry in fs::read_dir(directory).map_err(Error::file(directory))?.flatten() {
        let (path, name) = (entry.path(), format!("{prefix}/{}", entry.file_name().display()));
        let size = path.metadata().map_or(0, |it| it.len())
            + files.iter().map(|it| it.1.len() as u64).sum::<u64>();
        if size > MAX_TOTAL_BYTES || name.matches('/').count() > MAX_DEPTH {
            let cause = message!(
                check_test_files_too_large,
                megabytes = MAX_TOTAL_BYTES >> 20,
                depth = MAX_DEPTH,
                path
            );
            return Err(Error::new(cause, message!(check_test_files_too_large_cure)));
        } else if path.is_dir() {
            add_files(&path, &name, files)?;
        } else if path.is_file() {
            files.push((name, fs::read(&path).map_err(Error::file(&path))?));
        }
    }
    Ok(())
}

impl RegressionRun<'_> {
    pub(super) fn operator_tests(&mut self) -> Result<()> {
        let (job, work) = (self.job, self.work);
        for test in job.host.repair.tree(&work.tip.repo).iter().flat_map(|tree| &tree.tests) {
            if !self.should_continue() {
                break;
            }
            let check = match self.files(test) {
                Ok(files) => self.check(test, files)?,
                Err(Error { cause, cure, .. }) => {
                    job.check_can_continue()?;
                    self.outcome.doubt = Some(message!(check_test_not_run, test = test.run));
                    Check::new(
                        CheckKind::Test,
                        Grade::Skipped,
                        message!(job_cause_and_cure, cause, cure),
                    )
                }
            };
            let is_covered =
                |file: &String| test.covers.iter().any(|it| Path::new(file).starts_with(it));
            self.outcome.is_exercised |=
                check.grade == Grade::Passed && work.changes.files.iter().all(is_covered);
            self.outcome.checks.push(check);
        }
        Ok(())
    }

    fn check(&self, test: &GuestTest, files: Vec<image::File>) -> Result<Check> {
        let check = |grade, summary| Check::new(CheckKind::Test, grade, summary);
        let after = self.run_test(&self.work.trial.kernel, test, files.clone())?;
        if let TestResult::Passed = after {
            return Ok(check(Grade::Passed, message!(check_test_passes, test = test.run)));
        }
        let (before, test) = (self.run_test(&self.work.unpatched, test, files)?, &test.run);
        Ok(match (after, before) {
            (TestResult::Failed { failure, output }, TestResult::Failed { failure: old, .. }) => {
                let grade =
                    if failure.is_fatal() && failure != old { Grade::Failed } else { Grade::Noted };
                let summary = message!(
                    check_test_always_fails,
                    test,
                    after = failure.text(),
                    before = old.text()
                );
                check(grade, summary).with_log(self.job.put(output)?)
            }
            (TestResult::Failed { failure, output }, _) => {
                let summary = message!(check_test_newly_fails, test, after = failure.text());
                check(Grade::Failed, summary).with_log(self.job.put(output)?)
            }
            (_, TestResult::Passed) => {
                check(Grade::Failed, message!(check_test_newly_skipped, test))
            }
            _ => check(Grade::Skipped, message!(check_test_skipped, test)),
        })
    }

    fn files(&self, test: &GuestTest) -> Result<Vec<image::File>> {
        let quoted = |word: String| {
            format!("\"{}\",", String::from_iter(word.bytes().map(|it| format!("\\{it:03o}"))))
        };
        let arguments = String::from_iter(test.words().into_iter().map(quoted));
        let source = format!("#define ARGUMENTS {arguments}\n{}", include_str!("launcher.c"));
        let launcher = image::reproducer(
            convert::arch(self.work.unpatched.arch),
            source.as_bytes(),
            &self.job.cancel,
        )?;
        let launcher = launcher.map_err(|it| {
            Error::new(
                message!(check_launcher_does_not_compile, error = it.0),
                message!(host_run_doctor),
            )
        })?;
        let mut files = vec![("reproducer".into(), launcher), ("test/.keep".into(), Vec::new())];
        let built = test.build.as_deref().map(|command| self.built(command)).transpose()?;
        test.files.iter().chain(&built).try_for_each(|it| add_files(it, "test", &mut files))?;
        Ok(files)
    }

    /// Runs a test's build command, and returns the directory with its output. The command runs on
    /// the host, so it gets the unpatched tree.
    fn built(&self, command: &str) -> Result<PathBuf> {
        let (job, tip, arch) = (self.job, &self.work.tip, convert::arch(self.work.unpatched.arch));
        let (all, key) = (
            job.host.cache.join("tests"),
            Digest::of(format!("{} {arch:?} {command}", tip.commit).as_bytes()),
        );
        fs::create_dir_all(&all).map_err(Error::file(&all))?;
        let (directory, _lock) = (all.join(key.to_string()), lock(&all.join("lock"), &job.cancel)?);
        if !directory.exists() {
            let ((store, tip), out) =
                (job.fetch_pinned(tip)?, tempfile::tempdir_in(&all).map_err(Error::file(&all))?);
            let tree = WorkTree::new(&store)?;
            tree.check_out(tip)?;
            let mut shell = Command::new("sh");
            shell
                .current_dir(tree.path())
                .args(["-c", command])
                .env("ABACI_OUT", out.path())
                .env("ABACI_CC", arch.gcc().name);
            let output = run(&mut shell, b"", &job.cancel)?;
            if !output.status.success() {
                return Err(Error::new(
                    message!(check_test_build_failed, reason = output.failure_reason()),
                    message!(check_test_build_failed_cure),
                ));
            }
            fs::rename(out.keep(), &directory).map_err(Error::file(&directory))?;
        }
        Ok(directory)
    }

    fn run_test(
        &self,
        kernel: &Kernel,
        test: &GuestTest,
        files: Vec<image::File>,
    ) -> Result<TestResult> {
        let (image, seconds) = (
            BootImage::of(self.job, kernel, files)?,
            test.timeout_secs.unwrap_or(DEFAULT_TIMEOUT_SECS),
        );
        let mut guest = require_boot(image.boot(self.job, CPUS_FOR_RACES)?)?;
        let timeouts = ReproducerTimeouts {
            running: Duration::from_secs(seconds),
            exited: Duration::from_millis(300),
        };
        let (failure, output) = match guest.run_reproducer(timeouts)? {
            Some(GuestFailure::Crashed { report, log, .. }) => {
                if *kernel == self.work.unpatched
                    && !self.is_target_crash(&convert::report((*report).clone()))
                {
                    self.job.record_side_crash(&log, || Ok(None))?;
                }
                (TestFailure::Crashed { title: report.title }, log)
            }
            Some(GuestFailure::Hung { log }) => (TestFailure::Hung, log),
            None => match String::from_utf8_lossy(&guest.get("/test.status")?).parse::<u8>() {
                Ok(0) => return Ok(TestResult::Passed),
                Ok(SKIP) => return Ok(TestResult::Skipped),
                Ok(status) => (TestFailure::Exited { status }, guest.get("/test.output")?),
                Err(_) => (TestFailure::TimedOut { seconds }, guest.get("/test.output")?),
            },
        };
        Ok(TestResult::Failed { failure, output })
    }
}
