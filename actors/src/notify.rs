//! NotifyActor's job: post a card to the webhook. The terminal shows cards by following the log.

use std::time::Duration;

use abaci_events::{
    Card, JobId, TaskId,
    job::{Delivered, Work},
};
use abaci_rules::notify::Notify;
use abaci_tree::{Error, Result};
use backon::{ExponentialBuilder, Retryable};
use reqwest::{Client, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;

use crate::{
    http,
    runtime::{Effect, Role, Runtime, effect},
};

const PATIENCE: Duration = Duration::from_secs(5);
const RETRIES: usize = 2;

pub(crate) type NotifyActor = Runtime<Notify>;

impl Role for Notify {
    fn prepare(&self, work: Work) -> Option<Effect> {
        let Work::Deliver(work) = work else { return None };
        effect(move |job| {
            let Some(webhook) = &job.host.webhook else { return Ok(Delivered::NoWebhook) };
            Ok(job.wait(webhook.post(&Post { id: job.id, task: job.task(), card: &work.card })))
        })
    }
}

/// An address that takes each card as a JSON POST. Such an address is usually a secret.
pub struct Webhook {
    url: SecretString,
    client: Client,
}

#[derive(Serialize)]
struct Post<'a> {
    /// The same each time that one card is sent.
    id: JobId,
    task: TaskId,
    #[serde(flatten)]
    card: &'a Card,
}

impl Webhook {
    pub fn at(url: &str) -> Result<Self> {
        if !http::is_url(url) {
            let cure = "write it as https://HOST/PATH";
            return Err(Error::new("the webhook's address is not an HTTP URL", cure));
        }
        Ok(Self { url: url.into(), client: http::client(PATIENCE)? })
    }

    /// A receiver that is down holds the task up for seconds, and never fails it.
    async fn post(&self, post: &Post<'_>) -> Delivered {
        let send = || async {
            let response = self.client.post(self.url.expose_secret()).json(post).send().await?;
            response.error_for_status().map(|response| response.status())
        };
        let may_pass = |error: &reqwest::Error| {
            error
                .status()
                .is_none_or(|it| it.is_server_error() || it == StatusCode::TOO_MANY_REQUESTS)
        };
        let patience = ExponentialBuilder::new().with_min_delay(Duration::from_millis(500));
        let sent = send.retry(patience.with_max_times(RETRIES)).when(may_pass).await;
        match sent.or_else(|error| error.status().ok_or(error)) {
            Ok(status) if status.is_success() => Delivered::Accepted { status: status.as_u16() },
            Ok(status) => Delivered::Refused { reason: format!("it answered {status}") },
            Err(error) => Delivered::Refused { reason: http::root_cause(&error.without_url()) },
        }
    }
}
