//! The APIs for pull requests of GitHub, Gitee and GitLab.

mod wire;

use std::time::Duration;

use serde::Deserialize;

pub use wire::{Api, Wanted};

const TRIES: u32 = 4;
pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ForgeKind {
    GitHub,
    Gitee,
    GitLab,
}

/// The `[repair.tree.forge]` table of the settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForgeSettings {
    pub kind: ForgeKind,
    /// The root of its API, if it is not the public one.
    pub api: Option<String>,
    /// `owner/name`, of the repository that is asked to pull and of the fork that is pushed to.
    pub project: String,
    pub fork: Option<String>,
    /// Where git pushes the branch. By default it is the tree's own repository.
    pub push: Option<String>,
    /// The branch to merge into. By default it is the one that was tested.
    pub base: Option<String>,
    pub token_variable: Option<String>,
    /// Whether a verified patch needs nobody's approval.
    #[serde(default)]
    pub automatic: bool,
}

impl ForgeSettings {
    /// What is wrong with it, if anything.
    pub fn mistake(&self) -> Option<&'static str> {
        let is_project = |it: &String| {
            it.contains('/')
                && it.split('/').all(|part| !["", ".", ".."].contains(&part) && !part.contains(':'))
        };
        if ![&self.project].into_iter().chain(&self.fork).all(is_project) {
            Some("a forge's project and fork are written as owner/name")
        } else if self.fork.is_some() && self.push.is_none() {
            Some("a forge with a fork needs push, which is the fork's address for git")
        } else if wire::root(self).is_none() {
            Some("a forge's api is an HTTP URL, with no password or query")
        } else {
            None
        }
    }
}
