//! The worker's own work tree and objects, kept from build to build so that each is incremental.

use std::{
    cell::RefCell,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use abaci_git::{Hash, Store, digest, is_under, lock, walk};
use abaci_process::{Cancel, Error, Result, run, tools};

use crate::{
    BlindSpot, Broken, BrokenStep, Dropped, Wanted, compiled,
    kernel_config::settings,
    make::{self, Kbuild, Stop, write},
};

const SPACE_FOR_FIRST_BUILD: u64 = 2500 << 20;
const SPACE_FOR_LATER_BUILDS: u64 = 200 << 20;

pub struct Image {
    pub kernel: Vec<u8>,
    pub config: String,
    /// Those of the target that cannot be built in, in the order in which to load them.
    pub modules: Vec<PathBuf>,
    pub blind_spots: Vec<BlindSpot>,
}

/// Exclusive use of the work tree, for as long as this lives.
pub struct Slot<'a> {
    pub(crate) store: &'a Store,
    pub(crate) wanted: &'a Wanted<'a>,
    directory: PathBuf,
    pub source: PathBuf,
    /// Each platform, toolchain and base configuration has its own objects, since two seldom share any.
    pub objects: PathBuf,
    /// While the work tree has a patch, the same source without it.
    unpatched: RefCell<Option<String>>,
    _lock: File,
}

impl<'a> Slot<'a> {
    pub fn take(cache: &Path, store: &'a Store, wanted: &'a Wanted<'a>) -> Result<Self> {
        make::directory(cache, "slot/source")?;
        let directory = make::directory(cache, "slot")?;
        let _lock = lock(&directory.join("lock"), &store.cancel)?;
        let name = wanted.base.map_or("small".into(), |base| digest(base.as_bytes()));
        let objects = directory.join(format!(
            "objects-{name:.12}{}{}",
            wanted.platform.suffix(),
            wanted.adaptation.suffix()
        ));
        fs::create_dir_all(&objects).map_err(Error::file(&objects))?;
        let (source, unpatched) = (directory.join("source"), RefCell::default());
        Ok(Self { store, wanted, source, objects, directory, unpatched, _lock })
    }

    /// Builds `commit`, with `patch` on top if there is one.
    pub fn build(
        &self,
        commit: Hash,
        patch: Option<&[u8]>,
    ) -> Result<std::result::Result<Image, Broken>> {
        self.kbuild().check_tools()?;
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

    /// Brings the work tree and its `.config` to `commit`, with `patch` on top if there is one.
    pub(crate) fn set_up(
        &self,
        commit: Hash,
        patch: Option<&[u8]>,
    ) -> std::result::Result<String, Stop> {
        let mut tree = self.adapted(commit.to_string())?;
        if let Some(patch) = patch {
            let patched = self.adapted(self.patched(&commit.to_string(), patch)?)?;
            self.unpatched.replace(Some(std::mem::replace(&mut tree, patched)));
        }
        self.check_out(self.store, &tree, patch.is_some())?;
        self.kbuild().add_background_coverage()?;
        self.configure(&tree)
    }

    fn adapted(&self, mut tree: String) -> std::result::Result<String, Stop> {
        for fix in &self.wanted.adaptation.patches {
            // A commit of the range that it does not fit may have no need of it.
            match self.patched(&tree, fix) {
                Ok(fixed) => tree = fixed,
                Err(Stop::Broken(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(tree)
    }

    /// Takes the patch out of the work tree, even if the job has been cancelled.
    pub(crate) fn unpatch(&self) -> Result<()> {
        let Some(tree) = self.unpatched.take() else { return Ok(()) };
        self.check_out(&Store::open(&self.store.cache, &Cancel::default())?, &tree, false)
    }

    fn steps(&self, commit: Hash, patch: Option<&[u8]>) -> std::result::Result<Image, Stop> {
        let config = self.set_up(commit, patch)?;
        let arch = self.wanted.platform.arch;
        self.kbuild().make(BrokenStep::Compile, &[&make::jobs(), arch.image()])?;
        let modules = self.modules()?;
        if !self.wanted.options.is_empty()
            && modules.is_empty()
            && lacks(&self.source, &self.objects, self.wanted.coverage)
        {
            let why = |it: &Dropped| format!("; {} is off: {}", it.option, it.reason);
            let why: String = self.dropped()?.iter().take(3).map(why).collect();
            let reason = format!("Kconfig left out {}{why}", self.wanted.coverage.join(", "));
            return Err(Stop::Broken(Broken { step: BrokenStep::Configure, reason, log: config }));
        }
        let image = self.objects.join(format!("arch/{}/boot/{}", arch.directory(), arch.image()));
        let blind_spots =
            compiled::blind_spots(&self.source, &self.objects, &config, self.wanted.coverage);
        Ok(Image {
            kernel: fs::read(&image).map_err(Error::file(&image))?,
            config,
            modules,
            blind_spots,
        })
    }

    /// `vmlinux` or a module, with its debugging information packed and cut down to what gives lines.
    pub fn symbols(&self, elf: &Path) -> Result<Option<Vec<u8>>> {
        let packed = self.objects.join("abaci.symbols");
        let mut objcopy = Command::new(format!("{}objcopy", self.wanted.platform.prefix()));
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

    /// The options that the last build asked for and did not get.
    pub fn dropped(&self) -> Result<Vec<Dropped>> {
        Ok(self.wanted.dropped(&self.kbuild().config()?, &self.kbuild().kconfig()))
    }

    /// A Makefile that says `obj-m`, or an option that depends on `m`, leaves a module.
    fn modules(&self) -> std::result::Result<Vec<PathBuf>, Stop> {
        if !self.wanted.options.iter().any(|option| option == "MODULES") {
            return Ok(Vec::new());
        }
        self.kbuild().make(BrokenStep::Compile, &[&make::jobs(), "modules"])?;
        let order = fs::read_to_string(self.objects.join("modules.order")).unwrap_or_default();
        let modules = order.lines().map(|it| Path::new(it.trim_start_matches("kernel/")));
        let is_wanted = |module: &&Path| {
            let directory = module.parent().unwrap_or(module).to_string_lossy();
            let shares = |it: &String| is_under(it, &directory) || is_under(&directory, it);
            self.wanted.coverage.iter().any(shares)
        };
        Ok(modules.filter(is_wanted).map(|it| self.objects.join(it).with_extension("ko")).collect())
    }

    pub(crate) fn kbuild(&self) -> Kbuild<'_> {
        let (source, objects) = (self.source.as_path(), self.objects.as_path());
        Kbuild { source, objects, wanted: self.wanted, cancel: &self.store.cancel }
    }

    fn git(&self, index: &str) -> Command {
        let index = self.directory.join(index);
        // We have the slot, so a lock on its index is one that a killed git left.
        let _ = fs::remove_file(index.with_extension("lock"));
        let mut git = self.store.git();
        git.env("GIT_INDEX_FILE", index).current_dir(&self.source).arg("--work-tree=.");
        git
    }

    fn patched(&self, tree: &str, patch: &[u8]) -> std::result::Result<String, Stop> {
        self.store.require(self.git("patching").args(["read-tree", tree]))?;
        let applied =
            run(self.git("patching").args(["apply", "--cached"]), patch, &self.store.cancel)?;
        self.kbuild().judge(BrokenStep::Patch, applied)?;
        Ok(self.store.require(self.git("patching").arg("write-tree"))?.text().trim().to_owned())
    }

    /// Rewrites only the files that differ, so that make sees the rest as unchanged. With `sweeps`,
    /// every file that the tree does not have is removed.
    fn check_out(&self, store: &Store, tree: &str, sweeps: bool) -> Result<()> {
        let unfinished = self.directory.join("checkout.unfinished");
        let was_interrupted = unfinished.exists();
        write(&unfinished, "")?;
        store.require(self.git("index").args(["read-tree", "--reset", "-u", tree]))?;
        if was_interrupted || sweeps {
            store.require(self.git("index").args(["clean", "-dxfq"]))?;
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
            self.kbuild().configure()?;
        }
        write(&record, &format!("{tree}\n{fragment}"))?;
        let config = self.kbuild().config()?;
        let lacking = self.wanted.lacking(&config);
        if lacking.is_empty() {
            return Ok(config);
        }
        let (kconfig, values) = (self.kbuild().kconfig(), settings(&config));
        let why = |name: &&str| format!("CONFIG_{name} ({})", kconfig.why_off(name, &values));
        let reason =
            format!("Kconfig dropped {}", Vec::from_iter(lacking.iter().map(why)).join(", "));
        Err(Stop::Broken(Broken { step: BrokenStep::Configure, reason, log: config }))
    }
}

/// If this fails, or the process is killed first, the next build puts the work tree right.
impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let _ = self.unpatch();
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

/// Deletes what a build that began at `began` may have half written when it was killed, and that
/// make would take for finished: its last writes, and targets newer than their saved command.
fn discard_suspects(objects: &Path, began: SystemTime) {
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
    use abaci_git::testing::Sample;

    /// A stand-in for kbuild, whose "kernel" is a copy of `code`.
    const MAKEFILE: &str = "allnoconfig:\n\tgrep -vf dropped $(KCONFIG_ALLCONFIG) > $(O)/.config\n\
        bzImage:\n\t! grep error: code >&2\n\tmkdir -p $(O)/arch/x86/boot\n\tcp code $(O)/arch/x86/boot/bzImage\n";

    #[test]
    fn commits_and_patches_are_built_and_each_way_of_failing_is_told_apart() {
        let sample = Sample::new();
        let good =
            sample.commit("good", &[("Makefile", MAKEFILE), ("dropped", ""), ("code", "one\n")]);
        let bad = sample.commit("bad", &[("code", "a.c:1: error: no\n")]);
        let blind = sample.commit(
            "blind",
            &[("dropped", "KASAN=\n"), ("Kconfig", "config KASAN\n\tdepends on SLUB && !SLUB\n")],
        );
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
        assert_eq!(
            build(blind, None),
            "Kconfig dropped CONFIG_KASAN (it depends on !SLUB, which does not hold)"
        );
        assert_eq!(build(good, None), "one\n");
        let (source, stray) = (slot.source.clone(), slot.source.join("stray.h"));
        fs::write(&stray, "").unwrap();
        assert_eq!((build(good, Some(patch)).as_str(), stray.exists()), ("two\n", false));
        sample.store.cancel.cancel();
        drop(slot);
        assert_eq!(fs::read_to_string(source.join("code")).unwrap(), "one\n");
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
