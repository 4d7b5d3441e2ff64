//! Reads kbuild's `.cmd` files to find a kernel's source files, and the code that its sanitizers do
//! not cover.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use abaci_git::walk;

use crate::{BuildSlot, KernelSpec, kernel_config::settings};

/// The options that detect defects. Some have a compiler flag that shows whether a given file is
/// instrumented.
pub(crate) const DETECTORS: [(&str, Option<&str>); 9] = [
    ("KASAN", Some("-fsanitize=kernel-address")),
    ("UBSAN", Some("-fsanitize=shift")),
    ("UBSAN_BOUNDS", None),
    ("UBSAN_SHIFT", None),
    ("PROVE_LOCKING", None),
    ("DEBUG_ATOMIC_SLEEP", None),
    ("DEBUG_LIST", None),
    ("DETECT_HUNG_TASK", None),
    ("SOFTLOCKUP_DETECTOR", None),
];
const MAX_BLIND_SPOTS: usize = 200;

/// A detector that a kernel lacks, everywhere or in one file.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlindSpot {
    /// The detector's Kconfig symbol, without `CONFIG_`.
    pub detector: &'static str,
    pub file: Option<String>,
}

/// The `.cmd` files under `directory`, in which kbuild saves each object's command and
/// dependencies.
pub(crate) fn command_files(directory: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    walk(directory, |entry| {
        if entry.file_name().as_encoded_bytes().ends_with(b".cmd") {
            found.push(entry.path());
        }
    });
    found
}

/// Converts a word of a `.cmd` file to a path relative to the source tree. Returns `None` if the
/// word is not a path in the tree.
pub(crate) fn in_tree(word: &str, source: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in
        word.strip_prefix(source).or(word.strip_prefix("../source"))?.strip_prefix('/')?.split('/')
    {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

pub(crate) fn blind_spots(
    source: &Path,
    objects: &Path,
    config: &str,
    spec: &KernelSpec<'_>,
) -> Vec<BlindSpot> {
    let (config, source) = (settings(config), source.to_string_lossy());
    let is_on = |detector: &str| config.get(detector) == Some(&"y");
    let off = DETECTORS.into_iter().filter(|it| !is_on(it.0));
    let mut spots = BTreeSet::from_iter(off.map(|it| BlindSpot { detector: it.0, file: None }));
    let sanitizer = (spec.sanitizer.option(), Some(spec.sanitizer.compiler_flag()));
    for path in spec.coverage {
        let saved = match path.strip_suffix(".c").map(abaci_git::split) {
            Some((directory, stem)) => vec![objects.join(directory).join(format!(".{stem}.o.cmd"))],
            None => command_files(&objects.join(path)),
        };
        for command in
            saved.iter().filter_map(|it| BufReader::new(File::open(it).ok()?).lines().next()?.ok())
        {
            let Some(file) = command
                .split(' ')
                .find(|it| it.ends_with(".c"))
                .and_then(|it| in_tree(it, &source))
            else {
                continue;
            };
            let missing = DETECTORS
                .into_iter()
                .chain([sanitizer])
                .filter(|it| is_on(it.0))
                .filter(|(_, flag)| flag.is_some_and(|it| !command.contains(it)));
            spots.extend(missing.map(|it| BlindSpot { detector: it.0, file: Some(file.clone()) }));
        }
    }
    let mut spots = Vec::from_iter(spots);
    spots.sort_by_key(|spot| spot.file.is_some());
    spots.truncate(MAX_BLIND_SPOTS);
    spots
}

impl BuildSlot<'_> {
    /// The source files that the objects were compiled from, one per line. Objects left by earlier
    /// builds are included, which is harmless: the list is only longer than necessary.
    pub fn sources(&self) -> String {
        let (source, mut words) =
            (self.source.to_string_lossy(), rustc_hash::FxHashSet::<String>::default());
        for text in command_files(&self.objects).iter().filter_map(|it| fs::read_to_string(it).ok())
        {
            for word in text.split_ascii_whitespace().filter(|it| it.starts_with(['/', '.'])) {
                if !words.contains(word) {
                    words.insert(word.into());
                }
            }
        }
        Vec::from_iter(BTreeSet::from_iter(words.iter().filter_map(|it| in_tree(it, &source))))
            .join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detector_may_be_missing_from_the_configuration_or_from_one_file() {
        let objects = tempfile::tempdir().unwrap();
        fs::create_dir(objects.path().join("d")).unwrap();
        for (stem, flags) in
            [("a", "-fsanitize=kernel-address -fsanitize=shift"), ("b", "-fsanitize=shift")]
        {
            let command = format!("cmd_d/{stem}.o := gcc {flags} -c -o d/{stem}.o /s/d/{stem}.c\n");
            fs::write(objects.path().join(format!("d/.{stem}.o.cmd")), command).unwrap();
        }
        let config = String::from_iter(DETECTORS.map(|it| format!("CONFIG_{}=y\n", it.0)))
            .replace("LIST=y", "LIST=n");
        let expected = [
            BlindSpot { detector: "DEBUG_LIST", file: None },
            BlindSpot { detector: "KASAN", file: Some("d/b.c".into()) },
        ];
        for path in ["d", "d/b.c"] {
            let spec = KernelSpec { coverage: &[path.into()], ..KernelSpec::default() };
            assert_eq!(blind_spots("/s".as_ref(), objects.path(), &config, &spec), expected);
        }
    }
}
