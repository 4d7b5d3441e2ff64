//! Keeps the secrets that people paste out of a log that is never edited.

use std::sync::LazyLock;

use regex::Regex;

/// What each token starts with, so that it can be told in text.
pub const TOKEN_PREFIX: &str = "abaci_";

static SECRETS: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    [
        (&*format!("({TOKEN_PREFIX})[0-9a-f]{{32,}}"), "$1***"),
        (r"(?i)(https?://)[^/\s@]+@", "$1***@"),
        (r"(://[^/\s@:]*:)[^/\s@]+@", "$1***@"),
        (r"(?i)([?&][a-z_-]*(?:token|secret|password|key|sign|signature)=)[!-%'-~]+", "$1***"),
    ]
    .map(|(pattern, left)| (Regex::new(pattern).expect("the pattern is valid"), left))
});

/// With stars for ABACI's tokens and for the credentials in URLs.
pub fn redacted(text: &str) -> String {
    SECRETS
        .iter()
        .fold(text.to_owned(), |text, (secret, left)| secret.replace_all(&text, *left).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_addresses_stay() {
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
