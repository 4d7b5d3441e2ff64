//! The worker's own work tree and objects, kept from build to build so that each is incremental.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use crate::{
    Error, Hash, Result, Store, Wanted, kernel_config,
    process::{Output, run},
    store::lock,
    tools,
};

const SPACE_FOR_FIRST_BUILD: u64 = 2500 << 20;
const SPACE_FOR_LATER_BUILDS: u64 = 200 << 20;

pub struct Image {
    pub kernel: Vec<u8>,
    pub config: String,
}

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

enum Stop {
    Broken(Broken),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// Exclusive use of the work tree, for as long as this lives.
pub struct Slot<'a> {
    store: &'a Store,
    wanted: &'a Wanted<'a>,
    directory: PathBuf,
    pub source: PathBuf,
    /// Each base configuration has its own objects, since two seldom share any.
    pub objects: PathBuf,
    _lock: File,
}

impl<'a> Slot<'a> {
    pub fn take(cache: &Path, store: &'a Store, wanted: &'a Wanted<'a>) -> Result<Self> {
        let directory = cache.join("slot");
        fs::create_dir_all(directory.join("source")).map_err(Error::file(&directory))?;
        let directory = fs::canonicalize(&directory).map_err(Error::file(&directory))?;
        let is_special = |c: char| c.is_whitespace() || ":#$%'\"\\;&|<>()*?`=,".contains(c);
        if let Some(special) = directory.to_string_lossy().chars().find(|c| is_special(*c)) {
            return Err(Error::new(
                format!("kbuild cannot work under {}, whose path has {special:?}", cache.display()),
                "give --cache a directory with a plainer path",
            ));
        }
        let _lock = lock(&directory.join("lock"), &store.cancel)?;
        let base =
            wanted.base.map(|base| Hash::hash_object(git2::ObjectType::Blob, base.as_bytes()));
        let name = base.and_then(|hash| hash.ok()).map_or("small".into(), |hash| hash.to_string());
        let objects = directory.join(format!("objects-{name:.12}"));
        fs::create_dir_all(&objects).map_err(Error::file(&objects))?;
        Ok(Self { store, wanted, source: directory.join("source"), objects, directory, _lock })
    }

    /// Builds `commit`, with `patch` on top if there is one.
    pub fn build(
        &self,
        commit: Hash,
        patch: Option<&[u8]>,
    ) -> Result<std::result::Result<Image, Broken>> {
        for tool in tools::KBUILD {
            tool.locate()?;
        }
        let is_first = !self.objects.join(".config").exists();
        let space = if is_first { SPACE_FOR_FIRST_BUILD } else { SPACE_FOR_LATER_BUILDS };
        tools::require_space(&self.directory, space, "a kernel build")?;

        let unfinished = self.objects.join("abaci.unfinished");
        if let Ok(began) = unfinished.metadata().and_then(|file| file.modified()) {
            discard_suspects(&self.objects, began);
        }
        write(&unfinished, "")?;
        let built = match self.steps(commit, patch) {
            Ok(image) => Ok(image),
            Err(Stop::Broken(broken)) => Err(broken),
            Err(Stop::Error(error)) => return Err(error),
        };
        fs::remove_file(&unfinished).map_err(Error::file(&unfinished))?;
        Ok(built)
    }

    fn steps(&self, commit: Hash, patch: Option<&[u8]>) -> std::result::Result<Image, Stop> {
        let tree = match patch {
            Some(patch) => self.patched(commit, patch)?,
            None => commit.to_string(),
        };
        self.check_out(&tree)?;
        let config = self.configure(&tree)?;
        let jobs = std::thread::available_parallelism().map_or(1, |cores| cores.get() + 1);
        self.make(BrokenStep::Compile, &[&format!("-j{jobs}"), "bzImage"])?;
        if !self.wanted.options.is_empty()
            && lacks(&self.source, &self.objects, self.wanted.coverage)
        {
            let reason = format!("Kconfig left out {}", self.wanted.coverage.join(", "));
            return Err(Stop::Broken(Broken { step: BrokenStep::Configure, reason, log: config }));
        }
        let image = self.objects.join("arch/x86/boot/bzImage");
        Ok(Image { kernel: fs::read(&image).map_err(Error::file(&image))?, config })
    }

    fn git(&self, index: &str) -> Command {
        let index = self.directory.join(index);
        // We have the slot, so a lock on its index is one that a killed git left.
        let _ = fs::remove_file(index.with_extension("lock"));
        let mut git = self.store.git();
        git.env("GIT_INDEX_FILE", index).current_dir(&self.source).arg("--work-tree=.");
        git
    }

    fn patched(&self, commit: Hash, patch: &[u8]) -> std::result::Result<String, Stop> {
        self.store.require(self.git("patching").args(["read-tree", &commit.to_string()]))?;
        let applied =
            run(self.git("patching").args(["apply", "--cached"]), patch, &self.store.cancel)?;
        self.judge(BrokenStep::Patch, applied)?;
        Ok(self.store.require(self.git("patching").arg("write-tree"))?.text().trim().to_owned())
    }

    /// Rewrites only the files that differ, so that make sees the rest as unchanged.
    fn check_out(&self, tree: &str) -> Result<()> {
        let unfinished = self.directory.join("checkout.unfinished");
        let was_interrupted = unfinished.exists();
        write(&unfinished, "")?;
        self.store.require(self.git("index").args(["read-tree", "--reset", "-u", tree]))?;
        if was_interrupted {
            self.store.require(self.git("index").args(["clean", "-dxfq"]))?;
        }
        fs::remove_file(&unfinished).map_err(Error::file(&unfinished))
    }

    fn configure(&self, tree: &str) -> std::result::Result<String, Stop> {
        let (config, record) =
            (self.objects.join(".config"), self.objects.join("abaci.configured"));
        let fragment = self.wanted.fragment();
        let last = fs::read_to_string(&record).unwrap_or_default();
        let is_current = match last.split_once('\n').filter(|(_, last)| *last == fragment) {
            Some((last_tree, _)) if config.exists() => {
                let inputs =
                    ["diff-tree", "-r", "--quiet", last_tree, tree, "--", "*Kconfig*", "scripts"];
                self.store.attempt(&inputs)?.status.success()
            }
            _ => false,
        };
        if !is_current {
            write(&record, "")?;
            if self.wanted.base.is_some() {
                write(&config, &fragment)?;
                self.make(BrokenStep::Configure, &["olddefconfig"])?;
            } else {
                let file = self.objects.join("abaci.fragment");
                write(&file, &fragment)?;
                let given = format!("KCONFIG_ALLCONFIG={}", file.display());
                self.make(BrokenStep::Configure, &[&given, "allnoconfig"])?;
            }
        }
        write(&record, &format!("{tree}\n{fragment}"))?;
        let config = fs::read_to_string(&config).map_err(Error::file(&config))?;
        let dropped = kernel_config::dropped(&config);
        if dropped.is_empty() {
            return Ok(config);
        }
        let reason = format!("Kconfig dropped {}", dropped.join(", "));
        Err(Stop::Broken(Broken { step: BrokenStep::Configure, reason, log: config }))
    }

    fn make(&self, step: BrokenStep, arguments: &[&str]) -> std::result::Result<(), Stop> {
        // Guests have deadlines and a build has none.
        let mut make = Command::new("nice");
        make.arg("make").args(kernel_config::UNCHECKED.split_whitespace());
        // A stray CC, ARCH or KCFLAGS would change the kernel without the log knowing.
        make.env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "TMPDIR"));
        // With a fixed stamp, a build that changes nothing links nothing.
        make.env("KBUILD_BUILD_TIMESTAMP", "1970-01-01").env("KBUILD_BUILD_VERSION", "1");
        make.env("KBUILD_BUILD_USER", "abaci").env("KBUILD_BUILD_HOST", "abaci");
        // Coverage of more than the target would only slow the guest and lead the fuzzer away.
        make.env("KCOV_INSTRUMENT", self.wanted.for_target("y"));
        make.arg(format!("CFLAGS_KERNEL={}", self.wanted.for_target(kernel_config::TARGET_FLAGS)));
        make.current_dir(&self.source).args(["--silent", "ARCH=x86_64", "LOCALVERSION="]);
        make.arg(format!("O={}", self.objects.display())).args(arguments);
        self.judge(step, run(&mut make, b"", &self.store.cancel)?)
    }

    fn judge(&self, step: BrokenStep, output: Output) -> std::result::Result<(), Stop> {
        if output.status.success() {
            return Ok(());
        }
        // Not every tool says so when it could not write.
        tools::require_space(&self.directory, 16 << 20, "a kernel build")?;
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

/// Whether the tree has some of `paths` and the kernel has none. Such a kernel would pass for clean.
fn lacks(source: &Path, objects: &Path, paths: &[String]) -> bool {
    let is_linked = |path: &String| {
        let (top, rest) = path.split_once('/').unwrap_or((path, ""));
        let member = rest.strip_suffix(".c").map_or(format!("{rest}/"), |stem| format!("{stem}.o"));
        // A thin archive names its members by their paths from it. Without one there is no telling.
        let Ok(archive) = fs::read(objects.join(top).join("built-in.a")) else { return true };
        String::from_utf8_lossy(&archive).contains(if rest.is_empty() { ".o" } else { &member })
    };
    paths.iter().any(|path| source.join(path).exists()) && !paths.iter().any(is_linked)
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).map_err(Error::file(path))
}

/// Deletes what a build that began at `began` may have half written when it was killed, and that
/// make would take for finished: its last writes, and targets newer than their saved command.
fn discard_suspects(objects: &Path, began: SystemTime) {
    let modified = |path: &Path| path.symlink_metadata().and_then(|file| file.modified()).ok();
    let (mut directories, mut written) = (vec![objects.to_owned()], Vec::new());
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                directories.push(entry.path());
            } else if let Some(time) = modified(&entry.path()).filter(|time| *time >= began) {
                written.push((time, entry));
            }
        }
    }
    let last = written.iter().map(|(time, _)| *time).max().unwrap_or(began);
    for (time, entry) in written {
        let command = entry.path().with_file_name(format!(".{}.cmd", entry.file_name().display()));
        if time + Duration::from_millis(500) > last
            || modified(&command).is_some_and(|saved| saved < time)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_lacking_only_if_the_tree_has_it_and_the_kernel_does_not() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for directory in ["drivers/in", "drivers/out"] {
            fs::create_dir_all(root.join(directory)).unwrap();
        }
        fs::write(root.join("drivers/built-in.a"), "!<thin>\nin/one.o/\n").unwrap();
        let paths = ["drivers/in", "drivers/out", "drivers/later"];
        assert_eq!(paths.map(|path| lacks(root, root, &[path.into()])), [false, true, false]);
    }
    use crate::testing::Sample;

    /// A stand-in for kbuild, whose "kernel" is a copy of `code`.
    const MAKEFILE: &str = "allnoconfig:\n\tgrep -vf dropped $(KCONFIG_ALLCONFIG) > $(O)/.config\n\
        bzImage:\n\t! grep error: code >&2\n\tmkdir -p $(O)/arch/x86/boot\n\tcp code $(O)/arch/x86/boot/bzImage\n";

    #[test]
    fn commits_and_patches_are_built_and_each_way_of_failing_is_told_apart() {
        let sample = Sample::new();
        let good =
            sample.commit("good", &[("Makefile", MAKEFILE), ("dropped", ""), ("code", "one\n")]);
        let bad = sample.commit("bad", &[("code", "a.c:1: error: no\n")]);
        let blind = sample.commit("blind", &[("dropped", "KASAN=\n"), ("Kconfig", "")]);
        let wanted = Wanted::default();
        let slot =
            Slot::take(&sample.directory.path().join("cache"), &sample.store, &wanted).unwrap();
        let patch = b"--- a/code\n+++ b/code\n@@ -1 +1 @@\n-one\n+two\n";
        let build = |commit, patch| match slot.build(commit, patch).unwrap() {
            Ok(image) => String::from_utf8(image.kernel).unwrap(),
            Err(broken) => broken.reason,
        };
        assert_eq!(build(good, Some(&patch[..])), "two\n");
        assert_eq!(build(bad, None), "the kernel does not compile: a.c:1: error: no");
        assert!(build(bad, Some(patch)).starts_with("the patch does not apply"));
        assert_eq!(build(blind, None), "Kconfig dropped CONFIG_KASAN");
        assert_eq!(build(good, None), "one\n");
        assert_eq!(sample.git(&["status", "--short"]), "");
    }

    #[test]
    fn what_a_killed_build_half_wrote_is_discarded_and_the_rest_is_kept() {
        let directory = tempfile::tempdir().unwrap();
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let files = [
            ("old.o", 1),
            ("done.o", 11),
            (".done.o.cmd", 12),
            ("half.o", 13),
            (".half.o.cmd", 2),
            (".last.o.cmd", 20),
        ];
        for (name, time) in files {
            File::create(directory.path().join(name)).unwrap().set_modified(at(time)).unwrap();
        }
        discard_suspects(directory.path(), at(10));
        let gone = files
            .iter()
            .map(|(name, _)| *name)
            .filter(|name| !directory.path().join(name).exists());
        assert_eq!(gone.collect::<Vec<_>>(), ["half.o", ".last.o.cmd"]);
    }
}
