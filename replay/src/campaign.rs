//! How a task's target was fuzzed, as users and scripts see it.

use abaci_messages::{Text, message};
use std::{collections::BTreeMap, path::Path};

use abaci_events::{
    Arch, Artifact, DroppedOption, Engine, FuzzStats, Guests, Obstacle, TargetCoverage,
    job::{Described, Fuzzed, Outcome, Refined, Surveyed, VerdictPosted},
};
use abaci_rules::TaskState;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{ArtifactFile, JobSummary};

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Campaign {
    pub arch: Option<Arch>,
    pub engines: BTreeMap<Engine, FuzzStats>,
    pub guests: Option<Guests>,
    pub kvm: Option<bool>,
    pub boot_ms: Option<u64>,
    pub dropped_options: Vec<DroppedOption>,
    /// The two files that go in `sys/linux` of a syzkaller checkout.
    pub syzkaller_descriptions: Vec<ArtifactFile>,
    pub syzkaller_calls: Vec<String>,
    pub model_tokens: u64,
    pub notes: Vec<Text>,
    /// How much of the target was covered, as of the last finished slice of fuzzing.
    pub reach: Option<TargetCoverage>,
    /// What keeps the fuzzer from parts of the target: first those that the plan foresaw, then
    /// those that fuzzing has shown.
    pub obstacles: Vec<Obstacle>,
    #[serde(skip)]
    pub coverage: Option<Coverage>,
}

/// The artifacts that a coverage report is made from.
#[derive(Clone, Debug)]
pub struct Coverage {
    pub map: Artifact,
    /// The blocks that were reached, with one artifact for each engine.
    pub reached: Vec<Artifact>,
    /// The source files with their blocks. They are large, so they may have been collected.
    pub lines: Option<Artifact>,
}

impl Campaign {
    /// `tasks` are one task and its rounds. `summary` is that of the last of them that has fuzzed.
    pub(crate) fn of<'a>(
        tasks: impl Iterator<Item = &'a TaskState>,
        summary: &JobSummary,
        directory: &Path,
    ) -> Self {
        let mut it = Self {
            dropped_options: summary.dropped.clone(),
            notes: summary.notes.clone(),
            reach: summary.reach.clone(),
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
                *sum = sum.followed_by(*stats);
            }
        }
        it.obstacles.extend(summary.reach.iter().flat_map(|reach| reach.obstacles.clone()));
        let Some(survey) = &summary.survey else { return it };
        // The extra single-CPU guests run only if the built-in engine has the host to itself.
        let small =
            if it.engines.contains_key(&Engine::Syzkaller) { 0 } else { survey.guests.small };
        (it.guests, it.kvm, it.boot_ms) =
            (Some(Guests { small, ..survey.guests }), Some(survey.kvm), Some(survey.boot_ms));
        it.syzkaller_calls.clone_from(&survey.syzkaller_calls);
        it.coverage = Some(Coverage {
            map: survey.map.clone(),
            reached: summary.reached.values().cloned().collect(),
            lines: summary.lines.clone(),
        });
        // syzkaller needs these exact file names. An imported log may be forged, so a name with a
        // slash is left out.
        for export in survey.export.iter().filter(|export| !export.file_name.contains('/')) {
            for (ending, artifact) in [("", &export.descriptions), (".const", &export.constants)] {
                let path = directory.join(format!("{}{ending}", export.file_name));
                it.syzkaller_descriptions.push(ArtifactFile { artifact: artifact.clone(), path });
            }
        }
        it
    }
}

/// A note for users about a job's outcome, if there is anything to tell.
pub fn note(outcome: &Outcome) -> Option<Text> {
    match outcome {
        Outcome::Describe(described) => match &**described {
            Described::Syzlang { target, .. } if !target.notes.is_empty() => {
                Some(Text::clauses(target.notes.iter().cloned()))
            }
            _ => None,
        },
        Outcome::Survey(surveyed) => match &**surveyed {
            Surveyed::Ready(ready) => ready.syzkaller_note.clone(),
            Surveyed::Unusable(_) => None,
        },
        Outcome::SyzkallerSlice(ran) => match &ran.0 {
            Fuzzed::Unusable(unusable) => {
                Some(message!(note_syzkaller_stopped, reason = unusable.reason))
            }
            Fuzzed::Slice { .. } => None,
        },
        Outcome::Refine(refined) => Some(match &**refined {
            Refined::Kept { before, after, .. } => {
                message!(note_model_descriptions_used, before, after)
            }
            Refined::Rejected { reason } => message!(note_derived_descriptions_kept, reason),
        }),
        Outcome::PostVerdict(posted) => Some(match &**posted {
            VerdictPosted::Posted => message!(series_posted),
            VerdictPosted::Refused { cause, cure } => message!(series_not_posted, cause, cure),
        }),
        _ => None,
    }
}
