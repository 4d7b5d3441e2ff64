//! One request to a receiver, and what its answer means for the parcel.

use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::{RequestBuilder, StatusCode, header::RETRY_AFTER};
use serde::de::DeserializeOwned;

use crate::http;

/// For each request. A parcel may take four, which must fit in its lease.
pub const PATIENCE: Duration = Duration::from_secs(6);
/// No receiver has more to say, and one that goes on is cut off.
const LARGEST_ANSWER: usize = 64 << 10;
const LONGEST_WAIT_SECS: u64 = 3600;

/// Why a parcel did not arrive. A reason holds nothing of the answer's text, which may repeat a
/// secret address.
#[derive(Debug)]
pub enum Mishap {
    /// With the seconds that the receiver asks to be left alone.
    Passing(String, Option<u64>),
    Lasting(String),
    Gone,
}

pub type Sent = Result<(), Mishap>;

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    wait_secs: Option<u64>,
    body: Vec<u8>,
}

pub(crate) async fn send(request: RequestBuilder) -> Result<Answer, Mishap> {
    let lost =
        |error: reqwest::Error| Mishap::Passing(http::root_cause(&error.without_url()), None);
    let mut response = request.send().await.map_err(lost)?;
    let wait = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok());
    let wait_secs = wait.and_then(|text| {
        let until = || DateTime::parse_from_rfc2822(text).ok().map(|it| it.to_utc() - Utc::now());
        text.parse().ok().or_else(|| until()?.num_seconds().try_into().ok())
    });
    let wait_secs = wait_secs.map(|it: u64| it.clamp(1, LONGEST_WAIT_SECS));
    let mut answer = Answer { status: response.status(), wait_secs, body: Vec::new() };
    while answer.body.len() < LARGEST_ANSWER
        && let Ok(Some(chunk)) = response.chunk().await
    {
        answer.body.extend(chunk);
    }
    Ok(answer)
}

impl Answer {
    /// A receiver that is being deployed may answer anything for a while, so only the statuses that
    /// blame this very body end its attempts.
    pub(crate) fn accepted(self) -> Result<Self, Mishap> {
        let reason = format!("it answered {}", self.status);
        match self.status.as_u16() {
            200..300 => Ok(self),
            410 => Err(Mishap::Gone),
            400 | 413 | 415 | 422 => Err(Mishap::Lasting(reason)),
            _ => Err(Mishap::Passing(reason, self.wait_secs)),
        }
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, Mishap> {
        serde_json::from_slice(&self.body).map_err(|_| {
            Mishap::Passing("its answer is not the JSON that it documents".into(), None)
        })
    }
}
