//! Resolves a user's words to code in one tree, using its paths, MAINTAINERS, Makefiles, Kconfig
//! and system calls. No subsystem name is hard-coded.

mod evidence;
mod suggest;

use abaci_messages::{Text, message};
use std::{cell::OnceCell, collections::BTreeSet};

use abaci_csource::{Entry, Source, maintainers};
use abaci_git::{is_under, split};
use abaci_kbuild::Kconfig;
use abaci_process::Result;
use evidence::Evidence;

use crate::{
    Target,
    target::{common_paths, outermost},
};

const MAX_CANDIDATES: usize = 8;
/// The limit on the words that are looked up. Each word costs a search of the tree, and few words
/// of a request matter.
const MAX_WORDS: usize = 24;
const MAX_WORDS_TRIED_AS_DEVICES: usize = 3;
/// Words that are too common in MAINTAINERS titles and Kconfig prompts to identify a subsystem.
const STOP_WORDS: &str = "a an and core driver drivers for framework general in infrastructure kernel \
    layer linux module of on subsystem support the to with";

pub struct NameResolver<'a> {
    source: &'a Source<'a>,
    kconfig: Kconfig,
    maintainers: Vec<Entry>,
    directories: BTreeSet<&'a str>,
    syscalls: Option<BTreeSet<String>>,
    /// Each `obj-` line of every Makefile, as (file, line). It is loaded on first use.
    object_lines: OnceCell<Vec<(String, String)>>,
}

/// A part of the tree that the user may have meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub paths: Vec<String>,
    /// The candidate's Kconfig prompt or MAINTAINERS title.
    pub about: Option<String>,
}

/// The code that a user's words refer to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    pub paths: Vec<String>,
    /// The single words (not phrases) that did not contribute to the match.
    pub unused: Vec<String>,
}

/// A question that the user must answer because the words do not identify one target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub text: Text,
    /// The possible answers, with the likeliest first.
    pub candidates: Vec<Candidate>,
    /// True if the words match the candidates. False if they match nothing, and the candidates are
    /// only suggestions.
    pub is_ambiguous: bool,
}

/// Normalises a name for comparison: `IO-uring` and `io uring` both become `io_uring`.
fn normalized(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', ' '], "_")
}

/// The words of a title or phrase, in lower case and in the singular, without stop words.
fn words(text: &str) -> Vec<String> {
    let text = text.to_ascii_lowercase().replace("file system", "filesystem");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words =
        words.filter(|word| !STOP_WORDS.split_whitespace().any(|stop_word| stop_word == *word));
    let singular =
        |word: &str| word.strip_suffix('s').filter(|it| it.len() > 3).unwrap_or(word).into();
    words.map(singular).collect()
}

/// Merges the evidence for one word into its distinct meanings, with the strongest first. If a
/// subsystem has its own directory, that directory is the meaning, even though its MAINTAINERS
/// entry also lists files elsewhere.
fn meanings(mut evidence: Vec<Evidence>) -> Vec<Evidence> {
    evidence.sort_by_key(|it| std::cmp::Reverse(it.weight));
    let score = |it: &Evidence| {
        let holds =
            |outer: &Evidence, path: &String| outer.paths.iter().any(|it| is_under(path, it));
        // Other evidence supports this code if it points inside the code, or if it lists the code
        // among several paths.
        let supports = |other: &&Evidence| {
            other.paths.iter().any(|path| holds(it, path))
                || it.paths.iter().all(|path| holds(other, path)) && other.paths.len() > 1
        };
        evidence.iter().filter(supports).map(|other| other.weight).sum::<u32>()
    };
    // Evidence with several paths is not a meaning of its own if other evidence points at a single
    // directory that overlaps those paths.
    let is_scattered = |it: &Evidence| {
        let is_part = |other: &Evidence| {
            let is_directory = matches!(&other.paths[..], [path] if !path.ends_with(".c"));
            is_directory && !common_paths(&other.paths, &it.paths).is_empty()
        };
        it.paths.len() > 1 && evidence.iter().any(is_part)
    };
    let scored = evidence.iter().filter(|it| !is_scattered(it));
    let mut scored: Vec<_> =
        scored.map(|it| Evidence { paths: it.paths.clone(), weight: score(it) }).collect();
    scored.sort_by_key(|it| std::cmp::Reverse(it.weight));
    // Directories with similar scores form one subsystem if a single MAINTAINERS title or option
    // lists them all.
    let best = scored.first().map_or(0, |it| it.weight);
    let tied = scored.iter().filter(|it| !is_ahead(best, it.weight)).flat_map(|it| &it.paths);
    let tied = outermost(tied.filter(|path| !path.ends_with(".c")).cloned().collect());
    if tied.len() > 1 && evidence.iter().any(|it| tied.iter().all(|path| it.paths.contains(path))) {
        scored.insert(0, Evidence { paths: tied, weight: 2 * best });
    }
    // Directories with the same last component form one subsystem if MAINTAINERS lists them under
    // the word, such as virt/kvm and arch/x86/kvm.
    if let Some(Evidence { paths, .. }) = scored.first_mut().filter(|it| it.paths.len() == 1) {
        let lists =
            evidence.iter().filter(|it| it.weight == evidence::TITLE).flat_map(|it| &it.paths);
        let same_name = lists.filter(|it| !it.ends_with(".c") && split(it).1 == split(&paths[0]).1);
        *paths = outermost(same_name.chain(&*paths).cloned().collect());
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

/// The first meaning, if its weight is clearly ahead of the second.
fn clear_winner(meanings: &[Evidence]) -> Option<&Evidence> {
    meanings.first().filter(|it| is_ahead(it.weight, meanings.get(1).map_or(0, |it| it.weight)))
}

/// A word and its meanings.
type WordMatch<'w> = (&'w String, Vec<Evidence>);

/// The meanings of two words taken together. One word may choose among the other's meanings, as in
/// "the net tun driver", or name a part of the other, as in "usb serial". Returns `None` if the
/// words are unrelated.
fn narrowed(one: (&str, &[Evidence]), other: (&str, &[Evidence])) -> Option<Vec<Evidence>> {
    let within = |(_, inner): (&str, &[Evidence]), (word, outer): (&str, &[Evidence])| {
        let is_inside = |path: &String| {
            split(path).0.split('/').any(|directory| normalized(directory) == normalized(word))
                || clear_winner(outer)
                    .is_some_and(|it| it.paths.iter().any(|outer| is_under(path, outer)))
        };
        let inside = inner.iter().filter(|it| it.paths.iter().all(is_inside));
        // A match with both words is itself evidence, so the weight is at least 1.
        let supported =
            |it: &Evidence| Evidence { paths: it.paths.clone(), weight: it.weight.max(1) };
        Some(inside.map(supported).collect::<Vec<_>>()).filter(|inside| !inside.is_empty())
    };
    within(other, one).or_else(|| within(one, other))
}

impl<'a> NameResolver<'a> {
    pub fn new(source: &'a Source<'a>) -> Self {
        let parents = |file: &'a String| file.match_indices('/').map(|(at, _)| &file[..at]);
        Self {
            source,
            kconfig: crate::target::kconfig(source),
            maintainers: maintainers::parse(&source.file("MAINTAINERS").unwrap_or_default()),
            directories: source.c_files.iter().flat_map(parents).collect(),
            syscalls: crate::target::syscall_table(source),
            object_lines: OnceCell::new(),
        }
    }

    pub fn target(&self, paths: Vec<String>) -> Target {
        crate::target::target(self.source, outermost(paths), &[], &self.kconfig)
    }

    /// Resolves `words` to one part of the tree, or returns a question for the user. The words may
    /// be phrases, and come likeliest first. The first `sure` of them are known to be about the
    /// target; the rest may be about anything.
    pub fn resolve(
        &self,
        words: &[String],
        sure: usize,
    ) -> Result<std::result::Result<Resolved, Question>> {
        let words = &words[..words.len().min(MAX_WORDS)];
        let (sure, rest) = words.split_at(sure.min(words.len()));
        let (first, rest) = if sure.is_empty() { (rest, sure) } else { (sure, rest) };
        let mut matches = self.matching_words(first, &[])?;
        let single = first.iter().filter(|word| !word.contains(' '));
        for word in single.take(MAX_WORDS_TRIED_AS_DEVICES) {
            if matches.is_empty() {
                let found = meanings(self.by_device(word)?);
                matches.extend((!found.is_empty()).then_some((word, found)));
            }
        }
        // An unrelated word may match a file name by chance, so words with stronger evidence come
        // first.
        matches.sort_by_key(|(_, found)| std::cmp::Reverse(found[0].weight.min(2)));
        let (rivals, others) = (matches.len(), self.matching_words(rest, &matches)?);
        let mut matches = matches.into_iter().chain(others).enumerate();
        let Some((_, (mut word, mut found))) = matches.next().filter(|_| rivals > 0) else {
            return self.no_match_question(words, first).map(Err);
        };
        let (mut text, mut used) = (None, vec![word]);
        for (at, (other, others)) in matches {
            match narrowed((word, &found), (other, &others)) {
                Some(both) => {
                    (word, found) = (if found.len() > 1 { word } else { other }, both);
                    used.push(other);
                }
                None if at < rivals && clear_winner(&others).is_some_and(|it| it.weight > 1) => {
                    text = Some(message!(question_two_matches, first = word, second = other));
                    found.truncate(1);
                    found.extend(others.into_iter().take(1));
                    break;
                }
                None => {}
            }
        }
        if let Some(meaning) = clear_winner(&found).filter(|_| text.is_none()) {
            let is_used =
                |word: &str| used.iter().any(|phrase| phrase.split(' ').any(|it| it == word));
            let unused = words.iter().filter(|word| !word.contains(' ') && !is_used(word));
            return Ok(Ok(Resolved {
                paths: meaning.paths.clone(),
                unused: unused.cloned().collect(),
            }));
        }
        let text = text.unwrap_or_else(|| match found.len() {
            1 => message!(question_partial_match, word),
            _ => message!(question_several_matches, word),
        });
        let candidates = found.into_iter().take(MAX_CANDIDATES).map(|it| self.candidate(it.paths));
        Ok(Err(Question { text, candidates: candidates.collect(), is_ambiguous: true }))
    }

    /// The words that match something in the tree, with their meanings. A word is skipped if it is
    /// part of a phrase that has already matched, here or in `before`.
    fn matching_words<'w>(
        &self,
        words: &'w [String],
        before: &[WordMatch<'_>],
    ) -> Result<Vec<WordMatch<'w>>> {
        let mut matches: Vec<WordMatch<'_>> = Vec::new();
        for word in words {
            let has =
                |(phrase, _): &WordMatch<'_>| format!(" {phrase} ").contains(&format!(" {word} "));
            if !matches.iter().any(has) && !before.iter().any(has) {
                let found = meanings(self.evidence(word)?);
                matches.extend((!found.is_empty()).then_some((word, found)));
            }
        }
        Ok(matches)
    }

    /// The question to ask when nothing matches. `tried` lists the words that were looked up as the
    /// target, and suggestions are drawn from all of `words`.
    pub fn no_match_question(&self, words: &[String], tried: &[String]) -> Result<Question> {
        let single = |words: &'_ [String]| -> Vec<String> {
            words.iter().filter(|it| !it.contains(' ')).cloned().collect()
        };
        let text = match &single(tried)[..] {
            [] => message!(question_no_target_named),
            tried => message!(question_no_match, words = tried),
        };
        Ok(Question { text, candidates: self.suggestions(&single(words))?, is_ambiguous: false })
    }
}

#[cfg(test)]
pub(crate) mod tests;
