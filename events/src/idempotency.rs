//! Idempotency keys, which distinguish a repeated request from a new one.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, UserId};

/// Two short digests joined by a dot. The first covers the user and their key, and the second
/// covers the key and the request. The key itself is not stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct IdempotencyKey(String);

impl IdempotencyKey {
    pub fn new(user: &UserId, key: &[u8], request: &Digest) -> Self {
        let name = Digest::of_parts(&[user.0.as_bytes(), b"\0", key]);
        let request = Digest::of_parts(&[key, request.as_str().as_bytes()]);
        Self(format!("{}.{}", &name.as_str()[..32], request.short()))
    }

    /// The first digest. It depends only on the user and their key, not on the request.
    pub fn name(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(name, _)| name)
    }
}

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
