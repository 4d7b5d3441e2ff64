//! How a command fails: with a cause, a cure and an exit code.

use abaci_messages::{Text, message};

use abaci_events::Failure;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    Failed {
        cause: Text,
        cure: Text,
    },
    Usage {
        cause: Text,
        cure: Text,
    },
    /// The reader of standard output has closed it, as `head` does.
    OutputClosed,
    /// A verdict has been printed, and the user has asked for this exit code for it.
    Verdict(u8),
}

/// What an error says. An error that only a terminal shows may be worded in English alone.
pub trait Wording {
    fn into_text(self) -> Text;
}

impl Wording for Text {
    fn into_text(self) -> Text {
        self
    }
}

impl Wording for &Text {
    fn into_text(self) -> Text {
        self.clone()
    }
}

impl Wording for String {
    fn into_text(self) -> Text {
        Text::Verbatim(self)
    }
}

impl Wording for &str {
    fn into_text(self) -> Text {
        Text::verbatim(self)
    }
}

impl Error {
    pub fn failed(cause: impl Wording, cure: impl Wording) -> Self {
        Self::Failed { cause: cause.into_text(), cure: cure.into_text() }
    }

    pub fn usage(cause: impl Wording, cure: impl Wording) -> Self {
        Self::Usage { cause: cause.into_text(), cure: cure.into_text() }
    }

    /// Turns an error into a usage error, because the value of a flag caused it.
    pub fn of_flag(error: impl Into<Self>) -> Self {
        match error.into() {
            Self::Failed { cause, cure } => Self::Usage { cause, cure },
            other => other,
        }
    }

    /// Names the stage in an error that happened before any job was started.
    pub fn in_stage(self, stage: &str) -> Self {
        match self {
            Self::Failed { cause, cure } => {
                Self::failed(message!(event_stage_failed, stage, cause), cure)
            }
            other => other,
        }
    }
}

impl From<abaci_log::Error> for Error {
    fn from(error: abaci_log::Error) -> Self {
        Self::failed(error.cause, error.cure)
    }
}

impl From<abaci_process::Error> for Error {
    fn from(error: abaci_process::Error) -> Self {
        Self::failed(error.cause, error.cure)
    }
}

impl From<abaci_clients::Error> for Error {
    fn from(error: abaci_clients::Error) -> Self {
        Self::failed(error.cause, error.cure)
    }
}

impl From<abaci_runtime::Error> for Error {
    fn from(error: abaci_runtime::Error) -> Self {
        Self::failed(error.cause, error.cure)
    }
}

impl From<&Failure> for Error {
    fn from(failure: &Failure) -> Self {
        Self::failed(failure.text(), &failure.cure)
    }
}
