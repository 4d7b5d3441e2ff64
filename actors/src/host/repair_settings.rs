//! The `[repair]` table of the settings.

use std::{path::PathBuf, time::Duration};

use abaci_clients::{ForgeSettings, ModelSettings};
use abaci_events::{Publishing, RepairPolicy};
use abaci_git::MessageTemplate;
use abaci_messages::message;
use abaci_runtime::{Error, Result};
use serde::Deserialize;

const DEFAULT_DISCLOSURE: &str = "Assisted-by: ABACI:{model}";

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RepairSettings {
    pub attempts: u32,
    pub tokens: u64,
    pub revisions: u32,
    /// How long a patched kernel is fuzzed. The time limits of the other regression checks are
    /// derived from this.
    pub fuzz_secs: u64,
    /// Whether a host that cannot make a sandbox refuses to build a model's or a user's patch.
    pub needs_sandbox: bool,
    /// The pattern library does not return fixes made after this day.
    pub patterns_until: Option<abaci_patterns::Day>,
    /// The message of a backport, for the trees that do not set their own.
    backport_message: Option<Template>,
    #[serde(rename = "reviewer")]
    pub reviewers: Vec<ModelSettings>,
    #[serde(rename = "tree")]
    pub trees: Vec<TreeSettings>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TreeSettings {
    pub repo: String,
    /// The trailer of a commit message that a model helped to write. `{model}` stands for the
    /// model's name.
    pub disclosure: Option<String>,
    /// The author of the patches that a model writes, as `Name <address>`.
    pub author: Option<String>,
    backport_message: Option<Template>,
    #[serde(default, rename = "test")]
    pub tests: Vec<GuestTest>,
    pub forge: Option<ForgeSettings>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Template(MessageTemplate);

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        text.try_into().map(Self)
    }
}

/// A test that the operator has configured. It runs in a guest.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GuestTest {
    /// The program and its arguments. It runs in the directory that holds the test's files.
    pub run: String,
    /// A directory of files to copy into the guest for the test.
    pub files: Option<PathBuf>,
    /// A shell command that writes more test files to `$ABACI_OUT`. It runs on the host, in the
    /// unpatched tree.
    pub build: Option<String>,
    pub timeout_secs: Option<u64>,
    /// The directories and files of the kernel tree whose code the test is known to run.
    #[serde(default)]
    pub covers: Vec<PathBuf>,
}

impl GuestTest {
    /// Splits `run` into words as a shell would.
    pub fn words(&self) -> Vec<String> {
        shlex::split(&self.run).unwrap_or_default()
    }
}

impl Default for RepairSettings {
    fn default() -> Self {
        let RepairPolicy { attempts, tokens, .. } = RepairPolicy::default();
        Self {
            attempts,
            tokens,
            revisions: 10,
            fuzz_secs: 15,
            needs_sandbox: true,
            patterns_until: None,
            backport_message: None,
            reviewers: Vec::new(),
            trees: Vec::new(),
        }
    }
}

impl RepairSettings {
    pub fn tree(&self, repo: &str) -> Option<&TreeSettings> {
        let bare = |repo: &'_ str| repo.trim_end_matches('/').trim_end_matches(".git").to_owned();
        self.trees.iter().find(|tree| bare(&tree.repo) == bare(repo))
    }

    pub(crate) fn forge(&self, repo: &str) -> Result<&ForgeSettings> {
        self.tree(repo).and_then(|tree| tree.forge.as_ref()).ok_or_else(|| {
            Error::new(message!(pull_request_no_forge, repo), message!(pull_request_no_forge_cure))
        })
    }

    pub(crate) fn policy(&self, repo: &str) -> RepairPolicy {
        let mut policy = RepairPolicy::default();
        (policy.attempts, policy.tokens, policy.revisions) =
            (self.attempts, self.tokens, self.revisions);
        policy.publishing = match self.tree(repo).and_then(|tree| tree.forge.as_ref()) {
            None => Publishing::Never,
            Some(forge) if forge.automatic => Publishing::Automatic,
            Some(_) => Publishing::OnApproval,
        };
        policy
    }

    pub(crate) fn disclosure(&self, repo: &str, model: &str) -> String {
        let own = self.tree(repo).and_then(|tree| tree.disclosure.as_deref());
        own.unwrap_or(DEFAULT_DISCLOSURE)
            .replace("{model}", &model.replace(char::is_whitespace, "-"))
    }

    pub fn backport_template(&self, repo: &str) -> MessageTemplate {
        let own = self.tree(repo).and_then(|tree| tree.backport_message.as_ref());
        own.or(self.backport_message.as_ref()).map(|it| it.0.clone()).unwrap_or_default()
    }

    pub(crate) fn fuzz_time(&self) -> Duration {
        Duration::from_secs(self.fuzz_secs)
    }
}
