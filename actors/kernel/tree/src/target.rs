//! Finds in a commit's tree what some words or functions refer to, and the options that build it.

use std::{collections::BTreeSet, path::Path};

use crate::{Error, Hash, Result, Store, kconfig::Dependencies, makefile::Makefile};

/// Top-level directories whose C is not part of a running kernel.
const NOT_KERNEL: [&str; 6] = ["Documentation", "include", "samples", "scripts", "tools", "usr"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// Directories and C files.
    pub paths: Vec<String>,
    /// Kconfig symbols without `CONFIG_`, with what they depend on.
    pub options: Vec<String>,
}

struct Tree<'a> {
    store: &'a Store,
    repo: &'a git2::Repository,
    commit: String,
    root: git2::Tree<'a>,
    sources: Vec<String>,
}

impl Store {
    /// The target that `words` name. They come likeliest first, and most may mean nothing.
    pub fn target_named(&self, commit: Hash, words: &[String]) -> Result<Target> {
        let repo = self.objects()?;
        let tree = Tree::open(self, &repo, commit)?;
        let mut meanings: Vec<(&String, Vec<String>)> =
            words.iter().map(|word| (word, tree.by_name(word))).collect();
        meanings.retain(|(_, paths)| !paths.is_empty());
        let Some((word, mut paths)) = meanings.first().cloned() else {
            for word in words.iter().take(4) {
                let paths = tree.by_option_or_device(word)?;
                if !paths.is_empty() {
                    return Ok(tree.target(paths.clone(), &paths));
                }
            }
            let cause = match words {
                [] => "the sentence names nothing to test".to_owned(),
                _ => format!("nothing in the tree is called {}", words.join(" or ")),
            };
            return Err(Error::new(
                cause,
                "name a directory, a C file or a Kconfig option of the tree",
            ));
        };
        // In "the net tun driver", one word narrows the other.
        for (_, others) in &meanings[1..] {
            let inside = |these: &[String], those: &[String]| -> Vec<String> {
                let is_inside = |path: &&String| those.iter().any(|outer| is_under(path, outer));
                these.iter().filter(is_inside).cloned().collect()
            };
            let narrowed = [inside(others, &paths), inside(&paths, others)].concat();
            if !narrowed.is_empty() {
                paths = BTreeSet::from_iter(narrowed).into_iter().collect();
            }
        }
        if paths.len() > 1 {
            paths.truncate(10);
            let cure = format!("name one by its path: {}", paths.join(", "));
            return Err(Error::new(format!("several things in the tree are called {word}"), cure));
        }
        let paths = tree.whole(&paths[0]);
        Ok(tree.target(paths.clone(), &paths))
    }

    /// The code around the first of `functions` that the tree defines, with the options that
    /// build all of them.
    pub fn target_defining(&self, commit: Hash, functions: &[String]) -> Result<Target> {
        let repo = self.objects()?;
        let tree = Tree::open(self, &repo, commit)?;
        let is_name = |name: &&String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let names: Vec<&str> = functions.iter().filter(is_name).map(String::as_str).collect();
        if names.is_empty() {
            return Ok(Target::default());
        }
        let found =
            tree.grep(&format!(r"^(\w[^;=(]*[ *])?({})\([^;]*$", names.join("|")), "*.c")?;
        let mut files = Vec::new();
        for name in names {
            let defines = |line: &str| {
                [" ", "*"]
                    .iter()
                    .any(|before| format!(" {line}").contains(&format!("{before}{name}(")))
            };
            let mut places =
                found.iter().filter(|(_, line)| defines(line)).map(|(file, _)| file.clone());
            // A name that many files use for a static function points at none of them.
            files.extend(places.clone().nth(2).map_or(places.by_ref().collect(), |_| Vec::new()));
        }
        let paths = files.first().map(|file| tree.whole(file)).unwrap_or_default();
        files.extend_from_slice(&paths);
        Ok(tree.target(paths, &files))
    }
}

fn is_under(path: &str, outer: &str) -> bool {
    Path::new(path).starts_with(outer)
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn join(directory: &str, name: &str) -> String {
    format!("{directory}/{name}").trim_matches('/').to_owned()
}

impl<'a> Tree<'a> {
    fn open(store: &'a Store, repo: &'a git2::Repository, commit: Hash) -> Result<Self> {
        let root = repo.find_commit(commit).and_then(|commit| commit.tree());
        let root = root.map_err(|error| store.damaged(error.message()))?;
        if root.get_name("Kconfig").is_none() || root.get_name("Makefile").is_none() {
            return Err(Error::new(
                format!(
                    "commit {commit} is not a Linux tree: it has no top-level Kconfig and Makefile"
                ),
                "name a kernel repository and one of its branches",
            ));
        }
        let commit = commit.to_string();
        let files = store.read(&["ls-tree", "-r", "--name-only", &commit])?;
        let sources = files.lines().filter(|file| file.ends_with(".c") && is_kernel_code(file));
        Ok(Self { store, repo, commit, root, sources: sources.map(str::to_owned).collect() })
    }

    fn file(&self, path: &str) -> Option<String> {
        let blob = self.repo.find_blob(self.root.get_path(Path::new(path)).ok()?.id()).ok()?;
        Some(String::from_utf8_lossy(blob.content()).into_owned())
    }

    fn makefile(&self, directory: &str) -> Makefile {
        let texts = ["Kbuild", "Makefile"].map(|name| self.file(&join(directory, name)));
        Makefile::parse(&texts.map(Option::unwrap_or_default).join("\n"))
    }

    /// The file and text of each line that matches.
    fn grep(&self, pattern: &str, files: &str) -> Result<Vec<(String, String)>> {
        let arguments = ["grep", "-I", "-P", "-z", "-e", pattern, &self.commit, "--", files];
        let found = self.store.attempt(&arguments)?.text();
        let lines = found.lines().filter_map(|line| line.split_once(':')?.1.split_once('\0'));
        let lines = lines.filter(|(file, _)| is_kernel_code(file));
        Ok(lines.map(|(file, line)| (file.to_owned(), line.to_owned())).collect())
    }

    /// The directories, or failing that the C files, whose path ends in `word`.
    fn by_name(&self, word: &str) -> Vec<String> {
        let plain = |name: &str| format!("/{}", name.to_ascii_lowercase().replace('-', "_"));
        let word = plain(word.trim_start_matches("./"));
        let directories: BTreeSet<&str> = self
            .sources
            .iter()
            .flat_map(|file| file.match_indices('/').map(|(at, _)| &file[..at]))
            .collect();
        let mut found: Vec<&str> =
            directories.into_iter().filter(|path| plain(path).ends_with(&word)).collect();
        if found.is_empty() {
            let file = format!("{}.c", word.trim_end_matches(".c"));
            found.extend(
                self.sources.iter().map(String::as_str).filter(|it| plain(it).ends_with(&file)),
            );
        }
        if let Some(whole) = found.iter().find(|path| plain(path) == word) {
            return vec![whole.to_string()];
        }
        found.into_iter().map(str::to_owned).collect()
    }

    /// The sources of the module or Kconfig option called `word`, or else of such a device.
    fn by_option_or_device(&self, word: &str) -> Result<Vec<String>> {
        let name = word.trim_start_matches("CONFIG_");
        let (option, object) = (name.to_ascii_uppercase().replace('-', "_"), format!("{name}.o"));
        let pattern = format!(r"^obj-.*(\(CONFIG_\Q{option}\E\)|\s\Q{object}\E)");
        let mut paths = BTreeSet::new();
        for (file, _) in self.grep(&pattern, "*/Makefile")? {
            let directory = split(&file).0;
            let makefile = self.makefile(directory);
            for line in makefile.0.iter().filter(|line| line.list == "obj") {
                let is_meant =
                    |member: &&String| **member == object || line.options.contains(&option);
                let parts =
                    line.members.iter().filter(is_meant).flat_map(|it| makefile.parts_of(it));
                paths.extend(parts.map(|part| source_of(directory, part)));
            }
        }
        if paths.is_empty() {
            let pattern = format!(r#"(\.name\s*=|#define\s+\w*NAME\w*)\s*"\Q{name}\E""#);
            let mut files = self.grep(&pattern, "*.c")?;
            let is_device = |text: String| text.contains("misc_") || text.contains("chrdev");
            files.retain(|(file, _)| self.file(file).is_some_and(is_device));
            paths.extend(files.iter().flat_map(|(file, _)| self.whole(file)));
        }
        Ok(paths.into_iter().collect())
    }

    /// A C file stands for the whole module that it is part of.
    fn whole(&self, path: &str) -> Vec<String> {
        let (directory, name) = split(path);
        let Some(object) = name.strip_suffix(".c").map(|stem| format!("{stem}.o")) else {
            return vec![path.to_owned()];
        };
        let makefile = self.makefile(directory);
        let modules =
            makefile.0.iter().filter(|line| line.list == "obj").flat_map(|line| &line.members);
        let mut parts = modules.map(|module| makefile.parts_of(module));
        let parts = parts.find(|parts| parts.contains(&object.as_str())).unwrap_or(vec![&object]);
        let files: BTreeSet<String> = parts.iter().map(|part| source_of(directory, part)).collect();
        let mut beside = self.sources.iter().filter(|file| is_under(file, directory));
        if beside.all(|file| files.contains(file)) {
            return vec![directory.to_owned()];
        }
        files.into_iter().collect()
    }

    fn target(&self, paths: Vec<String>, built: &[String]) -> Target {
        let mut options = Vec::new();
        for path in built {
            let mut member =
                path.strip_suffix(".c").map_or(format!("{path}/"), |it| format!("{it}.o"));
            // A Makefile may list what lies several directories below it.
            let mut directory = path.as_str();
            while !directory.is_empty() {
                let (parent, name) = split(directory);
                directory = parent;
                let relative = member[directory.len()..].trim_start_matches('/');
                let makefile = self.makefile(directory);
                if let Some(own) =
                    makefile.options_for(relative).or(makefile.options_for(&format!("{name}/")))
                {
                    options.extend(own);
                    member = format!("{directory}/");
                }
            }
            let below = self.sources.iter().filter(|file| *file != path && is_under(file, path));
            for directory in below.map(|file| split(file).0).collect::<BTreeSet<_>>() {
                let own = self.makefile(directory).0.into_iter().flat_map(|line| line.options);
                options.extend(own.filter(|it| !it.ends_with("_TEST") && !it.contains("KUNIT")));
            }
        }
        let options = Dependencies::read("Kconfig", &|path| self.file(path)).closure(options);
        Target { paths, options }
    }
}

fn source_of(directory: &str, member: &str) -> String {
    join(
        directory,
        &member.strip_suffix(".o").map_or(member.to_owned(), |stem| format!("{stem}.c")),
    )
}

fn is_kernel_code(file: &str) -> bool {
    let top = file.split('/').next().unwrap_or_default();
    !NOT_KERNEL.contains(&top) && (top != "arch" || file.starts_with("arch/x86/"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sample;

    fn tree() -> (Sample, Hash) {
        let sample = Sample::new();
        let kconfig = "config NET\nconfig RING\nconfig NETDEVICES\n\tdepends on NET\nconfig PIPE_X\nconfig USB\n";
        let files = [
            ("Kconfig", kconfig),
            ("Makefile", "obj-y += drivers/\nobj-$(CONFIG_RING) += io_ring/\n"),
            ("io_ring/ring.c", "static int ring_enter(int a)\n{\n}\n"),
            ("tools/io_ring/bench.c", ""),
            ("drivers/Makefile", "obj-$(CONFIG_NETDEVICES) += net/\nobj-$(CONFIG_USB) += usb/\n"),
            (
                "drivers/net/Makefile",
                "obj-y += core.o\nobj-$(CONFIG_PIPE_X) += px.o\npx-y := a.o b.o\n",
            ),
            ("drivers/net/a.c", "struct miscdevice m = { .name = \"pipex0\" }; misc_register\n"),
            ("drivers/net/b.c", "int px_send(void);\nvoid *\npx_take(void)\n{\n}\n"),
            ("drivers/net/core.c", ""),
            ("drivers/usb/core.c", ""),
        ];
        let commit = sample.commit("tree", &files);
        (sample, commit)
    }

    fn shown(target: Result<Target>) -> String {
        match target {
            Ok(target) => format!("{} with {}", target.paths.join(" "), target.options.join(" ")),
            Err(error) => format!("{}; {}", error.cause, error.cure),
        }
    }

    fn list(words: &str) -> Vec<String> {
        words.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn words_name_directories_files_modules_options_and_devices() {
        let (sample, commit) = tree();
        let named = |words| shown(sample.store.target_named(commit, &list(words)));
        assert_eq!(named("quickly IO-ring"), "io_ring with RING");
        assert_eq!(named("core net"), "drivers/net/core.c with NET NETDEVICES");
        for words in ["px", "CONFIG_PIPE_X", "drivers/net/a.c", "pipex0"] {
            assert_eq!(named(words), "drivers/net/a.c drivers/net/b.c with NET NETDEVICES PIPE_X");
        }
        assert!(named("core").ends_with("path: drivers/net/core.c, drivers/usb/core.c"));
        assert!(named("nonesuch").starts_with("nothing in the tree is called nonesuch"));
    }

    #[test]
    fn functions_lead_to_their_module() {
        let (sample, commit) = tree();
        let target = sample.store.target_defining(commit, &list("px_send px_take ring_enter"));
        assert_eq!(
            shown(target),
            "drivers/net/a.c drivers/net/b.c with NET NETDEVICES PIPE_X RING"
        );
    }
}
