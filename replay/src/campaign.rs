//! How a task's target was fuzzed, as users and scripts see it.

use std::{collections::BTreeMap, path::Path};

use abaci_events::{
    Arch, Artifact, Dropped, Engine, FuzzStats, Guests,
    job::{Described, Fuzzed, Outcome, Readiness, Refined, Surveyed},
};
use abaci_rules::{Progress, TaskState};
use schemars::JsonSchema;
use serde::Serialize;

use crate::Saved;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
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
    #[serde(skip)]
    pub coverage: Option<Coverage>,
    /// What the built-in engine was given in the end.
    #[serde(skip)]
    pub(crate) syzlang: Option<Artifact>,
}

/// What a report by file and function is made from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Coverage {
    pub map: Artifact,
    /// By each slice.
    pub reached: Vec<Artifact>,
}

impl Campaign {
    pub(crate) fn of(task: &TaskState, directory: &Path) -> Self {
        let arch = task.tree().map(|tree| tree.recipe.arch);
        let mut it = Self {
            arch,
            engines: task.engines.clone(),
            model_tokens: task.tokens,
            ..Self::default()
        };
        let mut jobs: Vec<_> = task.jobs.values().collect();
        jobs.sort_by_key(|job| job.position);
        for job in jobs {
            let Progress::Finished(outcome) = &job.progress else { continue };
            it.notes.extend(note(outcome));
            match outcome {
                Outcome::Describe(described) => {
                    if let Described::Syzlang { syzlang, target, .. } = &**described {
                        (it.syzlang, it.dropped_options) =
                            (Some(syzlang.clone()), target.dropped.clone());
                    }
                }
                Outcome::Survey(surveyed) => {
                    if let Surveyed::Ready(ready) = &**surveyed {
                        it.surveyed(ready, directory);
                    }
                }
                Outcome::Refine(refined) => {
                    if let Refined::Kept { syzlang, .. } = &**refined {
                        it.syzlang = Some(syzlang.clone());
                    }
                }
                Outcome::FuzzSlice(fuzzed) => it.fuzzed(fuzzed),
                Outcome::SyzkallerSlice(ran) => it.fuzzed(&ran.0),
                _ => {}
            }
        }
        it
    }

    fn surveyed(&mut self, ready: &Readiness, directory: &Path) {
        (self.guests, self.kvm, self.boot_ms) =
            (Some(ready.guests), Some(ready.kvm), Some(ready.boot_ms));
        (self.syzlang, self.syzkaller_calls) =
            (Some(ready.syzlang.clone()), ready.syzkaller_calls.clone());
        self.coverage = Some(Coverage { map: ready.blocks.clone(), reached: Vec::new() });
        // syzkaller wants these names. The log may be anyone's, so no name leads elsewhere.
        for export in ready.export.iter().filter(|export| !export.file_name.contains('/')) {
            for (ending, artifact) in [("", &export.descriptions), (".const", &export.constants)] {
                let path = directory.join(format!("{}{ending}", export.file_name));
                self.syzkaller_descriptions.push(Saved { artifact: artifact.clone(), path });
            }
        }
    }

    fn fuzzed(&mut self, fuzzed: &Fuzzed) {
        if let (Fuzzed::Slice { reached, .. }, Some(coverage)) = (fuzzed, &mut self.coverage) {
            coverage.reached.extend(reached.clone());
        }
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
