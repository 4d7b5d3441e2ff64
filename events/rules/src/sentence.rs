//! Reads a request in English or Chinese: which tree, which revision, for how long, and the words
//! that may name the target. The tree itself says what those words mean.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The longest sentence, in characters.
pub const LONGEST_SENTENCE: usize = 2000;
/// The longest campaign, in seconds.
pub const LONGEST_DURATION: u64 = 7 * 24 * 3600;

const KERNEL_ORG: &str = "https://git.kernel.org/pub/scm/linux/kernel/git";
const TREES: [(&str, &str); 6] = [
    ("linux-next", "next/linux-next.git"),
    ("mainline", "torvalds/linux.git"),
    ("主线", "torvalds/linux.git"),
    ("linux-stable", "stable/linux.git"),
    ("net-next", "netdev/net-next.git"),
    ("bpf-next", "bpf/bpf-next.git"),
];
/// Words of the request itself. Several are also the names of files in a kernel tree.
const FILLER: &str = "a against all an and any at branch bug bugs can check could crash crashes \
    char character defects device do downstream driver drivers exercise find for from fuzz fuzzing hunt i in interface ioctl ioctls is it its kernel \
    latest linux look me misc module my new newest of on our please repo repository run some start \
    stress subsystem test testing tests that the this to tree up upstream us use using want we with you";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub repo: Option<String>,
    pub revision: Option<String>,
    pub duration_secs: Option<u64>,
    /// Words and paths that may name the target, the likeliest first.
    pub targets: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Misread {
    pub cause: String,
    pub cure: &'static str,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this file are valid")
}

static LOCATION: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?:^|[^[:alnum:]_./-])((?:[a-z+]+://|[[:word:]]+@[[:word:].-]+:|/)[!$-&*+\--:=?-Z^-z~]+)"#,
    )
});
static DURATION: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?ix) (?: (?-u:\b) (\d+(?:\.\d+)? | half\ an? | an? | one | two | three | five | ten)
                  | ([半一二两三四五六七八九十]+) ) [\s-]* 个? (半)? \s*
          ( (?:seconds?|secs?|minutes?|mins?|hours?|hrs?|days?)(?-u:\b) | 秒钟? | 分钟 | 小时 | 钟头 | 天 )
        | (?-u:\b) (\d+(?:\.\d+)?) \s? ([smhd]) (?-u:\b)",
    )
});
static REVISION: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let name = r"([[:alnum:]][[:word:]./+-]*)";
    [
        regex(&format!(r"(?i)(?:(?-u:\b)(?:branch|tag|commit)\s+|(?:分支|标签|提交)\s*){name}")),
        regex(&format!(r"(?i){name}\s*(?:(?-u:\b)(?:branch|tag)(?-u:\b)|分支|标签)")),
        regex(r"(?-u:\b)(v\d+\.\d+[[:word:].+-]*)"),
    ]
});
static ARCH: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)(?-u:\b)(?:(x86[_-]64|amd64)|arm64|aarch64|riscv64|ppc64le|s390x)(?-u:\b)")
});
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)([[:alnum:]_][[:word:]./+-]*)(\s*(?:driver|subsystem|module|device|驱动|子系统|模块|设备))?",
    )
});

fn is_filler(word: &str) -> bool {
    FILLER.split_whitespace().any(|filler| filler.eq_ignore_ascii_case(word))
}

pub fn read(sentence: &str) -> Result<Reading, Misread> {
    if sentence.chars().count() > LONGEST_SENTENCE {
        let cause = format!("the sentence is longer than {LONGEST_SENTENCE} characters");
        return Err(Misread { cause, cure: "say only what to test, where and for how long" });
    }
    let mut reading = Reading::default();
    // Chinese input methods also type letters and digits in their full-width forms.
    let narrow =
        |c| if ('！'..='～').contains(&c) { (c as u32 - 0xFEE0) as u8 as char } else { c };
    let mut rest: String = sentence.chars().map(narrow).collect();

    let is_repo = |location: &&str| !location.starts_with("/dev/");
    let locations = LOCATION.captures_iter(&rest).filter_map(|found| Some(found.get(1)?.as_str()));
    if let Some(location) = locations.filter(is_repo).last().map(str::to_owned) {
        rest = rest.replace(&location, " ");
        reading.repo = Some(location.trim_end_matches(['.', ':']).to_owned());
    }
    for (name, path) in TREES {
        if let Some(at) = rest.to_ascii_lowercase().find(name) {
            // What is left must not be read as the name of a branch.
            rest.replace_range(at..at + name.len(), " the ");
            reading.repo.get_or_insert(format!("{KERNEL_ORG}/{path}"));
        }
    }
    if let Some(arch) = ARCH.captures_iter(&rest).find(|arch| arch.get(1).is_none()) {
        let cause = format!("{} is not supported", &arch[0]);
        return Err(Misread { cause, cure: "test on x86_64" });
    }
    rest = ARCH.replace_all(&rest, " ").into_owned();
    if DURATION.is_match(&rest) {
        reading.duration_secs = Some(seconds(&rest)?);
        rest = DURATION.replace_all(&rest, " ").into_owned();
    }
    let mut named = REVISION.iter().flat_map(|pattern| pattern.captures_iter(&rest));
    if let Some(name) =
        named.find_map(|found| found.get(1).filter(|name| !is_filler(name.as_str())))
    {
        reading.revision = Some(name.as_str().trim_end_matches('.').to_owned());
        let range = name.range();
        drop(named);
        rest.replace_range(range, " the ");
    }

    let rest = rest.replace("/dev/", " ");
    let mut words: Vec<(bool, &str)> = WORD
        .captures_iter(&rest)
        .filter_map(|found| {
            let word = found.get(1)?.as_str().trim_end_matches(['.', '/']);
            let is_marked = found.get(2).is_some() || word.contains('/');
            (!is_filler(word)).then_some((!is_marked, word))
        })
        .collect();
    words.sort_by_key(|(unmarked, _)| *unmarked);
    reading.targets = words.into_iter().map(|(_, word)| word.to_owned()).collect();
    Ok(reading)
}

/// Reads a length of time such as `90`, `90s`, `1h30m`, `2 minutes` or `半小时`.
pub fn duration(text: &str) -> Result<u64, Misread> {
    let mut spaced = regex(r"([[:alpha:]])(\d)").replace_all(text.trim(), "$1 $2").into_owned();
    if spaced.bytes().all(|byte| byte.is_ascii_digit()) {
        spaced.push('s');
    }
    if !DURATION.replace_all(&spaced, "").trim().is_empty() {
        let cause = format!("{text:?} is not a length of time");
        return Err(Misread { cause, cure: "write it like 90s, 10m or 1h30m" });
    }
    seconds(&spaced)
}

fn seconds(text: &str) -> Result<u64, Misread> {
    let total =
        DURATION.captures_iter(text).try_fold(0u64, |sum, found| sum.checked_add(span(&found)?));
    total.filter(|total| (1..=LONGEST_DURATION).contains(total)).ok_or_else(|| Misread {
        cause: "the duration is not between 1 second and 7 days".into(),
        cure: "give one in that range",
    })
}

fn span(found: &Captures<'_>) -> Option<u64> {
    let amount = found.get(1).or(found.get(2)).or(found.get(5))?.as_str().to_lowercase();
    let unit = match found.get(4).or(found.get(6))?.as_str().to_lowercase().chars().next()? {
        's' | '秒' => 1,
        'm' | '分' => 60,
        'd' | '天' => 24 * 3600,
        _ => 3600,
    };
    let and_a_half = if found.get(3).is_some() { 500 } else { 0 };
    Some(thousandths(&amount)?.checked_add(and_a_half)?.checked_mul(unit)? / 1000)
}

fn thousandths(amount: &str) -> Option<u64> {
    let whole = match amount {
        "半" | "half a" | "half an" => return Some(500),
        "a" | "an" | "one" => 1,
        "two" => 2,
        "three" => 3,
        "five" => 5,
        "ten" => 10,
        _ if amount.is_ascii() => {
            let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
            return format!("{whole}{fraction:0<3.3}").parse().ok();
        }
        _ => amount.replace('两', "二").chars().try_fold(0u64, |sum, numeral| match numeral {
            '十' => sum.max(1).checked_mul(10),
            _ => sum.checked_add(
                "一二三四五六七八九".chars().position(|digit| digit == numeral)? as u64 + 1,
            ),
        })?,
    };
    whole.checked_mul(1000)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[track_caller]
    fn check(sentence: &str, repo: &str, revision: &str, seconds: u64, targets: &[&str]) {
        let reading = read(sentence).unwrap();
        assert_eq!(reading.repo.unwrap_or_default().trim_start_matches(KERNEL_ORG), repo);
        assert_eq!(reading.revision.unwrap_or_default(), revision);
        assert_eq!(reading.duration_secs.unwrap_or_default(), seconds);
        assert_eq!(reading.targets, targets);
    }

    #[test]
    fn it_reads_english() {
        check(
            "test io_uring on the latest linux-next",
            "/next/linux-next.git",
            "",
            0,
            &["io_uring"],
        );
        check(
            "Fuzz the uinput driver on branch rel/5.10 for 1.5 hours.",
            "",
            "rel/5.10",
            5400,
            &["uinput"],
        );
        check(
            "on the main branch of /srv/linux.git, fuzz fs/fuse/ 90s",
            "/srv/linux.git",
            "main",
            90,
            &["fs/fuse"],
        );
        check("stress /dev/tun at v6.1.5 on x86_64 for half an hour", "", "v6.1.5", 1800, &["tun"]);
        check(
            "quickly test the 9p module in https://example.org/k.git.",
            "https://example.org/k.git",
            "",
            0,
            &["9p", "quickly"],
        );
    }

    #[test]
    fn it_reads_chinese() {
        check(
            "请在最新的 linux-next 分支上，针对 io_uring 子系统进行测试",
            "/next/linux-next.git",
            "",
            0,
            &["io_uring"],
        );
        check("在/srv/k的devel分支上测试tun驱动二十五分钟", "/srv/k", "devel", 1500, &["tun"]);
        check("主线上测试ｂｐｆ，跑１个半小时", "/torvalds/linux.git", "", 5400, &["bpf"]);
    }

    #[test]
    fn it_refuses_what_it_cannot_do() {
        assert!(read("test tun on arm64").unwrap_err().cause.contains("arm64"));
        assert!(read("test tun for 99999999999999999999 days").is_err());
        assert!(read(&"x".repeat(LONGEST_SENTENCE + 1)).is_err());
    }

    #[test]
    fn durations_come_in_many_forms() {
        for (text, seconds) in
            [("90", 90), ("2m", 120), ("1h30m", 5400), ("10 minutes", 600), ("半小时", 1800)]
        {
            assert_eq!(duration(text), Ok(seconds), "{text}");
        }
        for text in ["", "0", "soon", "-5m", "8d", "5 parsecs"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_text_gives_an_empty_target_or_a_wild_duration(
            sentence in "(\\PC|branch |分支|主线|linux-next|[0-9.]{1,22}|十|半| hours|/|İ){0,30}"
        ) {
            if let Ok(reading) = read(&sentence) {
                prop_assert!(reading.targets.iter().all(|target| !target.is_empty()));
                prop_assert!(reading.duration_secs.is_none_or(|seconds| seconds <= LONGEST_DURATION));
            }
        }
    }
}
