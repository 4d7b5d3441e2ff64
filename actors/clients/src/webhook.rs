//! The operator's targets: webhooks, Slack, Feishu and DingTalk's custom robots.

use abaci_events::{Card, Digest, Form, JobId, Message, ParcelId, TaskId, UserId};
use abaci_messages::Locale;
use chrono::Utc;
use reqwest::{Client, Url, header::CONTENT_TYPE};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Error, Result,
    chat::{dingtalk, markup, signing},
    delivery::{self, Mishap, Sent},
    http,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetKind {
    Webhook,
    Slack,
    Feishu,
    DingTalk,
    /// The address that `--webhook` gives, which takes cards as JSON.
    #[serde(skip)]
    CardWebhook,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetSettings {
    pub name: String,
    pub kind: TargetKind,
    /// One of the two is given.
    pub url: Option<String>,
    pub url_variable: Option<String>,
    pub secret_variable: Option<String>,
    /// Who may subscribe it. With none, anybody may.
    #[serde(default)]
    pub users: Vec<UserId>,
    #[serde(default)]
    pub language: Locale,
}

impl TargetSettings {
    /// Its name is made from its address, so cards that wait for one receiver never go to another.
    pub fn of_webhook_flag(url: &str) -> Result<Self> {
        if !http::is_url(url) {
            let cure = "write it as https://HOST/PATH";
            return Err(Error::new("the webhook's address is not an HTTP URL", cure));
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

    pub fn form(&self) -> Form {
        if self.kind == TargetKind::Webhook { Form::Events } else { Form::Cards }
    }

    /// Whether this process has the address and the secret with which to send to it.
    pub fn check(&self) -> Result<()> {
        Target::new(self.clone()).map(drop)
    }

    pub fn lets(&self, user: &UserId) -> bool {
        self.users.is_empty() || self.users.contains(user)
    }
}

pub struct Target {
    pub settings: TargetSettings,
    url: SecretString,
    secret: Option<SecretString>,
}

/// What a parcel holds.
pub enum Load {
    Event(String),
    Card(Message),
    IssuedCard(IssuedCard),
}

#[derive(Serialize)]
pub struct IssuedCard {
    /// The same each time that one card is sent.
    pub id: JobId,
    pub task: TaskId,
    #[serde(flatten)]
    pub card: Card,
}

impl Target {
    pub fn new(settings: TargetSettings) -> Result<Self> {
        let what = format!("the target {:?}", settings.name);
        let wrong = |problem: &str, cure| Error::new(format!("{what} {problem}"), cure);
        let variable =
            |name: &Option<String>| name.as_deref().map(|it| http::secret(it, &what)).transpose();
        let url = variable(&settings.url_variable)?.or(settings.url.clone().map(Into::into));
        let url = url.filter(|it| http::is_url(it.expose_secret()));
        let url = url.ok_or_else(|| wrong("has no HTTP URL", "give it a url or a url_variable"))?;
        let secret = variable(&settings.secret_variable)?;
        let key = secret.as_ref().and_then(|it| signing::webhook_key(it.expose_secret()));
        if settings.kind == TargetKind::Webhook && key.is_none() {
            return Err(wrong(
                "has no secret of the form whsec_BASE64",
                "put one in its secret_variable: echo whsec_$(openssl rand -base64 32)",
            ));
        }
        Ok(Self { settings, url, secret })
    }

    /// At most so many requests in so many milliseconds.
    pub fn windows(&self) -> &'static [(usize, i64)] {
        match self.settings.kind {
            TargetKind::Webhook | TargetKind::CardWebhook => &[],
            TargetKind::Slack => &[(1, 1000)],
            TargetKind::Feishu => &[(4, 1000), (90, 60_000)],
            TargetKind::DingTalk => dingtalk::WINDOWS,
        }
    }

    pub async fn send(&self, client: &Client, id: ParcelId, load: &Load, base: &str) -> Sent {
        let (now, url) = (Utc::now(), self.url.expose_secret());
        let secret = self.secret.as_ref().map(ExposeSecret::expose_secret);
        let post = |body| delivery::send(client.post(url).json(&body));
        match (self.settings.kind, load) {
            (TargetKind::Webhook, Load::Event(body)) => {
                let (id, time) = (format!("msg_{id}"), now.timestamp());
                let key = secret.and_then(signing::webhook_key).unwrap_or_default();
                let request = client
                    .post(url)
                    .header(CONTENT_TYPE, "application/cloudevents+json")
                    .header("webhook-signature", signing::webhook(&key, &id, time, body))
                    .header("webhook-timestamp", time)
                    .header("webhook-id", id);
                delivery::send(request.body(body.clone())).await?.accepted().map(drop)
            }
            (TargetKind::CardWebhook, Load::IssuedCard(card)) => {
                post(json!(card)).await?.accepted().map(drop)
            }
            (TargetKind::Slack, Load::Card(card)) => {
                post(markup::slack(card, base)).await?.accepted().map(drop)
            }
            (TargetKind::Feishu, Load::Card(card)) => {
                let mut body = markup::feishu(card, base);
                if let Some(secret) = secret {
                    body["timestamp"] = json!(now.timestamp().to_string());
                    body["sign"] = json!(signing::feishu(secret, now.timestamp()));
                }
                let answer = post(body).await?.accepted()?.json::<serde_json::Value>()?;
                // An answer may have the code under both of its names.
                let code = ["code", "StatusCode"].iter().find_map(|name| answer[name].as_i64());
                match code {
                    Some(0) => Ok(()),
                    Some(11232) => {
                        Err(Mishap::Passing("Feishu says it is too fast".into(), Some(60)))
                    }
                    Some(code) => Err(Mishap::Lasting(format!("Feishu answered with code {code}"))),
                    None => Err(Mishap::Passing("Feishu's answer has no code".into(), None)),
                }
            }
            (TargetKind::DingTalk, Load::Card(card)) => {
                let mut url =
                    Url::parse(url).map_err(|error| Mishap::Lasting(error.to_string()))?;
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
            _ => Err(Mishap::Lasting("the target is now of another kind; subscribe again".into())),
        }
    }
}
