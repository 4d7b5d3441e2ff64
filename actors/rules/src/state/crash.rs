//! One crash of a task.

use abaci_events::{
    Artifact, BugId, CommitId, Crash, Digest, EventId, Language, Trigger, VariantId,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Row", from = "Row")]
pub struct CrashState {
    pub id: EventId,
    pub crash: Crash,
    /// Whether triage has filed or dismissed the crash.
    pub triaged: bool,
    pub bug: Option<BugId>,
    /// The crash's variant. `None` until the crash is filed.
    pub variant: Option<VariantId>,
}

/// A [`CrashState`] without field names. Crashes take up most of a snapshot, so this saves space.
#[derive(Serialize, Deserialize)]
struct Row(
    EventId,
    (Digest, u64),
    Option<(Option<Language>, Digest, u64)>,
    Option<CommitId>,
    bool,
    bool,
    Option<BugId>,
    Option<VariantId>,
);

impl From<CrashState> for Row {
    fn from(CrashState { id, crash, triaged, bug, variant }: CrashState) -> Self {
        let Crash { log, trigger, seen_on, is_incidental } = crash;
        let trigger =
            trigger.map(Trigger::into_parts).map(|(language, it)| (language, it.sha256, it.size));
        Self(id, (log.sha256, log.size), trigger, seen_on, is_incidental, triaged, bug, variant)
    }
}

impl From<Row> for CrashState {
    fn from(row: Row) -> Self {
        let Row(id, (sha256, size), trigger, seen_on, is_incidental, triaged, bug, variant) = row;
        let trigger = trigger.map(|(language, sha256, size)| match language {
            Some(language) => Trigger::of(language, Artifact { sha256, size }),
            None => Trigger::Programs { programs: Artifact { sha256, size } },
        });
        Self {
            id,
            crash: Crash { log: Artifact { sha256, size }, trigger, seen_on, is_incidental },
            triaged,
            bug,
            variant,
        }
    }
}
