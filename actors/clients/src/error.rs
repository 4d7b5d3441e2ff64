//! The error for a client that cannot be set up. Each client has its own type for failed requests.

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
