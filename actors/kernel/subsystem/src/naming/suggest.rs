//! What a user may have meant by words that name nothing, and what the tree calls its parts.

use std::collections::BTreeSet;

use abaci_git::split;
use abaci_kbuild::read_makefile;
use abaci_process::Result;

use super::{Candidate, MOST_CANDIDATES, Names, plain, words};
use crate::target::common_paths;

/// The most slips of the finger in a word of this length.
fn slips_allowed(word: &str) -> usize {
    (word.len() / 4).min(2)
}

impl Names<'_> {
    pub fn candidate(&self, paths: Vec<String>) -> Candidate {
        Candidate { about: self.descriptions(&paths).into_iter().next(), paths }
    }

    /// The prompt of the option that builds `paths`, and the titles that MAINTAINERS has for them.
    fn descriptions(&self, paths: &[String]) -> Vec<String> {
        let Some(path) = paths.first() else { return Vec::new() };
        let (directory, name) = split(path);
        let member = name.strip_suffix(".c").map_or(format!("{name}/"), |it| format!("{it}.o"));
        let options =
            read_makefile(self.source, directory).options_for(&member).unwrap_or_default();
        let prompts =
            options.iter().rev().filter_map(|it| self.kconfig.symbols.get(it)?.prompt.clone());
        let is_own =
            |pattern: &String| paths.iter().any(|it| pattern.trim_end_matches(['/', '*']) == it);
        let entries = self.maintainers.iter().filter(|entry| entry.patterns.iter().any(is_own));
        prompts.chain(entries.map(|entry| entry.title.clone())).collect()
    }

    /// In how many of these words the tree itself describes `paths`.
    pub fn agreement(&self, paths: &[String], said: &[String]) -> usize {
        let said: BTreeSet<String> = said.iter().flat_map(|it| words(it)).collect();
        let shared = |text: &String| BTreeSet::from_iter(words(text)).intersection(&said).count();
        self.descriptions(paths).iter().map(shared).max().unwrap_or(0)
    }

    /// Names that are spelt nearly so, and then titles and prompts with most of the words.
    pub(super) fn suggestions(&self, said: &[String]) -> Result<Vec<Candidate>> {
        let mut near: Vec<(usize, &str)> = Vec::new();
        let files = self.source.c_files.iter().map(String::as_str);
        for path in self.directories.iter().copied().chain(files) {
            for word in said.iter().take(4) {
                let name = if word.contains('/') { path } else { split(path).1 };
                let name = name.trim_end_matches(".c");
                if name.len().abs_diff(word.len()) <= 2 {
                    let slips = strsim::osa_distance(&plain(name), &plain(word));
                    near.extend((slips <= slips_allowed(word)).then_some((slips, path)));
                }
            }
        }
        near.sort_by_key(|(slips, path)| (*slips, path.ends_with(".c"), path.len()));
        let (is_slip, near) =
            (said.len() == 1 && !near.is_empty(), near.iter().take(MOST_CANDIDATES));
        let mut found: Vec<Vec<String>> =
            near.map(|(_, path)| crate::target::whole(self.source, path)).collect();

        let said: BTreeSet<String> = said.iter().flat_map(|it| words(it)).collect();
        let likeness = |text: &str| {
            let words = BTreeSet::from_iter(words(text));
            let shared = words.intersection(&said).count();
            (2 * shared >= said.len().clamp(1, 4)).then(|| 100 * shared - words.len().min(99))
        };
        let titled = self.maintainers.iter().filter_map(|it| Some((likeness(&it.title)?, Ok(it))));
        let prompted = self.kconfig.symbols.iter().filter_map(|(option, symbol)| {
            Some((likeness(symbol.prompt.as_ref()?)?, Err(option.as_str())))
        });
        // A near spelling is a better guess than a shared word.
        let mut described: Vec<_> = titled.chain(prompted).filter(|_| !is_slip).collect();
        described.sort_by_key(|(likeness, _)| std::cmp::Reverse(*likeness));
        for (_, thing) in described.into_iter().take(MOST_CANDIDATES) {
            found.push(match thing {
                Ok(entry) => entry.paths(&self.source.c_files),
                Err(option) => self.built_by(&[option])?,
            });
        }
        let mut candidates: Vec<Candidate> = Vec::new();
        for paths in found.into_iter().filter(|paths| !paths.is_empty()) {
            let is_new = candidates.iter().all(|it| common_paths(&it.paths, &paths).is_empty());
            if is_new && candidates.len() < MOST_CANDIDATES {
                candidates.push(self.candidate(paths));
            }
        }
        Ok(candidates)
    }
}
