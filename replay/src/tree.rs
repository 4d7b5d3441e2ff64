//! The kernel under test as users and scripts see it.

use abaci_events::{CommitId, PinnedRevision, Tree};
use abaci_messages::{Text, message};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct TestedTree {
    #[serde(flatten)]
    pub tip: NamedRevision,
    /// The kernel's version, such as `6.12.0-rc3`.
    pub version: Option<String>,
    /// Where fixes are looked for, and so where to pick them from.
    pub upstream: Option<NamedRevision>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NamedRevision {
    /// The name of the repository in the settings or among the built-in trees.
    pub name: Option<String>,
    pub repo: String,
    pub revision: String,
    pub commit: CommitId,
}

impl NamedRevision {
    fn of(pinned: &PinnedRevision, name: &Option<String>) -> Self {
        let PinnedRevision { repo, revision, commit } = pinned.clone();
        Self { name: name.clone(), repo, revision, commit }
    }

    /// A revision that only repeats the commit is left out.
    pub fn text(&self) -> Text {
        let (name, commit) = (self.name.as_ref().unwrap_or(&self.repo), self.commit.short());
        match self.revision.as_str() {
            it if it == "HEAD" || it == self.commit.as_str() => message!(show_tree, name, commit),
            revision => message!(show_tree_revision, name, revision, commit),
        }
    }
}

impl TestedTree {
    pub fn of(Tree { tip, upstream, names, .. }: &Tree) -> Self {
        Self {
            tip: NamedRevision::of(tip, &names.tree),
            version: names.version.clone(),
            upstream: upstream.as_ref().map(|it| NamedRevision::of(it, &names.upstream)),
        }
    }

    pub fn text(&self) -> Text {
        match &self.version {
            Some(version) => message!(show_tree_with_version, tree = self.tip.text(), version),
            None => self.tip.text(),
        }
    }
}
