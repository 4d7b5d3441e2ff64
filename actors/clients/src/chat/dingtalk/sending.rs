//! Sends through a chat's reply URL while it is valid, and otherwise through the robot's API.

use abaci_events::{Channel, DeliveryBatch, DeliveryBatchId, Message};
use abaci_messages::{Locale, message};
use chrono::Utc;
use reqwest::{Client, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Robot;
use crate::{
    chat::markup::{self, RenderedMessage},
    delivery::{self, DeliveryError, DeliveryResult, HttpResponse},
};

const BLOCKED_SECS: u64 = 600;
/// A reply URL or an access token is not used within this many milliseconds of its expiry.
const MARGIN_MS: i64 = 60_000;

#[derive(Deserialize)]
struct PostResult {
    errcode: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AccessToken {
    access_token: String,
    expire_in: i64,
}

/// Posts to a reply URL or a custom robot. Both report failures in the body of an HTTP 200.
pub(crate) async fn post(
    client: &Client,
    url: Url,
    id: DeliveryBatchId,
    card: &RenderedMessage,
    base: &str,
) -> DeliveryResult {
    let (title, text) = markup::dingtalk(card, base);
    let body =
        json!({"msgtype": "markdown", "markdown": {"title": title, "text": text}, "msgUuid": id});
    let PostResult { errcode } =
        delivery::send(client.post(url).json(&body)).await?.require_success()?.json()?;
    let meaning = match errcode {
        0 => return Ok(()),
        -1 => message!(delivery_dingtalk_busy),
        410100 | 130101 => message!(delivery_dingtalk_too_fast),
        90030 => message!(delivery_dingtalk_quota_used),
        310000 => message!(delivery_dingtalk_security_mismatch),
        400101 | 300001 | 300005 => message!(delivery_dingtalk_bad_url_token),
        400013 | 400102 | 400106 => message!(delivery_dingtalk_chat_gone),
        430101..=430104 => message!(delivery_dingtalk_moderated),
        460101 | 101002 => message!(delivery_dingtalk_too_large),
        _ => message!(delivery_dingtalk_unknown_code),
    };
    let reason = message!(delivery_dingtalk_error, code = errcode, meaning);
    Err(match errcode {
        -1 => DeliveryError::Temporary(reason, None),
        410100 | 130101 => DeliveryError::Temporary(reason, Some(BLOCKED_SECS)),
        90030 => DeliveryError::Temporary(reason, Some(3600)),
        _ => DeliveryError::Permanent(reason),
    })
}

impl Robot {
    pub async fn send(
        &self,
        batch: &DeliveryBatch,
        card: &Message,
        locale: Locale,
        base: &str,
    ) -> DeliveryResult {
        let card = &RenderedMessage::new(card, locale);
        let (channel, now) = (&batch.channel, Utc::now().timestamp_millis());
        let reply =
            self.credentials().reply_urls.get(channel).filter(|it| it.1 > now + MARGIN_MS).cloned();
        if let Some((url, _)) = reply {
            match post(&self.client, url, batch.id, card, base).await {
                // Keep the reply URL for one retry with the same id, in case only the response was
                // lost. Forget it after a second failure.
                Err(DeliveryError::Temporary(reason, wait)) => {
                    let mut credentials = self.credentials();
                    if !credentials.failed_once.insert(channel.clone()) {
                        credentials.failed_once.remove(channel);
                        credentials.reply_urls.remove(channel);
                    }
                    return Err(DeliveryError::Temporary(reason, wait));
                }
                Err(_) => drop(self.credentials().reply_urls.remove(channel)),
                Ok(()) => {
                    self.credentials().failed_once.remove(channel);
                    return Ok(());
                }
            }
        }
        self.send_by_api(channel, card, base).await
    }

    async fn send_by_api(
        &self,
        channel: &Channel,
        card: &RenderedMessage,
        base: &str,
    ) -> DeliveryResult {
        let (title, text) = markup::dingtalk(card, base);
        let mut body = json!({
            "robotCode": self.settings.robot_code.as_ref().unwrap_or(&self.key),
            "msgKey": "sampleMarkdown",
            "msgParam": json!({"title": title, "text": text}).to_string(),
        });
        let (path, field, value) = match channel {
            Channel::Group(group) => {
                ("robot/groupMessages/send", "openConversationId", json!(group))
            }
            Channel::Direct(staff) => ("robot/oToMessages/batchSend", "userIds", json!([staff])),
            _ => return Err(DeliveryError::Permanent(message!(delivery_dingtalk_no_such_chat))),
        };
        body[field] = value;
        let token = self.access_token().await?;
        let request = self.api(path).header("x-acs-dingtalk-access-token", token.expose_secret());
        let answer = delivery::send(request.json(&body)).await?;
        let code = code(&answer);
        if answer.status == StatusCode::UNAUTHORIZED || code.contains("InvalidAuthentication") {
            self.credentials().access_token = None;
            return Err(DeliveryError::Temporary(message!(delivery_dingtalk_token_rejected), None));
        } else if ["too.fast", "Limit", "throttling"].iter().any(|it| code.contains(it)) {
            return Err(DeliveryError::Temporary(
                message!(delivery_dingtalk_rate_limited, code),
                Some(60),
            ));
        }
        let sent: Value = match answer.require_success() {
            Ok(answer) => answer.json()?,
            Err(DeliveryError::Temporary(reason, wait)) => {
                return Err(DeliveryError::Temporary(
                    message!(delivery_reason_with_code, reason, code),
                    wait,
                ));
            }
            Err(_) => {
                return Err(DeliveryError::Permanent(message!(delivery_dingtalk_refused, code)));
            }
        };
        let lists = |name: &str| sent[name].as_array().is_some_and(|list| !list.is_empty());
        if lists("flowControlledStaffIdList") {
            Err(DeliveryError::Temporary(message!(delivery_dingtalk_person_throttled), Some(60)))
        } else if lists("invalidStaffIdList") || lists("filteredStaffIdList") {
            Err(DeliveryError::Permanent(message!(delivery_dingtalk_person_unreachable)))
        } else {
            Ok(())
        }
    }

    async fn access_token(&self) -> Result<SecretString, DeliveryError> {
        let now = Utc::now().timestamp_millis();
        if let Some((token, _)) =
            self.credentials().access_token.clone().filter(|it| it.1 > now + MARGIN_MS)
        {
            return Ok(token);
        }
        let body = json!({"appKey": self.key, "appSecret": self.secret.expose_secret()});
        let answer = delivery::send(self.api("oauth2/accessToken").json(&body)).await?;
        // The error is temporary, so that no message is lost while the operator fixes the key or
        // the secret.
        let reason = message!(
            delivery_dingtalk_no_token,
            status = answer.status.to_string(),
            code = code(&answer)
        );
        let access: AccessToken =
            answer.json().map_err(|_| DeliveryError::Temporary(reason, None))?;
        let token = SecretString::from(access.access_token);
        let expiry = now.saturating_add(access.expire_in.saturating_mul(1000));
        self.credentials().access_token = Some((token.clone(), expiry));
        Ok(token)
    }
}

/// The error code in an API response, or an empty string if there is no plausible one.
pub(super) fn code(answer: &HttpResponse) -> String {
    let body: Value = answer.json().unwrap_or_default();
    let is_name =
        |it: &&str| it.len() < 80 && it.chars().all(|c| c.is_ascii_alphabetic() || c == '.');
    body["code"].as_str().filter(is_name).unwrap_or_default().into()
}
