//! Conversations, and what is said in them.

use abaci_messages::Locale;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{UserId, is_default};

/// DingTalk's id of a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct GroupId(pub String);

/// DingTalk's id of a member of the organisation.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct StaffId(pub String);

/// Where messages go, one at a time and in order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Group(GroupId),
    /// A chat with one person.
    Direct(StaffId),
    /// The name of a target in the operator's settings. Its address is a secret.
    Target(String),
}

/// A message to the bot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Utterance {
    /// DingTalk's, which it keeps when it delivers the message again.
    pub id: String,
    pub channel: Channel,
    /// Absent for someone outside the organisation.
    pub sender: Option<Sender>,
    pub locale: Locale,
    /// Tokens, and URLs with credentials, are left out of it.
    pub text: String,
    /// The other people whom it mentions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mentions: Vec<UserId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sender {
    pub user: UserId,
    pub staff: StaffId,
}

/// The conversation that a task was started in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Conversation {
    pub channel: Channel,
    pub locale: Locale,
}

/// Plain text for people. Whoever sends it keeps it from being read as markup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    pub heading: String,
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    pub label: Option<String>,
    pub text: String,
    /// The path on the server that the text leads to.
    pub link: Option<String>,
}

impl Message {
    pub fn new(heading: impl Into<String>) -> Self {
        Self { heading: heading.into(), lines: Vec::new() }
    }

    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.lines.push(Line { label: None, text: text.into(), link: None });
        self
    }

    pub fn fact(mut self, label: impl Into<String>, text: impl Into<String>) -> Self {
        self.lines.push(Line { label: Some(label.into()), text: text.into(), link: None });
        self
    }

    /// Makes the last line a link.
    pub fn to(mut self, path: String) -> Self {
        if let Some(last) = self.lines.last_mut() {
            last.link = Some(path);
        }
        self
    }
}
