//! The notification targets that the operator configures: webhooks, Slack, Feishu and DingTalk's
//! custom robots.

use abaci_events::{
    Card, DeliveryBatchId, Digest, JobId, Message, SubscriptionFormat, TaskId, UserId,
};
use abaci_messages::{Locale, Text, message, render_json};
use chrono::Utc;
use reqwest::{Client, Url, header::CONTENT_TYPE};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Error, Result,
    chat::{
        dingtalk,
        markup::{self, RenderedMessage},
        signing,
    },
    delivery::{self, DeliveryError, DeliveryResult},
    http,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetKind {
    Webhook,
    Slack,
    Feishu,
    DingTalk,
    /// The URL given with `--webhook`, which receives cards as JSON.
    #[serde(skip)]
    CardWebhook,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetSettings {
    pub name: String,
    pub kind: TargetKind,
    /// Either `url` or `url_variable` must be set.
    pub url: Option<String>,
    pub url_variable: Option<String>,
    pub secret_variable: Option<String>,
    /// The users who may subscribe this target. If empty, anybody may.
    #[serde(default)]
    pub users: Vec<UserId>,
    #[serde(default)]
    pub language: Locale,
}

impl TargetSettings {
    /// The target's name is derived from its URL, so that cards queued for one receiver never go to
    /// another.
    pub fn from_webhook_flag(url: &str) -> Result<Self> {
        if !http::is_url(url) {
            let cure = message!(delivery_bad_webhook_url_cure);
            return Err(Error::new(message!(delivery_bad_webhook_url), cure));
        }
        Ok(Self {
            name: format!("webhook:{:.8}", Digest::of(url.as_bytes())),
            kind: TargetKind::CardWebhook,
            url: Some(url.into()),
            url_variable: None,
            secret_variable: None,
            users: Vec::new(),
            language: Locale::default(),
        })
    }

    pub fn format(&self) -> SubscriptionFormat {
        if self.kind == TargetKind::Webhook {
            SubscriptionFormat::Events
        } else {
            SubscriptionFormat::Cards
        }
    }

    /// Checks that this process has the URL and the secret needed to send to the target.
    pub fn check(&self) -> Result<()> {
        Target::new(self.clone()).map(drop)
    }

    pub fn allows(&self, user: &UserId) -> bool {
        self.users.is_empty() || self.users.contains(user)
    }
}

pub struct Target {
    pub settings: TargetSettings,
    url: SecretString,
    secret: Option<SecretString>,
}

/// The content of one delivery.
pub enum Payload {
    /// A CloudEvent in JSON.
    Event(String),
    /// A chat message, and the language in which to send it.
    Card(Message, Locale),
    /// A card for `--webhook`, which is sent as JSON in English.
    IssuedCard(IssuedCard),
}

#[derive(Serialize)]
pub struct IssuedCard {
    /// The id stays the same when the card is sent again.
    pub id: JobId,
    pub task: TaskId,
    #[serde(flatten)]
    pub card: Card,
}

impl Target {
    pub fn new(settings: TargetSettings) -> Result<Self> {
        let target = message!(delivery_target, name = format!("{:?}", settings.name));
        let variable =
            |name: &Option<String>| name.as_deref().map(|it| http::secret(it, &target)).transpose();
        let url = variable(&settings.url_variable)?.or(settings.url.clone().map(Into::into));
        let url = url.filter(|it| http::is_url(it.expose_secret()));
        let url = url.ok_or_else(|| {
            Error::new(
                message!(delivery_target_no_url, target),
                message!(delivery_target_no_url_cure),
            )
        })?;
        let secret = variable(&settings.secret_variable)?;
        let key = secret.as_ref().and_then(|it| signing::webhook_key(it.expose_secret()));
        if settings.kind == TargetKind::Webhook && key.is_none() {
            return Err(Error::new(
                message!(delivery_target_no_secret, target),
                message!(delivery_target_no_secret_cure),
            ));
        }
        Ok(Self { settings, url, secret })
    }

    /// The target's rate limits, each as (maximum requests, window in milliseconds).
    pub fn rate_limits(&self) -> &'static [(usize, i64)] {
        match self.settings.kind {
            TargetKind::Webhook | TargetKind::CardWebhook => &[],
            TargetKind::Slack => &[(1, 1000)],
            TargetKind::Feishu => &[(4, 1000), (90, 60_000)],
            TargetKind::DingTalk => dingtalk::RATE_LIMITS,
        }
    }

    pub async fn send(
        &self,
        client: &Client,
        id: DeliveryBatchId,
        payload: &Payload,
        base: &str,
    ) -> DeliveryResult {
        let (now, url) = (Utc::now(), self.url.expose_secret());
        let secret = self.secret.as_ref().map(ExposeSecret::expose_secret);
        let post = |body| delivery::send(client.post(url).json(&body));
        match (self.settings.kind, payload) {
            (TargetKind::Webhook, Payload::Event(body)) => {
                let (id, time) = (format!("msg_{id}"), now.timestamp());
                let key = secret.and_then(signing::webhook_key).unwrap_or_default();
                let request = client
                    .post(url)
                    .header(CONTENT_TYPE, "application/cloudevents+json")
                    .header("webhook-signature", signing::webhook(&key, &id, time, body))
                    .header("webhook-timestamp", time)
                    .header("webhook-id", id);
                delivery::send(request.body(body.clone())).await?.require_success().map(drop)
            }
            (TargetKind::CardWebhook, Payload::IssuedCard(card)) => {
                let mut body = json!(card);
                render_json(&mut body, Locale::En);
                post(body).await?.require_success().map(drop)
            }
            (TargetKind::Slack, Payload::Card(card, locale)) => {
                let card = &RenderedMessage::new(card, *locale);
                post(markup::slack(card, base)).await?.require_success().map(drop)
            }
            (TargetKind::Feishu, Payload::Card(card, locale)) => {
                let card = &RenderedMessage::new(card, *locale);
                let mut body = markup::feishu(card, base);
                if let Some(secret) = secret {
                    body["timestamp"] = json!(now.timestamp().to_string());
                    body["sign"] = json!(signing::feishu(secret, now.timestamp()));
                }
                let answer = post(body).await?.require_success()?.json::<serde_json::Value>()?;
                // Feishu has two names for the code, and a response may contain both.
                let code = ["code", "StatusCode"].iter().find_map(|name| answer[name].as_i64());
                match code {
                    Some(0) => Ok(()),
                    Some(11232) => Err(DeliveryError::Temporary(
                        message!(delivery_feishu_rate_limited),
                        Some(60),
                    )),
                    Some(code) => {
                        Err(DeliveryError::Permanent(message!(delivery_feishu_error, code)))
                    }
                    None => Err(DeliveryError::Temporary(message!(delivery_feishu_no_code), None)),
                }
            }
            (TargetKind::DingTalk, Payload::Card(card, locale)) => {
                let card = &RenderedMessage::new(card, *locale);
                let mut url = Url::parse(url)
                    .map_err(|error| DeliveryError::Permanent(Text::verbatim(error)))?;
                if let Some(secret) = secret {
                    let time = now.timestamp_millis();
                    let pairs = [
                        ("timestamp", time.to_string()),
                        ("sign", signing::dingtalk(secret, time)),
                    ];
                    url.query_pairs_mut().extend_pairs(pairs);
                }
                dingtalk::post(client, url, id, card, base).await
            }
            _ => Err(DeliveryError::Permanent(message!(delivery_target_kind_changed))),
        }
    }
}
