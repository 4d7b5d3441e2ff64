//! Reads from a commit message how much the commit sounds like a fix.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

fn words(list: &str) -> Regex {
    Regex::new(&format!(r"(?-u:\b)(?:{})(?-u:\b)", list.replace(' ', "|"))).expect("valid")
}

static REPAIR: LazyLock<Regex> = LazyLock::new(|| {
    words(
        "fix(?:e[sd]|ing)? avoid prevent correct(?:ly)? repair properly don'?t do.not never \
           silence work.?around restore guard validate missing ensure",
    )
});
static SYMPTOM: LazyLock<Regex> = LazyLock::new(|| {
    words(
        "crash[a-z]* panic[a-z]* oops segfault leak[a-z]* overflow[a-z]* underflow overrun \
           deadlock[a-z]* races? racy corrupt[a-z]* hangs? stale uninitiali[sz]ed \
           undefined.behaviou?r unaligned misaligned use.after.free double.free out.of.bounds \
           null.(?:pointer|deref[a-z]*) k?(?:a|ub|m|c|t)san sanitizers? syzbot syzkaller lockdep \
           regression infinite wrong(?:ly)? incorrect(?:ly)? broken breaks? bug warnings? \
           fail(?:s|ed|ures?)? errors?",
    )
});
static NOT_A_REPAIR: LazyLock<Regex> = LazyLock::new(|| {
    words(
        "adds? support introduce implement new refactor rename move clean.?up simplify \
           optimi[sz]e convert typos? spelling comments? document[a-z]* unused style split export \
           allow enable extend",
    )
});
static REMEDY: LazyLock<Regex> =
    LazyLock::new(|| words("fix[a-z]* avoid[a-z]* prevent[a-z]* instead"));
static REPORT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^(?:reported-(?:by|at)|closes|bugzilla|buglink|coverity|addresses-coverity)")
        .expect("valid")
});
static CVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"cve-[0-9]{4}-[0-9]{4,}").expect("valid"));
/// Captures the series in a request such as `Cc: stable@vger.kernel.org # v6.1+`.
static STABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^ *cc:.*stable@[^#\n]*(?:# *v?([0-9]+)\.([0-9]+)(?:\.[0-9x]+)? *\+)?")
        .expect("valid")
});

#[derive(Debug, Default)]
pub(super) struct Wording {
    /// The sum of the points for the signs below, and against the signs of other work.
    pub(super) points: i32,
    /// The words that make it sound like a fix, in the order of their weight.
    pub(super) signs: Vec<String>,
    pub(super) cves: Vec<String>,
    /// If the commit asks to be backported, the oldest series that it names, or else 0.0.
    pub(super) stable_since: Option<[u32; 2]>,
    /// Whether the author asks that no tool picks the commit for a stable tree.
    pub(super) opts_out: bool,
}

impl Wording {
    pub(super) fn of(message: &[u8]) -> Self {
        let message = String::from_utf8_lossy(message).to_ascii_lowercase();
        let (subject, body) = message.split_once('\n').unwrap_or((&message, ""));
        let summary = subject.rsplit_once(": ").map_or(subject, |it| it.1);
        let mut wording = Self::default();
        let mut add = |points, sign: &str| {
            wording.points += points;
            wording.signs.extend(
                (points > 0 && !wording.signs.iter().any(|it| it == sign)).then(|| sign.into()),
            );
        };
        let places = [
            (&REPAIR, summary, 3),
            (&SYMPTOM, summary, 2),
            (&REPORT, body, 2),
            (&REMEDY, body, 1),
            (&NOT_A_REPAIR, summary, -2),
        ];
        for (pattern, text, points) in places {
            pattern.find(text).into_iter().for_each(|it| add(points, it.as_str()));
        }
        let mut stems = BTreeSet::new();
        let symptoms = SYMPTOM.find_iter(body).map(|it| it.as_str());
        symptoms
            .filter(|it| stems.insert(it.get(..4).unwrap_or(it)))
            .take(2)
            .for_each(|it| add(1, it));

        let cves =
            BTreeSet::from_iter(CVE.find_iter(&message).map(|it| it.as_str().to_uppercase()));
        let series = |it: regex::Captures<'_>| {
            [1, 2].map(|at| it.get(at).and_then(|it| it.as_str().parse().ok()).unwrap_or(0))
        };
        let (stable_since, opts_out) =
            (STABLE.captures_iter(body).map(series).min(), body.contains("stable+noautosel@"));
        Self { cves: Vec::from_iter(cves), stable_since, opts_out, ..wording }
    }
}
