//! How a bug's crashes came to be one bug.

use std::{collections::BTreeMap, path::Path};

use abaci_events::{BugId, EventId, Judgement, VariantId};
use abaci_rules::{Case, Entry, Registry, TaskState};
use schemars::JsonSchema;
use serde::Serialize;

use crate::Saved;

/// A bug lists this many of its guises.
const MOST_GUISES: usize = 50;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Grouping {
    /// The ways in which it shows, oldest first.
    pub guises: Vec<CrashVariant>,
    /// The bugs that are merged into it.
    pub merged: Vec<Related>,
    /// Why it is not the bug that it is most like, or that it was split from.
    pub apart: Option<Judgement>,
    pub split_from: Option<BugId>,
    /// What came of trying other bugs' fixes on it.
    pub compared: Vec<Related>,
    pub regression_of: Option<BugId>,
    pub returned_as: Option<BugId>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CrashVariant {
    /// The first crash in it, by which `abaci split` names it.
    pub crash: EventId,
    pub title: String,
    pub crashes: usize,
    pub log: Saved,
    /// Why it belongs, unless it opened a bug.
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
        let mut guises: Vec<CrashVariant> = Vec::new();
        let mut positions: BTreeMap<(BugId, VariantId), usize> = BTreeMap::new();
        for (task, case) in cases {
            let first = registry.entry(case.bug).and_then(|entry| entry.guises.first().copied());
            for crash in task.crashes_of(case.bug) {
                let Some(known) = crash.guise.or(first).and_then(|id| registry.guise(case.bug, id))
                else {
                    continue;
                };
                let at = *positions.entry((case.bug, known.id)).or_insert_with(|| {
                    let log = Saved::new(directory, "console", "log", &crash.crash.log);
                    let (title, judgement) = (known.report.title.clone(), known.judgement.clone());
                    guises.push(CrashVariant {
                        crash: crash.id,
                        title,
                        crashes: 0,
                        log,
                        judgement,
                    });
                    guises.len() - 1
                });
                guises[at].crashes += 1;
            }
        }
        guises.truncate(MOST_GUISES);
        let related =
            |bug: BugId, judgement: &Judgement| Related { bug, judgement: judgement.clone() };
        let is_outside = |bug: &BugId| family.iter().all(|entry| entry.id != *bug);
        let compared: BTreeMap<_, _> = cases
            .iter()
            .flat_map(|(_, case)| &case.compared)
            .filter(|it| is_outside(it.0))
            .collect();
        Self {
            guises,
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
