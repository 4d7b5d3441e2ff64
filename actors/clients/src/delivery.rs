//! Sends one HTTP request to a receiver, and decides from the response whether to retry.

use std::time::Duration;

use abaci_messages::{Text, message};
use chrono::{DateTime, Utc};
use reqwest::{RequestBuilder, StatusCode, header::RETRY_AFTER};
use serde::de::DeserializeOwned;

use crate::http;

/// The timeout of each request. One delivery may need four requests, which must fit in its lease.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(6);
/// A response body is cut off at this size. No real receiver sends more.
const MAX_RESPONSE_BYTES: usize = 64 << 10;
const MAX_WAIT_SECS: u64 = 3600;

/// Why a delivery failed. A reason never quotes the response body, which may repeat a secret URL.
#[derive(Debug)]
pub enum DeliveryError {
    /// A retry may succeed. The number is how many seconds the receiver asks the sender to wait.
    Temporary(Text, Option<u64>),
    Permanent(Text),
    Gone,
}

pub type DeliveryResult = Result<(), DeliveryError>;

pub(crate) struct HttpResponse {
    pub(crate) status: StatusCode,
    wait_secs: Option<u64>,
    body: Vec<u8>,
}

pub(crate) async fn send(request: RequestBuilder) -> Result<HttpResponse, DeliveryError> {
    let lost = |error: reqwest::Error| {
        DeliveryError::Temporary(Text::verbatim(http::root_cause(&error.without_url())), None)
    };
    let mut response = request.send().await.map_err(lost)?;
    let wait = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok());
    let wait_secs = wait.and_then(|text| {
        let until = || DateTime::parse_from_rfc2822(text).ok().map(|it| it.to_utc() - Utc::now());
        text.parse().ok().or_else(|| until()?.num_seconds().try_into().ok())
    });
    let wait_secs = wait_secs.map(|it: u64| it.clamp(1, MAX_WAIT_SECS));
    let mut answer = HttpResponse { status: response.status(), wait_secs, body: Vec::new() };
    while answer.body.len() < MAX_RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        answer.body.extend(chunk);
    }
    Ok(answer)
}

impl HttpResponse {
    /// Fails unless the status means success. A receiver that is being deployed may return any
    /// status for a while, so only the statuses that reject this particular body are permanent
    /// errors.
    pub(crate) fn require_success(self) -> Result<Self, DeliveryError> {
        let reason = message!(delivery_http_status, status = self.status.to_string());
        match self.status.as_u16() {
            200..300 => Ok(self),
            410 => Err(DeliveryError::Gone),
            400 | 413 | 415 | 422 => Err(DeliveryError::Permanent(reason)),
            _ => Err(DeliveryError::Temporary(reason, self.wait_secs)),
        }
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, DeliveryError> {
        serde_json::from_slice(&self.body)
            .map_err(|_| DeliveryError::Temporary(message!(delivery_bad_json), None))
    }
}
