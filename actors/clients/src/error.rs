//! Why a client cannot be set up. A request that fails is a result, which each client has a type for.

use abaci_messages::Text;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: Text,
    pub cure: Text,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(cause: Text, cure: Text) -> Self {
        Self { cause, cure }
    }
}
