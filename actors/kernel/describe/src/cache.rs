//! Caches derived descriptions in the build directory, until one of their input files changes.

use std::{
    collections::BTreeSet,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
    path::{Path, PathBuf},
};

use super::compiler::Compiler;

/// The path of a cache file. The file holds a line for each input, an empty line, and the
/// descriptions.
pub(super) struct Cache(PathBuf);

fn stamp(input: &Path) -> String {
    let stamp = input.metadata().ok().map(|it| (it.len(), it.modified().ok()));
    format!("{stamp:?}\t{}\n", input.display())
}

impl Cache {
    /// Each set of C files and compile commands has its own cache file.
    pub(super) fn of<'a>(objects: &Path, compilers: impl Iterator<Item = &'a Compiler>) -> Self {
        let mut hasher = DefaultHasher::new();
        compilers.flat_map(Compiler::commands).for_each(|command| command.hash(&mut hasher));
        // Another release of ABACI may derive different descriptions.
        std::env::current_exe().ok().hash(&mut hasher);
        Self(objects.join(format!("abaci.described-{:016x}", hasher.finish())))
    }

    pub(super) fn load(&self) -> Option<String> {
        let stored = fs::read_to_string(&self.0).ok()?;
        let (stamps, text) = stored.split_once("\n\n")?;
        let is_current = |line: &str| {
            line.split_once('\t').is_some_and(|(_, input)| stamp(input.as_ref()).trim_end() == line)
        };
        stamps.lines().all(is_current).then(|| text.to_owned())
    }

    /// Saves the descriptions. A failure is harmless, since they are then derived again the next
    /// time.
    pub(super) fn store(&self, text: &str, inputs: BTreeSet<&PathBuf>) -> Option<()> {
        let program = std::env::current_exe().ok()?;
        let stamps: String = inputs.into_iter().chain([&program]).map(|it| stamp(it)).collect();
        let mut file = tempfile::NamedTempFile::new_in(self.0.parent()?).ok()?;
        write!(file, "{stamps}\n{text}").ok()?;
        file.persist(&self.0).ok().map(drop)
    }
}
