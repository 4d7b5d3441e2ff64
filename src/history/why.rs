//! Answers why a result came about.

use abaci_events::Artifact;
use abaci_replay::history::{self, ModelTranscript, Question, Why};

use super::{ArtifactStore, HistoryFile};
use crate::error::Result;

pub fn why(file: &HistoryFile, question: &Question) -> Result<Why> {
    history::why(|| file.open(), question).map_err(file.unreadable())
}

/// Adds all that a model saw and said, as far as the store has it unchanged.
pub async fn add_transcripts(why: &mut Why, store: &impl ArtifactStore) -> Result<()> {
    for ModelTranscript { exchange, saw, said, .. } in &mut why.model {
        for (text, artifact) in [(saw, Some(&exchange.request)), (said, exchange.response.as_ref())]
        {
            let Some(artifact) = artifact else { continue };
            let bytes = store.artifact(artifact).await?.filter(|it| Artifact::of(it) == *artifact);
            *text = bytes.map(|it| String::from_utf8_lossy(&it).into());
        }
    }
    Ok(())
}
