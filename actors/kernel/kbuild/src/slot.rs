//! The build slot: the worker's own work tree and object directories. They are kept between builds,
//! so that each build is incremental.

use abaci_messages::{Text, message};
use std::{
    cell::RefCell,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use abaci_git::{Hash, Store, is_under, lock, walk};
use abaci_process::{Cancel, Error, Result, run, tools};

use crate::{
    BlindSpot, BuildFailure, BuildStep, DroppedOption, KernelSpec,
    kernel_config::settings,
    make::{self, BuildError, Kbuild, write},
    saved_commands,
};

const SPACE_FOR_FIRST_BUILD: u64 = 2500 << 20;
const SPACE_FOR_LATER_BUILDS: u64 = 200 << 20;

pub struct Image {
    pub kernel: Vec<u8>,
    pub config: String,
    /// The target's modules that cannot be built in, in load order.
    pub modules: Vec<PathBuf>,
    pub blind_spots: Vec<BlindSpot>,
}

/// Exclusive use of the worker's work tree, which stays locked until this value is dropped.
pub struct BuildSlot<'a> {
    pub(crate) store: &'a Store,
    pub(crate) spec: &'a KernelSpec<'a>,
    directory: PathBuf,
    pub source: PathBuf,
    /// The object directory. Each combination of platform, toolchain, sanitizer and base
    /// configuration has its own, since different combinations can seldom share objects.
    pub objects: PathBuf,
    /// While a patch is applied to the work tree, the git tree to check out to remove the patch.
    unpatched: RefCell<Option<String>>,
    _lock: File,
}

impl<'a> BuildSlot<'a> {
    pub fn acquire(cache: &Path, store: &'a Store, spec: &'a KernelSpec<'a>) -> Result<Self> {
        make::directory(cache, "slot/source")?;
        let directory = make::directory(cache, "slot")?;
        let _lock = lock(&directory.join("lock"), &store.cancel)?;
        let objects = directory.join(spec.objects_name());
        fs::create_dir_all(&objects).map_err(Error::file(&objects))?;
        let (source, unpatched) = (directory.join("source"), RefCell::default());
        Ok(Self { store, spec, source, objects, directory, unpatched, _lock })
    }

    /// Builds `commit`, with `patch` on top if there is one.
    pub fn build(
        &self,
        commit: Hash,
        patch: Option<&[u8]>,
    ) -> Result<std::result::Result<Image, BuildFailure>> {
        self.kbuild().check_tools()?;
        let is_first = !self.objects.join(".config").exists();
        let space = if is_first { SPACE_FOR_FIRST_BUILD } else { SPACE_FOR_LATER_BUILDS };
        tools::require_space(&self.directory, space, message!(kbuild_space_purpose))?;

        let unfinished = self.objects.join("abaci.unfinished");
        if let Ok(began) = unfinished.metadata().and_then(|file| file.modified()) {
            discard_partial_files(&self.objects, began);
        }
        write(&unfinished, "")?;
        let built = match self.run_build_steps(commit, patch) {
            Ok(image) => Ok(image),
            Err(BuildError::Failure(failure)) => Err(failure),
            Err(BuildError::Host(error)) => return Err(error),
        };
        fs::remove_file(&unfinished).map_err(Error::file(&unfinished))?;
        Ok(built)
    }

    /// Checks out `commit`, applies `patch` if there is one, and updates `.config`. Returns the
    /// text of `.config`.
    pub(crate) fn set_up(
        &self,
        commit: Hash,
        patch: Option<&[u8]>,
    ) -> std::result::Result<String, BuildError> {
        let mut tree = self.with_build_fixes(commit.to_string())?;
        if let Some(patch) = patch {
            let patched = self.with_build_fixes(self.patched(&commit.to_string(), patch)?)?;
            self.unpatched.replace(Some(std::mem::replace(&mut tree, patched)));
        }
        self.check_out(self.store, &tree, patch.is_some())?;
        self.kbuild().add_background_coverage()?;
        self.configure(&tree)
    }

    fn with_build_fixes(&self, mut tree: String) -> std::result::Result<String, BuildError> {
        for fix in &self.spec.overrides.patches {
            // Skip a build fix that does not apply, since this commit may not need it.
            match self.patched(&tree, fix) {
                Ok(fixed) => tree = fixed,
                Err(BuildError::Failure(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(tree)
    }

    /// Removes the patch from the work tree, even if the job has been cancelled.
    pub(crate) fn unpatch(&self) -> Result<()> {
        let Some(tree) = self.unpatched.take() else { return Ok(()) };
        self.check_out(&Store::open(&self.store.cache, &Cancel::default())?, &tree, false)
    }

    fn run_build_steps(
        &self,
        commit: Hash,
        patch: Option<&[u8]>,
    ) -> std::result::Result<Image, BuildError> {
        let config = self.set_up(commit, patch)?;
        let arch = self.spec.platform.arch;
        self.kbuild().make(BuildStep::Compile, &[&make::jobs(), arch.image()])?;
        let modules = self.modules()?;
        if !self.spec.options.is_empty()
            && modules.is_empty()
            && is_target_left_out(&self.source, &self.objects, self.spec.coverage)
        {
            let left_out = message!(kbuild_target_left_out, paths = self.spec.coverage);
            let why =
                |DroppedOption { option, reason }| message!(kbuild_option_off, option, reason);
            let causes = self.dropped()?.into_iter().take(3).map(why);
            let reason = Text::clauses([left_out].into_iter().chain(causes));
            return Err(BuildError::Failure(BuildFailure {
                step: BuildStep::Configure,
                reason,
                log: config,
            }));
        }
        let image = self.objects.join(format!("arch/{}/boot/{}", arch.directory(), arch.image()));
        let blind_spots =
            saved_commands::blind_spots(&self.source, &self.objects, &config, self.spec);
        Ok(Image {
            kernel: fs::read(&image).map_err(Error::file(&image))?,
            config,
            modules,
            blind_spots,
        })
    }

    /// A copy of `vmlinux` or a module with its debug sections compressed, and without the sections
    /// that source line lookup does not need. Returns `None` if objcopy fails.
    pub fn symbols(&self, elf: &Path) -> Result<Option<Vec<u8>>> {
        let packed = self.objects.join("abaci.symbols");
        let mut objcopy = Command::new(format!("{}objcopy", self.spec.platform.cross_prefix()));
        objcopy.args([
            "--compress-debug-sections",
            "--remove-section=*.debug_loc*",
            "--remove-section=*.debug_frame",
        ]);
        if !run(objcopy.arg(elf).arg(&packed), b"", &self.store.cancel)?.status.success() {
            return Ok(None);
        }
        let bytes = fs::read(&packed).map_err(Error::file(&packed))?;
        fs::remove_file(&packed).map_err(Error::file(&packed))?;
        Ok(Some(bytes))
    }

    /// The options that the last build requested but Kconfig did not enable.
    pub fn dropped(&self) -> Result<Vec<DroppedOption>> {
        Ok(self.spec.dropped(&self.kbuild().config()?, &self.kbuild().kconfig()))
    }

    /// Builds the modules and returns those of the target. Code stays a module if its Makefile says
    /// `obj-m`, or if its option depends on `m`.
    fn modules(&self) -> std::result::Result<Vec<PathBuf>, BuildError> {
        if !self.spec.options.iter().any(|option| option == "MODULES") {
            return Ok(Vec::new());
        }
        self.kbuild().make(BuildStep::Compile, &[&make::jobs(), "modules"])?;
        let order = fs::read_to_string(self.objects.join("modules.order")).unwrap_or_default();
        let modules = order.lines().map(|it| Path::new(it.trim_start_matches("kernel/")));
        let is_wanted = |module: &&Path| {
            let directory = module.parent().unwrap_or(module).to_string_lossy();
            let shares = |it: &String| is_under(it, &directory) || is_under(&directory, it);
            self.spec.coverage.iter().any(shares)
        };
        Ok(modules.filter(is_wanted).map(|it| self.objects.join(it).with_extension("ko")).collect())
    }

    pub(crate) fn kbuild(&self) -> Kbuild<'_> {
        let (source, objects) = (self.source.as_path(), self.objects.as_path());
        Kbuild { source, objects, spec: self.spec, cancel: &self.store.cancel }
    }

    fn git(&self, index: &str) -> Command {
        let index = self.directory.join(index);
        // This process holds the slot's lock, so any index lock file was left by a killed git.
        let _ = fs::remove_file(index.with_extension("lock"));
        let mut git = self.store.git();
        git.env("GIT_INDEX_FILE", index).current_dir(&self.source).arg("--work-tree=.");
        git
    }

    fn patched(&self, tree: &str, patch: &[u8]) -> std::result::Result<String, BuildError> {
        self.store.run_checked(self.git("patching").args(["read-tree", tree]))?;
        let applied =
            run(self.git("patching").args(["apply", "--cached"]), patch, &self.store.cancel)?;
        self.kbuild().check_output(BuildStep::Patch, applied)?;
        Ok(self.store.run_checked(self.git("patching").arg("write-tree"))?.text().trim().to_owned())
    }

    /// Checks out `tree`, rewriting only the files that differ, so that make sees the rest as
    /// unchanged. With `remove_untracked`, every file that is not in `tree` is deleted.
    fn check_out(&self, store: &Store, tree: &str, remove_untracked: bool) -> Result<()> {
        let unfinished = self.directory.join("checkout.unfinished");
        let was_interrupted = unfinished.exists();
        write(&unfinished, "")?;
        store.run_checked(self.git("index").args(["read-tree", "--reset", "-u", tree]))?;
        if was_interrupted || remove_untracked {
            store.run_checked(self.git("index").args(["clean", "-dxfq"]))?;
        }
        fs::remove_file(&unfinished).map_err(Error::file(&unfinished))
    }

    fn configure(&self, tree: &str) -> std::result::Result<String, BuildError> {
        let (config, record) =
            (self.objects.join(".config"), self.objects.join("abaci.configured"));
        let fragment = self.spec.fragment();
        let last = fs::read_to_string(&record).unwrap_or_default();
        let is_current = match last.split_once('\n').filter(|(_, last)| *last == fragment) {
            Some((last_tree, _)) if config.exists() => {
                let inputs =
                    ["diff-tree", "-r", "--quiet", last_tree, tree, "--", "*Kconfig*", "scripts"];
                self.store.try_run(&inputs)?.status.success()
            }
            _ => false,
        };
        if !is_current {
            write(&record, "")?;
            self.kbuild().configure()?;
        }
        write(&record, &format!("{tree}\n{fragment}"))?;
        let config = self.kbuild().config()?;
        let missing = self.spec.missing_required(&config);
        if missing.is_empty() {
            return Ok(config);
        }
        let (kconfig, values) = (self.kbuild().kconfig(), settings(&config));
        let why = |name: &&str| {
            message!(kbuild_option_with_reason, name, reason = kconfig.why_off(name, &values))
        };
        let reason = message!(
            kbuild_required_options_dropped,
            options = Vec::from_iter(missing.iter().map(why))
        );
        Err(BuildError::Failure(BuildFailure { step: BuildStep::Configure, reason, log: config }))
    }
}

/// Removes any patch from the work tree. If that fails, or the process is killed first, the next
/// build's checkout restores the work tree.
impl Drop for BuildSlot<'_> {
    fn drop(&mut self) {
        let _ = self.unpatch();
    }
}

/// Whether some of `paths` exist in the source but none is linked into the kernel. Testing such a
/// kernel would wrongly show the target to be free of bugs.
fn is_target_left_out(source: &Path, objects: &Path, paths: &[String]) -> bool {
    let is_linked = |path: &String| {
        let (top, rest) = path.split_once('/').unwrap_or((path, ""));
        let member = rest.strip_suffix(".c").map_or(format!("{rest}/"), |stem| format!("{stem}.o"));
        // `built-in.a` is a thin archive, which lists its members by relative path. If the archive
        // is missing, assume that the path is linked.
        let Ok(archive) = fs::read(objects.join(top).join("built-in.a")) else { return true };
        String::from_utf8_lossy(&archive).contains(if rest.is_empty() { ".o" } else { &member })
    };
    paths.iter().any(|path| source.join(path).exists()) && !paths.iter().any(is_linked)
}

/// Deletes the files that a killed build, started at `began`, may have left half written, since
/// make would treat them as up to date. These are the last files written, and the targets that are
/// newer than their `.cmd` file.
fn discard_partial_files(objects: &Path, began: SystemTime) {
    let modified = |path: &Path| path.symlink_metadata().and_then(|file| file.modified()).ok();
    let recent =
        |entry: fs::DirEntry| Some((modified(&entry.path()).filter(|time| *time >= began)?, entry));
    let mut written = Vec::new();
    walk(objects, |entry| written.extend(recent(entry)));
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
    use abaci_git::testing::Sample;

    use super::*;

    #[test]
    fn a_target_is_left_out_only_if_it_is_in_the_source_but_not_linked() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for directory in ["drivers/in", "drivers/out"] {
            fs::create_dir_all(root.join(directory)).unwrap();
        }
        fs::write(root.join("drivers/built-in.a"), "!<thin>\nin/one.o/\n").unwrap();
        let paths = ["drivers/in", "drivers/out", "drivers/later"];
        assert_eq!(
            paths.map(|path| is_target_left_out(root, root, &[path.into()])),
            [false, true, false]
        );
    }

    /// A fake kbuild Makefile, whose "kernel" is a copy of the file `code`.
    const MAKEFILE: &str = "allnoconfig:\n\tgrep -vf dropped $(KCONFIG_ALLCONFIG) > $(O)/.config\n\
        bzImage:\n\t! grep error: code >&2\n\tmkdir -p $(O)/arch/x86/boot\n\tcp code $(O)/arch/x86/boot/bzImage\n";

    #[test]
    fn commits_and_patches_are_built_and_each_failure_has_its_own_reason() {
        let sample = Sample::new();
        let good =
            sample.commit("good", &[("Makefile", MAKEFILE), ("dropped", ""), ("code", "one\n")]);
        let bad = sample.commit("bad", &[("code", "a.c:1: error: no\n")]);
        let blind = sample.commit(
            "blind",
            &[("dropped", "KASAN=\n"), ("Kconfig", "config KASAN\n\tdepends on SLUB && !SLUB\n")],
        );
        let spec = KernelSpec::default();
        let slot = BuildSlot::acquire(&sample.directory.path().join("cache"), &sample.store, &spec)
            .unwrap();
        let patch = b"--- a/code\n+++ b/code\n@@ -1 +1 @@\n-one\n+two\n";
        let build = |commit, patch| match slot.build(commit, patch).unwrap() {
            Ok(image) => String::from_utf8(image.kernel).unwrap(),
            Err(failure) => failure.reason.to_string(),
        };
        assert_eq!(build(good, Some(&patch[..])), "two\n");
        assert_eq!(build(bad, None), "the kernel does not compile: a.c:1: error: no");
        assert!(build(bad, Some(patch)).starts_with("the patch does not apply"));
        assert_eq!(
            build(blind, None),
            "Kconfig dropped CONFIG_KASAN (it depends on !SLUB, which does not hold)"
        );
        assert_eq!(build(good, None), "one\n");
        let (source, untracked) = (slot.source.clone(), slot.source.join("untracked.h"));
        fs::write(&untracked, "").unwrap();
        assert_eq!((build(good, Some(patch)).as_str(), untracked.exists()), ("two\n", false));
        sample.store.cancel.cancel();
        drop(slot);
        assert_eq!(fs::read_to_string(source.join("code")).unwrap(), "one\n");
        assert_eq!(sample.git(&["status", "--short"]), "");
    }

    #[test]
    fn only_the_partial_files_of_a_killed_build_are_discarded() {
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
        discard_partial_files(directory.path(), at(10));
        let gone = files
            .iter()
            .map(|(name, _)| *name)
            .filter(|name| !directory.path().join(name).exists());
        assert_eq!(gone.collect::<Vec<_>>(), ["half.o", ".last.o.cmd"]);
    }
}
