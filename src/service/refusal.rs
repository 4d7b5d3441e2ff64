//! Why something is not done, in the asker's language.

use abaci_events::say;
use abaci_messages::Locale;
use abaci_team::{Denial, Right};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Error;

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    #[serde(rename = "error")]
    pub ground: RefusalKind,
    pub cause: String,
    pub cure: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    Malformed,
    Unauthenticated,
    Forbidden,
    /// It does not exist, or is someone else's.
    Unknown,
    WrongMethod,
    TooSlow,
    /// It cannot be done as things stand.
    Conflict,
    TooLarge,
    TooFrequent,
    /// The user's quota is used, or the server's disk is full.
    NoRoom,
    #[serde(other)]
    Unavailable,
}

impl Refusal {
    pub fn new(ground: RefusalKind, cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { ground, cause: cause.into(), cure: cure.into() }
    }

    /// It does not repeat the id, so that the answers for two ids can be told apart by nothing.
    pub fn unknown(locale: Locale) -> Self {
        Self::new(
            RefusalKind::Unknown,
            locale.pick(
                "nothing that you may see here has that id",
                "找不到这个编号，或者你无权在这里查看",
            ),
            locale.pick(
                "check the id, or ask its owner to invite you",
                "请核对编号，或请任务发起人邀请你",
            ),
        )
    }

    pub fn denied(denial: Denial, locale: Locale) -> Self {
        let (cause, cure) = match denial {
            Denial::Ambiguous(things) => {
                let ids = Vec::from_iter(things.iter().take(5).map(ToString::to_string)).join(" ");
                return Self::new(
                    RefusalKind::Malformed,
                    locale.pick("several ids start with that", "有多个编号以此开头"),
                    say!(locale, "give more of it: {ids}", "请给出更完整的编号：{ids}"),
                );
            }
            Denial::Lacks(Right::Own) => (
                ("only the task's owner may approve its patch", "只有任务发起人可以批准补丁"),
                ("ask them to approve it", "请联系任务发起人"),
            ),
            Denial::Lacks(_) => (
                ("an invitation lets you read and comment, and no more", "受邀者只能查看和评论"),
                ("ask its owner or an operator", "请联系任务发起人或管理员"),
            ),
            Denial::ReadOnly => (
                ("an auditor may read everything and change nothing", "审计员只能查看，不能修改"),
                ("ask an operator for another role", "请联系管理员调整角色"),
            ),
            Denial::OperatorsOnly => (
                ("only an operator may do that", "只有管理员可以这样做"),
                ("ask one", "请联系管理员"),
            ),
            _ => return Self::unknown(locale),
        };
        Self::new(
            RefusalKind::Forbidden,
            locale.pick(cause.0, cause.1),
            locale.pick(cure.0, cure.1),
        )
    }
}

impl From<abaci_log::Error> for Refusal {
    fn from(error: abaci_log::Error) -> Self {
        let is_full = error.kind == abaci_log::ErrorKind::DiskFull;
        Self::new(
            if is_full { RefusalKind::NoRoom } else { RefusalKind::Unavailable },
            error.cause,
            error.cure,
        )
    }
}

impl From<tokio::task::JoinError> for Refusal {
    fn from(_: tokio::task::JoinError) -> Self {
        Self::new(
            RefusalKind::Unavailable,
            "reading the request failed",
            "report it as a fault in ABACI",
        )
    }
}

/// The commands' own checks of their input serve requests too.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Failed { cause, cure } | Error::Usage { cause, cure } => {
                Self::new(RefusalKind::Malformed, cause, cure)
            }
            Error::OutputClosed => {
                Self::new(RefusalKind::Unavailable, "the output is closed", "ask again")
            }
        }
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { cause, cure, .. }: Refusal) -> Self {
        Self::failed(cause, cure)
    }
}
