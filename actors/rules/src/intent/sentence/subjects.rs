//! Finds the words of a sentence that may name what to test. The planning job later looks them up
//! in the kernel tree.

use std::sync::LazyLock;

use regex::Regex;

use super::{Unparsed, regex};

/// Words that phrase a request and never name its target, although several are also file names in a
/// kernel tree.
const FILLER: &str = "\
    a about against all also an and any anything are around as at be been between branch bug \
    bugs build built by can change changed changes char character check code commit compiled \
    could crash crashes current defects device did diff do downstream driver drivers everything \
    exercise find for from fuzz fuzzer fuzzing get give go has have help hey hi i if in \
    interface into ioctl ioctls is issues it its just kernel kindly last latest layer let like \
    linux look me misc modified module my need new newest now of ok on only or our over please \
    pls plz problems recent release repo repository run s see should since so some something \
    stack start subsystem syscall syscalls tag tell test testing tests than thanks that the \
    their them then there this to today touched tree try under up upstream us use using version \
    via want was we were what which while will with would you your";
/// Filler words that are also plausible driver names. One counts as a target if it is marked, as in
/// "the hello driver", or if nothing else is named.
const AMBIGUOUS_FILLER: &str = "engine hammer hello hunt report stress thing tip";

/// Words such as "driver" that mark the word before them as the target.
const MARK: &str = r"(?:driver|subsystem|module|device|file ?system|syscall|system call|stack|layer|驱动|子系统|模块|设备|文件系统|系统调用|协议栈?|接口)";

/// The English names that kernel trees use for common Chinese terms. A term comes before any
/// shorter term that it contains.
const GLOSSARY: [(&str, &str); 27] = [
    ("内存管理", "mm"),
    ("进程间通信", "ipc"),
    ("共享内存", "shm"),
    ("消息队列", "mqueue"),
    ("文件系统", "filesystem"),
    ("用户空间", "userspace"),
    ("用户态", "userspace"),
    ("内存子系统", "mm"),
    ("调度", "scheduler"),
    ("网络", "net"),
    ("蓝牙", "bluetooth"),
    ("无线", "wireless"),
    ("防火墙", "netfilter"),
    ("套接字", "socket"),
    ("块设备", "block"),
    ("块层", "block"),
    ("回环", "loop"),
    ("音频", "sound"),
    ("声卡", "sound"),
    ("加密", "crypto"),
    ("密钥", "keys"),
    ("虚拟化", "kvm"),
    ("管道", "pipe"),
    ("终端", "tty"),
    ("串口", "serial"),
    ("输入", "input"),
    ("定时器", "timer"),
];

static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"[[:alnum:]_][[:word:]./+-]*"));
static MARKED: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r"(?i)^\s*的?{MARK}")));
/// Phrases that name a kind of defect or a checker, and not the code to test.
static NOT_A_TARGET: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)(?-u:\b)(?:(?:memory|security|locking|data|race)[ -](?:bugs?|leaks?|corruptions?|safety|issues?|errors?|races?|conditions?|holes?)|use[ -]after[ -]frees?|deadlocks?|races|vulnerabilit\w+|regressions?|system calls?|in[ -]house|(?:with|under|enable|and)\s+(?:kasan|ubsan|kcov|lockdep|sanitizers?)(?:\s+(?:on|enabled))?|in\s+qemu)(?-u:\b)|(?:开启|打开|启用|带|用)\s*(?:kasan|ubsan|kcov|lockdep|qemu)",
    )
});
static CONJUNCTION: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)(?-u:\b)(?:and|plus)(?-u:\b)|[&、]|以及|和|与|及"));

/// One thing to test.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    /// The phrases, words and paths that may name the subject, most likely first.
    pub words: Vec<String>,
    /// How many of the first `words` the sentence clearly marks as the target.
    pub sure: usize,
}

impl Subject {
    /// The subject for a name that the user gave explicitly as a target.
    pub fn named(name: &str) -> Self {
        Self { words: vec![name.into()], sure: 1 }
    }
}

fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

pub(super) fn is_filler(word: &str) -> bool {
    is_among(word, FILLER) || is_among(word, AMBIGUOUS_FILLER)
}

pub(super) fn read(rest: &Unparsed) -> Vec<Subject> {
    let text = rest.0.replace("/dev/", " ");
    let text = NOT_A_TARGET.replace_all(&text, " the ");
    let parts = CONJUNCTION.split(&text).map(subject).filter(|it| !it.words.is_empty());
    parts.collect()
}

/// The last ambiguous filler word, for a sentence that names no other target.
pub(super) fn fallback(rest: &Unparsed) -> Option<Subject> {
    let words = WORD.find_iter(&rest.0).map(|word| word.as_str().trim_end_matches('.'));
    let word = words.filter(|word| is_among(word, AMBIGUOUS_FILLER)).last()?;
    Some(Subject { words: vec![word.into()], sure: 0 })
}

fn subject(text: &str) -> Subject {
    // Runs of words that only spaces separate, each with whether it is marked as the target.
    let (mut runs, mut end): (Vec<(Vec<&str>, bool)>, _) = (Vec::new(), None);
    for found in WORD.find_iter(text) {
        let word = found.as_str().trim_end_matches(['.', '/']);
        let is_mark = MARKED.find(word).is_some_and(|mark| word.len() <= mark.end() + 1);
        let is_marked = MARKED.is_match(&text[found.end()..]) || word.contains(['/', '_']);
        // "device" may also begin a name, as in "device mapper".
        let begins_name = word.eq_ignore_ascii_case("device") && end.is_none();
        let is_named = is_marked && is_among(word, AMBIGUOUS_FILLER) || begins_name;
        if is_filler(word) && !is_named
            || is_mark && end.is_some() && !word.eq_ignore_ascii_case("filesystem")
        {
            end = None;
            continue;
        }
        match runs
            .last_mut()
            .filter(|_| end.is_some_and(|end| text[end..found.start()].trim().is_empty()))
        {
            Some((words, marked)) => {
                words.push(word);
                *marked |= is_marked;
            }
            None => runs.push((vec![word], is_marked)),
        }
        end = Some(found.end());
    }
    let (mut sure, mut others) = (Vec::new(), Vec::new());
    for (words, is_marked) in runs {
        // In "quickly io_uring", only the word that looks like an identifier is certainly a name.
        let has_name = words.iter().any(|word| word.contains(['/', '_']));
        for length in (1..=words.len().min(3)).rev() {
            for phrase in words
                .windows(length)
                .map(|words| words.join(" "))
                .filter(|it| !is_among(it, FILLER))
            {
                let is_sure = is_marked && (!has_name || phrase.contains(['/', '_']));
                if is_sure { &mut sure } else { &mut others }.push(phrase);
            }
        }
    }
    let mut text = text.to_owned();
    let mut terms = Vec::new();
    for (term, english) in GLOSSARY {
        terms.extend(text.contains(term).then(|| english.to_owned()));
        text = text.replace(term, " ");
    }
    // A glossary term names a category. Next to it, another word is the target, and the term only
    // disambiguates that word.
    if sure.is_empty() && !terms.is_empty() {
        sure = std::mem::take(&mut others);
    }
    Subject { sure: sure.len(), words: [sure, others, terms].concat() }
}
