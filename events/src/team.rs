//! Users: their roles and tokens, and what is shared with them.

use abaci_messages::verbatim_arguments;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BugId, Digest, GroupId, IdempotencyKey, TaskId, TokenId, UserId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A user sees and controls their own tasks, and discusses tasks that are shared with them.
    #[default]
    User,
    /// An auditor sees everything, and changes nothing.
    Auditor,
    Operator,
}

/// A task or a bug. Both can be shared and commented on.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum TaskOrBug {
    Task(TaskId),
    Bug(BugId),
}

impl TaskOrBug {
    /// The URL path of the task's or bug's web page.
    pub fn path(self) -> String {
        match self {
            Self::Task(id) => format!("/tasks/{id}"),
            Self::Bug(id) => format!("/bugs/{id}"),
        }
    }
}

verbatim_arguments!(TaskOrBug);

impl fmt::Display for TaskOrBug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(id) => id.fmt(f),
            Self::Bug(id) => id.fmt(f),
        }
    }
}

/// The user or chat group that a task or bug is shared with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Invitee {
    User(UserId),
    Group(GroupId),
}

/// What is stored about a token. The secret itself is not stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    pub id: TokenId,
    pub user: UserId,
    /// The SHA-256 of the token's secret, which has 256 random bits.
    pub hash: Digest,
}

/// The interface through which a person used ABACI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Interface {
    Cli,
    Api,
    Page,
    Chat,
    #[serde(other)]
    Unknown,
}

/// The person who caused an event. This may be someone other than the owner of the event's task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Person {
    #[serde(rename = "person")]
    pub user: UserId,
    #[serde(rename = "door")]
    pub interface: Interface,
    /// The key is stored in the envelope, so it is skipped here.
    #[serde(skip)]
    pub idempotency_key: Option<IdempotencyKey>,
}

impl Person {
    pub fn new(user: UserId, interface: Interface) -> Self {
        Self { user, interface, idempotency_key: None }
    }
}
