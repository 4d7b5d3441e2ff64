//! Extracts headers, cookies, bodies and parameters from a request, within size limits.

use std::time::Duration;

use abaci_events::{Digest, IdempotencyKey, UserId};
use abaci_messages::{Locale, Text, message};
use axum::{
    body::Body,
    extract::{FromRequestParts, RawPathParams},
    http::{HeaderName, header, request::Parts},
};
use cookie::Cookie;
use futures::StreamExt;
use serde::de::DeserializeOwned;

use crate::service::{Refusal, RefusalKind, Result, redacted};

/// The default size limit of a JSON body or a form.
pub const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_QUERY_LEN: usize = 4096;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const MAX_KEY_LEN: usize = 255;
pub const LANGUAGE_COOKIE: &str = "abaci_language";

/// The value of a header, or an empty string if it is absent or not ASCII.
pub fn header_text(parts: &Parts, name: HeaderName) -> &str {
    parts.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default()
}

pub fn cookie(parts: &Parts, name: &str) -> Option<String> {
    // Other servers on the same host set cookies too, and those may hold any bytes.
    let lines = parts.headers.get_all(header::COOKIE).iter();
    let mut cookies = lines
        .flat_map(|line| Cookie::split_parse(String::from_utf8_lossy(line.as_bytes())))
        .flatten();
    cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}

pub fn locale(parts: &Parts) -> Locale {
    let language = cookie(parts, LANGUAGE_COOKIE)
        .unwrap_or(header_text(parts, header::ACCEPT_LANGUAGE).into());
    if language.starts_with("zh") { Locale::Zh } else { Locale::En }
}

/// A digest of the request's method, URI and body.
pub fn fingerprint(parts: &Parts, body: &[u8]) -> Digest {
    Digest::of_parts(&[format!("{} {}\n", parts.method, parts.uri).as_bytes(), body])
}

/// Reads the request's `Idempotency-Key` header, if it has one.
pub fn idempotency_key(
    parts: &Parts,
    user: &UserId,
    body: &[u8],
) -> Result<Option<IdempotencyKey>> {
    let Some(key) = parts.headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    if !(1..=MAX_KEY_LEN).contains(&key.len()) {
        let cause = message!(api_bad_idempotency_key, limit = MAX_KEY_LEN);
        return Err(Refusal::new(
            RefusalKind::Malformed,
            cause,
            message!(api_bad_idempotency_key_cure),
        ));
    }
    Ok(Some(IdempotencyKey::new(user, key.as_bytes(), &fingerprint(parts, body))))
}

/// The most memory that reading the body can take. This is zero if `Content-Length` exceeds the
/// limit, because such a body is refused without being read.
pub fn expected_size(parts: &Parts, max_bytes: usize) -> usize {
    match header_text(parts, header::CONTENT_LENGTH).parse() {
        Ok(size) if size > max_bytes => 0,
        size => size.unwrap_or(max_bytes),
    }
}

/// Reads the body. If `Content-Length` exceeds the limit, the body is refused without being read.
pub async fn body(parts: &Parts, body: Body, max_bytes: usize) -> Result<Vec<u8>> {
    let too_large = || {
        let size = if max_bytes >= 1 << 20 {
            format!("{} MB", max_bytes >> 20)
        } else {
            format!("{} KB", max_bytes >> 10)
        };
        Refusal::new(
            RefusalKind::TooLarge,
            message!(api_body_too_large, size),
            message!(api_body_too_large_cure),
        )
    };
    if header_text(parts, header::CONTENT_LENGTH)
        .parse()
        .is_ok_and(|size: u64| size > max_bytes as u64)
    {
        return Err(too_large());
    }
    let read = async {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            bytes.extend(chunk.map_err(|_| {
                Refusal::new(
                    RefusalKind::Malformed,
                    message!(api_body_cut_off),
                    message!(api_send_again),
                )
            })?);
            if bytes.len() > max_bytes {
                return Err(too_large());
            }
        }
        Ok(bytes)
    };
    let cause = message!(api_body_too_slow, seconds = BODY_TIMEOUT.as_secs());
    tokio::time::timeout(BODY_TIMEOUT, read)
        .await
        .map_err(|_| Refusal::new(RefusalKind::TooSlow, cause, message!(api_send_again)))?
}

fn malformed(cause: Text) -> Refusal {
    Refusal::new(RefusalKind::Malformed, cause, message!(api_see_description, api = super::API))
}

pub fn bad_form(error: impl ToString) -> Refusal {
    malformed(message!(api_bad_form, error = excerpt(error)))
}

/// A parser's error may quote the request, so secrets are removed and the text is cut short.
fn excerpt(error: impl ToString) -> String {
    redacted(&error.to_string()).chars().take(400).collect()
}

/// Parses a JSON body. An empty body counts as `{}`.
pub fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes })
        .map_err(|it| malformed(message!(api_bad_json, error = excerpt(it))))
}

/// The fields of a query string or a form. A field with an empty value counts as absent.
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn new(mut fields: Vec<(String, String)>) -> Self {
        fields.retain(|it| !it.1.is_empty());
        Self(fields)
    }

    pub fn of_form(encoded: &[u8]) -> Result<Self> {
        serde_urlencoded::from_bytes(encoded).map(Self::new).map_err(bad_form)
    }

    pub fn of_query(parts: &Parts) -> Result<Self> {
        match parts.uri.query().unwrap_or_default() {
            query if query.len() <= MAX_QUERY_LEN => Self::of_form(query.as_bytes()),
            _ => Err(Refusal::new(
                RefusalKind::TooLarge,
                message!(api_query_too_long, limit = MAX_QUERY_LEN),
                message!(api_query_too_long_cure),
            )),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|it| it.0 == name).map(|it| it.1.as_str())
    }

    pub fn keep_only(&mut self, names: &[&str]) {
        self.0.retain(|it| names.contains(&it.0.as_str()));
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.extract_if(.., |it| it.0 == name).last().map(|it| it.1)
    }

    pub fn encoded(&self) -> String {
        serde_urlencoded::to_string(&self.0).unwrap_or_default()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_urlencoded::from_str(&self.encoded())
            .map_err(|it| malformed(message!(api_bad_parameter, error = excerpt(it))))
    }
}

/// The `{id}` and `{name}` parameters of the path. Each is empty if the route does not have it.
pub async fn path_params(parts: &mut Parts) -> Result<(String, String)> {
    let found = RawPathParams::from_request_parts(parts, &())
        .await
        .map_err(|it| malformed(message!(api_bad_path, error = excerpt(it))))?;
    let part = |name| found.iter().find(|it| it.0 == name).map_or("", |it| it.1).to_owned();
    Ok((part("id"), part("name")))
}
