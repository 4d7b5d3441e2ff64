//! Reads a request in English or Chinese: which tree, which revision, how and for how long, and the
//! words that may name the target. The tree itself says what those words mean.

mod revisions;
mod subjects;
#[cfg(test)]
mod tests;
mod time;
mod trees;

use abaci_events::{Arch, Compiler, EngineChoice};
use regex::Regex;

pub use subjects::Subject;
pub use time::duration;
pub use trees::{NamedTree, named};

/// The longest sentence, in characters.
pub const LONGEST_SENTENCE: usize = 2000;
/// The longest campaign, in seconds.
pub const LONGEST_DURATION: u64 = 7 * 24 * 3600;

/// Hosts whose addresses people write without a scheme.
const FORGES: &str = r"(?:github\.com|gitee\.com|gitlab\.com|git\.kernel\.org)";

/// What the sentence does not say is absent.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub repo: Option<String>,
    /// The tree, if it was called by name, or if the revision tells which it is.
    pub tree: Option<NamedTree>,
    pub revision: Option<String>,
    /// The target is what changed after this revision.
    pub since: Option<String>,
    pub duration_secs: Option<u64>,
    pub arch: Option<Arch>,
    pub compiler: Option<Compiler>,
    pub engine: Option<EngineChoice>,
    pub fault_injection: bool,
    pub subjects: Vec<Subject>,
    /// The single words and paths of the subjects, the likeliest first.
    pub targets: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Misread {
    pub cause: String,
    pub cure: &'static str,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this module are valid")
}

/// Matches `pattern` as a whole word, in its first group. The word is no part of a longer name
/// that is joined by one of the characters `before` or `after`.
fn word(pattern: &str, before: &str, after: &str) -> Regex {
    let [before, after] = [before, after].map(regex::escape);
    // Chinese has no spaces, so its words have no such edges.
    if !pattern.is_ascii() && !pattern.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return regex(&format!("(?i)({pattern})"));
    }
    regex(&format!(
        r"(?i)(?:^|[^[:alnum:]{before}])({pattern})(?:$|\.(?:$|[^[:alnum:]])|[^[:alnum:].{after}])"
    ))
}

/// What is left of the sentence to be understood.
struct Rest(String);

impl Rest {
    /// Takes out each match's first group, and gives the first of them. A word is left in its
    /// place, so that its neighbours do not become one another's.
    fn take(&mut self, pattern: &Regex) -> Option<String> {
        let mut first = None;
        while let Some(found) = pattern.captures(&self.0).and_then(|found| found.get(1)) {
            first.get_or_insert(found.as_str().to_owned());
            self.0.replace_range(found.range(), " \u{fffc} ");
        }
        first
    }

    /// The one of `choices` whose pattern is there.
    fn choose<T: Copy>(&mut self, what: &str, choices: &[(&str, T)]) -> Result<Option<T>, Misread> {
        let take =
            |(pattern, value): &(&str, T)| Some((self.take(&word(pattern, "./_-", "/_"))?, *value));
        match &choices.iter().filter_map(take).collect::<Vec<_>>()[..] {
            [(first, _), (second, _), ..] => Err(Misread {
                cause: format!("the sentence names two {what}: {first} and {second}"),
                cure: "which do you mean? Name one, and start another task for the other",
            }),
            found => Ok(found.first().map(|(_, value)| *value)),
        }
    }

    /// A repository's URL or path, and the revision that is part of it.
    fn location(&mut self) -> Result<Option<(String, Option<String>)>, Misread> {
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
            let cause = format!(
                "the sentence names {}, and only a repository can be named there",
                found.join(" and ")
            );
            return Err(Misread {
                cause,
                cure: "give an upstream with --upstream, and a configuration with --config",
            });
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

    /// Whether the sentence asks for something or refuses it, if it speaks of it.
    fn wants(&mut self, pattern: &str) -> Option<bool> {
        let before = r"(?:(?-u:\b)(?:without|no|not|never|don'?t|disable|skip)\s+(?:us(?:e|ing)\s+|any\s+)?|(?:不|别|无需|关闭|关掉|禁用)(?:要|需要|使?用|开启?|做)*\s*)";
        let after = r"\s+(?:off|disabled)(?-u:\b)";
        let refused = format!("(?i)({before}(?:{pattern})|(?:{pattern}){after})");
        let refused = self.take(&regex(&refused)).map(|_| false);
        refused.or_else(|| self.take(&word(pattern, "./_-", "/_")).map(|_| true))
    }

    fn arch(&mut self) -> Result<Option<Arch>, Misread> {
        let others = r"risc-?v(?:64)?|ppc64(?:le)?|powerpc|s390x?|loongarch(?:64)?|mips(?:64)?|i[36]86|arm32|armv7";
        if let Some(arch) = self.take(&word(others, "./_-", "/_-")) {
            return Err(Misread {
                cause: format!("{arch} is not supported"),
                cure: "test on x86_64 or arm64",
            });
        }
        let choices = [
            ("x86[-_ ]?64|x86|amd64|x64", Arch::X86_64),
            ("arm ?64|aarch64|armv[89]|arm|鲲鹏|飞腾|倚天", Arch::Arm64),
        ];
        let by_path = self.0.contains("arch/arm64").then_some(Arch::Arm64);
        Ok(self.choose("architectures", &choices)?.or(by_path))
    }

    fn engine(&mut self) -> Result<Option<EngineChoice>, Misread> {
        let both = self.wants("both (?:engines|fuzzers)|两[个种]引擎") == Some(true);
        let (theirs, ours) = (self.wants("syzkaller|syz"), self.wants("built[- ]?in|内置"));
        let syzkaller = theirs == Some(true) || ours == Some(false);
        Ok(match (both, syzkaller, ours == Some(true) || theirs == Some(false)) {
            (true, ..) | (_, true, true) => Some(EngineChoice::Both),
            (_, true, _) => Some(EngineChoice::Syzkaller),
            (_, _, true) => Some(EngineChoice::Builtin),
            _ => None,
        })
    }
}

/// Chinese input methods also type letters, digits and signs in their full-width forms, and word
/// processors have their own dashes and quotes.
pub fn narrowed(sentence: &str) -> String {
    let narrow = |c| match c {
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
    sentence.chars().map(narrow).collect()
}

pub fn read(sentence: &str) -> Result<Reading, Misread> {
    read_with(sentence, &[])
}

/// `trees` are the operator's own.
pub fn read_with(sentence: &str, trees: &[NamedTree]) -> Result<Reading, Misread> {
    if sentence.chars().count() > LONGEST_SENTENCE {
        let cause = format!("the sentence is longer than {LONGEST_SENTENCE} characters");
        return Err(Misread { cause, cure: "say only what to test, where and for how long" });
    }
    let rest = &mut Rest(narrowed(sentence));
    let (repo, revision) = rest.location()?.unzip();
    let mut reading = Reading { repo, revision: revision.flatten(), ..Reading::default() };
    trees::set_apart(rest);
    reading.arch = rest.arch()?;
    reading.duration_secs = time::take(rest)?;
    let compilers =
        [(r"gcc(?:-\d+)?", Compiler::Gcc), (r"(?:clang|llvm)(?:-\d+)?", Compiler::Clang)];
    reading.compiler = rest.choose("compilers", &compilers)?;
    reading.engine = rest.engine()?;
    let faults = "fault[ -]injection|inject(?:ing)? faults|(?:故障|错误)注入|注入故障";
    reading.fault_injection = rest.wants(faults) == Some(true);

    let tree = trees::take(rest, trees)?.filter(|_| reading.repo.is_none());
    if let Some((since, until)) = revisions::take_range(rest) {
        (reading.since, reading.revision) = (Some(since), until.or(reading.revision));
    }
    if reading.revision.is_none() {
        reading.revision = revisions::take(rest, tree.as_ref());
    }
    reading.repo = reading.repo.or(tree.as_ref().map(|tree| tree.repo.clone()));
    let telling =
        reading.revision.as_ref().or(reading.since.as_ref()).filter(|_| reading.repo.is_none());
    reading.tree = tree.or_else(|| NamedTree::implied_by(telling?));

    reading.subjects = subjects::read(rest);
    if reading.subjects.is_empty() && reading.since.is_none() {
        reading.subjects.extend(subjects::last_resort(rest));
    }
    let words = reading.subjects.iter().flat_map(|subject| &subject.words);
    reading.targets = words.filter(|word| !word.contains(' ')).cloned().collect();
    // To pass over such a word would test some other kernel than the one that was meant.
    let unplaced = regex(r"(?i)^(?:linux-[a-z]+$|[a-z-]*\d\.\d+)");
    match reading.targets.iter().find(|word| unplaced.is_match(word)) {
        None => Ok(reading),
        Some(word) => Err(Misread {
            cause: format!("{word} looks like a tree or a revision, and it is not clear which"),
            cure: "check its spelling, write \"branch\" before it, or give it with --repo or --branch",
        }),
    }
}
