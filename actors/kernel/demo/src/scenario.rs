//! A scenario describes a history: which feature each commit adds, and which features are defects.

use std::collections::BTreeMap;

use abaci_messages::{Text, message};
use abaci_process::{Error, Result};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// The request to give to ABACI, as a user would type it.
    pub sentence: String,
    #[serde(rename = "defect")]
    pub defects: Vec<Defect>,
    /// The file templates, by path. If Linux already has the file, the template is appended to it.
    pub(crate) files: BTreeMap<String, String>,
    #[serde(rename = "step")]
    pub(crate) steps: Vec<Step>,
}

/// The expected answer for one defect: the features whose commits cause it and fix it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defect {
    pub description: String,
    pub cause: String,
    pub fix: Option<String>,
}

/// One step of the history. Its actions run in the order of the fields below.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Step {
    pub(crate) branch: String,
    /// Start `branch` at the tip of this other branch.
    pub(crate) from: Option<String>,
    /// How many unrelated commits to make.
    #[serde(default)]
    pub(crate) filler: usize,
    /// Commit the parts of the templates that are guarded by `//@ if` with this name. If an earlier
    /// step committed the same feature, this commit is a backport of that one.
    pub(crate) feature: Option<String>,
    #[serde(default)]
    pub(crate) message: String,
    /// End the message with a `Fixes:` tag for this feature's commit.
    pub(crate) fixes: Option<String>,
    pub(crate) merge: Option<String>,
    pub(crate) tag: Option<String>,
}

impl Scenario {
    /// Parses a scenario from TOML. `templates` adds further file templates, as `(path, text)`.
    pub fn parse(script: &str, templates: &[(&str, &str)]) -> Result<Self> {
        let mut scenario: Self =
            toml::from_str(script).map_err(|error| invalid(Text::verbatim(error)))?;
        scenario
            .files
            .extend(templates.iter().map(|(path, text)| (path.to_string(), text.to_string())));
        Ok(scenario)
    }
}

pub(crate) fn invalid(problem: Text) -> Error {
    Error::new(message!(demo_invalid_scenario, problem), message!(demo_invalid_scenario_cure))
}
