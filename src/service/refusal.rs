//! Why a request is refused. A refusal is rendered in the caller's language when it is sent.

use abaci_messages::{Text, message};
use abaci_team::{Denial, Right};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Error;

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    #[serde(rename = "error")]
    pub kind: RefusalKind,
    pub cause: Text,
    pub cure: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    Malformed,
    Unauthenticated,
    Forbidden,
    /// The id or path does not exist, or the caller may not see it.
    Unknown,
    WrongMethod,
    TooSlow,
    /// The request conflicts with the current state.
    Conflict,
    TooLarge,
    TooFrequent,
    /// The user's quota is used up, or the server's disk is full.
    NoRoom,
    #[serde(other)]
    Unavailable,
}

impl Refusal {
    pub fn new(kind: RefusalKind, cause: Text, cure: Text) -> Self {
        Self { kind, cause, cure }
    }

    /// The refusal does not repeat the id, so it is identical for an id that does not exist and one
    /// that belongs to another user.
    pub fn unknown_id() -> Self {
        Self::new(
            RefusalKind::Unknown,
            message!(refusal_unknown_id),
            message!(refusal_unknown_id_cure),
        )
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        let (cause, cure) = match denial {
            Denial::Ambiguous(matches) => {
                let ids = Vec::from_iter(matches.iter().take(5).map(ToString::to_string)).join(" ");
                return Self::new(
                    RefusalKind::Malformed,
                    message!(refusal_ambiguous_id),
                    message!(refusal_ambiguous_id_cure, ids),
                );
            }
            Denial::Lacks(Right::Own) => {
                (message!(refusal_owner_only), message!(refusal_owner_only_cure))
            }
            Denial::Lacks(_) => {
                (message!(refusal_only_invited), message!(refusal_only_invited_cure))
            }
            Denial::ReadOnly => (message!(refusal_read_only), message!(refusal_read_only_cure)),
            Denial::OperatorsOnly => {
                (message!(refusal_operators_only), message!(refusal_operators_only_cure))
            }
            _ => return Self::unknown_id(),
        };
        Self::new(RefusalKind::Forbidden, cause, cure)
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
            message!(refusal_internal_fault),
            message!(refusal_internal_fault_cure),
        )
    }
}

/// The server reuses the command line's input checks, whose errors become refusals.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Failed { cause, cure } | Error::Usage { cause, cure } => {
                Self::new(RefusalKind::Malformed, cause, cure)
            }
            Error::OutputClosed | Error::Verdict(_) => Self::new(
                RefusalKind::Unavailable,
                message!(refusal_output_closed),
                message!(refusal_output_closed_cure),
            ),
        }
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { cause, cure, .. }: Refusal) -> Self {
        Self::failed(cause, cure)
    }
}
