//! How a task's target was fuzzed, as users and scripts see it.

use std::{collections::BTreeMap, path::Path};

use abaci_events::{
    Arch, Artifact, Dropped, Engine, FuzzStats, Guests, Obstacle, Reach,
    job::{Described, Fuzzed, Outcome, Refined, Surveyed},
};
use abaci_rules::TaskState;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Gist, Saved};

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Campaign {
    pub arch: Option<Arch>,
    pub engines: BTreeMap<Engine, FuzzStats>,
    pub guests: Option<Guests>,
    pub kvm: Option<bool>,
    pub boot_ms: Option<u64>,
    pub dropped_options: Vec<Dropped>,
    /// The two files that go in `sys/linux` of a syzkaller checkout.
    pub syzkaller_descriptions: Vec<Saved>,
    pub syzkaller_calls: Vec<String>,
    pub model_tokens: u64,
    pub notes: Vec<String>,
    /// As of the last finished slice.
    pub reach: Option<Reach>,
    /// What the plan foresaw, and then what the fuzzing has shown.
    pub obstacles: Vec<Obstacle>,
    #[serde(skip)]
    pub coverage: Option<Coverage>,
}

/// What a report by file and function is made from.
#[derive(Clone, Debug)]
pub struct Coverage {
    pub map: Artifact,
    /// By each engine.
    pub reached: Vec<Artifact>,
}

impl Campaign {
    /// `tasks` are one task and its rounds, and `gist` is of the last that has fuzzed.
    pub(crate) fn of<'a>(
        tasks: impl Iterator<Item = &'a TaskState>,
        gist: &Gist,
        directory: &Path,
    ) -> Self {
        let mut it = Self {
            dropped_options: gist.dropped.clone(),
            notes: gist.notes.clone(),
            reach: gist.reach.clone(),
            ..Self::default()
        };
        for task in tasks {
            it.arch = it.arch.or(task.tree().map(|tree| tree.recipe.arch));
            if let Some(planned) = task.plan.as_ref().and_then(|plan| plan.campaign.as_ref()) {
                it.obstacles.clone_from(&planned.obstacles);
            }
            it.model_tokens = it.model_tokens.saturating_add(task.tokens);
            for (engine, stats) in &task.engines {
                let sum = it.engines.entry(*engine).or_default();
                *sum = sum.then(*stats);
            }
        }
        it.obstacles.extend(gist.reach.iter().flat_map(|reach| reach.obstacles.clone()));
        let Some(survey) = &gist.survey else { return it };
        (it.guests, it.kvm, it.boot_ms) =
            (Some(survey.guests), Some(survey.kvm), Some(survey.boot_ms));
        it.syzkaller_calls.clone_from(&survey.syzkaller_calls);
        it.coverage = Some(Coverage {
            map: survey.map.clone(),
            reached: gist.reached.values().cloned().collect(),
        });
        // syzkaller wants these names. The log may be anyone's, so no name leads elsewhere.
        for export in survey.export.iter().filter(|export| !export.file_name.contains('/')) {
            for (ending, artifact) in [("", &export.descriptions), (".const", &export.constants)] {
                let path = directory.join(format!("{}{ending}", export.file_name));
                it.syzkaller_descriptions.push(Saved { artifact: artifact.clone(), path });
            }
        }
        it
    }
}

/// What people should know of a job's outcome.
pub fn note(outcome: &Outcome) -> Option<String> {
    match outcome {
        Outcome::Describe(described) => match &**described {
            Described::Syzlang { target, .. } if !target.notes.is_empty() => {
                Some(target.notes.join("; "))
            }
            _ => None,
        },
        Outcome::Survey(surveyed) => match &**surveyed {
            Surveyed::Ready(ready) => ready.syzkaller_note.clone(),
            Surveyed::Unusable(_) => None,
        },
        Outcome::SyzkallerSlice(ran) => match &ran.0 {
            Fuzzed::Unusable(unusable) => Some(format!("syzkaller stopped: {}", unusable.reason)),
            Fuzzed::Slice { .. } => None,
        },
        Outcome::Refine(refined) => Some(match &**refined {
            Refined::Kept { before, after, .. } => {
                format!(
                    "the model's descriptions are used: {after} blocks against {before} in a trial"
                )
            }
            Refined::Rejected { reason } => format!("the derived descriptions stand: {reason}"),
        }),
        _ => None,
    }
}
