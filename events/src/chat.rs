//! Chat conversations and their messages.

use abaci_messages::{Locale, Text};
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

/// A destination for messages. Each channel gets its messages one at a time and in order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Group(GroupId),
    /// A chat with one person.
    Direct(StaffId),
    /// The name of a target in the operator's settings. The target's URL is a secret and is not
    /// stored.
    Target(String),
}

/// A chat message that a person sent to the bot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IncomingMessage {
    /// DingTalk's message id, which stays the same when DingTalk redelivers the message.
    pub id: String,
    pub channel: Channel,
    /// `None` if the sender is outside the organisation.
    pub sender: Option<Sender>,
    pub locale: Locale,
    /// The message's text, with tokens and URLs that contain credentials removed.
    pub text: String,
    /// The users whom the message mentions, apart from the bot.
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

/// An outgoing chat message in plain text. The sender renders it in the reader's language and
/// escapes it, so that it is not read as markup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    pub heading: Text,
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    pub label: Option<Text>,
    pub text: Text,
    /// If set, the text is a link to this path on the ABACI server.
    pub link: Option<String>,
}

impl Message {
    pub fn new(heading: Text) -> Self {
        Self { heading, lines: Vec::new() }
    }

    pub fn text(mut self, text: Text) -> Self {
        self.lines.push(Line { label: None, text, link: None });
        self
    }

    pub fn fact(mut self, label: Text, text: Text) -> Self {
        self.lines.push(Line { label: Some(label), text, link: None });
        self
    }

    /// Makes the last line a link.
    pub fn link_to(mut self, path: String) -> Self {
        if let Some(last) = self.lines.last_mut() {
            last.link = Some(path);
        }
        self
    }
}
