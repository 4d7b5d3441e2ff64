//! A commit message from a model's words. The tags are never the model's.

use std::sync::LazyLock;

use abaci_events::Commit;
use abaci_git::Hash;
use regex::Regex;

const WIDTH: usize = 72;
const LONGEST_SUBJECT: usize = 100;
const LONGEST_EXPLANATION: usize = 4000;

static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?im)(\b[a-z-]+[- ]by\s*:|^\s*(fixes|cc|link|closes|change-id)\s*:).*$")
        .expect("valid")
});
/// At the start of a line, `git am` or a reader of tags would act on these.
static MARK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)^(--|diff -|index:|from\b|subject:|date:|fixes:|cc:|\[patch|>|#|.{0,4}>8)")
        .expect("valid")
});

fn paragraphs(text: &str) -> String {
    let text = text[..text.floor_char_boundary(LONGEST_EXPLANATION)].replace("\r\n", "\n");
    let options = textwrap::Options::new(WIDTH)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let paragraph = |text: &str| {
        let words = one_line(text);
        let lines = textwrap::wrap(&words, &options);
        let line =
            |line: &str| if MARK.is_match(line) { format!("\"{line}\"") } else { line.into() };
        Some(Vec::from_iter(lines.iter().map(|it| line(it))).join("\n")).filter(|it| !it.is_empty())
    };
    Vec::from_iter(TAG.replace_all(&text, "").split("\n\n").filter_map(paragraph)).join("\n\n")
}

fn one_line(text: &str) -> String {
    let words =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty());
    TAG.replace(&Vec::from_iter(words).join(" "), "").trim().into()
}

fn joined(parts: &[&str]) -> String {
    Vec::from_iter(parts.iter().map(|it| it.trim()).filter(|it| !it.is_empty())).join("\n\n") + "\n"
}

/// `file` gives the subsystem, if neither the subject nor the cause names one.
pub(super) fn written(
    subject: &str,
    explanation: &str,
    file: &str,
    cause: Option<&Commit>,
    disclosure: &str,
) -> Result<String, &'static str> {
    let (subject, body) =
        (one_line(subject.trim().lines().next().unwrap_or_default()), paragraphs(explanation));
    let subject =
        subject.strip_prefix('[').and_then(|it| it.split_once(']')).map_or(&*subject, |it| it.1);
    let subject = subject.trim().trim_end_matches('.');
    if subject.is_empty() || subject.len() > LONGEST_SUBJECT {
        return Err("the subject is empty, or too long for one line");
    } else if body.is_empty() {
        return Err("the answer has no explanation");
    }
    let stem = file.rsplit('/').next().and_then(|it| it.split('.').next()).unwrap_or_default();
    let area = cause.and_then(|it| it.subject.rsplit_once(": ")).map_or(stem, |it| it.0);
    let subject =
        if subject.contains(": ") { subject.into() } else { format!("{area}: {subject}") };
    let fixes = cause.map(|it| format!("Fixes: {} (\"{}\")\n", it.commit.short(), it.subject));
    Ok(joined(&[&subject, &body, &(fixes.unwrap_or_default() + disclosure)]))
}

/// Upstream's own message, with its sign-offs, and then what was changed for this tree.
pub(super) fn adapted(upstream: &str, fix: Hash, explanation: &str, disclosure: &str) -> String {
    let note = paragraphs(&format!(
        "[ Adapted to this tree. {} ]",
        one_line(&TAG.replace_all(explanation, ""))
    ));
    joined(&[upstream, &format!("(cherry picked from commit {fix})\n{note}\n{disclosure}")])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_gives_prose_and_no_tag_header_or_diff() {
        let cause = Commit {
            commit: "ab".repeat(20).parse().unwrap(),
            subject: "net: dev: add a cache".into(),
        };
        let said = "From: a <a@example.org>\n\nThe cache outlives the object that it points to, so the next lookup reads freed \
                    memory. Signed-off-by: b\n\n---\n\nFixes: 1234567\nsigned-off-by : c\nSigned-off-by\n: d\n";
        let message = written(
            "[PATCH v2] clear the cache.\nmore",
            said,
            "net/x.c",
            Some(&cause),
            "Assisted-by: LLM",
        );
        let expected = "net: dev: clear the cache\n\n\"From: a <a@example.org>\"\n\n\
                        The cache outlives the object that it points to, so the next lookup\nreads freed memory.\n\n\"---\"\n\n\
                        Fixes: abababababab (\"net: dev: add a cache\")\nAssisted-by: LLM\n";
        assert_eq!(message.unwrap(), expected);
        assert_eq!(written("end it", "Why.", "net/x.c", None, "").unwrap(), "x: end it\n\nWhy.\n");
        assert!(
            written("", "Why.", "", None, "").is_err()
                && written("a: b", "Acked-by: a", "", None, "").is_err()
        );
    }
}
