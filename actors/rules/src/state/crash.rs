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
    /// Whether triage has filed or dismissed it.
    pub triaged: bool,
    pub bug: Option<BugId>,
    /// Absent for one that was filed under rules before version 3.
    pub guise: Option<VariantId>,
}

/// Crashes are most of a snapshot, so they are kept without the names of their fields.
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
    fn from(CrashState { id, crash, triaged, bug, guise }: CrashState) -> Self {
        let Crash { log, trigger, met_on, is_incidental } = crash;
        let trigger =
            trigger.map(Trigger::into_parts).map(|(language, it)| (language, it.sha256, it.size));
        Self(id, (log.sha256, log.size), trigger, met_on, is_incidental, triaged, bug, guise)
    }
}

impl From<Row> for CrashState {
    fn from(row: Row) -> Self {
        let Row(id, (sha256, size), trigger, met_on, is_incidental, triaged, bug, guise) = row;
        let trigger = trigger.map(|(language, sha256, size)| match language {
            Some(language) => Trigger::of(language, Artifact { sha256, size }),
            None => Trigger::Programs { programs: Artifact { sha256, size } },
        });
        Self {
            id,
            crash: Crash { log: Artifact { sha256, size }, trigger, met_on, is_incidental },
            triaged,
            bug,
            guise,
        }
    }
}
