//! How a command fails: with a cause, a cure and an exit code.

use std::{fmt::Display, process::ExitCode};

use abaci_events::Failure;

use crate::output;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    Failed {
        cause: String,
        cure: String,
    },
    Usage {
        cause: String,
        cure: String,
    },
    /// Whoever was reading standard output has had enough.
    OutputClosed,
}

impl Error {
    pub fn failed(cause: impl Display, cure: impl Display) -> Self {
        Self::Failed { cause: cause.to_string(), cure: cure.to_string() }
    }

    pub fn usage(cause: impl Display, cure: impl Display) -> Self {
        Self::Usage { cause: cause.to_string(), cure: cure.to_string() }
    }

    /// For `map_err` on an error that a flag's value is to blame for.
    pub fn of_flag(error: impl Into<Self>) -> Self {
        match error.into() {
            Self::Failed { cause, cure } => Self::Usage { cause, cure },
            other => other,
        }
    }

    /// Names the stage of an error that happens before any job.
    pub fn in_stage(self, stage: &str) -> Self {
        match self {
            Self::Failed { cause, cure } => {
                Self::failed(format!("the {stage} stage failed: {cause}"), cure)
            }
            other => other,
        }
    }

    pub fn report(&self) -> ExitCode {
        let (code, cause, cure) = match self {
            Self::Failed { cause, cure } => (1, cause, cure),
            Self::Usage { cause, cure } => (2, cause, cure),
            Self::OutputClosed => return ExitCode::SUCCESS,
        };
        output::note(&format!("error: {cause}\n cure: {cure}"));
        ExitCode::from(code)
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
        Self::failed(failure, &failure.cure)
    }
}
