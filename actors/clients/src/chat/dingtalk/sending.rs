//! Sending by a chat's reply URL while that lasts, and by the robot's API after.

use abaci_events::{Channel, Message, Parcel, ParcelId};
use chrono::Utc;
use reqwest::{Client, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Robot;
use crate::{
    chat::markup,
    delivery::{self, Answer, Mishap, Sent},
};

const BLOCKED_SECS: u64 = 600;
/// How long before it expires a reply URL or an access token is no longer used.
const MARGIN_MS: i64 = 60_000;

#[derive(Deserialize)]
struct Verdict {
    errcode: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Access {
    access_token: String,
    expire_in: i64,
}

/// Posts to a reply URL or a custom robot. Their failures come as HTTP 200.
pub(crate) async fn post(
    client: &Client,
    url: Url,
    id: ParcelId,
    card: &Message,
    base: &str,
) -> Sent {
    let (title, text) = markup::dingtalk(card, base);
    let body =
        json!({"msgtype": "markdown", "markdown": {"title": title, "text": text}, "msgUuid": id});
    let Verdict { errcode } =
        delivery::send(client.post(url).json(&body)).await?.accepted()?.json()?;
    let meaning = match errcode {
        0 => return Ok(()),
        -1 => "it is busy",
        410100 | 130101 => "sending is too fast",
        90030 => "the allowance is used up",
        310000 => "the signature, the clock, a keyword or the list of addresses does not fit",
        400101 | 300001 | 300005 => "the token in the URL is unknown or has expired",
        400013 | 400102 | 400106 => "the group or the robot is gone",
        430101..=430104 => "moderation refused the message",
        460101 | 101002 => "the message is too large",
        _ => "see its list of codes",
    };
    let reason = format!("DingTalk answered with code {errcode}: {meaning}");
    Err(match errcode {
        -1 => Mishap::Passing(reason, None),
        410100 | 130101 => Mishap::Passing(reason, Some(BLOCKED_SECS)),
        90030 => Mishap::Passing(reason, Some(3600)),
        _ => Mishap::Lasting(reason),
    })
}

impl Robot {
    pub async fn send(&self, parcel: &Parcel, card: &Message, base: &str) -> Sent {
        let (channel, now) = (&parcel.channel, Utc::now().timestamp_millis());
        let reply =
            self.memory().reply_urls.get(channel).filter(|it| it.1 > now + MARGIN_MS).cloned();
        if let Some((url, _)) = reply {
            match post(&self.client, url, parcel.id, card, base).await {
                // The same id is tried there once more, in case only the answer was lost.
                Err(Mishap::Passing(reason, wait)) => {
                    let mut memory = self.memory();
                    if !memory.doubted.insert(channel.clone()) {
                        memory.doubted.remove(channel);
                        memory.reply_urls.remove(channel);
                    }
                    return Err(Mishap::Passing(reason, wait));
                }
                Err(_) => drop(self.memory().reply_urls.remove(channel)),
                Ok(()) => {
                    self.memory().doubted.remove(channel);
                    return Ok(());
                }
            }
        }
        self.send_by_api(channel, card, base).await
    }

    async fn send_by_api(&self, channel: &Channel, card: &Message, base: &str) -> Sent {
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
            _ => return Err(Mishap::Lasting("the robot has no such chat".into())),
        };
        body[field] = value;
        let token = self.access_token().await?;
        let request = self.api(path).header("x-acs-dingtalk-access-token", token.expose_secret());
        let answer = delivery::send(request.json(&body)).await?;
        let code = code(&answer);
        if answer.status == StatusCode::UNAUTHORIZED || code.contains("InvalidAuthentication") {
            self.memory().access_token = None;
            return Err(Mishap::Passing("DingTalk did not take the access token".into(), None));
        } else if ["too.fast", "Limit", "throttling"].iter().any(|it| code.contains(it)) {
            return Err(Mishap::Passing(format!("DingTalk answered {code}"), Some(60)));
        }
        let sent: Value = match answer.accepted() {
            Ok(answer) => answer.json()?,
            Err(Mishap::Passing(reason, wait)) => {
                return Err(Mishap::Passing(reason + " " + &code, wait));
            }
            Err(_) => return Err(Mishap::Lasting(format!("DingTalk refused it: {code}"))),
        };
        let lists = |name: &str| sent[name].as_array().is_some_and(|list| !list.is_empty());
        if lists("flowControlledStaffIdList") {
            Err(Mishap::Passing("DingTalk holds back messages to this person".into(), Some(60)))
        } else if lists("invalidStaffIdList") || lists("filteredStaffIdList") {
            Err(Mishap::Lasting("DingTalk does not deliver to this person".into()))
        } else {
            Ok(())
        }
    }

    async fn access_token(&self) -> Result<SecretString, Mishap> {
        let now = Utc::now().timestamp_millis();
        if let Some((token, _)) =
            self.memory().access_token.clone().filter(|it| it.1 > now + MARGIN_MS)
        {
            return Ok(token);
        }
        let body = json!({"appKey": self.key, "appSecret": self.secret.expose_secret()});
        let answer = delivery::send(self.api("oauth2/accessToken").json(&body)).await?;
        // The operator can mend the key or the secret, and nothing is to be lost meanwhile.
        let reason = format!("DingTalk gave no access token: {} {}", answer.status, code(&answer));
        let access: Access = answer.json().map_err(|_| Mishap::Passing(reason, None))?;
        let token = SecretString::from(access.access_token);
        let expiry = now.saturating_add(access.expire_in.saturating_mul(1000));
        self.memory().access_token = Some((token.clone(), expiry));
        Ok(token)
    }
}

/// The API's name for an error.
pub(super) fn code(answer: &Answer) -> String {
    let body: Value = answer.json().unwrap_or_default();
    let is_name =
        |it: &&str| it.len() < 80 && it.chars().all(|c| c.is_ascii_alphabetic() || c == '.');
    body["code"].as_str().filter(is_name).unwrap_or_default().into()
}
