//! Lengths of time, as people write them in English and Chinese.

use abaci_messages::message;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{MAX_DURATION_SECS, SentenceError, Unparsed, regex};

static DURATION: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?ix) (?: (?-u:\b) (\d+(?:\.\d+)? | half\ an? | an?
                    | (?:twenty|thirty|forty|fifty|sixty|ninety) (?:[\ -](?:one|two|three|four|five|six|seven|eight|nine))?
                    | one | two | three | four | five | six | seven | eight | nine | ten | eleven | twelve | fifteen)
                  | ([半一二两三四五六七八九十百]+) ) [\s-]* 个? (半 | and\ a\ half)? \s*
          ( (?:seconds?|secs?|minutes?|mins?|hours?|hrs?|days?|weeks?)(?-u:\b) | 秒钟? | 分钟? | 小时 | 钟头 | 刻钟 | 天 | 周 | 星期 )
          (\ and\ a\ half)?
        | (?-u:\b) (\d+(?:\.\d+)?) \s? ((?-i:[smhd]|H)) (?-u:\b)",
    )
});
static NIGHT: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)over ?night|all night|通宵|过夜|一整?个?(?:晚上?|夜)"));
const HOURS_OF_A_NIGHT: &str = " 8 hours ";

/// Removes all durations from `rest`, and returns their sum in seconds.
pub(super) fn take(rest: &mut Unparsed) -> Result<Option<u64>, SentenceError> {
    let past = regex(
        r"(?i)(?:(?:last|past)\s+|最近\s*|过去\s*)(?:\S+\s+|\S{1,3}?)?(?:days?|weeks?|months?|天|周|星期|个月)",
    );
    if let Some(past) = past.find(&rest.0) {
        return Err(SentenceError {
            cause: message!(sentence_time_in_past, words = format!("{:?}", past.as_str())),
            cure: message!(sentence_cure_time_in_past),
        });
    }
    // Hide 分支 (branch), so that its 分 is not read as "minute".
    rest.0 = rest.0.replace("分支", "\u{fffb}");
    rest.0 = NIGHT.replace(&rest.0, HOURS_OF_A_NIGHT).into_owned();
    rest.0 = regex(r"(\d[dhm])(\d+[hms])").replace_all(&rest.0, "$1 $2 ").into_owned();
    let seconds = DURATION.is_match(&rest.0).then(|| seconds(&rest.0)).transpose()?;
    rest.0 = DURATION.replace_all(&rest.0, " the ").replace('\u{fffb}', "分支");
    Ok(seconds)
}

/// Reads a length of time such as `90`, `90s`, `1h30m`, `2 minutes` or `半小时`.
pub fn duration(text: &str) -> Result<u64, SentenceError> {
    let mut spaced = regex(r"([[:alpha:]])(\d)").replace_all(text.trim(), "$1 $2").into_owned();
    if spaced.bytes().all(|byte| byte.is_ascii_digit()) {
        spaced.push('s');
    }
    if !DURATION.replace_all(&spaced, "").trim().is_empty() {
        let cause = message!(sentence_not_a_duration, text = format!("{text:?}"));
        return Err(SentenceError { cause, cure: message!(sentence_cure_duration_format) });
    }
    seconds(&spaced)
}

fn seconds(text: &str) -> Result<u64, SentenceError> {
    let total =
        DURATION.captures_iter(text).try_fold(0u64, |sum, found| sum.checked_add(span(&found)?));
    total.filter(|total| (1..=MAX_DURATION_SECS).contains(total)).ok_or_else(|| SentenceError {
        cause: message!(sentence_duration_out_of_range),
        cure: message!(sentence_cure_duration_range),
    })
}

fn span(found: &Captures<'_>) -> Option<u64> {
    let amount = found.get(1).or(found.get(2)).or(found.get(6))?.as_str().to_lowercase();
    let unit = match found.get(4).or(found.get(7))?.as_str().to_lowercase().chars().next()? {
        's' | '秒' => 1,
        'm' | '分' => 60,
        '刻' => 15 * 60,
        'd' | '天' => 24 * 3600,
        'w' | '周' | '星' => 7 * 24 * 3600,
        _ => 3600,
    };
    let and_a_half = if found.get(3).or(found.get(5)).is_some() { 500 } else { 0 };
    Some(thousandths(&amount)?.checked_add(and_a_half)?.checked_mul(unit)? / 1000)
}

fn thousandths(amount: &str) -> Option<u64> {
    let whole = match amount {
        "半" | "half a" | "half an" => return Some(500),
        "a" | "an" => 1,
        _ if amount.starts_with(|c: char| c.is_ascii_alphabetic()) => {
            let small =
                "one two three four five six seven eight nine ten eleven twelve - - fifteen";
            let tens = "- twenty thirty forty fifty sixty - - ninety";
            let place =
                |list: &str, word| Some(list.split(' ').position(|it| it == word)? as u64 + 1);
            let value = |word| place(small, word).or(place(tens, word).map(|tens| 10 * tens));
            amount.split([' ', '-']).map(value).sum::<Option<u64>>()?
        }
        _ if amount.is_ascii() => {
            let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
            return format!("{whole}{fraction:0<3.3}").parse().ok();
        }
        _ => {
            let (mut sum, mut digit) = (0u64, 0);
            for numeral in amount.replace('两', "二").chars() {
                match numeral {
                    '十' | '百' => {
                        sum += std::mem::take(&mut digit).max(1)
                            * if numeral == '十' { 10 } else { 100 };
                    }
                    _ => {
                        digit =
                            "一二三四五六七八九".chars().position(|it| it == numeral)? as u64 + 1
                    }
                }
            }
            sum + digit
        }
    };
    whole.checked_mul(1000)
}
