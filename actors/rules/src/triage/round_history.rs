//! What one round passes on to later rounds: which round has analysed each bug, and the reproducers
//! of open bugs.

use std::collections::BTreeMap;

use abaci_events::{
    BlindSpot, BugId, CommitId, Event, OpenBug, PriorStatus, Recipe, Record, Report, Sequence,
    TaskId, Tree, UserId, job::Work,
};
use serde::{Deserialize, Serialize};

use super::rechecking::is_clean;
use crate::{state::task::TaskState, triage::registry::Entry};

/// How many rounds try to reproduce one bug.
const MAX_TRIES: u32 = 5;

/// An owner, a repository, a revision and a build recipe. A reproducer is rerun only where all four
/// are the same.
type Branch = (UserId, String, String, Recipe);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct RoundHistory {
    /// The tasks that have not ended.
    tasks: BTreeMap<TaskId, OpenTask>,
    /// The state of each bug's analysis, by parent task and bug.
    analyses: BTreeMap<(TaskId, BugId), Analysis>,
    reproduced: BTreeMap<Branch, BTreeMap<BugId, Reproduced>>,
    guilty_files: BTreeMap<BugId, String>,
}

#[derive(Default, Serialize, Deserialize)]
struct OpenTask {
    parent: Option<TaskId>,
    follows: bool,
    branch: Option<(Branch, CommitId)>,
    blind_spots: Vec<BlindSpot>,
    /// The bugs that this round has started to analyse.
    analysing: Vec<BugId>,
}

#[derive(Default, Serialize, Deserialize)]
struct Analysis {
    /// The round that is analysing the bug, or has analysed it.
    by: Option<TaskId>,
    tries: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reproduced {
    pub(super) open: OpenBug,
    /// The commit that the reproducer last ran on, with the sequence number of that event.
    pub(super) tried: (Sequence, CommitId),
    /// Whether the reproducer gave no crash on that commit.
    is_gone: bool,
    pub(super) report: Report,
}

fn branch(owner: &UserId, tree: &Tree) -> Branch {
    (owner.clone(), tree.tip.repo.clone(), tree.tip.revision.clone(), tree.recipe.clone())
}

impl RoundHistory {
    pub(super) fn prior_status(&self, task: &TaskState, family: &[&Entry]) -> PriorStatus {
        let Some(round) = task.round() else { return PriorStatus::New };
        let analyses = family.iter().filter_map(|entry| self.analyses.get(&(round.of, entry.id)));
        analyses.fold(PriorStatus::New, |so_far, it| match it.by {
            Some(by) if by == task.id => so_far,
            None if it.tries < MAX_TRIES && so_far != PriorStatus::Known => PriorStatus::Retried,
            _ => PriorStatus::Known,
        })
    }

    pub(super) fn reproduced(
        &self,
        owner: &UserId,
        tree: &Tree,
    ) -> impl Iterator<Item = &Reproduced> + use<'_> {
        self.reproduced.get(&branch(owner, tree)).into_iter().flat_map(BTreeMap::values)
    }

    pub(super) fn guilty_file(&self, bug: BugId) -> Option<&String> {
        self.guilty_files.get(&bug)
    }

    /// Whether another branch that is being followed still has the bug.
    pub(super) fn is_open_elsewhere(&self, owner: &UserId, tree: &Tree, bug: BugId) -> bool {
        let own = branch(owner, tree);
        let followed = self
            .tasks
            .values()
            .filter(|task| task.follows)
            .filter_map(|task| Some(&task.branch.as_ref()?.0));
        followed
            .filter(|it| **it != own)
            .filter_map(|it| self.reproduced.get(it)?.get(&bug))
            .any(|it| !it.is_gone)
    }

    /// Whether the bug was gone from this branch when it was last tried.
    pub(super) fn was_gone(&self, owner: &UserId, tree: &Tree, family: &[&Entry]) -> bool {
        self.reproduced(owner, tree)
            .any(|it| it.is_gone && family.iter().any(|entry| entry.id == it.open.bug))
    }

    pub(super) fn evolve(&mut self, record: &Record) {
        let (id, Some(event)) = (record.envelope.task, &record.event) else { return };
        if let Event::TaskRequested { request } = event {
            let parent = request.options.round.as_ref().map(|round| round.of);
            let follows = request.options.following.is_some();
            self.tasks.insert(id, OpenTask { parent, follows, ..OpenTask::default() });
        }
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let mut give_up = |parent: Option<TaskId>, bug| {
            let analysis = parent.and_then(|parent| self.analyses.get_mut(&(parent, bug)));
            analysis.into_iter().for_each(|it| it.by = it.by.filter(|by| *by != id));
        };
        match event {
            Event::TaskPlanned { plan } => {
                task.branch = plan
                    .tree
                    .as_ref()
                    .map(|tree| (branch(&record.envelope.owner, tree), tree.tip.commit.clone()));
            }
            Event::JobRequested { work: Work::Reproduce(work), .. } => {
                task.blind_spots.clone_from(&work.kernel.blind_spots)
            }
            Event::CrashFiled { bug, filing: Some(filing), .. } => {
                let is_analysed =
                    matches!(filing.prior_status, PriorStatus::New | PriorStatus::Retried);
                if let Some(parent) =
                    task.parent.filter(|_| is_analysed && !task.analysing.contains(bug))
                {
                    let analysis = self.analyses.entry((parent, *bug)).or_default();
                    (analysis.by, analysis.tries) = (Some(id), analysis.tries + 1);
                    task.analysing.push(*bug);
                }
            }
            Event::BugLocated { bug, location } => {
                self.guilty_files
                    .extend(location.guilty.guilty_file.clone().map(|file| (*bug, file)));
            }
            Event::BugUnreproduced { bug, .. } => give_up(task.parent, *bug),
            Event::BugReproduced { bug, reproducer, .. } => {
                let Some((branch, commit)) = task.branch.clone() else { return };
                let open = OpenBug {
                    bug: *bug,
                    source: reproducer.source.clone(),
                    language: reproducer.language,
                    tally: reproducer.tally,
                    slowest_ms: reproducer.slowest_ms,
                    blind_spots: task.blind_spots.clone(),
                };
                let (tried, report) = ((record.sequence, commit), reproducer.report.clone());
                self.reproduced
                    .entry(branch)
                    .or_default()
                    .insert(*bug, Reproduced { open, tried, is_gone: false, report });
            }
            Event::BugRechecked { bug, result } => {
                let known = task
                    .branch
                    .as_ref()
                    .and_then(|it| self.reproduced.get_mut(&it.0)?.get_mut(bug));
                if let Some(known) = known {
                    (known.tried, known.is_gone) =
                        ((record.sequence, result.commit.clone()), is_clean(result));
                }
            }
            Event::TaskFinished {} => drop(self.tasks.remove(&id)),
            // Let a later round analyse these bugs again. This round's cases keep their findings,
            // and its kernel builds are reused.
            Event::TaskFailed { .. } | Event::TaskCancelled {} => {
                task.analysing.iter().for_each(|bug| give_up(task.parent, *bug));
                self.tasks.remove(&id);
            }
            _ => {}
        }
    }
}
