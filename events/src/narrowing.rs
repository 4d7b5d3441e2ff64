//! The result of a search inside a big commit, such as a squashed update or a whole release.

use abaci_messages::{Text, message};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, Commit, PatchKind};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Narrowing {
    /// The hunks of a fix are backported, and those of a cause are reverted.
    pub kind: PatchKind,
    pub of: Commit,
    /// How many hunks there were to choose from.
    pub hunks: u32,
    pub builds: u32,
    /// `None` if no set of hunks stopped the crash.
    pub found: Option<PartFound>,
}

/// The smallest set of hunks that was seen to stop a crash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PartFound {
    pub mail: Artifact,
    pub hunks: u32,
    /// The first few files and definitions that the hunks change.
    pub places: Vec<ChangedPlace>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedPlace {
    pub file: String,
    /// The name of a function, variable, type or macro.
    pub definition: Option<String>,
}

impl Narrowing {
    pub fn text(&self) -> Text {
        let (commit, total, builds) = (self.of.commit.short(), self.hunks, self.builds);
        let Some(PartFound { hunks, places, .. }) = &self.found else {
            return message!(event_narrowing_failed, commit, total, builds);
        };
        let name = |ChangedPlace { file, definition }: &ChangedPlace| {
            definition.as_ref().map_or(file.clone(), |name| format!("{name} ({file})"))
        };
        let places = Vec::from_iter(places.iter().map(name));
        match self.kind {
            PatchKind::Revert => {
                message!(event_cause_narrowed, commit, hunks, total, builds, places)
            }
            _ => message!(event_fix_narrowed, commit, hunks, total, builds, places),
        }
    }
}

display_as_text!(Narrowing);
