//! Parses a request in English or Chinese: the tree, the revision, the options, the duration, and
//! the words that may name the target. The planning job later looks those words up in the kernel
//! tree.
//!
//! [`read_with`] is the entry point. Each step removes the words that it understands, and
//! `subjects.rs` gets what is left.

mod revisions;
mod series;
mod subjects;
#[cfg(test)]
mod tests;
mod time;
mod trees;
mod words;

use std::{cmp::Reverse, collections::BTreeMap};

use abaci_events::{Arch, Compiler, Detector, EngineChoice};
use abaci_messages::{Text, message};
use regex::{Captures, Regex};

pub use series::SeriesWords;
pub use subjects::{Stance, Subject};
pub use time::duration;
pub use trees::{NamedTree, name_of, named};

/// The maximum length of a sentence, in characters.
pub const MAX_SENTENCE_LEN: usize = 2000;
pub const MAX_DURATION_SECS: u64 = 7 * 24 * 3600;

/// Hosts whose addresses people write without a scheme.
const FORGES: &str = r"(?:github\.com|gitee\.com|gitlab\.com|git\.kernel\.org)";

/// The parts of a sentence. A part that the sentence does not mention is `None` or empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ParsedSentence {
    pub repo: Option<String>,
    /// The tree, if the sentence names it or if the revision implies it.
    pub tree: Option<NamedTree>,
    /// The words that seem to name a tree, if no known tree has that name.
    pub unknown_tree: Option<String>,
    pub revision: Option<String>,
    /// If set, the target is the code that changed after this revision.
    pub since: Option<String>,
    pub series: Option<SeriesWords>,
    pub duration_secs: Option<u64>,
    pub arch: Option<Arch>,
    pub compiler: Option<Compiler>,
    pub detector: Option<Detector>,
    pub engine: Option<EngineChoice>,
    pub fault_injection: bool,
    pub subjects: Vec<Subject>,
}

/// Why a sentence cannot be used, and how the user can correct it.
#[derive(Debug, PartialEq, Eq)]
pub struct SentenceError {
    pub cause: Text,
    pub cure: Text,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this module are valid")
}

/// A regex that captures `pattern` as a whole word in group 1. It does not match if a character of
/// `before` precedes the word or a character of `after` follows it, since the word is then part of
/// a longer name.
fn word(pattern: &str, before: &str, after: &str) -> Regex {
    let [before, after] = [before, after].map(regex::escape);
    // Chinese has no spaces, so a Chinese pattern needs no word boundaries.
    if !pattern.is_ascii() && !pattern.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return regex(&format!("(?i)({pattern})"));
    }
    regex(&format!(
        r"(?i)(?:^|[^[:alnum:]{before}])({pattern})(?:$|\.(?:$|[^[:alnum:]])|[^[:alnum:].{after}])"
    ))
}

/// The part of the sentence that has not been parsed yet.
struct Unparsed(String);

impl Unparsed {
    /// Removes group 1 of every match, and returns the first one. A placeholder is left behind, so
    /// that the words on both sides do not become adjacent.
    fn take(&mut self, pattern: &Regex) -> Option<String> {
        let mut first = None;
        while let Some(found) = pattern.captures(&self.0).and_then(|found| found.get(1)) {
            first.get_or_insert(found.as_str().to_owned());
            self.0.replace_range(found.range(), " \u{fffc} ");
        }
        first
    }

    /// Returns the choice whose pattern is in the sentence. If two are, `conflict` makes the
    /// error's cause from the two words.
    fn choose<T: Copy>(
        &mut self,
        choices: &[(&str, T)],
        conflict: fn(&str, &str) -> Text,
    ) -> Result<Option<T>, SentenceError> {
        let take =
            |(pattern, value): &(&str, T)| Some((self.take(&word(pattern, "./_-", "/_"))?, *value));
        match &choices.iter().filter_map(take).collect::<Vec<_>>()[..] {
            [(first, _), (second, _), ..] => Err(SentenceError {
                cause: conflict(first, second),
                cure: message!(sentence_cure_choose_one),
            }),
            found => Ok(found.first().map(|(_, value)| *value)),
        }
    }

    /// Removes a repository's URL or path, and returns it with any revision that it contains.
    fn location(&mut self) -> Result<Option<(String, Option<String>)>, SentenceError> {
        let plain = r"[!$-&*+\--:=?-Z^-z~#]";
        let location = regex(&format!(
            r#"["'“‘]((?:~|\.\.?)?/[^"'”’]+)["'”’]|(?:^|[^[:alnum:]_./~-])((?:[a-z+]+://|[[:word:]]+@[[:word:].-]+:|{FORGES}/|(?:~|\.\.?)?/){plain}+(?:\p{{Han}}+/{plain}+)*)"#
        ));
        let found = location
            .captures_iter(&self.0)
            .filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str()));
        let is_file =
            |it: &&str| ["/dev/", "/proc/", "/sys/"].iter().any(|root| it.starts_with(root));
        let found: Vec<&str> = found.filter(|it| !is_file(it)).collect();
        let [whole, ..] = found[..] else { return Ok(None) };
        if found.len() > 1 || whole.trim_end_matches('.').ends_with("config") {
            let cause = message!(sentence_not_one_repository, locations = found);
            return Err(SentenceError { cause, cure: message!(sentence_cure_use_flags) });
        }
        let location = whole.trim_end_matches(['.', ':']);
        let page = location.split_once("/-/tree/").or(location.split_once("/tree/"));
        let split =
            location.split_once('#').or(page.filter(|_| !location.starts_with(['/', '~', '.'])));
        let (repo, revision) =
            split.map_or((location, None), |(repo, it)| (repo, Some(it.to_owned())));
        let scheme = if regex(&format!("^{FORGES}/")).is_match(repo) { "https://" } else { "" };
        let repo = format!("{scheme}{repo}");
        self.0 = self.0.replace(whole, " the ");
        Ok(Some((repo, revision)))
    }

    /// `Some(true)` if the sentence asks for `pattern`, `Some(false)` if it refuses it, and `None`
    /// if it does not mention it.
    fn wants(&mut self, pattern: &str) -> Option<bool> {
        let before = r"(?:(?-u:\b)(?:without|no|not|never|don'?t|disable|skip)\s+(?:us(?:e|ing)\s+|any\s+)?|(?:不|别|无需|关闭|关掉|禁用)(?:要|需要|使?用|开启?|做)*\s*)";
        let after = r"\s+(?:off|disabled)(?-u:\b)";
        let refused = format!("(?i)({before}(?:{pattern})|(?:{pattern}){after})");
        let refused = self.take(&regex(&refused)).map(|_| false);
        refused.or_else(|| self.take(&word(pattern, "./_-", "/_")).map(|_| true))
    }

    fn arch(&mut self) -> Result<Option<Arch>, SentenceError> {
        let others = r"risc-?v(?:64)?|ppc64(?:le)?|powerpc|s390x?|loongarch(?:64)?|mips(?:64)?|i[36]86|arm32|armv7";
        if let Some(arch) = self.take(&word(others, "./_-", "/_-")) {
            return Err(SentenceError {
                cause: message!(sentence_unsupported_arch, arch),
                cure: message!(sentence_cure_arch),
            });
        }
        let choices = [
            ("x86[-_ ]?64|x86|amd64|x64", Arch::X86_64),
            ("arm ?64|aarch64|armv[89]|arm|鲲鹏|飞腾|倚天", Arch::Arm64),
        ];
        let by_path = self.0.contains("arch/arm64").then_some(Arch::Arm64);
        let conflict =
            |first: &str, second: &str| message!(sentence_two_architectures, first, second);
        Ok(self.choose(&choices, conflict)?.or(by_path))
    }

    /// A detector may be named, or asked for by what it finds. One that is refused is dropped.
    fn detector(&mut self) -> Result<Option<Detector>, SentenceError> {
        let choices = [
            ("kasan", Detector::Kasan),
            ("kcsan|data[ -]races?|数据竞争|数据竞态|数据争用", Detector::Kcsan),
            (
                r"kmsan|uninit(?:iali[sz]ed)?(?:[ -](?:memory|values?|reads?|variables?|data|bytes|uses?))?|未初始化的?(?:内存|变量|值)?",
                Detector::Kmsan,
            ),
            (
                r"kmemleak|mem(?:ory)?[ -]?leaks?|leak(?:s|ing)? memory|(?:for|any) leaks|内存泄[漏露]|泄?漏内存",
                Detector::Kmemleak,
            ),
        ];
        let wanted = choices.iter().filter(|(pattern, _)| self.wants(pattern) == Some(true));
        match Vec::from_iter(wanted.map(|it| it.1))[..] {
            [] => Ok(None),
            [only] | [Detector::Kasan, only @ Detector::Kmemleak] => Ok(Some(only)),
            [first, second, ..] => Err(SentenceError {
                cause: message!(
                    sentence_two_detectors,
                    first = first.name(),
                    second = second.name()
                ),
                cure: message!(sentence_cure_choose_one),
            }),
        }
    }

    fn engine(&mut self) -> Result<Option<EngineChoice>, SentenceError> {
        let both = self.wants("both (?:engines|fuzzers)|两[个种]引擎") == Some(true);
        let (syzkaller_wanted, builtin_wanted) =
            (self.wants("syzkaller|syz"), self.wants("built[- ]?in|内置"));
        let syzkaller = syzkaller_wanted == Some(true) || builtin_wanted == Some(false);
        Ok(
            match (both, syzkaller, builtin_wanted == Some(true) || syzkaller_wanted == Some(false))
            {
                (true, ..) | (_, true, true) => Some(EngineChoice::Both),
                (_, true, _) => Some(EngineChoice::Syzkaller),
                (_, _, true) => Some(EngineChoice::Builtin),
                _ => None,
            },
        )
    }
}

/// Converts full-width letters, digits and signs from Chinese input methods, and dashes and
/// apostrophes from word processors, to ASCII. Traditional Chinese characters in durations become
/// simplified ones.
pub fn normalized(sentence: &str) -> String {
    let normalize = |c| match c {
        '！'..='～' => (c as u32 - 0xFEE0) as u8 as char,
        '\u{2010}'..='\u{2013}' => '-',
        '’' => '\'',
        '兩' => '两',
        '時' => '时',
        '個' => '个',
        '鐘' => '钟',
        c if c.is_whitespace() => ' ',
        c => c,
    };
    sentence.chars().map(normalize).collect()
}

pub fn read(sentence: &str) -> Result<ParsedSentence, SentenceError> {
    read_with(sentence, &[])
}

/// The operator's own names for parts of a tree. Each stands for paths, or for names that the tree has.
pub type Nicknames = BTreeMap<String, Vec<String>>;

/// Writes out the nicknames in a sentence.
pub fn without_nicknames(sentence: &str, nicknames: &Nicknames) -> String {
    let mut longest_first = Vec::from_iter(nicknames.iter().filter(|it| !it.0.trim().is_empty()));
    longest_first.sort_by_key(|it| Reverse(it.0.len()));
    longest_first.into_iter().fold(normalized(sentence), |sentence, (nickname, parts)| {
        let expanded = |found: &Captures<'_>| {
            found[0].replace(&found[1], &format!(" {} ", parts.join(" and ")))
        };
        word(&regex::escape(nickname), "./_-", "/_-").replace_all(&sentence, expanded).into()
    })
}

/// Parses a sentence. `trees` are the trees that the operator has named, in addition to the
/// built-in ones.
pub fn read_with(sentence: &str, trees: &[NamedTree]) -> Result<ParsedSentence, SentenceError> {
    if sentence.chars().count() > MAX_SENTENCE_LEN {
        let cause = message!(sentence_too_long, limit = MAX_SENTENCE_LEN);
        return Err(SentenceError { cause, cure: message!(sentence_cure_too_long) });
    }
    let rest = &mut Unparsed(normalized(sentence));
    let (repo, revision) = rest.location()?.unzip();
    let mut parsed =
        ParsedSentence { repo, revision: revision.flatten(), ..ParsedSentence::default() };
    trees::separate_joined_names(rest);
    parsed.arch = rest.arch()?;
    parsed.duration_secs = time::take(rest)?;
    rest.take(&regex(r"(?i)((?:rather than|instead of|not) (?:gcc|clang|llvm))"));
    let compilers =
        [(r"gcc(?:-\d+)?", Compiler::Gcc), (r"(?:clang|llvm)(?:-\d+)?", Compiler::Clang)];
    parsed.compiler =
        rest.choose(&compilers, |first, second| message!(sentence_two_compilers, first, second))?;
    parsed.detector = rest.detector()?;
    parsed.engine = rest.engine()?;
    let faults = "fault[ -]injection|inject(?:ing)? faults|(?:故障|错误)注入|注入故障";
    parsed.fault_injection = rest.wants(faults) == Some(true);

    let tree = trees::take(rest, trees)?.filter(|_| parsed.repo.is_none());
    if tree.is_none() && parsed.repo.is_none() {
        parsed.unknown_tree = trees::take_unknown(rest);
    }
    parsed.series = series::take(rest);
    if let Some(SeriesWords::LastCommits { count, .. }) = parsed.series {
        parsed.since = Some(format!("HEAD~{count}"));
    } else if let Some((since, until)) = revisions::take_range(rest) {
        (parsed.since, parsed.revision) = (Some(since), until.or(parsed.revision));
    }
    if parsed.revision.is_none() {
        parsed.revision = revisions::take(rest, tree.as_ref());
    }
    parsed.repo = parsed.repo.or(tree.as_ref().map(|tree| tree.repo.clone()));
    let revision =
        parsed.revision.as_ref().or(parsed.since.as_ref()).filter(|_| parsed.repo.is_none());
    parsed.tree = tree.or_else(|| NamedTree::implied_by(revision?));

    parsed.subjects = subjects::read(rest);
    // A commit with nothing else to test is itself the thing to test.
    let is_hash = |it: &String| regex("^[0-9a-f]{7,40}$").is_match(it);
    if parsed.revision.as_ref().is_some_and(is_hash)
        && parsed.subjects.is_empty()
        && parsed.since.is_none()
        && parsed.series.is_none()
    {
        parsed.series = Some(SeriesWords::LastCommits { count: 1, is_own: false });
        parsed.since = Some("HEAD~1".into());
    }
    // A leftover word that looks like a tree or a version is an error. Ignoring it would test the
    // wrong kernel.
    let tree_or_version = regex(r"(?i)^(?:linux-[a-z]+$|[a-z-]*\d\d?\.\d+)");
    let is_unclear = |word: &&String| tree_or_version.is_match(word);
    let unclear = parsed.subjects.iter().flat_map(Subject::single_words).find(is_unclear).cloned();
    match unclear {
        None => Ok(parsed),
        Some(word) => Err(SentenceError {
            cause: message!(sentence_unclear_word, word),
            cure: message!(sentence_cure_unclear_word),
        }),
    }
}
