//! The `[storage]` table of the settings.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StorageSettings {
    pub cache_mb: u64,
    pub artifacts_mb: u64,
    /// The quota for the console logs that one user submits to a server.
    pub user_mb: u64,
}

impl StorageSettings {
    pub fn user_bytes(&self) -> u64 {
        self.user_mb.saturating_mul(1 << 20)
    }
}

impl Default for StorageSettings {
    fn default() -> Self {
        Self { cache_mb: 30_000, artifacts_mb: 20_000, user_mb: 1000 }
    }
}
