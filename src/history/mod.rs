//! Checks a history and explains its results, for commands and for the server alike.

mod audit;
mod file;
mod why;

use abaci_events::Artifact;
use abaci_log::Log;
use abaci_messages::Text;

use crate::error::Result;
pub use audit::{AuditReport, AuditedArtifacts, audit, parse_digest};
pub use file::{HistoryFile, export};
pub use why::{add_transcripts, why};

/// Where the artifacts of a history are.
pub trait ArtifactStore {
    /// The bytes that are stored under the artifact's digest, if any. They are not checked against
    /// it.
    async fn artifact(&self, artifact: &Artifact) -> Result<Option<Vec<u8>>>;

    /// Whether artifacts are available at all. An export alone has none.
    fn has_artifacts(&self) -> bool {
        true
    }

    /// The damage that the store itself knows of, if there is any.
    fn damage(&self) -> Option<Text>;
}

impl ArtifactStore for Log {
    async fn artifact(&self, artifact: &Artifact) -> Result<Option<Vec<u8>>> {
        Ok(self.artifacts().get_unchecked(artifact).await?)
    }

    fn damage(&self) -> Option<Text> {
        Some(self.check_undamaged().err()?.cause)
    }
}
