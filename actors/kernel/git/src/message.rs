//! Parses a commit message for references to other commits: `Fixes:` tags, reverts and backport
//! markers.
//!
//! The parser runs on every commit of Linux, so it rejects most lines by their first letter.

/// The subject prefixes with which the Android and ChromeOS trees mark a backport.
pub(crate) const BACKPORT_SUBJECTS: [&str; 3] = ["UPSTREAM: ", "BACKPORT: ", "FROMGIT: "];
/// The minimum number of digits of a hash after `Fixes:` with its colon.
const MIN_DIGITS_IN_TAG: usize = 5;
/// The minimum number of digits of a hash anywhere else.
const MIN_DIGITS_IN_PROSE: usize = 7;
const MAX_WRAPPED_LINES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relation {
    Fixes,
    Reverts,
    /// The backport marker of a stable or vendor tree, such as `commit X upstream.`
    Backports,
    /// The marker of `git cherry-pick -x`. It does not prove a backport, since a pick from another
    /// branch of the same tree leaves it too.
    Picks,
}

/// A reference in a commit message to another commit.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Mention<'a> {
    pub(crate) relation: Relation,
    /// The hash's hex digits. Empty if the tag gives only a subject.
    pub(crate) hash: &'a [u8],
    /// The quoted subject after [`normalize_subject`]. Empty if no subject is quoted.
    pub(crate) subject: Vec<u8>,
}

impl Relation {
    pub(crate) fn is_copy(self) -> bool {
        matches!(self, Self::Backports | Self::Picks)
    }
}

/// Reduces a subject to its lower-case letters and digits, without any backport prefix. People
/// change the quotes, line breaks and case when they cite a subject.
pub(crate) fn normalize_subject(mut subject: &[u8]) -> impl Iterator<Item = u8> {
    while let Some(rest) =
        BACKPORT_SUBJECTS.iter().find_map(|it| subject.strip_prefix(it.as_bytes()))
    {
        subject = rest;
    }
    let is_kept = |byte: &&u8| byte.is_ascii_alphanumeric() || !byte.is_ascii();
    subject.iter().filter(is_kept).map(u8::to_ascii_lowercase)
}

/// The subject of a commit message, which is its first paragraph.
pub(crate) fn subject(message: &[u8]) -> &[u8] {
    let is_end = |at: &usize| matches!(message[at + 1..], [] | [b'\n', ..] | [b'\r', b'\n', ..]);
    &message[..memchr::memchr_iter(b'\n', message).find(is_end).unwrap_or(message.len())]
}

fn skip<'a>(text: &'a [u8], bytes: &[u8]) -> &'a [u8] {
    &text[text.iter().take_while(|byte| bytes.contains(byte)).count()..]
}

/// If `text` starts with `words`, returns the rest. Case is ignored, and the words may be separated
/// by any spaces or hyphens.
fn strip_words<'a>(text: &'a [u8], words: &str) -> Option<&'a [u8]> {
    words.split(' ').try_fold(text, |text, word| {
        let (start, rest) = text.split_at_checked(word.len())?;
        start.eq_ignore_ascii_case(word.as_bytes()).then(|| skip(rest, b" \t-"))
    })
}

/// If `text` starts with a whole word of hex digits, returns that word and the rest.
fn parse_hash(text: &[u8], min_digits: usize) -> Option<(&[u8], &[u8])> {
    let (hash, rest) = text.split_at(text.iter().take_while(|it| it.is_ascii_hexdigit()).count());
    let is_word = rest.first().is_none_or(|next| !next.is_ascii_alphanumeric() && *next != b'_');
    (is_word && (min_digits..=64).contains(&hash.len())).then_some((hash, rest))
}

pub(crate) fn mentions(message: &[u8]) -> Vec<Mention<'_>> {
    let (mut found, mut start, mut in_inclusion_header) = (Vec::new(), 0, false);
    let (mut is_reverting, mut has_reverted, mut is_quoting) = (false, false, false);
    for end in memchr::memchr_iter(b'\n', message).chain([message.len()]) {
        let (line, following) = (skip(&message[start..end], b" \t[("), &message[end..]);
        let is_indented = matches!(message[start..end], [b' ' | b'\t', ..]);
        start = end + 1;
        // The tags of a quoted commit are not this commit's.
        is_quoting &= is_indented || line.trim_ascii().is_empty() || is_field(line);
        if is_quoting && is_indented {
            continue;
        } else if let Some((hash, quoted_subject)) = log_entry(line, following) {
            is_quoting = has_reverted || !is_copied_from(message, quoted_subject);
            let relation = Relation::Backports;
            found.extend((!is_quoting).then(|| Mention { relation, hash, subject: Vec::new() }));
            continue;
        }
        let mut is_trailer = false;
        let named = |relation, text| {
            let (hash, rest) = parse_hash(skip(text, b": \t"), MIN_DIGITS_IN_PROSE)?;
            Some((Mention { relation, hash, subject: Vec::new() }, skip(rest, b" \t\r]).")))
        };
        let marked =
            |relation, words| strip_words(line, words).and_then(|rest| named(relation, rest));
        let mut mention = match line.first().map(u8::to_ascii_lowercase) {
            Some(b'f') => {
                strip_words(line, "fixes").and_then(|rest| parse_fixes_tag(rest, following))
            }
            Some(b't') => marked(Relation::Reverts, "this reverts commit").map(|it| it.0),
            Some(b'b') => marked(Relation::Picks, "backported from commit").map(|it| it.0),
            Some(b'u') => marked(Relation::Backports, "upstream commit")
                .filter(|it| it.1.is_empty())
                .map(|it| it.0),
            Some(b'c') => marked(Relation::Backports, "commit")
                .filter(|(_, rest)| {
                    strip_words(rest, "upstream").is_some_and(|it| skip(it, b" \t\r]).").is_empty())
                        || in_inclusion_header && rest.is_empty()
                })
                .or_else(|| marked(Relation::Picks, "cherry picked from commit"))
                .map(|it| it.0),
            Some(b'g' | b'm' | b's') => {
                in_inclusion_header |= strip_words(line, "mainline inclusion")
                    .or(strip_words(line, "stable inclusion"))
                    .is_some();
                is_trailer = true;
                let words = ["git commit", "master commit"];
                let marker = words.into_iter().find_map(|it| marked(Relation::Backports, it));
                marker.filter(|it| it.1.is_empty()).map(|it| it.0)
            }
            _ => None,
        };
        in_inclusion_header &= mention.is_none();
        // A stable tree's revert says "This reverts commit X which is commit Y upstream". If the
        // line breaks before "commit Y", the second line looks like a backport marker, but it is
        // part of the revert.
        is_reverting &= !line.trim_ascii().is_empty();
        if let Some(mention) = &mut mention {
            is_reverting |= mention.relation == Relation::Reverts;
            if is_reverting && mention.relation == Relation::Backports && !is_trailer {
                mention.relation = Relation::Reverts;
            }
        }
        // A revert may go on to repeat the old message. Only a trailer after that is its own marker.
        let is_repeated = |it: &mut Mention<'_>| match it.relation {
            Relation::Reverts => false,
            Relation::Backports => !is_trailer || is_indented,
            Relation::Picks | Relation::Fixes => is_indented,
        };
        mention.take_if(|it| has_reverted && is_repeated(it));
        has_reverted |= is_reverting;
        found.extend(mention);
    }
    // Some people write a revert by hand, and name the commit only in the subject.
    if let Some(quoted) = message.strip_prefix(b"Revert \"").filter(|_| !has_reverted) {
        let subject = normalize_subject(subject(quoted)).collect();
        found.push(Mention { relation: Relation::Reverts, hash: &[], subject });
    }
    found
}

/// Whether a line is a header or a trailer such as `Bugzilla: 1`, as opposed to prose.
fn is_field(line: &[u8]) -> bool {
    let name = line.iter().take_while(|it| it.is_ascii_alphabetic() || b"- ".contains(it)).count();
    (1..=20).contains(&name) && line.get(name) == Some(&b':')
}

/// If `line` starts an entry as `git log` prints it, returns the entry's hash and its subject.
fn log_entry<'a>(line: &'a [u8], following: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (hash, rest) = parse_hash(line.strip_prefix(b"commit ")?, MIN_DIGITS_IN_PROSE)?;
    let mut lines = following.split(|byte| *byte == b'\n').skip(1).map(<[u8]>::trim_ascii);
    let is_entry = rest.trim_ascii().is_empty() && lines.next()?.starts_with(b"Author:");
    let mut after_header = lines.skip_while(|it| !it.is_empty());
    is_entry.then(|| (hash, after_header.find(|it| !it.is_empty()).unwrap_or_default()))
}

/// Whether a log entry in `message` is the original of a backport, as RHEL writes it. Upstream's
/// messages quote entries too, but they have other subjects and explain them in prose.
fn is_copied_from(message: &[u8], quoted_subject: &[u8]) -> bool {
    let [own, quoted] =
        [subject(message), quoted_subject].map(|it| Vec::from_iter(normalize_subject(it)));
    let is_revert = |subject: &[u8]| memchr::memmem::find(subject, b"revert").is_some();
    let lines = Vec::from_iter(message.split(|byte| *byte == b'\n'));
    let mut paragraphs =
        lines.split(|it| it.trim_ascii().is_empty()).skip(1).filter_map(|it| it.first());
    let is_prose = |line: &[u8]| {
        !matches!(line, [b' ' | b'\t', ..]) && !is_field(line) && !line.starts_with(b"commit ")
    };
    is_revert(&own) == is_revert(&quoted) && !quoted.is_empty() && own.ends_with(&quoted)
        || !own.starts_with(b"revert") && !paragraphs.any(|it| is_prose(it))
}

/// Parses a `Fixes:` tag. `text` is the rest of the line after the word "Fixes", and `following` is
/// the rest of the message.
fn parse_fixes_tag<'a>(text: &'a [u8], following: &'a [u8]) -> Option<Mention<'a>> {
    let mut following = following.split(|byte| *byte == b'\n').skip(1).map(<[u8]>::trim_ascii);
    let (has_colon, mut text) = (text.starts_with(b":"), skip(text, b": \t\r"));
    if has_colon && text.is_empty() {
        text = following.next().filter(|next| parse_hash(next, MIN_DIGITS_IN_PROSE).is_some())?;
    }
    let text = strip_words(text, "commit").map_or(text, |rest| skip(rest, b": "));
    let bare = skip(text, b"([<'\"");
    let (hash, rest) = if strip_words(bare, "http").is_some() {
        let (url, rest) =
            bare.split_at(bare.iter().take_while(|it| !it.is_ascii_whitespace()).count());
        let parts = url.split(|byte| b"/=@".contains(byte));
        // A short, all-decimal number in a URL is more likely a ticket number than a hash.
        let is_hash =
            |(hash, _): &(&[u8], _)| hash.len() >= 12 || hash.iter().any(u8::is_ascii_alphabetic);
        let hash = parts.filter_map(|part| parse_hash(part, MIN_DIGITS_IN_PROSE)).rfind(is_hash);
        (hash.map_or(&[][..], |it| it.0), rest)
    } else {
        match parse_hash(bare, if has_colon { MIN_DIGITS_IN_TAG } else { MIN_DIGITS_IN_PROSE }) {
            Some(found) => found,
            None if has_colon => (&[][..], text),
            None => return None,
        }
    };
    // An unclosed bracket or quote means that the subject continues on the next line.
    let is_open = |text: &[u8]| {
        let count = |wanted| text.iter().filter(|byte| **byte == wanted).count();
        count(b'(') > count(b')') || count(b'"') % 2 == 1
    };
    let (mut quoted, mut wrapped) = (rest.to_vec(), rest.to_vec());
    for next in following.take(MAX_WRAPPED_LINES).take_while(|next| !next.is_empty()) {
        if !(is_open(&wrapped) || wrapped.trim_ascii().is_empty() && next.starts_with(b"(\"")) {
            break;
        }
        wrapped.extend(next);
        if !is_open(&wrapped) {
            quoted.clone_from(&wrapped);
        }
    }
    quoted.truncate(memchr::memmem::rfind(&quoted, b"\")").unwrap_or(quoted.len()));
    let subject = Vec::from_iter(normalize_subject(skip(&quoted, b" \t:([<'\"")));
    (!hash.is_empty() || !subject.is_empty()).then_some(Mention {
        relation: Relation::Fixes,
        hash,
        subject,
    })
}

/// The hashes after `#` in `Cc: stable@...` lines. They name commits to backport before this one.
pub(crate) fn stable_prerequisites(message: &[u8]) -> impl Iterator<Item = &[u8]> {
    let requests = message
        .split(|byte| *byte == b'\n')
        .filter_map(|line| strip_words(line.trim_ascii(), "cc:"));
    let requests = requests.filter(|line| memchr::memmem::find(line, b"stable@").is_some());
    requests.filter_map(|line| {
        let mut words = line[memchr::memchr(b'#', line)?..].split(|byte| b" \t:#".contains(byte));
        words.find_map(|word| Some(parse_hash(word, MIN_DIGITS_IN_PROSE)?.0))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<(Relation, String, String)> {
        let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).to_lowercase();
        let message = format!("A subject\n\nSome text.\n{text}\nLink: https://example.org/1\n");
        mentions(message.as_bytes())
            .iter()
            .map(|it| (it.relation, lossy(it.hash), lossy(&it.subject)))
            .collect()
    }

    #[test]
    fn a_tag_is_read_in_each_of_its_spellings() {
        let (hash, subject) = ("1a2b3c4d5e6f", "netaddthing");
        for (text, hash, subject) in [
            ("Fixes: 1a2b3c4d5e6f (\"net: add thing()\")", hash, subject),
            ("\t FIXES:1A2B3C4D5E6F ('net: Add thing()')\r", hash, subject),
            ("fixes 1a2b3c4d5e6f net: add thing", hash, subject),
            ("Fixes : commit 1a2b3c4d5e6f (net: add thing)", hash, subject),
            ("Fixes: <1a2b3c4d5e6f> \"net: add thing\"", hash, subject),
            ("Fixes: 1a2b3c4d5e6f (\"net: add\n thing()\")", hash, subject),
            ("Fixes: 1a2b3c4d5e6f (net: add\nthing)", hash, subject),
            ("Fixes: 1a2b3c4d5e6f\n(\"net: add thing\")", hash, subject),
            ("Fixes: 1a2b3c4d5e6f (\"net: add thing", hash, subject),
            ("Fixes: 1a2b3c4d5e6f (\"net:\nadd\nthing()\") # v5.4+", hash, subject),
            ("Fixes:\n  1a2b3c4d5e6f (\"net: add thing\")", hash, subject),
            ("Fixes: https://example.org/c/1a2b3c4", "1a2b3c4", ""),
            ("Fixes: 1a2b3", "1a2b3", ""),
            ("Fixes: https://example.org/linux.git/commit/?id=1a2b3c4d5e6f", hash, ""),
            ("Fixes: https://example.org/bug/7 (\"net: add thing\")", "", subject),
            ("Fixes: (\"net: add thing\")", "", subject),
        ] {
            assert_eq!(read(text), [(Relation::Fixes, hash.into(), subject.into())], "{text}");
        }
        assert_eq!(read("Fixes: 1a2b3c4\nFixes: 5d6e7f8").len(), 2);
    }

    #[test]
    fn markers_are_read_and_prose_is_not() {
        for (text, relation) in [
            ("commit 1a2b3c4d5e6f upstream.", Relation::Backports),
            ("ANBZ: #12\n\nCommit  1a2b3c4d5e6f Upstream", Relation::Backports),
            ("[upstream commit 1a2b3c4d5e6f ].", Relation::Backports),
            (
                "mainline inclusion\nfrom mainline-v6.7\ncommit 1a2b3c4d5e6f\ncategory: bugfix",
                Relation::Backports,
            ),
            ("Git-commit: 1a2b3c4d5e6f", Relation::Backports),
            ("master commit: 1a2b3c4d5e6f\nmaster date: 2024-01-01", Relation::Backports),
            (
                "\ncommit 1a2b3c4d5e6f\nAuthor: A <a@example.org>\n\n    A subject",
                Relation::Backports,
            ),
            ("(cherry-picked from commit 1a2b3c4d5e6f)", Relation::Picks),
            ("This reverts commit 1a2b3c4d5e6f.", Relation::Reverts),
        ] {
            assert_eq!(read(text), [(relation, "1a2b3c4d5e6f".into(), String::new())], "{text}");
        }
        for prose in [
            "commit 1a2b3c4d5e6f (\"net: add thing\") made it so.",
            "commit 1a2b3c4d5e6f",
            "commit 1a2b3c4d5e6f upstream is not wanted here.",
            "Upstream commit 1a2b3c4d5e6f added it.",
            "\ncommit 1a2b3c4d5e6f\nAuthor: A\n\n    Another subject\n\n    Fixes: 5d6e7f8\n\nbroke it.",
            "This fixes 1a2b3c4d5e6f.",
            "Fixes a leak.",
            "fixes 10000 warnings",
            "Fixes:",
        ] {
            assert_eq!(read(prose), [], "{prose}");
        }
    }

    #[test]
    fn the_markers_of_a_message_that_a_revert_repeats_are_not_its_own() {
        let revert = || (Relation::Reverts, "1a2b3c4".to_owned(), String::new());
        for repeated in [
            "commit 1a2b3c4\nAuthor: A\nDate: today\n\n    A subject\n\n    [ upstream commit 5d6e7f8 ]",
            "The old message was:\n\ncommit 5d6e7f8 upstream.",
            "  Fixes: 5d6e7f8\n  (cherry picked from commit 5d6e7f8)\n  Git-commit: 5d6e7f8",
        ] {
            assert_eq!(read(&format!("This reverts commit 1a2b3c4.\n\n{repeated}")), [revert()]);
        }
        let own = || (Relation::Backports, "5d6e7f8".to_owned(), String::new());
        assert_eq!(
            read("commit 5d6e7f8 upstream.\n\nThis reverts commit 1a2b3c4."),
            [own(), revert()]
        );
        assert_eq!(
            read("This reverts commit 1a2b3c4.\n\nmaster commit: 5d6e7f8"),
            [revert(), own()]
        );
    }

    #[test]
    fn a_cc_stable_line_names_prerequisites() {
        let message = b"Cc: <stable@vger.kernel.org> # 6.1.x: 1a2b3c4: net: add\nCc: stable@vger.kernel.org # 6.1.x\n";
        assert_eq!(Vec::from_iter(stable_prerequisites(message)), [b"1a2b3c4"]);
    }
}
