//! The signatures of DingTalk, Feishu and Standard Webhooks. All are HMAC-SHA256 in base64.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

fn mac(key: &[u8], message: &str) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length").chain_update(message)
}

fn sign(key: &[u8], message: &str) -> String {
    BASE64_STANDARD.encode(mac(key, message).finalize().into_bytes())
}

pub(crate) fn dingtalk(secret: &str, time_ms: i64) -> String {
    sign(secret.as_bytes(), &format!("{time_ms}\n{secret}"))
}

/// Verifies the signature of a DingTalk callback in constant time.
pub(crate) fn verify_dingtalk(secret: &str, time_ms: i64, signature: &str) -> bool {
    let expected = mac(secret.as_bytes(), &format!("{time_ms}\n{secret}"));
    BASE64_STANDARD.decode(signature).is_ok_and(|given| expected.verify_slice(&given).is_ok())
}

pub(crate) fn feishu(secret: &str, time_secs: i64) -> String {
    sign(format!("{time_secs}\n{secret}").as_bytes(), "")
}

/// The key in a secret of the form `whsec_BASE64`.
pub(crate) fn webhook_key(secret: &str) -> Option<Vec<u8>> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
    (24..=64).contains(&key.len()).then_some(key)
}

pub(crate) fn webhook(key: &[u8], id: &str, time_secs: i64, body: &str) -> String {
    format!("v1,{}", sign(key, &format!("{id}.{time_secs}.{body}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signing_vectors_pass() {
        assert_eq!(
            dingtalk("SECexample", 1700000000002),
            "YT7/FZACkFUlBiZXsLLxEy2viBHwqjxxCGDe+4v2PGc="
        );
        let callback = "QXPy/nE3B+3SB4ixaXdC3fNAGn3C3c+HKU9AS1tMwuw=";
        assert!(verify_dingtalk("example-app-secret", 1700000000000, callback));
        assert!(!verify_dingtalk("example-app-secret", 1700000000001, callback));
        assert!(!verify_dingtalk("example-app-secret", 1700000000000, ""));
        assert_eq!(
            feishu("example-secret", 1700000000),
            "Gs3YRutIJpVN2FvEXKXHU6bEj2pVdSriQ0niig9EbUk="
        );
        let key = webhook_key("whsec_ZXhhbXBsZS1rZXktZXhhbXBsZS1rZXktZXhhbXBsZSE=").unwrap();
        assert_eq!(
            webhook(&key, "msg_1", 1700000000, r#"{"a":1}"#),
            "v1,x4o0tXRMhYobTwstGTqDMe+Bq6+L18O90wSxqEwuJrU="
        );
    }
}
