//! Reads the parts of a request, within limits.

use std::time::Duration;

use abaci_events::{Digest, IdempotencyKey, UserId};
use abaci_messages::Locale;
use axum::{
    body::Body,
    extract::{FromRequestParts, RawPathParams},
    http::{HeaderName, header, request::Parts},
};
use cookie::Cookie;
use futures::StreamExt;
use serde::de::DeserializeOwned;

use crate::service::{Refusal, RefusalKind, Result, redacted};

/// For JSON and forms.
pub const LARGEST_BODY: usize = 64 << 10;
const LONGEST_QUERY: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(60);
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const LONGEST_KEY: usize = 255;
pub const LANGUAGE_COOKIE: &str = "abaci_language";

/// Empty if the header is absent or no text.
pub fn text(parts: &Parts, name: HeaderName) -> &str {
    parts.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default()
}

pub fn cookie(parts: &Parts, name: &str) -> Option<String> {
    // Other servers on the host set cookies too, and theirs may be any bytes.
    let lines = parts.headers.get_all(header::COOKIE).iter();
    let mut cookies = lines
        .flat_map(|line| Cookie::split_parse(String::from_utf8_lossy(line.as_bytes())))
        .flatten();
    cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}

pub fn locale(parts: &Parts) -> Locale {
    let wanted =
        cookie(parts, LANGUAGE_COOKIE).unwrap_or(text(parts, header::ACCEPT_LANGUAGE).into());
    if wanted.starts_with("zh") { Locale::Zh } else { Locale::En }
}

/// What a request asks for, as one digest.
pub fn fingerprint(parts: &Parts, body: &[u8]) -> Digest {
    Digest::of_parts(&[format!("{} {}\n", parts.method, parts.uri).as_bytes(), body])
}

/// From the request's `Idempotency-Key` header, if it has one.
pub fn idempotency_key(
    parts: &Parts,
    user: &UserId,
    body: &[u8],
) -> Result<Option<IdempotencyKey>> {
    let Some(key) = parts.headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    if !(1..=LONGEST_KEY).contains(&key.len()) {
        let cause = format!("the Idempotency-Key is empty or longer than {LONGEST_KEY} bytes");
        return Err(Refusal::new(
            RefusalKind::Malformed,
            cause,
            "give a UUID, or leave the header out",
        ));
    }
    Ok(Some(IdempotencyKey::new(user, key.as_bytes(), &fingerprint(parts, body))))
}

/// How many bytes reading the body can take. It is zero for one that is refused unread.
pub fn expected_size(parts: &Parts, largest: usize) -> usize {
    match text(parts, header::CONTENT_LENGTH).parse() {
        Ok(size) if size > largest => 0,
        size => size.unwrap_or(largest),
    }
}

/// A body that says it is too large is refused unread.
pub async fn body(parts: &Parts, body: Body, largest: usize) -> Result<Vec<u8>> {
    let too_large = || {
        let size = if largest >= 1 << 20 {
            format!("{} MB", largest >> 20)
        } else {
            format!("{} KB", largest >> 10)
        };
        Refusal::new(RefusalKind::TooLarge, format!("the body is larger than {size}"), "send less")
    };
    if text(parts, header::CONTENT_LENGTH).parse().is_ok_and(|size: u64| size > largest as u64) {
        return Err(too_large());
    }
    let read = async {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            bytes.extend(chunk.map_err(|_| {
                Refusal::new(RefusalKind::Malformed, "the body is cut off", "send it again")
            })?);
            if bytes.len() > largest {
                return Err(too_large());
            }
        }
        Ok(bytes)
    };
    let cause = format!("the body took more than {} s", PATIENCE.as_secs());
    tokio::time::timeout(PATIENCE, read)
        .await
        .map_err(|_| Refusal::new(RefusalKind::TooSlow, cause, "send it again"))?
}

fn malformed(what: &str, error: impl ToString) -> Refusal {
    let why = String::from_iter(redacted(&error.to_string()).chars().take(400));
    Refusal::new(
        RefusalKind::Malformed,
        format!("{what} cannot be read: {why}"),
        format!("see {}/openapi.json", super::API),
    )
}

/// No body is an empty object.
pub fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes })
        .map_err(|it| malformed("the JSON", it))
}

/// The fields of a query or a form. One that is left empty is absent.
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn of_form(encoded: &[u8]) -> Result<Self> {
        let mut fields: Vec<(String, String)> =
            serde_urlencoded::from_bytes(encoded).map_err(|it| malformed("the form", it))?;
        fields.retain(|it| !it.1.is_empty());
        Ok(Self(fields))
    }

    pub fn of_query(parts: &Parts) -> Result<Self> {
        match parts.uri.query().unwrap_or_default() {
            query if query.len() <= LONGEST_QUERY => Self::of_form(query.as_bytes()),
            _ => Err(Refusal::new(
                RefusalKind::TooLarge,
                format!("the query is longer than {LONGEST_QUERY} bytes"),
                "shorten it",
            )),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|it| it.0 == name).map(|it| it.1.as_str())
    }

    pub fn keep(&mut self, names: &[&str]) {
        self.0.retain(|it| names.contains(&it.0.as_str()));
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.extract_if(.., |it| it.0 == name).last().map(|it| it.1)
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let encoded = serde_urlencoded::to_string(&self.0).unwrap_or_default();
        serde_urlencoded::from_str(&encoded).map_err(|it| malformed("a parameter", it))
    }
}

/// The `{id}` and the `{name}` of a path. Each is empty if the path has none.
pub async fn place(parts: &mut Parts) -> Result<(String, String)> {
    let found = RawPathParams::from_request_parts(parts, &())
        .await
        .map_err(|it| malformed("the path", it))?;
    let part = |name| found.iter().find(|it| it.0 == name).map_or("", |it| it.1).to_owned();
    Ok((part("id"), part("name")))
}
