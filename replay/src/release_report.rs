//! The report of one kernel release's test cycle, which `abaci report` prints.

use std::collections::{BTreeMap, BTreeSet};

use abaci_events::{Arch, BugId, CommitId, FuzzStats, Publishing, TaskId, TaskOrBug};
use abaci_rules::TaskState;
use serde::Serialize;

use crate::{Bug, BugStatus, Coverage, State};

#[derive(Serialize)]
pub struct ReleaseReport {
    pub tasks: Vec<TaskId>,
    pub commits_tested: usize,
    pub coverage: Vec<TestedTarget>,
    /// The bugs whose cause is a commit of this cycle. A bug with no known cause is new if it was
    /// never seen on the previous release.
    pub new_bugs: Vec<Bug>,
    pub older_bugs: Vec<Bug>,
    /// The new and older bugs that have no reproducer and are not fixed.
    pub unreproduced: Vec<BugId>,
    pub waiting: Vec<PendingDecision>,
}

/// How much one target was fuzzed over the whole cycle.
#[derive(Serialize)]
pub struct TestedTarget {
    pub paths: Vec<String>,
    pub arch: Arch,
    /// The last commit that was fuzzed. The coverage in `fuzzing` is that of this commit.
    pub commit: CommitId,
    pub fuzzing: FuzzStats,
    /// The number of basic blocks in the target. It is null if the map of blocks is no longer
    /// stored.
    pub all_blocks: Option<u32>,
    #[serde(skip)]
    pub last: Option<Coverage>,
}

/// A decision that only a person can make.
#[derive(Serialize)]
pub struct PendingDecision {
    #[serde(flatten)]
    pub on: TaskOrBug,
    pub title: String,
    pub decision: String,
}

impl State {
    /// `is_within` says whether a commit is one of the cycle's, and `is_before` whether the previous
    /// release has it.
    pub fn release_report(
        &self,
        repo: &str,
        is_within: impl Fn(&CommitId) -> bool,
        is_before: impl Fn(&CommitId) -> bool,
    ) -> ReleaseReport {
        let tip = |task: &TaskState| {
            task.tree().filter(|tree| tree.tip.repo == repo).map(|tree| tree.tip.commit.clone())
        };
        let parts = Vec::from_iter(
            self.shared_state.tasks().filter(|task| tip(task).is_some_and(|it| is_within(&it))),
        );
        let mut coverage = BTreeMap::new();
        for (task, tree) in parts
            .iter()
            .filter(|it| it.stats.executions > 0)
            .filter_map(|it| Some((it, it.tree()?)))
        {
            let (paths, arch, commit) =
                (tree.paths.clone(), tree.recipe.arch, tree.tip.commit.clone());
            let before = coverage
                .remove(&(&tree.paths, arch))
                .map(|it: TestedTarget| it.fuzzing)
                .unwrap_or_default();
            let last = self.job_summary(task).survey.as_ref().map(|it| Coverage {
                map: it.map.clone(),
                reached: Vec::new(),
                lines: None,
            });
            coverage.insert(
                (&tree.paths, arch),
                TestedTarget {
                    paths,
                    arch,
                    commit,
                    fuzzing: before.followed_by(task.stats),
                    all_blocks: None,
                    last,
                },
            );
        }
        let met = BTreeSet::from_iter(
            parts.iter().flat_map(|task| &task.cases).map(|case| self.registry.root(case.bug)),
        );
        let mut bugs = Vec::from_iter(met.into_iter().filter_map(|id| self.bug(id)));
        bugs.sort_by_key(|bug| std::cmp::Reverse(bug.details.priority_score));
        let is_open = |bug: &&Bug| bug.status != BugStatus::Fixed;
        let unreproduced = bugs
            .iter()
            .filter(is_open)
            .filter(|bug| bug.reproducer.is_none())
            .map(|bug| bug.id)
            .collect();
        let unplanned = self.shared_state.tasks().filter(|task| {
            task.proposed_plan()
                .and_then(|it| it.tree.as_ref())
                .is_some_and(|it| it.tip.repo == repo)
        });
        let mut waiting = Vec::from_iter(
            parts.iter().copied().chain(unplanned).filter_map(|task| self.task_waits(task)),
        );
        waiting.extend(bugs.iter().filter(is_open).filter_map(|bug| self.bug_waits(bug)));
        let (new_bugs, older_bugs) = bugs.into_iter().partition(|bug| match &bug.cause {
            Some(cause) => is_within(cause),
            None => !self
                .cases(bug.id)
                .iter()
                .any(|(task, _)| tip(task).is_some_and(|it| is_before(&it))),
        });
        ReleaseReport {
            tasks: Vec::from_iter(BTreeSet::from_iter(
                parts.iter().map(|task| task.parent_or_own_id()),
            )),
            commits_tested: BTreeSet::from_iter(parts.iter().filter_map(|task| tip(task))).len(),
            coverage: coverage.into_values().collect(),
            new_bugs,
            older_bugs,
            unreproduced,
            waiting,
        }
    }

    fn task_waits(&self, task: &TaskState) -> Option<PendingDecision> {
        let decision = match task.parked().next() {
            Some((_, failure)) => {
                format!("fix the cause and run `abaci retry {}`: {failure}", task.id)
            }
            None => task.proposed_plan().map(|_| "confirm its plan, or cancel it".into())?,
        };
        Some(PendingDecision {
            on: TaskOrBug::Task(task.id),
            title: self.task(task.id)?.sentence.unwrap_or_default(),
            decision,
        })
    }

    fn bug_waits(&self, bug: &Bug) -> Option<PendingDecision> {
        let (id, (task, case)) = (bug.id, self.furthest(bug.id, |_, _| true)?);
        let has_forge =
            task.plan.as_ref().is_some_and(|plan| plan.repair.publishing != Publishing::Never);
        let decision = match (&bug.details.repair.pull_request, bug.status) {
            _ if bug.details.muted.is_some() => return None,
            (Some(url), _) => format!("review and merge {url}"),
            (_, BugStatus::FixVerified) if has_forge => {
                format!("approve its verified patch: `abaci approve {id}`")
            }
            (_, BugStatus::FixVerified) => "apply its verified patch".into(),
            _ if !case.is_closed() && task.ending.is_none() => return None,
            (_, BugStatus::Stopgap) => "take the revert as a stopgap, or write a fix".into(),
            _ if bug.patch.is_some() => "review its patch, which is not verified".into(),
            (_, BugStatus::FixFound) => "backport upstream's fix by hand".into(),
            _ if bug.reproducer.is_some() => {
                format!("write a fix and try it with `abaci test-patch {id}`, or mute it")
            }
            _ => return None,
        };
        Some(PendingDecision { on: TaskOrBug::Bug(id), title: bug.title.clone(), decision })
    }
}
