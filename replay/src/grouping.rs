//! How a bug's crashes came to be one bug.

use std::{collections::BTreeMap, path::Path};

use abaci_events::{BugId, EventId, Judgement, VariantId};
use abaci_rules::{Case, Entry, Registry, TaskState};
use schemars::JsonSchema;
use serde::Serialize;

use crate::ArtifactFile;

/// A bug lists at most this many of its crash variants.
const MAX_VARIANTS: usize = 50;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Grouping {
    /// The different ways in which the bug crashes, oldest first.
    #[serde(rename = "guises")]
    pub variants: Vec<CrashVariant>,
    /// The bugs that were merged into this one.
    pub merged: Vec<Related>,
    /// Why this bug is kept apart from the most similar one, or from the one that it was split
    /// from.
    pub apart: Option<Judgement>,
    pub split_from: Option<BugId>,
    /// The results of running this bug's reproducer with the fixes of other bugs.
    pub compared: Vec<Related>,
    pub regression_of: Option<BugId>,
    pub returned_as: Option<BugId>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CrashVariant {
    /// The variant's first crash. `abaci split` names a variant by this id.
    pub crash: EventId,
    pub title: String,
    pub crashes: usize,
    pub log: ArtifactFile,
    /// Why the variant belongs to the bug. It is null for the variant that opened a bug.
    pub judgement: Option<Judgement>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Related {
    pub bug: BugId,
    #[serde(flatten)]
    pub judgement: Judgement,
}

impl Grouping {
    /// `cases` are in the order of their tasks.
    pub(crate) fn of(
        registry: &Registry,
        family: &[&Entry],
        cases: &[(&TaskState, &Case)],
        directory: &Path,
    ) -> Self {
        let mut variants: Vec<CrashVariant> = Vec::new();
        let mut positions: BTreeMap<(BugId, VariantId), usize> = BTreeMap::new();
        for (task, case) in cases {
            let first = registry.entry(case.bug).and_then(|entry| entry.variants.first().copied());
            for crash in task.crashes_of(case.bug) {
                let Some(known) =
                    crash.variant.or(first).and_then(|id| registry.variant(case.bug, id))
                else {
                    continue;
                };
                let at = *positions.entry((case.bug, known.id)).or_insert_with(|| {
                    let log = ArtifactFile::new(directory, "console", "log", &crash.crash.log);
                    let (title, judgement) = (known.report.title.clone(), known.judgement.clone());
                    variants.push(CrashVariant {
                        crash: crash.id,
                        title,
                        crashes: 0,
                        log,
                        judgement,
                    });
                    variants.len() - 1
                });
                variants[at].crashes += 1;
            }
        }
        variants.truncate(MAX_VARIANTS);
        let related =
            |bug: BugId, judgement: &Judgement| Related { bug, judgement: judgement.clone() };
        let is_outside = |bug: &BugId| family.iter().all(|entry| entry.id != *bug);
        let compared: BTreeMap<_, _> = cases
            .iter()
            .flat_map(|(_, case)| &case.compared)
            .filter(|it| is_outside(it.0))
            .collect();
        Self {
            variants,
            merged: family
                .iter()
                .filter_map(|entry| Some(related(entry.id, &entry.merged.as_ref()?.1)))
                .collect(),
            apart: family[0].apart.clone().filter(|_| family.len() == 1),
            split_from: family[0].split_from.filter(is_outside),
            compared: compared
                .into_iter()
                .map(|(bug, judgement)| related(*bug, judgement))
                .collect(),
            regression_of: family.iter().filter_map(|entry| entry.regression_of).find(is_outside),
            returned_as: family.iter().filter_map(|entry| entry.returned_as).find(is_outside),
        }
    }
}
