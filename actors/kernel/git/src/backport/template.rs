//! The message of a backport, in the form that a tree's maintainers use.

use std::sync::LazyLock;

use abaci_process::Result;
use regex::{Captures, Regex};

use crate::{Hash, Store};

const DEFAULT: &str = "{subject}\n\n{body}\n(cherry picked from commit {commit})";
const NAMES: [&str; 6] = ["subject", "body", "commit", "short", "author", "release"];

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{(\w*)\}").expect("valid"));

#[derive(Clone, Debug)]
pub struct MessageTemplate(String);

impl Default for MessageTemplate {
    fn default() -> Self {
        Self(DEFAULT.into())
    }
}

impl TryFrom<String> for MessageTemplate {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let names =
            Vec::from_iter(PLACEHOLDER.captures_iter(&text).map(|it| it.extract::<1>().1[0]));
        if let Some(unknown) = names.iter().find(|it| !NAMES.contains(it)) {
            return Err(format!(
                "a backport's message has no {{{unknown}}}; it has {{{}}}",
                NAMES.join("}, {")
            ));
        } else if !names.contains(&"subject")
            || !names.contains(&"commit") && !names.contains(&"short")
        {
            return Err("a backport's message needs {subject}, and {commit} or {short}".into());
        }
        Ok(Self(text.trim_start().replace("\r\n", "\n")))
    }
}

impl MessageTemplate {
    /// The message for a backport of `commit`.
    pub fn message(&self, store: &Store, commit: Hash) -> Result<String> {
        let name = commit.to_string();
        let fields = store.read(&["log", "-1", "--format=%s%x00%an <%ae>%x00%b", &name])?;
        let mut fields = fields.splitn(3, '\0');
        let [subject, author, body] = [(); 3].map(|()| fields.next().unwrap_or_default());
        let release = match self.0.contains("{release}") {
            true => store.try_run(&["describe", "--contains", &name])?.text(),
            false => String::new(),
        };
        let release = release.trim().split(['~', '^']).next().filter(|it| !it.is_empty());
        let message = PLACEHOLDER.replace_all(&self.0, |found: &Captures<'_>| match &found[1] {
            "subject" => subject,
            "body" => body.trim_end(),
            "author" => author,
            "release" => release.unwrap_or("unreleased"),
            "short" => &name[..12],
            _ => &name,
        });
        store.check_git2(git2::message_prettify(&*message, None))
    }
}
