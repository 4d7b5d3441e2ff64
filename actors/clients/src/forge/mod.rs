//! Opens pull requests and comments on them, on GitHub, Gitee and GitLab.

mod wire;

use std::time::Duration;

use abaci_messages::{Text, message};
use serde::Deserialize;

pub use wire::{ForgeApi, ForgeError, NewPullRequest};

const MAX_TRIES: u32 = 4;
pub const FORGE_TIMEOUT: Duration = Duration::from_secs(30);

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
    /// The root URL of the forge's API, if it is not the public service.
    pub api: Option<String>,
    /// The repository that receives the pull request, as `owner/name`.
    pub project: String,
    /// The fork that the branch is pushed to, as `owner/name`.
    pub fork: Option<String>,
    /// Where git pushes the branch. By default it is the tree's own repository.
    pub push: Option<String>,
    /// The branch to merge into. By default it is the one that was tested.
    pub base: Option<String>,
    pub token_variable: Option<String>,
    /// Whether to open a pull request for a verified patch without anybody's approval.
    #[serde(default)]
    pub automatic: bool,
}

impl ForgeSettings {
    /// Returns what is wrong with these settings, if anything.
    pub fn find_mistake(&self) -> Option<Text> {
        let is_project = |it: &String| {
            it.contains('/')
                && it.split('/').all(|part| !["", ".", ".."].contains(&part) && !part.contains(':'))
        };
        if ![&self.project].into_iter().chain(&self.fork).all(is_project) {
            Some(message!(forge_bad_project))
        } else if self.fork.is_some() && self.push.is_none() {
            Some(message!(forge_fork_needs_push))
        } else if wire::root(self).is_none() {
            Some(message!(forge_bad_api_setting))
        } else {
            None
        }
    }
}
