//! Reads the events that a caller may see, their causes, and the artifacts that they refer to.

use abaci_actors::EventForm;
use abaci_events::{
    ActorName, Artifact, Envelope, Event, Record, Sequence, TaskOrBug, UserId, event_types,
};
use abaci_messages::{Locale, Text};
use abaci_replay::{Bug, IndexedEvent, Task};
use abaci_team::{Right, outbox::matches_type};
use futures::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Access, Caller, IdKind, Page, Refusal, Result, Service, listing::page_size};

const CONCURRENT_READS: usize = 16;
/// How many causes of an event one page has.
const MAX_CAUSES: usize = 200;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventQuery {
    /// The page size, from 1 to 1,000. The default is 100.
    pub limit: Option<usize>,
    /// Go on in the list's order after this sequence number, such as the `next` of the previous page.
    pub after: Option<u64>,
    pub task: Option<String>,
    pub bug: Option<String>,
    /// An event type or a pattern, such as `bug.opened` or `fix.*`, with or without `abaci.`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// List only the events that this actor wrote.
    pub actor: Option<ActorName>,
    /// List only what this person did.
    pub person: Option<String>,
    /// The default is the oldest first.
    pub order: Option<Order>,
    /// Leave out the events of jobs, workers and fuzzing's progress.
    pub brief: Option<bool>,
    /// Return the events as they are stored, with message codes in place of sentences.
    pub stored: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Oldest,
    Newest,
}

/// The name of an event type for people. A type from a later release is shown as it is.
pub fn event_name(event_type: &str) -> Text {
    let name = event_type.trim_start_matches("abaci.");
    let code = format!("page_type_{}", name.replace('.', "_"));
    match Locale::En.has_message(&code) {
        true => Text::message(code, Vec::<(String, _)>::new()),
        false => Text::verbatim(name),
    }
}

/// Reads a type as the timeline prints it in either language. A family, such as `bug`, means all its
/// types.
fn type_pattern(typed: &str) -> String {
    let typed = typed.trim();
    let chinese =
        || event_types().into_iter().find(|it| event_name(it).render(Locale::Zh) == typed);
    match typed.strip_prefix("abaci.").unwrap_or(typed).to_ascii_lowercase() {
        _ if !typed.is_ascii() => chinese().unwrap_or_default(),
        _ if typed.strip_suffix('*').is_some_and(|it| "abaci".starts_with(it)) => typed.into(),
        family if !family.contains(['.', '*']) => format!("abaci.{family}.*"),
        name => format!("abaci.{name}"),
    }
}

/// By default, the messages in an event become sentences in the caller's language.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventFormat {
    /// Return the events as they are stored, with message codes in place of sentences.
    pub stored: Option<bool>,
}

pub struct VisibleEvent {
    pub record: Record,
    /// The event as a CloudEvent. For an invitee, mentions of the owner's other bugs are masked.
    pub json: Value,
    /// The sequence number of the event's cause, if the caller may see that event.
    pub cause: Option<Sequence>,
}

impl Access<'_> {
    fn select_events(&self, query: &EventQuery) -> Result<Page<Sequence>> {
        let find = |typed_id: &Option<String>, kind| {
            typed_id.as_ref().map(|it| self.find(it, kind, Right::Read)).transpose()
        };
        let (task, bug, size) = (
            find(&query.task, IdKind::Task)?,
            find(&query.bug, IdKind::Bug)?,
            page_size(query.limit)?,
        );
        let root = |item| match item {
            TaskOrBug::Bug(id) => TaskOrBug::Bug(self.current.state.registry().root(id)),
            task => task,
        };
        let routine = [
            "abaci.job.*",
            "abaci.worker.*",
            "abaci.history.*",
            "abaci.fuzz.progressed",
            "abaci.delivery.started",
        ];
        let kind = query.kind.as_deref().map(type_pattern);
        let person = query.person.as_ref().map(|it| UserId(it.trim().into()));
        let is_wanted = |it: &IndexedEvent| {
            task.is_none_or(|task| {
                [it.task, self.current.state.parent_or_own_id(it.task)]
                    .map(TaskOrBug::Task)
                    .contains(&task)
            }) && bug.is_none_or(|bug| it.about.map(root) == Some(bug))
                && query.actor.is_none_or(|actor| actor.source() == it.source)
                && (person.is_none() || person.as_ref() == it.person.as_deref())
                && kind.as_ref().is_none_or(|kind| matches_type(kind, &it.kind))
                && (query.brief != Some(true)
                    || !routine.iter().any(|kind| matches_type(kind, &it.kind)))
                && self.view.shows_event(it)
        };
        let (timeline, after) = (&self.current.timeline, query.after.map(Sequence));
        let events: Box<dyn Iterator<Item = IndexedEvent>> = match query.order {
            Some(Order::Newest) => Box::new(timeline.before(after.unwrap_or(Sequence(u64::MAX)))),
            _ => Box::new(timeline.after(after.unwrap_or_default())),
        };
        let mut items =
            Vec::from_iter(events.filter(is_wanted).map(|it| it.sequence).take(size + 1));
        let next = (items.len() > size).then(|| items[size - 1].0.to_string());
        items.truncate(size);
        Ok(Page { items, next })
    }

    /// Finds an event by its sequence number or its id.
    pub(super) fn find_event(&self, typed_id: &str) -> Option<Sequence> {
        let timeline = &self.current.timeline;
        let by_id = || timeline.of(typed_id.parse().ok()?, None);
        self.sequence_if_visible(
            typed_id.parse().map_or_else(|_| by_id(), |it| timeline.at(Sequence(it))),
        )
    }

    fn sequence_if_visible(&self, event: Option<IndexedEvent>) -> Option<Sequence> {
        event.filter(|it| self.view.shows_event(it)).map(|it| it.sequence)
    }
}

impl Service {
    async fn read_event(
        &self,
        caller: &Caller,
        sequence: Sequence,
        format: EventFormat,
    ) -> Result<VisibleEvent> {
        let form = match format.stored {
            Some(true) => EventForm::Stored,
            _ => EventForm::Rendered(caller.locale),
        };
        let read = self.follower.event(sequence, &caller.viewer, form).await?;
        let (record, json) = read.ok_or_else(Refusal::unknown_id)?;
        let cause = self.with_access(caller, |access| {
            access.sequence_if_visible(
                access.current.timeline.of(record.envelope.cause?, Some(sequence)),
            )
        });
        Ok(VisibleEvent { record, json, cause })
    }

    /// Lists the events that match a query.
    pub async fn events(&self, caller: &Caller, query: &EventQuery) -> Result<Page<VisibleEvent>> {
        let Page { items, next } =
            self.with_access(caller, |access| access.select_events(query))?;
        let format = EventFormat { stored: query.stored };
        let read = stream::iter(items)
            .map(|it| self.read_event(caller, it, format))
            .buffered(CONCURRENT_READS);
        Ok(Page { items: read.try_collect().await?, next })
    }

    /// Finds an event by its sequence number or its id.
    pub async fn event(
        &self,
        caller: &Caller,
        typed_id: &str,
        format: EventFormat,
    ) -> Result<VisibleEvent> {
        let sequence = self.with_access(caller, |access| access.find_event(typed_id));
        self.read_event(caller, sequence.ok_or_else(Refusal::unknown_id)?, format).await
    }

    /// The chain of events that caused an event, the nearest first. If it is cut, `next` is the last
    /// of them, whose own causes go on from there.
    pub async fn causes(
        &self,
        caller: &Caller,
        of: &VisibleEvent,
        format: EventFormat,
    ) -> Result<Page<VisibleEvent>> {
        let mut chain: Vec<VisibleEvent> = Vec::new();
        while let Some(cause) =
            chain.last().unwrap_or(of).cause.filter(|_| chain.len() < MAX_CAUSES)
        {
            chain.push(self.read_event(caller, cause, format).await?);
        }
        // A confirmation is a person's action and records no cause, so the task's request is added.
        let first = &chain.last().unwrap_or(of).record;
        if matches!(first.event, Some(Event::TaskConfirmed {})) {
            let task = first.envelope.task;
            let request = self.with_access(caller, |access| {
                access.sequence_if_visible(
                    access.current.timeline.of(access.view.task_state(task)?.requested, None),
                )
            });
            if let Some(request) = request {
                chain.push(self.read_event(caller, request, format).await?);
            }
        }
        let last = chain.last().filter(|it| it.cause.is_some());
        Ok(Page { next: last.map(|it| it.record.sequence.0.to_string()), items: chain })
    }

    /// Finds an artifact that an event refers to. A job may have read the logs and reproducers of
    /// the owner's other bugs. So from a job's event, an invitee gets only the files that are also
    /// listed with the task or one of its bugs.
    pub async fn artifact(&self, caller: &Caller, event: &str, digest: &str) -> Result<Artifact> {
        let VisibleEvent { record, json, .. } =
            self.event(caller, event, EventFormat { stored: Some(true) }).await?;
        let Envelope { subject, owner, task, .. } = &record.envelope;
        let is_about_others = subject.as_job().is_some()
            || matches!(record.event, Some(Event::RechecksListed { .. }));
        let may_download = |artifact: &Artifact| {
            self.with_access(caller, |Access { view, .. }| {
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
            .find(|it| it.sha256.as_str() == digest && may_download(it))
            .ok_or_else(Refusal::unknown_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_event_type_has_a_name_in_both_languages() {
        for event_type in event_types() {
            let name = event_name(&event_type);
            assert_eq!(format!("abaci.{name}"), event_type);
            assert!(!name.render(Locale::Zh).is_ascii(), "{event_type}");
        }
    }
}
