//! Reads the mails of a mailbox, and picks a patch series out of a whole thread.

use std::{collections::BTreeMap, fs, sync::LazyLock};

use abaci_messages::message;
use abaci_process::{Error, Result, run};
use regex::Regex;

use crate::{Author, ChangeError, Hash, Store, mailbox::ChangeResult};

static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(\d{1,4})/(\d{1,4})\b").expect("valid"));
static VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)(?:\b|patch)v(\d{1,3})(?:[\s,\]]|$)").expect("valid"));
static BASE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^base-commit: ([0-9a-f]{40})\s*$").expect("valid"));

pub struct Mail {
    /// The subject without `[PATCH]` and the like. A plain diff has none.
    pub subject: Option<String>,
    /// What the subject has before that, such as `Re: [PATCH v2 1/5]`.
    prefix: String,
    pub(crate) author: Author,
    pub(crate) body: String,
    pub(crate) diff: Vec<u8>,
}

impl Mail {
    pub(crate) fn has_diff(&self) -> bool {
        let has = |text: &[u8]| memchr::memmem::find(&self.diff, text).is_some();
        has(b"\n@@ ") || has(b"diff --git")
    }

    /// The mail's number in its series, and the length of that series.
    fn number(&self) -> Option<(u32, u32)> {
        let found = NUMBER.captures(&self.prefix)?;
        Some((found[1].parse().ok()?, found[2].parse().ok()?))
    }

    fn version(&self) -> u32 {
        VERSION.captures(&self.prefix).and_then(|it| it[1].parse().ok()).unwrap_or(1)
    }

    fn is_reply(&self) -> bool {
        self.prefix.to_lowercase().contains("re:")
    }

    fn base(&self) -> Option<Hash> {
        let texts = [self.body.as_str().into(), String::from_utf8_lossy(&self.diff)];
        texts.iter().find_map(|it| BASE.captures(it)?[1].parse().ok())
    }
}

/// The patches of a series in order, and the commit that they say they apply to.
pub struct MailedSeries {
    pub patches: Vec<Mail>,
    pub base: Option<Hash>,
}

impl MailedSeries {
    /// A thread may have replies, a cover letter and several versions, in any order. The newest
    /// version is taken, and must be whole.
    pub fn of(mut mails: Vec<Mail>) -> std::result::Result<Self, ChangeError> {
        mails.retain(|it| !it.is_reply());
        let is_patch = |it: &Mail| it.has_diff() && it.number().is_none_or(|it| it.0 > 0);
        let newest = mails.iter().filter(|it| is_patch(it)).map(Mail::version).max();
        let newest = newest.ok_or_else(|| ChangeError(message!(git_patch_has_no_diff)))?;
        // Mails with no numbers were put in order by hand, whatever their versions are.
        if mails.iter().any(|it| it.number().is_some()) {
            mails.retain(|it| it.version() == newest || it.number().is_none());
        }
        let versions = Vec::from_iter(
            mails.iter().filter(|it| is_patch(it)).map(|it| (it.subject.clone(), it.version())),
        );
        mails.retain(|it| !versions.iter().any(|new| new.0 == it.subject && new.1 > it.version()));
        let base = mails.iter().find_map(Mail::base);
        mails.retain(is_patch);
        let total = mails.iter().filter_map(Mail::number).map(|it| it.1).max().unwrap_or(0);
        let is_one_series = mails.iter().all(|it| it.number().is_some_and(|it| it.1 == total));
        if !is_one_series || mails.len() == 1 && newest == 1 {
            return Ok(Self { patches: mails, base });
        }
        let mut by_number = BTreeMap::new();
        for mail in mails {
            let number = mail.number().unwrap_or_default().0;
            if by_number.get(&number).is_some_and(|it: &Mail| it.subject != mail.subject) {
                return Err(ChangeError(message!(git_series_number_twice, number, total)));
            }
            by_number.insert(number, mail);
        }
        match (1..=total).find(|it| !by_number.contains_key(it)) {
            Some(number) => Err(ChangeError(message!(git_series_lacks_patch, number, total))),
            None => Ok(Self { patches: by_number.into_values().collect(), base }),
        }
    }
}

impl Store {
    /// Splits a mailbox of at most `limit` mails, and decodes them. A plain diff counts as one mail.
    pub fn read_mails(&self, text: &[u8], limit: usize) -> ChangeResult<Vec<Mail>> {
        let scratch = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let git = |arguments: &[&str], input: &[u8]| {
            let output = run(self.git().current_dir(&scratch).args(arguments), input, &self.cancel);
            output.map(|it| it.text())
        };
        let read = |file: &str| fs::read(scratch.path().join(file)).unwrap_or_default();
        let text =
            [text.trim_ascii_start(), if text.ends_with(b"\n") { b"" } else { b"\n" }].concat();
        let count: usize = git(&["mailsplit", "-b", "-o."], &text)?.trim().parse().unwrap_or(0);
        if count > limit {
            return Ok(Err(ChangeError(message!(git_too_many_mails, count, limit))));
        }
        let field = |info: &str, name: &str| {
            let value = info.lines().find_map(|it| it.strip_prefix(name))?.trim();
            (!value.is_empty()).then(|| value.to_owned())
        };
        let mail = |number: usize| {
            let mail = read(&format!("{number:04}"));
            let as_sent = field(&git(&["mailinfo", "-k", "message", "diff"], &mail)?, "Subject:");
            let info = git(&["mailinfo", "message", "diff"], &mail)?;
            let field = |name| field(&info, name);
            let (subject, as_sent) = (field("Subject:"), as_sent.unwrap_or_default());
            let first_word = subject.as_deref().and_then(|it| it.split(' ').next());
            let end = as_sent.rfind(subject.as_deref().unwrap_or_default());
            let end = end.or_else(|| as_sent.rfind(first_word?)).unwrap_or(as_sent.len());
            let named = field("Author:")
                .zip(field("Email:"))
                .and_then(|(name, address)| Author::parse(&format!("{name} <{address}>")));
            let time = field("Date:").and_then(|it| chrono::DateTime::parse_from_rfc2822(&it).ok());
            let time = time.map(|it| (it.timestamp(), it.offset().local_minus_utc() / 60));
            Ok(Mail {
                prefix: as_sent[..end].into(),
                subject,
                author: Author { time, ..named.unwrap_or_default() },
                body: String::from_utf8_lossy(&read("message")).into_owned(),
                diff: read("diff"),
            })
        };
        (1..=count).map(mail).collect::<Result<_>>().map(Ok)
    }
}
