//! What users are shown of a task's jobs. Once the task is over, this summary is kept and the jobs
//! are dropped.

use abaci_messages::Text;
use std::collections::{BTreeMap, BTreeSet};

use abaci_events::{
    Artifact, CommitId, DroppedOption, Engine, Guests, Question, Stage, SyzkallerExport,
    TargetCoverage,
    job::{Built, Described, Fuzzed, HistoryListed, Outcome, Refined, StepChosen, Surveyed, Work},
};
use abaci_rules::{JobState, Progress, TaskState};
use serde::{Deserialize, Serialize};

use crate::note;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobSummary {
    pub(crate) builds: usize,
    pub(crate) reused_builds: usize,
    pub(crate) question: Option<Question>,
    pub(crate) dropped: Vec<DroppedOption>,
    pub(crate) notes: Vec<Text>,
    /// The descriptions that the built-in engine used last.
    pub(crate) syzlang: Option<Artifact>,
    pub(crate) survey: Option<Survey>,
    pub(crate) lines: Option<Artifact>,
    /// The blocks that each engine's slices have reached.
    pub(crate) reached: BTreeMap<Engine, Artifact>,
    /// The coverage of the engine that has covered most.
    pub(crate) reach: Option<TargetCoverage>,
    pub searched_ranges: Vec<SearchedRange>,
    /// For each stage, how many jobs have finished and how many have failed.
    pub ended: BTreeMap<Stage, (usize, usize)>,
    /// For each worker, how many jobs it took, and when it was last heard from in milliseconds
    /// since 1970.
    pub workers: BTreeMap<String, (usize, i64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Survey {
    pub(crate) guests: Guests,
    pub(crate) kvm: bool,
    pub(crate) boot_ms: u64,
    pub(crate) map: Artifact,
    pub(crate) export: Option<SyzkallerExport>,
    pub(crate) syzkaller_calls: Vec<String>,
}

/// The range of commits that one bisection searched.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SearchedRange {
    pub commits: usize,
    /// The position in the range of each commit that was tested or found. The oldest commit is at
    /// 0.
    pub places: BTreeMap<CommitId, usize>,
}

impl JobSummary {
    pub(crate) fn of(task: &TaskState) -> Self {
        let (mut summary, mut jobs) = (Self::default(), Vec::from_iter(task.jobs.values()));
        jobs.sort_by_key(|job| job.position);
        jobs.iter().for_each(|job| summary.add(job));
        let mut named = BTreeSet::new();
        for case in &task.cases {
            let searches =
                [&case.cause, &case.masked_bisection, &case.fix_bisection].into_iter().flatten();
            named.extend(searches.filter_map(|it| Some(it.commit()?.commit.clone())));
            named.extend(case.experiments().into_iter().map(|it| it.commit));
        }
        for job in jobs.iter().filter(|job| !job.history.is_empty()) {
            let places =
                job.history.iter().enumerate().filter(|(_, it)| named.contains(&it.commit));
            let places = places.map(|(at, it)| (it.commit.clone(), at)).collect();
            summary.searched_ranges.push(SearchedRange { commits: job.history.len(), places });
        }
        summary.searched_ranges.extend(searched_ranges(&jobs));
        summary
    }

    fn add(&mut self, job: &JobState) {
        if let Some(worker) = &job.worker {
            let (jobs, seen_ms) = self.workers.entry(worker.clone()).or_default();
            (*jobs, *seen_ms) =
                (*jobs + 1, job.started_ms.saturating_add_unsigned(job.elapsed_ms).max(*seen_ms));
        }
        let (finished, failed) = self.ended.entry(job.work.stage()).or_default();
        *failed += usize::from(matches!(job.progress, Progress::Failed(_)));
        let Progress::Finished(outcome) = &job.progress else { return };
        *finished += 1;
        self.notes.extend(note(outcome));
        match outcome {
            Outcome::Build(built) => match **built {
                Built::Kernel { reused: true, .. } => self.reused_builds += 1,
                _ => self.builds += 1,
            },
            Outcome::MakePlan(planned) => self.question.clone_from(&planned.question),
            Outcome::Describe(described) => {
                if let Described::Syzlang { syzlang, target, .. } = &**described {
                    (self.syzlang, self.dropped) = (Some(syzlang.clone()), target.dropped.clone());
                    self.lines.clone_from(&target.lines);
                }
            }
            Outcome::Survey(surveyed) => {
                if let Surveyed::Ready(ready) = &**surveyed {
                    self.syzlang = Some(ready.syzlang.clone());
                    self.survey = Some(Survey {
                        guests: ready.guests,
                        kvm: ready.kvm,
                        boot_ms: ready.boot_ms,
                        map: ready.blocks.clone(),
                        export: ready.export.clone(),
                        syzkaller_calls: ready.syzkaller_calls.clone(),
                    });
                }
            }
            Outcome::Refine(refined) => {
                if let Refined::Kept { syzlang, .. } = &**refined {
                    self.syzlang = Some(syzlang.clone());
                }
            }
            _ if let Some((engine, fuzzed)) = outcome.fuzzed() => self.fuzzed(engine, fuzzed),
            _ => {}
        }
    }

    /// The blocks of a slice include those of all earlier slices, so only the latest are kept.
    fn fuzzed(&mut self, engine: Engine, fuzzed: &Fuzzed) {
        if let Fuzzed::Slice { reached: Some(reached), reach, .. } = fuzzed {
            self.reach =
                self.reach.take().into_iter().chain(reach.clone()).max_by_key(|it| it.covered);
            self.reached.insert(engine, reached.clone());
        }
    }
}

/// The ranges whose commits are listed in an artifact. The steps of each search name the places.
fn searched_ranges(jobs: &[&JobState]) -> Vec<SearchedRange> {
    let mut ranges: Vec<(&Artifact, SearchedRange)> = Vec::new();
    for job in jobs {
        match (&job.work, &job.progress) {
            (_, Progress::Finished(Outcome::ListHistory(listed))) => {
                if let HistoryListed::Listed { commits, listing: Some(listing) } = &**listed {
                    let range =
                        SearchedRange { commits: *commits as usize, places: BTreeMap::new() };
                    ranges.push((listing, range));
                }
            }
            (Work::ChooseStep(work), Progress::Finished(Outcome::ChooseStep(step))) => {
                let places = match &**step {
                    StepChosen::Run { revision, place: Some(at), .. } => {
                        vec![(&revision.commit, at)]
                    }
                    StepChosen::End { places, .. } => Vec::from_iter(places),
                    _ => continue,
                };
                if let Some((_, range)) = ranges.iter_mut().find(|it| *it.0 == work.listing) {
                    range
                        .places
                        .extend(places.into_iter().map(|(it, at)| (it.clone(), *at as usize)));
                }
            }
            _ => {}
        }
    }
    ranges.into_iter().map(|it| it.1).collect()
}
