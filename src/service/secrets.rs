//! Removes secrets from text that people paste, because the event log can never be edited.

use std::sync::LazyLock;

use regex::Regex;

/// Every token starts with this prefix, so that it can be recognised in text.
pub const TOKEN_PREFIX: &str = "abaci_";

static SECRETS: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    [
        (&*format!("({TOKEN_PREFIX})[0-9a-f]{{32,}}"), "$1***"),
        (r"(?i)(https?://)[^/\s@]+@", "$1***@"),
        (r"(://[^/\s@:]*:)[^/\s@]+@", "$1***@"),
        (r"(?i)([?&][a-z_-]*(?:token|secret|password|key|sign|signature)=)[!-%'-~]+", "$1***"),
    ]
    .map(|(pattern, replacement)| (Regex::new(pattern).expect("the pattern is valid"), replacement))
});

/// Replaces ABACI's tokens and the credentials in URLs with `***`.
pub fn redacted(text: &str) -> String {
    SECRETS.iter().fold(text.to_owned(), |text, (secret, replacement)| {
        secret.replace_all(&text, *replacement).into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_removed_and_addresses_are_kept() {
        let token = format!("我的是abaci_{}吗", "0f".repeat(32));
        assert_eq!(redacted(&token), "我的是abaci_***吗");
        let urls = "https://me:pw@a.org/b ssh://me:pw@a.org https://a.org/?access_token=T&q=1";
        assert_eq!(
            redacted(urls),
            "https://***@a.org/b ssh://me:***@a.org https://a.org/?access_token=***&q=1"
        );
        let harmless =
            "ssh://git@a.org/b https://a.org/commit/?id=12ab https://a.org/r/1@b.org abaci_events";
        assert_eq!(redacted(harmless), harmless);
    }
}
