//! Finds the words of a sentence that ask for a verdict on unmerged patches.

use super::{Unparsed, regex};

/// How a sentence speaks of a patch series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeriesWords {
    /// The last `count` commits. `is_own` says that they are the speaker's, as in "my last commit".
    LastCommits {
        count: u32,
        is_own: bool,
    },
    Uncommitted,
    /// The patches are given apart from the sentence, as in "this patch series".
    GivenElsewhere,
}

pub(super) fn take(rest: &mut Unparsed) -> Option<SeriesWords> {
    let uncommitted = regex(
        r"(?i)((?-u:\b)(?:(?:uncommitt?ed|unstaged|staged)(?:\s+(?:changes?|edits?|work|diff))?|my\s+(?:work(?:ing)?[ -]?(?:tree|directory|copy)|local\s+(?:changes?|edits?)))(?-u:\b)|(?:未|没有?)提交的?(?:修改|改动|更改|变更|代码)?|工作区(?:[里中]?的?(?:修改|改动|更改))?)",
    );
    let last = regex(
        r"(?i)((?:(?-u:\b)my\s+|我的?)?(?:(?-u:\b)(?:last|latest|newest|most\s+recent|top)\s+(?:(?<en>\d{1,6}|two|three|four|five|six|seven|eight|nine|ten)\s*(?:commits?|patch(?:es)?)|commit|patch)(?-u:\b)|(?:最近|最新|最后|上|刚才)的?\s*(?:那?(?<zh>\d{1,6}|[一两二三四五六七八九十])?\s*[个次条笔])?\s*(?:提交|补丁|commits?)))",
    );
    let elsewhere = regex(
        r"(?i)((?-u:\b)(?:patch[ -]?(?:series|set)|(?:this|these|my|the\s+attached)\s+(?:series|patch(?:es|[ -]?(?:series|set))?|mailbox|mbox|pull\s+request|merge\s+request))(?-u:\b)|补丁(?:系列|集|组)|(?:[这此该][个组些套批]?|我的)(?:系列)?补丁(?:系列|集|组)?)",
    );
    // In "A on the latest commit", the words say where to test and not what.
    let is_place = |before: &str, words: &str| {
        regex(r"(?i)(?:(?-u:\b)(?:on|at|with|against|using)\s+(?:the\s+)?|在|基于)$")
            .is_match(before)
            && !words.contains(|c: char| c.is_ascii_digit())
    };
    if rest.take(&uncommitted).is_some() {
        return Some(SeriesWords::Uncommitted);
    } else if let Some(found) = last.captures(&rest.0) {
        let (range, words) = (found.get(1)?.range(), found[1].to_lowercase());
        let count = found.name("en").or(found.name("zh")).map_or(1, |it| count(it.as_str()));
        let is_own = words.starts_with("my") || words.starts_with('我');
        let is_series = is_own || count > 1 || !is_place(&rest.0[..range.start], &words);
        rest.0.replace_range(range, " the ");
        return is_series.then_some(SeriesWords::LastCommits { count, is_own });
    }
    rest.take(&elsewhere).map(|_| SeriesWords::GivenElsewhere)
}

fn count(word: &str) -> u32 {
    let names = [
        "一",
        "two两二",
        "three三",
        "four四",
        "five五",
        "six六",
        "seven七",
        "eight八",
        "nine九",
        "ten十",
    ];
    let named = (1..).zip(names).find(|(_, it)| it.contains(&word.to_lowercase()));
    word.parse().ok().or(named.map(|it| it.0)).unwrap_or(1)
}
