//! The script of a history: which feature each commit turns on, and which are the defects.

use std::collections::BTreeMap;

use abaci_process::{Error, Result};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// The request to make of ABACI.
    pub sentence: String,
    #[serde(rename = "defect")]
    pub defects: Vec<Defect>,
    /// Templates by path. One for a file that Linux has is appended to that file.
    pub(crate) files: BTreeMap<String, String>,
    #[serde(rename = "step")]
    pub(crate) steps: Vec<Step>,
}

/// The answer key: the features whose commits cause and fix a defect.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defect {
    pub description: String,
    pub cause: String,
    pub fix: Option<String>,
}

/// Happens in the order of its fields.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Step {
    pub(crate) branch: String,
    /// Start the branch at this other one.
    pub(crate) from: Option<String>,
    /// How many unrelated commits to make.
    #[serde(default)]
    pub(crate) filler: usize,
    /// Commit the parts of the templates that this name guards. A second time, it is a backport.
    pub(crate) feature: Option<String>,
    #[serde(default)]
    pub(crate) message: String,
    /// End the message with a `Fixes:` tag for this feature's commit.
    pub(crate) fixes: Option<String>,
    pub(crate) merge: Option<String>,
    pub(crate) tag: Option<String>,
}

impl Scenario {
    /// `templates` are more files, by path.
    pub fn parse(script: &str, templates: &[(&str, &str)]) -> Result<Self> {
        let mut scenario: Self = toml::from_str(script).map_err(invalid)?;
        scenario
            .files
            .extend(templates.iter().map(|(path, text)| (path.to_string(), text.to_string())));
        Ok(scenario)
    }
}

pub(crate) fn invalid(problem: impl std::fmt::Display) -> Error {
    Error::new(format!("the scenario is not valid: {problem}"), "correct the scenario")
}
