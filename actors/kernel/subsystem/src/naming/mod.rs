//! Finds what people's words mean in one tree, from its paths, MAINTAINERS, Makefiles, Kconfig and
//! system calls. Nothing here knows a subsystem by heart.

mod evidence;
mod suggest;

use std::{cell::OnceCell, collections::BTreeSet};

use abaci_csource::{Entry, Source, maintainers};
use abaci_git::{is_under, split};
use abaci_kbuild::Kconfig;
use abaci_process::{Error, Result};
use evidence::Evidence;

use crate::{
    Target,
    target::{common_paths, outermost},
};

const MOST_CANDIDATES: usize = 8;
/// Each costs a search of the tree, and a request has few that matter.
const MOST_WORDS: usize = 24;
const MOST_WORDS_TRIED_AS_DEVICES: usize = 3;
/// Words of titles and prompts that tell no subsystem from another.
const NOISE: &str = "a an and core driver drivers for framework general in infrastructure kernel \
    layer linux module of on subsystem support the to with";

pub struct Names<'a> {
    source: &'a Source<'a>,
    kconfig: Kconfig,
    maintainers: Vec<Entry>,
    directories: BTreeSet<&'a str>,
    syscalls: Option<BTreeSet<String>>,
    /// Each `obj-` line of every Makefile, with its file.
    object_lines: OnceCell<Vec<(String, String)>>,
}

/// Something that the user may have meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub paths: Vec<String>,
    /// What MAINTAINERS or Kconfig calls it.
    pub about: Option<String>,
}

/// What some words were found to mean.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub paths: Vec<String>,
    /// The single words that had no part in that.
    pub unused: Vec<String>,
}

/// What must be asked before there is a target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub text: String,
    /// The likeliest first.
    pub candidates: Vec<Candidate>,
    /// Whether the words do name the candidates, and are not merely like them.
    pub is_ambiguity: bool,
}

impl std::fmt::Display for Candidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.paths.first().map_or("", String::as_str))?;
        self.about.iter().try_for_each(|about| write!(f, " ({about})"))
    }
}

impl Question {
    pub fn into_error(self) -> Error {
        let candidates: Vec<String> = self.candidates.iter().map(Candidate::to_string).collect();
        let cure = match candidates.is_empty() {
            true => {
                "name a subsystem, directory, C file, Kconfig option or system call of the tree"
                    .into()
            }
            false => format!("which do you mean? Name one by its path: {}", candidates.join(", ")),
        };
        Error::new(self.text, cure)
    }
}

/// As names are compared: `IO-uring` and `io uring` are `io_uring`.
fn plain(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', ' '], "_")
}

/// The words of a title or a phrase that say something, in the singular.
fn words(text: &str) -> Vec<String> {
    let text = text.to_ascii_lowercase().replace("file system", "filesystem");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words = words.filter(|word| !NOISE.split_whitespace().any(|noise| noise == *word));
    let singular =
        |word: &str| word.strip_suffix('s').filter(|it| it.len() > 3).unwrap_or(word).into();
    words.map(singular).collect()
}

/// Gathers the evidence that points at the same code, the strongest first. A subsystem is its own
/// directory where it has one, although its maintainers also look after files elsewhere.
fn meanings(mut evidence: Vec<Evidence>) -> Vec<Evidence> {
    evidence.sort_by_key(|it| std::cmp::Reverse(it.weight));
    let score = |it: &Evidence| {
        let holds =
            |outer: &Evidence, path: &String| outer.paths.iter().any(|it| is_under(path, it));
        // What names a part of this code counts for it, as does what names it among other things.
        let backs = |other: &&Evidence| {
            other.paths.iter().any(|path| holds(it, path))
                || it.paths.iter().all(|path| holds(other, path)) && other.paths.len() > 1
        };
        evidence.iter().filter(backs).map(|other| other.weight).sum::<u32>()
    };
    // A list of several places is a meaning only if no one place of it has the name too.
    let is_loose = |it: &Evidence| {
        let is_part = |other: &Evidence| {
            let is_directory = matches!(&other.paths[..], [path] if !path.ends_with(".c"));
            is_directory && !common_paths(&other.paths, &it.paths).is_empty()
        };
        it.paths.len() > 1 && evidence.iter().any(is_part)
    };
    let scored = evidence.iter().filter(|it| !is_loose(it));
    let mut scored: Vec<_> =
        scored.map(|it| Evidence { paths: it.paths.clone(), weight: score(it) }).collect();
    scored.sort_by_key(|it| std::cmp::Reverse(it.weight));
    // Directories that tie, and that one title or option names together, are one subsystem.
    let best = scored.first().map_or(0, |it| it.weight);
    let tied = scored.iter().filter(|it| !is_ahead(best, it.weight)).flat_map(|it| &it.paths);
    let tied = outermost(tied.filter(|path| !path.ends_with(".c")).cloned().collect());
    if tied.len() > 1 && evidence.iter().any(|it| tied.iter().all(|path| it.paths.contains(path))) {
        scored.insert(0, Evidence { paths: tied, weight: 2 * best });
    }
    // So are the directories of one name that its maintainers list, as virt/kvm and arch/x86/kvm.
    if let Some(Evidence { paths, .. }) = scored.first_mut().filter(|it| it.paths.len() == 1) {
        let lists =
            evidence.iter().filter(|it| it.weight == evidence::TITLE).flat_map(|it| &it.paths);
        let twins = lists.filter(|it| !it.ends_with(".c") && split(it).1 == split(&paths[0]).1);
        *paths = outermost(twins.chain(&*paths).cloned().collect());
    }
    let mut distinct: Vec<Evidence> = Vec::new();
    for meaning in scored {
        if distinct.iter().all(|it| common_paths(&it.paths, &meaning.paths).is_empty()) {
            distinct.push(meaning);
        }
    }
    distinct
}

fn is_ahead(weight: u32, other: u32) -> bool {
    2 * weight >= 3 * other && weight >= other + 2 || other == 0 && weight > 0
}

/// The meaning that is clearly ahead of the rest.
fn clear(meanings: &[Evidence]) -> Option<&Evidence> {
    meanings.first().filter(|it| is_ahead(it.weight, meanings.get(1).map_or(0, |it| it.weight)))
}

/// A word and its meanings.
type Known<'w> = (&'w String, Vec<Evidence>);

/// What two words mean together, if one tells which of the other's meanings is meant, as in "the
/// net tun driver", or names a part of it, as in "usb serial".
fn narrowed(one: (&str, &[Evidence]), other: (&str, &[Evidence])) -> Option<Vec<Evidence>> {
    let within = |(_, inner): (&str, &[Evidence]), (word, outer): (&str, &[Evidence])| {
        let is_inside = |path: &String| {
            split(path).0.split('/').any(|directory| plain(directory) == plain(word))
                || clear(outer).is_some_and(|it| it.paths.iter().any(|outer| is_under(path, outer)))
        };
        let inside = inner.iter().filter(|it| it.paths.iter().all(is_inside));
        // That both words fit is evidence too.
        let backed = |it: &Evidence| Evidence { paths: it.paths.clone(), weight: it.weight.max(1) };
        Some(inside.map(backed).collect::<Vec<_>>()).filter(|inside| !inside.is_empty())
    };
    within(other, one).or_else(|| within(one, other))
}

impl<'a> Names<'a> {
    pub fn new(source: &'a Source<'a>) -> Self {
        let parents = |file: &'a String| file.match_indices('/').map(|(at, _)| &file[..at]);
        Self {
            source,
            kconfig: crate::target::kconfig(&source),
            maintainers: maintainers::parse(&source.file("MAINTAINERS").unwrap_or_default()),
            directories: source.c_files.iter().flat_map(parents).collect(),
            syscalls: crate::target::syscall_table(source),
            object_lines: OnceCell::new(),
        }
    }

    pub fn target(&self, paths: Vec<String>) -> Target {
        crate::target::target(self.source, outermost(paths), &[], &self.kconfig)
    }

    /// The one thing that `words` name. They may be phrases, and come likeliest first. The first
    /// `sure` of them are known to be about the target, and the rest may be about anything.
    pub fn resolve(
        &self,
        words: &[String],
        sure: usize,
    ) -> Result<std::result::Result<Named, Question>> {
        let words = &words[..words.len().min(MOST_WORDS)];
        let (sure, rest) = words.split_at(sure.min(words.len()));
        let (first, rest) = if sure.is_empty() { (rest, sure) } else { (sure, rest) };
        let mut known = self.known(first, &[])?;
        let single = first.iter().filter(|word| !word.contains(' '));
        for word in single.take(MOST_WORDS_TRIED_AS_DEVICES) {
            if known.is_empty() {
                let found = meanings(self.by_device(word)?);
                known.extend((!found.is_empty()).then_some((word, found)));
            }
        }
        // A stray word may be the name of some file. One that the tree knows better comes first.
        known.sort_by_key(|(_, found)| std::cmp::Reverse(found[0].weight.min(2)));
        let (rivals, others) = (known.len(), self.known(rest, &known)?);
        let mut known = known.into_iter().chain(others).enumerate();
        let Some((_, (mut word, mut found))) = known.next().filter(|_| rivals > 0) else {
            return self.nothing(words, first).map(Err);
        };
        let (mut text, mut used) = (None, vec![word]);
        for (at, (other, others)) in known {
            match narrowed((word, &found), (other, &others)) {
                Some(both) => {
                    (word, found) = (if found.len() > 1 { word } else { other }, both);
                    used.push(other);
                }
                None if at < rivals && clear(&others).is_some_and(|it| it.weight > 1) => {
                    text = Some(format!("both {word} and {other} are in the tree"));
                    found.truncate(1);
                    found.extend(others.into_iter().take(1));
                    break;
                }
                None => {}
            }
        }
        if let Some(meaning) = clear(&found).filter(|_| text.is_none()) {
            let is_used =
                |word: &str| used.iter().any(|phrase| phrase.split(' ').any(|it| it == word));
            let unused = words.iter().filter(|word| !word.contains(' ') && !is_used(word));
            return Ok(Ok(Named {
                paths: meaning.paths.clone(),
                unused: unused.cloned().collect(),
            }));
        }
        let text = text.unwrap_or_else(|| match found.len() {
            1 => format!("only a part of something in the tree is called {word}"),
            _ => format!("several things in the tree are called {word}"),
        });
        let candidates = found.into_iter().take(MOST_CANDIDATES).map(|it| self.candidate(it.paths));
        Ok(Err(Question { text, candidates: candidates.collect(), is_ambiguity: true }))
    }

    /// The words that mean something, other than those of a phrase that does.
    fn known<'w>(&self, words: &'w [String], before: &[Known<'_>]) -> Result<Vec<Known<'w>>> {
        let mut known: Vec<Known<'_>> = Vec::new();
        for word in words {
            let has =
                |(phrase, _): &Known<'_>| format!(" {phrase} ").contains(&format!(" {word} "));
            if !known.iter().any(has) && !before.iter().any(has) {
                let found = meanings(self.evidence(word)?);
                known.extend((!found.is_empty()).then_some((word, found)));
            }
        }
        Ok(known)
    }

    /// The question for `words`, of which those that were `tried` as the target name nothing.
    pub fn nothing(&self, words: &[String], tried: &[String]) -> Result<Question> {
        let single = |words: &'_ [String]| -> Vec<String> {
            words.iter().filter(|it| !it.contains(' ')).cloned().collect()
        };
        let text = match &single(tried)[..] {
            [] => "the sentence names nothing to test".to_owned(),
            tried => format!("nothing in the tree is called {}", tried.join(" or ")),
        };
        Ok(Question { text, candidates: self.suggestions(&single(words))?, is_ambiguity: false })
    }
}

#[cfg(test)]
pub(crate) mod tests;
