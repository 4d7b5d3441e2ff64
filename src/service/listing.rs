//! Tasks, bugs and their files, one at a time and by the page.

use abaci_events::{Artifact, Priority, Thing};
use abaci_replay::{Bug, BugStatus, Sample, Saved, Task};
use abaci_team::{Load, Right, outbox::is_in};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Refusal, RefusalKind, Result, Sight};

const USUAL_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    /// From 1 to 1,000; 100 if absent.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BugQuery {
    /// From 1 to 1,000; 100 if absent.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// Only those that this task met, with its findings alone.
    pub task: Option<String>,
    pub status: Option<BugStatus>,
    pub priority: Option<Priority>,
    /// Words of its subsystem or its file's path.
    pub subsystem: Option<String>,
    /// A part of its title or id.
    pub q: Option<String>,
}

pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

pub(super) fn page_size(limit: Option<usize>) -> Result<usize> {
    Some(limit.unwrap_or(USUAL_PAGE)).filter(|it| (1..=LARGEST_PAGE).contains(it)).ok_or_else(
        || {
            let cure = format!("ask for 1 to {LARGEST_PAGE}, and then for those after `next`");
            Refusal::new(RefusalKind::Malformed, "the limit is out of range", cure)
        },
    )
}

/// Only the items that get on the page are made.
fn page<I: ToString, T>(
    ids: Vec<I>,
    paging: &Paging,
    make: impl Fn(&I) -> Option<T>,
) -> Result<Page<T>> {
    let size = page_size(paging.limit)?;
    let start = paging.after.as_deref().map(|after| {
        let at = ids.iter().position(|id| id.to_string() == after);
        let cure = "give the `next` of the page before, or start again without it";
        at.ok_or_else(|| Refusal::new(RefusalKind::Malformed, "`after` is not in the list", cure))
    });
    let rest = &ids[start.transpose()?.map_or(0, |at| at + 1)..];
    let mut found =
        Vec::from_iter(rest.iter().filter_map(|id| Some((id, make(id)?))).take(size + 1));
    let next = (found.len() > size).then(|| found[size - 1].0.to_string());
    found.truncate(size);
    Ok(Page { items: found.into_iter().map(|it| it.1).collect(), next })
}

impl BugQuery {
    fn takes(&self, bug: &Bug) -> bool {
        let guilty = &bug.details.guilty;
        let has = |part: &String| {
            format!("{} {}", bug.title, bug.id).to_lowercase().contains(&part.trim().to_lowercase())
        };
        let lies_in = |wanted: &String| {
            guilty.subsystem.iter().chain(&guilty.guilty_file).any(|it| is_in(wanted, it))
        };
        self.status.is_none_or(|it| it == bug.status)
            && self.priority.is_none_or(|it| it == bug.priority)
            && self.subsystem.as_ref().is_none_or(lies_in)
            && self.q.as_ref().is_none_or(has)
    }
}

impl Sight<'_> {
    pub fn task(&self, typed: &str) -> Result<Task> {
        match self.find(typed, Kind::Task, Right::Read)? {
            Thing::Task(id) => self.view.task(id),
            Thing::Bug(_) => None,
        }
        .ok_or_else(|| Refusal::unknown(self.caller.locale))
    }

    pub fn bug(&self, typed: &str) -> Result<Bug> {
        match self.find(typed, Kind::Bug, Right::Read)? {
            Thing::Bug(id) => self.view.bug(id),
            Thing::Task(_) => None,
        }
        .ok_or_else(|| Refusal::unknown(self.caller.locale))
    }

    pub fn tasks(&self, paging: &Paging, newest_first: bool) -> Result<Page<Task>> {
        let mut ids = Vec::from_iter(self.view.task_states().map(|it| it.id));
        if newest_first {
            ids.reverse();
        }
        page(ids, paging, |id| self.view.task(*id))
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
        page(ids, &paging, |id| self.view.bug_in(*id, only).filter(|bug| query.takes(bug)))
    }

    pub fn samples(&self, task: &Task) -> &[Sample] {
        self.live.timeline.samples(task.id)
    }

    pub fn load(&self) -> Load {
        self.view.load(&self.live.outbox)
    }

    /// A digest alone opens nothing: the file must be one that the task or the bug is shown with.
    pub fn file(&self, typed: &str, name: &str) -> Result<Artifact> {
        let named = |file: &&Saved| file.path.file_name().is_some_and(|it| it == name);
        match self.find(typed, Kind::Either, Right::Read)? {
            Thing::Task(id) => {
                self.view.task(id).and_then(|it| Some(it.files().find(named)?.artifact.clone()))
            }
            Thing::Bug(id) => {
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
        .ok_or_else(|| Refusal::unknown(self.caller.locale))
    }
}
