//! Looks up tasks, bugs and their files, and lists tasks and bugs in pages.

use abaci_events::{Artifact, Priority, TaskOrBug};
use abaci_messages::message;
use abaci_replay::{ArtifactFile, Bug, BugStatus, Sample, Task};
use abaci_team::{Load, Right, outbox::names_subsystem};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, IdKind, Refusal, RefusalKind, Result};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    /// The page size, from 1 to 1,000. The default is 100.
    pub limit: Option<usize>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BugQuery {
    /// The page size, from 1 to 1,000. The default is 100.
    pub limit: Option<usize>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
    /// List only the bugs that this task hit, with only what this task found out about them.
    pub task: Option<String>,
    pub status: Option<BugStatus>,
    pub priority: Option<Priority>,
    /// Words from the bug's subsystem name or from the path of its guilty file.
    pub subsystem: Option<String>,
    /// Words that the bug must all have: in its title, id, damage, stacks or files, or in the hash or
    /// the subject of its cause or its fix.
    pub q: Option<String>,
}

pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

pub(super) fn page_size(limit: Option<usize>) -> Result<usize> {
    Some(limit.unwrap_or(DEFAULT_PAGE_SIZE))
        .filter(|it| (1..=MAX_PAGE_SIZE).contains(it))
        .ok_or_else(|| {
            let cure = message!(refusal_bad_limit_cure, limit = MAX_PAGE_SIZE);
            Refusal::new(RefusalKind::Malformed, message!(refusal_bad_limit), cure)
        })
}

/// Builds one page. `make` is called only until the page is full and one more item is found.
fn page<I: ToString, T>(
    ids: Vec<I>,
    paging: &Paging,
    make: impl Fn(&I) -> Option<T>,
) -> Result<Page<T>> {
    let size = page_size(paging.limit)?;
    let start = paging.after.as_deref().map(|after| {
        let at = ids.iter().position(|id| id.to_string() == after);
        let cure = message!(refusal_bad_cursor_cure);
        at.ok_or_else(|| Refusal::new(RefusalKind::Malformed, message!(refusal_bad_cursor), cure))
    });
    let rest = &ids[start.transpose()?.map_or(0, |at| at + 1)..];
    let mut found =
        Vec::from_iter(rest.iter().filter_map(|id| Some((id, make(id)?))).take(size + 1));
    let next = (found.len() > size).then(|| found[size - 1].0.to_string());
    found.truncate(size);
    Ok(Page { items: found.into_iter().map(|it| it.1).collect(), next })
}

impl BugQuery {
    pub fn matches(&self, bug: &Bug) -> bool {
        let guilty = &bug.details.guilty;
        let lies_in = |input: &String| {
            guilty.subsystem.iter().chain(&guilty.guilty_file).any(|it| names_subsystem(input, it))
        };
        self.status.is_none_or(|it| it == bug.status)
            && self.priority.is_none_or(|it| it == bug.priority)
            && self.subsystem.as_ref().is_none_or(lies_in)
            && self.q.as_ref().is_none_or(|it| super::search::matches(bug, it))
    }
}

impl Access<'_> {
    pub fn task(&self, typed_id: &str) -> Result<Task> {
        match self.find(typed_id, IdKind::Task, Right::Read)? {
            TaskOrBug::Task(id) => self.view.task(id),
            TaskOrBug::Bug(_) => None,
        }
        .ok_or_else(Refusal::unknown_id)
    }

    pub fn bug(&self, typed_id: &str) -> Result<Bug> {
        match self.find(typed_id, IdKind::Bug, Right::Read)? {
            TaskOrBug::Bug(id) => self.view.bug(id),
            TaskOrBug::Task(_) => None,
        }
        .ok_or_else(Refusal::unknown_id)
    }

    pub fn tasks(&self, paging: &Paging) -> Result<Page<Task>> {
        let ids = Vec::from_iter(self.view.task_states().map(|it| it.id));
        page(ids, paging, |id| self.view.task(*id))
    }

    /// The newest tasks, for people. A task whose question was answered goes on as another task.
    pub fn current_tasks(&self, paging: &Paging) -> Result<Page<Task>> {
        let ids = Vec::from_iter(self.view.task_states().rev().map(|it| it.id));
        page(ids, paging, |id| self.view.task(*id).filter(|it| it.answered_by.is_none()))
    }

    pub fn bugs(&self, query: &BugQuery, newest_first: bool) -> Result<Page<Bug>> {
        let task = query.task.as_deref().map(|it| self.task(it)).transpose()?;
        let mut ids =
            task.as_ref().map_or_else(|| self.view.bug_ids().collect(), |it| it.bugs.clone());
        if newest_first {
            ids.reverse();
        }
        let (paging, only) =
            (Paging { limit: query.limit, after: query.after.clone() }, task.map(|it| it.id));
        page(ids, &paging, |id| self.view.bug_in(*id, only).filter(|bug| query.matches(bug)))
    }

    pub fn samples(&self, task: &Task) -> &[Sample] {
        self.current.timeline.samples(task.id)
    }

    pub fn load(&self) -> Load {
        self.view.load(&self.current.outbox)
    }

    /// Finds a file among those that are listed with a task or a bug. Knowing only the digest of an
    /// artifact does not give access to it.
    pub fn file(&self, typed_id: &str, name: &str) -> Result<Artifact> {
        let named = |file: &&ArtifactFile| file.path.file_name().is_some_and(|it| it == name);
        match self.find(typed_id, IdKind::Either, Right::Read)? {
            TaskOrBug::Task(id) => {
                self.view.task(id).and_then(|it| Some(it.files().find(named)?.artifact.clone()))
            }
            TaskOrBug::Bug(id) => {
                let whole = self.view.bug(id);
                let tasks = whole.iter().flat_map(|it| it.details.tasks.clone()).rev();
                let parts = tasks.filter_map(|task| self.view.bug_in(id, Some(task)));
                whole
                    .clone()
                    .into_iter()
                    .chain(parts)
                    .find_map(|it| Some(it.files().find(named)?.artifact.clone()))
            }
        }
        .ok_or_else(Refusal::unknown_id)
    }
}
