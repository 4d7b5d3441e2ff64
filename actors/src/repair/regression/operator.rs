//! Runs the operator's own tests in a guest.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use abaci_events::{Check, CheckKind, Digest, Grade, Kernel};
use abaci_git::{WorkTree, lock};
use abaci_process::run;
use abaci_runtime::{Error, Result};
use abaci_vm::{Down, Patience, image};

use super::{Stage, again};
use crate::{
    common::{convert, guests::Image, trial::CPUS_FOR_RACES},
    host::repair_settings::GuestTest,
};

const USUAL_TIMEOUT_SECS: u64 = 300;
const LARGEST_FILES: u64 = 256 << 20;
const DEEPEST: usize = 16;
/// How a kselftest says that it has tested nothing.
const SKIP: u8 = 4;

enum Ending {
    Passed,
    Skipped,
    /// It is fatal if the test never gave a status.
    Failed {
        how: String,
        output: Vec<u8>,
        is_fatal: bool,
    },
}

fn add_files(directory: &Path, prefix: &str, files: &mut Vec<image::File>) -> Result<()> {
    for entry in fs::read_dir(directory).map_err(Error::file(directory))?.flatten() {
        let (path, name) = (entry.path(), format!("{prefix}/{}", entry.file_name().display()));
        let size = path.metadata().map_or(0, |it| it.len())
            + files.iter().map(|it| it.1.len() as u64).sum::<u64>();
        if size > LARGEST_FILES || name.matches('/').count() > DEEPEST {
            let cause = format!(
                "a test's files are over {} MB or {DEEPEST} directories deep, at {}",
                LARGEST_FILES >> 20,
                path.display()
            );
            return Err(Error::new(cause, "give the test a directory with only what it runs"));
        } else if path.is_dir() {
            add_files(&path, &name, files)?;
        } else if path.is_file() {
            files.push((name, fs::read(&path).map_err(Error::file(&path))?));
        }
    }
    Ok(())
}

impl Stage<'_> {
    pub(super) fn operators_tests(&mut self) -> Result<()> {
        let (job, work) = (self.job, self.work);
        for test in job.host.repair.tree(&work.tip.repo).iter().flat_map(|tree| &tree.tests) {
            if !self.goes_on() {
                break;
            }
            let check = match self.files(test) {
                Ok(files) => self.check(test, files)?,
                Err(Error { cause, cure, .. }) => {
                    job.go_on()?;
                    self.done.doubt = Some(format!("{} could not be run", test.run));
                    Check::new(CheckKind::Test, Grade::Skipped, format!("{cause}; {cure}"))
                }
            };
            let is_covered =
                |file: &String| test.covers.iter().any(|it| Path::new(file).starts_with(it));
            self.done.is_exercised |=
                check.grade == Grade::Passed && work.changes.files.iter().all(is_covered);
            self.done.checks.push(check);
        }
        Ok(())
    }

    fn check(&self, test: &GuestTest, files: Vec<image::File>) -> Result<Check> {
        let said =
            |grade, what: &str| Check::new(CheckKind::Test, grade, format!("{} {what}", test.run));
        let after = self.ending(&self.work.trial.kernel, test, files.clone())?;
        if let Ending::Passed = after {
            return Ok(said(Grade::Passed, "passes"));
        }
        Ok(match (after, self.ending(&self.work.unpatched, test, files)?) {
            (Ending::Failed { how, output, is_fatal }, Ending::Failed { how: old, .. }) => {
                let grade = if is_fatal && how != old { Grade::Failed } else { Grade::Noted };
                said(grade, &format!("{how}, and without the patch it {old}"))
                    .logged(self.job.put(output)?)
            }
            (Ending::Failed { how, output, .. }, _) => {
                said(Grade::Failed, &format!("{how}, and does not without the patch"))
                    .logged(self.job.put(output)?)
            }
            (_, Ending::Passed) => {
                said(Grade::Failed, "skips itself, and passes without the patch")
            }
            _ => said(Grade::Skipped, "skips itself"),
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
                format!("a test's launcher does not compile: {}", it.0),
                "run `abaci doctor`",
            )
        })?;
        let mut files = vec![("reproducer".into(), launcher), ("test/.keep".into(), Vec::new())];
        let built = test.build.as_deref().map(|command| self.built(command)).transpose()?;
        test.files.iter().chain(&built).try_for_each(|it| add_files(it, "test", &mut files))?;
        Ok(files)
    }

    /// The patch has no part in it, since the command runs on the host.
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
                    format!("a test's build failed: {}", output.complaint()),
                    "mend the build of that [[repair.tree.test]]",
                ));
            }
            fs::rename(out.keep(), &directory).map_err(Error::file(&directory))?;
        }
        Ok(directory)
    }

    fn ending(&self, kernel: &Kernel, test: &GuestTest, files: Vec<image::File>) -> Result<Ending> {
        let (image, seconds) =
            (Image::of(self.job, kernel, files)?, test.timeout_secs.unwrap_or(USUAL_TIMEOUT_SECS));
        let mut guest = again(image.boot(self.job, CPUS_FOR_RACES)?)?;
        let patience =
            Patience { running: Duration::from_secs(seconds), exited: Duration::from_millis(300) };
        let (how, output) = match guest.run_reproducer(patience)? {
            Some(Down::Crashed { report, log, .. }) => {
                if *kernel == self.work.unpatched
                    && !self.is_own(&convert::report((*report).clone()))
                {
                    self.job.note_stray(&log, || Ok(None))?;
                }
                (format!("crashes the kernel: {}", report.title), log)
            }
            Some(Down::Hung { log }) => ("hangs the kernel".into(), log),
            None => match String::from_utf8_lossy(&guest.get("/test.status")?).parse::<u8>() {
                Ok(0) => return Ok(Ending::Passed),
                Ok(SKIP) => return Ok(Ending::Skipped),
                Ok(status) => {
                    let (how, output) =
                        (format!("exits with {status}"), guest.get("/test.output")?);
                    return Ok(Ending::Failed { how, output, is_fatal: false });
                }
                Err(_) => (format!("does not end in {seconds} s"), guest.get("/test.output")?),
            },
        };
        Ok(Ending::Failed { how, output, is_fatal: true })
    }
}
