//! The events that a caller may see, their causes, and the artifacts that they name.

use abaci_events::{Artifact, Envelope, Event, Record, Sequence, Thing};
use abaci_replay::{Bug, Moment, Task};
use abaci_team::{Right, outbox::covers};
use futures::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Caller, Kind, Page, Refusal, Result, Service, Sight, listing::page_size};

const READERS: usize = 16;
const LONGEST_CHAIN: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventQuery {
    /// From 1 to 1,000; 100 if absent.
    pub limit: Option<usize>,
    /// A sequence, such as the `next` of the page before.
    pub after: Option<u64>,
    pub task: Option<String>,
    pub bug: Option<String>,
    /// Such as `abaci.bug.opened` or `abaci.fix.*`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Leave out the events of jobs, workers and fuzzing's progress.
    pub brief: Option<bool>,
}

pub struct Happening {
    pub record: Record,
    /// As `abaci events` prints it, apart from what is masked for an invitee.
    pub json: Value,
    /// The place of its cause, if the caller may see that.
    pub cause: Option<Sequence>,
}

impl Sight<'_> {
    fn pick(&self, query: &EventQuery) -> Result<Page<Sequence>> {
        let find = |typed: &Option<String>, kind| {
            typed.as_ref().map(|it| self.find(it, kind, Right::Read)).transpose()
        };
        let (task, bug, size) =
            (find(&query.task, Kind::Task)?, find(&query.bug, Kind::Bug)?, page_size(query.limit)?);
        let root = |thing| match thing {
            Thing::Bug(id) => Thing::Bug(self.live.state.registry().root(id)),
            task => task,
        };
        let routine = [
            "abaci.job.*",
            "abaci.worker.*",
            "abaci.history.*",
            "abaci.fuzz.progressed",
            "abaci.delivery.started",
        ];
        let is_wanted = |it: &Moment| {
            task.is_none_or(|task| {
                [it.task, self.live.state.leader(it.task)].map(Thing::Task).contains(&task)
            }) && bug.is_none_or(|bug| it.about.map(root) == Some(bug))
                && query.kind.as_ref().is_none_or(|kind| covers(kind, &it.kind))
                && (query.brief != Some(true) || !routine.iter().any(|kind| covers(kind, &it.kind)))
                && self.view.shows_event(it)
        };
        let later = self.live.timeline.after(Sequence(query.after.unwrap_or(0)));
        let mut items =
            Vec::from_iter(later.filter(is_wanted).map(|it| it.sequence).take(size + 1));
        let next = (items.len() > size).then(|| items[size - 1].0.to_string());
        items.truncate(size);
        Ok(Page { items, next })
    }

    fn shown(&self, moment: Option<Moment>) -> Option<Sequence> {
        moment.filter(|it| self.view.shows_event(it)).map(|it| it.sequence)
    }
}

impl Service {
    async fn happening(&self, caller: &Caller, sequence: Sequence) -> Result<Happening> {
        let read = self.mirror.event(sequence, &caller.viewer).await?;
        let (record, json) = read.ok_or_else(|| Refusal::unknown(caller.locale))?;
        let cause = self.look(caller, |sight| {
            sight.shown(sight.live.timeline.of(record.envelope.cause?, Some(sequence)))
        });
        Ok(Happening { record, json, cause })
    }

    /// Oldest first.
    pub async fn events(&self, caller: &Caller, query: &EventQuery) -> Result<Page<Happening>> {
        let Page { items, next } = self.look(caller, |sight| sight.pick(query))?;
        let read = stream::iter(items).map(|it| self.happening(caller, it)).buffered(READERS);
        Ok(Page { items: read.try_collect().await?, next })
    }

    /// By its sequence or its id.
    pub async fn event(&self, caller: &Caller, typed: &str) -> Result<Happening> {
        let sequence = self.look(caller, |sight| {
            let timeline = &sight.live.timeline;
            let by_id = || timeline.of(typed.parse().ok()?, None);
            sight.shown(typed.parse().map_or_else(|_| by_id(), |it| timeline.at(Sequence(it))))
        });
        self.happening(caller, sequence.ok_or_else(|| Refusal::unknown(caller.locale))?).await
    }

    /// What led to an event, the nearest first.
    pub async fn causes(&self, caller: &Caller, of: &Happening) -> Result<Vec<Happening>> {
        let mut chain: Vec<Happening> = Vec::new();
        while let Some(cause) =
            chain.last().unwrap_or(of).cause.filter(|_| chain.len() < LONGEST_CHAIN)
        {
            chain.push(self.happening(caller, cause).await?);
        }
        // A person's act names no cause.
        let first = &chain.last().unwrap_or(of).record;
        if matches!(first.event, Some(Event::TaskConfirmed {})) {
            let task = first.envelope.task;
            let request = self.look(caller, |sight| {
                sight.shown(sight.live.timeline.of(sight.view.task_state(task)?.requested, None))
            });
            if let Some(request) = request {
                chain.push(self.happening(caller, request).await?);
            }
        }
        Ok(chain)
    }

    /// A job may have read the logs and reproducers of the owner's other bugs. So of what a job names,
    /// an invitee gets only the files that the task or one of its bugs is shown with.
    pub async fn artifact(&self, caller: &Caller, event: &str, digest: &str) -> Result<Artifact> {
        let Happening { record, json, .. } = self.event(caller, event).await?;
        let Envelope { subject, owner, task, .. } = &record.envelope;
        let is_about_others = subject.as_job().is_some()
            || matches!(record.event, Some(Event::RechecksListed { .. }));
        let is_shown = |artifact: &Artifact| {
            self.look(caller, |Sight { view, .. }| {
                !is_about_others || view.sees_all_of(owner) || {
                    let (bugs, task) = (view.bugs_of(*task), view.task(*task));
                    let mut files =
                        task.iter().flat_map(Task::files).chain(bugs.iter().flat_map(Bug::files));
                    files.any(|file| file.artifact == *artifact)
                }
            })
        };
        Artifact::all_in(&json["data"])
            .into_iter()
            .find(|it| it.sha256.as_str() == digest && is_shown(it))
            .ok_or_else(|| Refusal::unknown(caller.locale))
    }
}
