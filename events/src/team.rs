//! People: their roles and tokens, what is shared with them, and what they say.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BugId, Digest, GroupId, IdempotencyKey, TaskId, TokenId, UserId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Sees and controls their own tasks, and discusses those that are shared with them.
    #[default]
    User,
    /// Sees everything, and changes nothing.
    Auditor,
    Operator,
}

/// What can be shared and discussed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Thing {
    Task(TaskId),
    Bug(BugId),
}

impl Thing {
    /// The path of its page.
    pub fn path(self) -> String {
        match self {
            Self::Task(id) => format!("/tasks/{id}"),
            Self::Bug(id) => format!("/bugs/{id}"),
        }
    }
}

impl fmt::Display for Thing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(id) => id.fmt(f),
            Self::Bug(id) => id.fmt(f),
        }
    }
}

/// Whom a thing is shared with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Invitee {
    User(UserId),
    Group(GroupId),
}

/// All that is kept of a token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    pub id: TokenId,
    pub user: UserId,
    /// Of its text, which is 256 random bits.
    pub hash: Digest,
}

/// The way by which a person reached ABACI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Door {
    Cli,
    Api,
    Page,
    Chat,
    #[serde(other)]
    Unknown,
}

/// Who did it. That need not be the owner of the event's task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Person {
    #[serde(rename = "person")]
    pub user: UserId,
    pub door: Door,
    /// It is stored in the envelope.
    #[serde(skip)]
    pub idempotency_key: Option<IdempotencyKey>,
}

impl Person {
    pub fn new(user: UserId, door: Door) -> Self {
        Self { user, door, idempotency_key: None }
    }
}
