//! Parses incoming messages to the robot. Stream mode and the HTTP callback use the same format.

use abaci_events::{Channel, GroupId, Sender, StaffId, UserId};
use abaci_messages::{Text, message};
use chrono::Utc;
use reqwest::Url;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::Robot;
use crate::chat::signing;

pub const MAX_MESSAGE_BYTES: usize = 128 << 10;
const MAX_ID_LEN: usize = 256;
const MAX_CLOCK_SKEW_MS: u64 = 3_600_000;

#[derive(Debug)]
pub struct Inbound {
    pub id: String,
    pub channel: Channel,
    pub sender: Option<Sender>,
    /// The text is empty for a picture, a file or the like.
    pub text: String,
    pub mentions: Vec<UserId>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawMessage {
    msg_id: String,
    conversation_type: String,
    conversation_id: String,
    text: Option<TextContent>,
    content: Option<serde_json::Value>,
    sender_staff_id: Option<String>,
    sender_corp_id: Option<String>,
    chatbot_corp_id: Option<String>,
    at_users: Option<Vec<Mention>>,
    session_webhook: Option<String>,
    session_webhook_expired_time: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct TextContent {
    content: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mention {
    staff_id: Option<String>,
}

impl Robot {
    /// Checks the two headers of a callback. The signature does not cover the body.
    pub fn check_callback(&self, timestamp: &str, sign: &str) -> Result<(), Text> {
        let time: i64 = timestamp.parse().map_err(|_| message!(delivery_callback_no_timestamp))?;
        if time.abs_diff(Utc::now().timestamp_millis()) > MAX_CLOCK_SKEW_MS {
            return Err(message!(delivery_callback_stale));
        }
        let is_signed = signing::verify_dingtalk(self.secret.expose_secret(), time, sign);
        if is_signed { Ok(()) } else { Err(message!(delivery_callback_bad_signature)) }
    }

    /// Parses a message, and remembers its reply URL.
    pub fn read(&self, json: &[u8]) -> Result<Inbound, Text> {
        let wire: RawMessage = serde_json::from_slice(json).map_err(Text::verbatim)?;
        let is_id = |id: &String| (1..=MAX_ID_LEN).contains(&id.len());
        if !is_id(&wire.msg_id) || !is_id(&wire.conversation_id) {
            return Err(message!(delivery_dingtalk_bad_id, limit = MAX_ID_LEN));
        }
        // Staff ids are unique only within one organisation.
        let corps = wire.sender_corp_id.zip(wire.chatbot_corp_id);
        let staff =
            wire.sender_staff_id.filter(|it| is_id(it) && corps.is_none_or(|(a, b)| a == b));
        let sender = staff.map(StaffId).map(|staff| Sender { user: self.user(&staff), staff });
        let channel = match (wire.conversation_type.as_str(), &sender) {
            ("1", Some(sender)) => Channel::Direct(sender.staff.clone()),
            // A direct chat with an outsider is treated as a group, since only its reply URL can
            // reach it.
            _ => Channel::Group(GroupId(wire.conversation_id)),
        };
        let expiry = wire.session_webhook_expired_time.unwrap_or_default();
        let expiry = expiry.as_i64().or_else(|| expiry.as_str()?.parse().ok());
        let home = Url::parse(&self.settings.reply_url).ok().map(|it| it.origin());
        let url = wire.session_webhook.and_then(|it| Url::parse(&it).ok());
        if let Some(reply) = url.filter(|it| Some(it.origin()) == home).zip(expiry) {
            let (urls, now) = (&mut self.credentials().reply_urls, Utc::now().timestamp_millis());
            urls.retain(|_, it| it.1 > now);
            urls.insert(channel.clone(), reply);
        }
        // Pasted text often comes as rich text.
        let content = wire.content.unwrap_or_default();
        let pieces = content["richText"].as_array().into_iter().flatten();
        let rich = || pieces.filter_map(|it| it["text"].as_str()).collect();
        let mentioned =
            wire.at_users.into_iter().flatten().filter_map(|it| it.staff_id.filter(is_id));
        let mentions = mentioned.map(|staff| self.user(&StaffId(staff))).take(20).collect();
        let text = wire.text.map_or_else(rich, |it| it.content);
        Ok(Inbound { id: wire.msg_id, channel, sender, text, mentions })
    }

    fn user(&self, staff: &StaffId) -> UserId {
        self.settings.users.get(staff).cloned().unwrap_or_else(|| UserId(staff.0.clone()))
    }
}
